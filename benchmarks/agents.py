"""One job with a thousand agents: what they cost while it is healthy, and how long a restart in place takes.

The operator, etcd and the API server are real, and everything is on loopback. Each agent has a TLS connection and a
token of its own, and prints a step with each heartbeat. Its command is simulated, and stops and starts in no time.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter
from statistics import median

import anyio
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import workloads
from benchmarks.reports import cheap_client
from benchmarks.stage import NAMESPACE, WRITE_VERBS, cpu_seconds, fresh_stage, mebibytes
from benchmarks.subjects import shunter
from benchmarks.tables import print_table, progress
from shunter.controller.agents.messages import AGENT_PROTOCOL
from shunter.controller.api.agents import HEARTBEAT_SECONDS
from shunter.controller.api.kind import token_audience
from shunter.controller.concurrency import concurrently
from shunter.controller.kinds.registry import KINDS
from shunter.informers.transport import Request
from shunter.metrics.open_files import connection_limits
from shunter.sandbox.admin import SERVICE_ACCOUNTS
from shunter.sandbox.processes import LOOPBACK, free_port

JOB = "large"
JOBS = KINDS["PyTorchJob"].resource
AUDIENCE = token_audience(JOBS.api_version, JOBS.kind, NAMESPACE, JOB)
SETTINGS = {
    "restart-scope": "in-place",
    "max-restarts": "100",
    "silence-timeout": "10m",
    "node-timeout": "1m",
    "progress-pattern": r"step (?P<step>\d+)",
}
MAX_RESTART_SECONDS = 3
MAX_SHARE_OF_A_CORE = 0.1
PATIENCE_SECONDS = 120
PROGRESS_WRITE = "PATCH pytorchjobs/status"


class Fleet:
    def __init__(self, size):
        self.size, self.agents = size, []
        self.started = Counter()
        """By attempt, how many agents have been told to run."""
        self.endings = Counter()
        self.changed = asyncio.Event()
        self._began = time.monotonic()

    @property
    def step(self):
        return int(time.monotonic() - self._began)

    async def wait_running(self, attempt):
        with anyio.fail_after(PATIENCE_SECONDS):
            while self.started[attempt] < self.size:
                self.changed.clear()
                await self.changed.wait()


class Agent:
    def __init__(self, fleet, token):
        self._fleet, self._token, self._writer = fleet, token, None
        self._state, self._started_at, self._told_to_run = {"attempt": 0, "phase": "running"}, time.monotonic(), None

    async def run(self, port, context):
        while True:
            try:
                ending = await self._converse(port, context)
            except OSError as error:
                ending = type(error).__name__
            self._fleet.endings[ending] += 1
            await asyncio.sleep(random.uniform(0.2, 2))

    async def _converse(self, port, context):
        """Return why the connection ended."""
        reader, self._writer = await asyncio.open_connection(LOOPBACK, port, ssl=context)
        try:
            self._send(hello={"path": f"/apis/{AUDIENCE}", "token": self._token})
            self._enter(self._state)
            async for line in reader:
                message = json.loads(line) if line.strip() else {}
                if "refused" in message:
                    return message["refused"]["reason"]
                if "directive" in message:
                    self._obey(**message["directive"])
            return "closed"
        finally:
            self._writer.transport.abort()

    async def beat(self, offset):
        await asyncio.sleep(offset)
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._heartbeat()

    def crash(self):
        self._enter(self._state | {"phase": "exited", "exit": {"code": 1, "secondsAgo": 0}, "log": "ValueError: x\n"})

    def _obey(self, attempt, action, **_):
        if attempt > self._state["attempt"]:
            self._enter({"attempt": attempt, "phase": "stopping"})
            self._enter({"attempt": attempt, "phase": "waiting"})
        if action == "run" and self._told_to_run != attempt:
            self._told_to_run = attempt
            if self._state["phase"] == "waiting":
                self._started_at = time.monotonic()
                self._enter({"attempt": attempt, "phase": "running"})
            self._fleet.started[attempt] += 1
            self._fleet.changed.set()

    def _enter(self, state):
        self._state = state
        has_started = state["phase"] in ("running", "exited")
        self._send(state=state | ({"startedSecondsAgo": time.monotonic() - self._started_at} if has_started else {}))
        self._heartbeat()

    def _heartbeat(self):
        step = self._fleet.step
        printed = {"quietSeconds": 0.5, "progress": {"step": step, "total": 10**6, "metrics": {"loss": f"0.{step}"}}}
        self._send(heartbeat=printed if self._state["phase"] == "running" else {})

    def _send(self, **message):
        if self._writer and not self._writer.transport.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")


async def start_job(stage, size):
    """Return a token for each of its pods, once they run."""
    annotations = {f"shunter.dev/{name}": value for name, value in SETTINGS.items()}
    await stage.time_to_pods(workloads.pytorch_job(JOB, size, annotations), size)
    pods = list(stage.pods)

    async def token_for(pod):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        body = json.dumps({"spec": {"audiences": [AUDIENCE], "boundObjectRef": bound}}).encode()
        reply = await stage.client.send(
            Request("POST", SERVICE_ACCOUNTS.path(NAMESPACE, "default", "token"), body=body)
        )
        return json.loads(reply)["status"]["token"]

    tokens = await concurrently(pods, token_for)
    await stage.set_phase([pod.name for pod in pods], "pytorch", "Running")
    return tokens


async def writes(stage):
    """Count the writes that the server has answered, by verb and resource. It makes those to Leases itself."""
    text = (await stage.client.send(Request("GET", "/metrics", accept="text/plain"))).decode()
    lines = "\n".join(line for line in text.splitlines() if line.startswith("apiserver_request_total"))
    counts = Counter()
    for sample in (sample for family in text_string_to_metric_families(lines) for sample in family.samples):
        verb, resource, subresource = (sample.labels[key] for key in ("verb", "resource", "subresource"))
        if verb in WRITE_VERBS and not sample.labels["dry_run"] and resource != "leases":
            counts[f"{verb} {resource}/{subresource}".rstrip("/")] += int(sample.value)
    return counts


async def while_healthy(stage, process, seconds):
    """Return the operator's share of a core, and the writes."""
    before = await writes(stage)
    cpu, started = cpu_seconds(process), time.monotonic()
    await anyio.sleep(seconds)
    share = (cpu_seconds(process) - cpu) / (time.monotonic() - started)
    return share, await writes(stage) - before


