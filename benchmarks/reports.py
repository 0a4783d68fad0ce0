"""How long a progress report takes to be answered, beside a bare TLS server that does nothing with it.

The operator, etcd and the API server are real, and everything is on loopback. Each report opens a new TLS connection,
and is timed from the moment at which it was due, so a stalled server cannot hide behind a stalled client.
"""

import argparse
import asyncio
import gc
import json
import math
import ssl
import sys
import tempfile
import time
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import uvloop
from aiohttp import web

from shunter.controller.crds import all_crds
from shunter.informers.resources import PODS, SECRETS
from shunter.sandbox.admin import SERVICE_ACCOUNTS
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.processes import LOOPBACK, Process, free_port
from tests.support.jobs import env, owner_name, train_job, training_runtime
from tests.support.operator_process import OperatorProcess

NAMESPACE = "default"
SECRET = "status-tls"
CLIENT_TIMEOUT_SECONDS = 5
SETTLE_SECONDS = 90


class Reporter(NamedTuple):
    path: str
    token: str


class Reply(NamedTuple):
    round: int
    outcome: str
    seconds: float


def poll(read, is_done):
    """Return the last reading, done or not. Each is a list of everything, so it must not come often."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while not is_done(reading := read()) and time.monotonic() < deadline:
        time.sleep(1)
    return reading


def start_jobs(api, train_jobs, count):
    """Create one-pod jobs, and a token for each pod. There is no node, so the pods stay Pending."""

    def reporter(pod):
        path = "/apis/" + (audience := env(pod)["KUBEFLOW_TRAINER_SERVER_URL"].partition("/apis/")[2])
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        request = {"spec": {"audiences": [audience], "boundObjectRef": bound}}
        reply = api.request("POST", SERVICE_ACCOUNTS.path(NAMESPACE, "default", "token"), request)
        return Reporter(path, reply["status"]["token"])

    with ThreadPoolExecutor(4) as pool:
        manifests = (train_job(f"job-{index}", nodes=1) for index in range(count))
        list(pool.map(lambda manifest: api.create(train_jobs, NAMESPACE, manifest), manifests))
        pods = poll(lambda: api.list(PODS, NAMESPACE), lambda pods: len(pods) == count)
        if len(pods) != count:
            sys.exit(f"only {len(pods)} of {count} jobs got their pod")
        return list(pool.map(reporter, sorted(pods, key=owner_name)))


def cheap_client():
    """One process stands in for a thousand pods on the servers' own cores, so it skips checking the certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def send(port, trust, reporter, step, rounds):
    metrics = {"loss": 1 / (step + 1), "learning_rate": 5e-5, "grad_norm": 0.7, "total_steps": rounds, "step": step}
    status = {
        "lastUpdatedTime": datetime.now(UTC).isoformat(),
        # Never 100, which would be stored ahead of its turn.
        "progressPercentage": 100 * step // rounds,
        "estimatedRemainingSeconds": rounds - 1 - step,
        "metrics": [{"name": name, "value": str(value)} for name, value in metrics.items()],
    }
    body = json.dumps({"trainerStatus": status})
    headers = f"Host: {LOOPBACK}\r\nAuthorization: Bearer {reporter.token}\r\nConnection: close\r\n"
    reader, writer = await asyncio.open_connection(LOOPBACK, port, ssl=trust)
    try:
        writer.write(f"POST {reporter.path} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        return (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
    finally:
        writer.close()


async def load(port, trust, reporters, rounds, interval):
    """Have each job report once a round, with the jobs spread evenly over the interval."""
    start = time.perf_counter() + 1
    replies = []
    gc.freeze()  # A collection over all the jobs read so far would count as the server's delay.

    async def report_regularly(position, reporter):
        for step in range(rounds):
            due = start + interval * (step + position / len(reporters))
            await asyncio.sleep(due - time.perf_counter())
            # Timers may fire a little early.
            began = min(due, time.perf_counter())
            try:
                outcome = await asyncio.wait_for(send(port, trust, reporter, step, rounds), CLIENT_TIMEOUT_SECONDS)
            except (OSError, EOFError) as error:
                outcome = type(error).__name__
            replies.append(Reply(step, outcome, time.perf_counter() - began))

    await asyncio.gather(*(report_regularly(*each) for each in enumerate(reporters)))
    return replies


def serve_bare(port, pair):
    async def echo(request):
        return web.Response(body=await request.read(), content_type="application/json")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0
    context.set_ecdh_curve("prime256v1")
    context.load_cert_chain(pair)
    app = web.Application()
    app.router.add_post("/{path:.*}", echo)
    web.run_app(app, host=LOOPBACK, port=port, ssl_context=context, access_log=None, loop=uvloop.new_event_loop())


def load_bare(folder, pair, *load_arguments):
    (folder / "pair.pem").write_bytes(pair)
    port, log = free_port(), folder / "bare.log"
    code = f"from benchmarks.reports import serve_bare; serve_bare({port}, {str(folder / 'pair.pem')!r})"
    server = Process("the bare server", [sys.executable, "-u", "-c", code], log, cwd=Path(__file__).parents[1])
    try:
        server.wait_until(lambda: "Running on" in log.read_text(), "the bare server to listen")
        return uvloop.run(load(port, *load_arguments))
    finally:
        server.kill()


def percentile(replies, share):
    return 1000 * sorted(reply.seconds for reply in replies)[math.ceil(share * len(replies)) - 1]


def print_table(ours, bare):
    rows = {
        "Shunter, first reports (token review)": [reply for reply in ours if reply.round == 0],
        "Shunter": [reply for reply in ours if reply.round > 0],
        "bare aiohttp": [reply for reply in bare if reply.round > 0],
    }
    print(f"{'':38}{'p50 ms':>8}{'p99 ms':>8}{'max ms':>8}  replies")
    for name, replies in rows.items():
        figures = "".join(f"{percentile(replies, share):8.1f}" for share in (0.5, 0.99, 1))
        print(f"{name:38}{figures}  {dict(Counter(reply.outcome for reply in replies))}")
    ratios = (percentile(rows["Shunter"], share) / percentile(rows["bare aiohttp"], share) for share in (0.5, 0.99))
    print(f"{'ratio':38}" + "".join(f"{ratio:8.2f}" for ratio in ratios))


def count_last_reports(api, train_jobs):
    statuses = (job.get("status", {}).get("trainerStatus", {}) for job in api.list(train_jobs, NAMESPACE))
    return sum(status.get("estimatedRemainingSeconds") == 0 for status in statuses)


def run(folder, plane, jobs, rounds, interval):
    api, port = plane.api, free_port()
    resources = {resource.kind: resource for resource in plane.install_crds(all_crds())}
    api.create(SERVICE_ACCOUNTS, NAMESPACE, {"metadata": {"name": "default"}})
    api.create(resources["TrainingRuntime"], NAMESPACE, training_runtime())
    flags = [
        "--status-server=true",
        f"--status-server-bind-address={LOOPBACK}:{port}",
        f"--status-server-url=https://{LOOPBACK}:{port}",
        f"--status-server-secret={SECRET}",
    ]
    operator = OperatorProcess(plane.kubeconfig, folder / "operator.log", (), flags, {"MY_POD_NAMESPACE": NAMESPACE})
    try:
        operator.start()
        reporters = start_jobs(api, resources["TrainJob"], jobs)
        secret = {key: b64decode(value) for key, value in api.get(SECRETS, NAMESPACE, SECRET)["data"].items()}
        arguments = cheap_client(), reporters, rounds, interval
        ours = uvloop.run(load(port, *arguments))
        sent_at = time.monotonic()
        stored = poll(lambda: count_last_reports(api, resources["TrainJob"]), lambda stored: stored == jobs)
        lag = time.monotonic() - sent_at
    finally:
        operator.kill()
    plane.close()
    bare = load_bare(folder, secret["tls.crt"] + secret["tls.key"], *arguments)

    print(f"{jobs} jobs, each reporting every {interval:g} s, {rounds} times")
    print_table(ours, bare)
    print(f"{stored} of {jobs} jobs held their last report {lag:.0f} s after the last was sent")
    return stored == jobs and all(reply.outcome == "200" for reply in ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=12, help="reports from each job")
    parser.add_argument("--interval", type=float, default=5, help="seconds between one job's reports")
    options = parser.parse_args()
    if options.jobs < 1 or options.rounds < 2 or options.interval <= 0:
        parser.error("it takes at least 1 job, 2 rounds and an interval above 0")
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        if not run(Path(folder), plane, options.jobs, options.rounds, options.interval):
            sys.exit("some reports were refused or lost")


if __name__ == "__main__":
    main()