async def restart(fleet, process, attempt):
    """Return how long it took, and for how much of that the operator was computing."""
    started, cpu = time.perf_counter(), cpu_seconds(process)
    fleet.agents[-1].crash()
    await fleet.wait_running(attempt)
    return time.perf_counter() - started, cpu_seconds(process) - cpu


async def measure(size, runs, seconds):
    """Return whether every target was met."""
    port, fleet, context = free_port(), Fleet(size), cheap_client()
    context.set_alpn_protocols([AGENT_PROTOCOL])
    async with fresh_stage() as stage:
        with shunter(stage.plane, f"--status-server-bind-address={LOOPBACK}:{port}") as process:
            progress(f"starting {size} pods")
            fleet.agents = [Agent(fleet, token) for token in await start_job(stage, size)]
            await stage.quiet(process)
            memory, started = mebibytes(process), time.perf_counter()
            async with anyio.create_task_group() as tasks:
                for position, agent in enumerate(fleet.agents):
                    tasks.start_soon(agent.run, port, context)
                    tasks.start_soon(agent.beat, HEARTBEAT_SECONDS * position / size)
                await fleet.wait_running(0)
                connecting = time.perf_counter() - started
                await anyio.sleep(2 * HEARTBEAT_SECONDS)
                progress(f"watching for {seconds:g} s")
                share, written = await while_healthy(stage, process, seconds)
                memory, restarts = mebibytes(process) - memory, []
                for run in range(runs):
                    restarts.append(await restart(fleet, process, run + 1))
                    # The job must make progress, or its restarts in place would give way to new pods.
                    await anyio.sleep(3 * HEARTBEAT_SECONDS)
                tasks.cancel_scope.cancel()
        replaced = stage.pods_seen - size

    restarts, computing = zip(*restarts, strict=True)
    rows = {
        "Until all were connected and directed (s)": f"{connecting:.2f}",
        "The operator's share of a core while healthy": f"{share:.1%}",
        "The operator's memory for the agents (MiB)": f"{memory:.0f}",
        f"Writes in {seconds:g} healthy seconds": ", ".join(f"{count} {name}" for name, count in written.items()),
        f"From a crash until all were told to run, median of {runs} (s)": f"{median(restarts):.2f}",
        "The slowest of those (s)": f"{max(restarts):.2f}",
        "The operator's processor time for one, median (s)": f"{median(computing):.2f}",
        "Pods replaced": str(replaced),
        "Connections that ended": str(dict(fleet.endings) or 0),
    }
    print_table([f"{size} agents of one job", "Measured"], list(rows.items()))
    only_progress = written.keys() - {"POST tokenreviews"} == {PROGRESS_WRITE}
    return only_progress and not replaced and share < MAX_SHARE_OF_A_CORE and max(restarts) < MAX_RESTART_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5, help="restarts")
    parser.add_argument("--seconds", type=float, default=60, help="how long the healthy job is watched")
    options = parser.parse_args()
    most = connection_limits().agents // 2
    if not 2 <= options.agents <= most or options.runs < 1 or options.seconds < 5:
        parser.error(f"it takes 2 to {most} agents, at least 1 run and at least 5 seconds")
    if not anyio.run(measure, options.agents, options.runs, options.seconds, backend_options={"use_uvloop": True}):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
