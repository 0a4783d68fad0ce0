"""What a cluster's old and large objects cost: thousands of finished jobs, and pods of a megabyte each."""

import json
import re
import secrets
import time
import uuid
from contextlib import suppress

import aiohttp
import anyio
from structlog.testing import capture_logs

from benchmarks.scaling import SUBJECTS, all_jobs_reach
from benchmarks.stage import NAMESPACE, PATIENCE_SECONDS, cpu_seconds, fresh_stage, mebibytes, peak_mebibytes
from benchmarks.subjects import PYTORCH, TRAIN_JOB, shunter
from benchmarks.tables import print_table, progress
from shunter.informers.errors import ApiError
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.resources import CONFIG_MAPS, SERVICES
from shunter.informers.transport import Request, TransportError
from shunter.sandbox.processes import Process
from tests.support import etcd
from tests.support.operator_process import SHUNTER

ORIGINAL = "original"
VARIABLES = 72
"""In a whole job, which makes it about 20 KB as it is stored."""
DIGEST = "0" * 32
"""Stands for random digits in a variable. Every copy gets its own, or the jobs would compress better than real ones."""


def with_variables(subject, name, pods, values):
    """Return a job whose pod templates share these values among them."""
    [(resource, job)] = subject.manifests(name, pods)
    if subject is PYTORCH:
        holders = [role["template"]["spec"]["containers"][0] for role in job["spec"]["pytorchReplicaSpecs"].values()]
    else:
        holders = [job["spec"]["trainer"]]
    for position, value in enumerate(values):
        variable = {"name": f"TRAINING_INPUT_{position}", "value": value}
        holders[position % len(holders)].setdefault("env", []).append(variable)
    return [(resource, job)]


async def one_finished_job(stage, subject):
    """Run a job to its end, and return it with all that it leaves behind."""
    values = [f"s3://research-datasets/tokenized/{DIGEST}/part-{each:05}.parquet" for each in range(VARIABLES)]
    [(resource, _)] = manifests = with_variables(subject, ORIGINAL, 2, values)
    await stage.time_to_pods(manifests, 2)
    # A Master last, since its success ends the job.
    names = sorted((pod.name for pod in stage.pods), key=lambda name: name.replace("master", "z"))
    await stage.set_phase(names, subject.container, "Running")
    await all_jobs_reach(stage, subject, "Running")
    await stage.set_phase(names, subject.container, "Succeeded")
    await stage.until(lambda: not len(stage.pods))
    await all_jobs_reach(stage, subject, "Succeeded")
    await stage.quiet()
    return [
        (each, await stage.client.get(each, NAMESPACE, found["metadata"]["name"]))
        for each in (CONFIG_MAPS, SERVICES, resource)
        for found in await stage.client.list(each, NAMESPACE)
        if found["metadata"]["name"].startswith(ORIGINAL)
    ]


def copies(originals, number):
    """Give etcd's keys and values for this many copies. Through the API, storing them would take many minutes."""
    texts = []
    for resource, body in originals:
        del body["metadata"]["resourceVersion"]
        folder = "services/specs" if resource == SERVICES else f"{resource.group_kind.group}/{resource.plural}"
        key = f"/registry/{folder.lstrip('/')}/{NAMESPACE}/{body['metadata']['name']}"
        texts.append((key, json.dumps(body, separators=(",", ":"))))
    for position in range(number):
        own = {ORIGINAL: f"job-{position:06}"} | {body["metadata"]["uid"]: str(uuid.uuid4()) for _, body in originals}
        pattern = re.compile("|".join([*own, DIGEST]))
        for key, text in texts:
            value = pattern.sub(lambda found: own.get(found[0]) or secrets.token_hex(16), text)  # noqa: B023
            yield key.replace(ORIGINAL, own[ORIGINAL]), value


async def store_finished_jobs(stage, subject, number):
    """Return the memory of an operator that has run one such job, and the size of one as it is stored."""
    with shunter(stage.plane) as process:
        originals = await one_finished_job(stage, subject)
        idle = mebibytes(process)
    resource, job = originals[-1]
    # A running API server would also keep each of these writes as an event, for watches to replay.
    stage.plane.stop_api_server()
    etcd.put_all(stage.plane.etcd, copies(originals, number - 1))
    stage.plane.start_api_server()
    # The stage's own watch would complain of that restart in the midst of the results.
    with capture_logs(), anyio.fail_after(PATIENCE_SECONDS):
        while not await has_filled_its_cache(stage, resource):  # noqa: ASYNC110
            await anyio.sleep(1)
        await stage.quiet()
    return idle, len(json.dumps(job, separators=(",", ":")))


async def has_filled_its_cache(stage, resource):
    """The API server refuses a watch until then."""
    query = {"watch": "true", "resourceVersion": "0", "fieldSelector": f"metadata.name={ORIGINAL}"}
    try:
        async with stage.client.stream(Request("GET", resource.path(NAMESPACE), query)) as chunks:
            return b'"ADDED"' in await anext(chunks, b"")
    except (ApiError, TransportError):
        return False


def command(stage, *arguments):
    line = [SHUNTER, *arguments, f"--kubeconfig={stage.plane.kubeconfig}"]
    return Process(arguments[0], line, stage.plane.folder / f"{arguments[0]}.log")


async def cost_of_command(stage, *arguments, prints):
    started, peak = time.perf_counter(), 0
    with command(stage, *arguments) as running, anyio.fail_after(PATIENCE_SECONDS):
        while running.exit_code is None:
            with suppress(OSError, TypeError):  # It has just exited, and has no memory left to tell of.
                peak = max(peak, peak_mebibytes(running))
            await anyio.sleep(0.01)
    if prints not in running.log.read_text():
        raise RuntimeError(f"`shunter {arguments[0]}` did not print {prints!r}:\n{running.log_tail()}")
    name = f"`shunter {' '.join(arguments)}`"
    return {f"{name} (s)": time.perf_counter() - started, f"{name}, peak (MiB)": peak}


async def cost_of_the_page(stage):
    with command(stage, "ui", "-A") as running:
        running.wait_until(lambda: "http://" in running.log.read_text(), "the page's address", PATIENCE_SECONDS)
        address = re.search(r"http://\S+", running.log.read_text())[0]
        await anyio.sleep(1)  # A page that is asked for sooner is made from the views of the start.
        started = time.perf_counter()
        async with aiohttp.request("GET", address, raise_for_status=True) as reply:
            await reply.read()
        return {
            "`shunter ui`, one page (s)": time.perf_counter() - started,
            "`shunter ui`, peak (MiB)": peak_mebibytes(running),
        }


async def time_to_read(stage, subject):
    """No consistent list can be quicker than this, whatever is done with the objects."""
    [(resource, _)], started = subject.manifests(ORIGINAL, 2), time.perf_counter()
    await read_list(stage.client.send, ListQuery(resource), lambda raw: None)
    return time.perf_counter() - started


async def among_finished_jobs(subject, number):
    async with fresh_stage() as stage:
        idle, size = await store_finished_jobs(stage, subject, number)
        figures = {"one job as it is stored (KB)": size / 1000}
        figures["a client that only reads the jobs' pages (s)"] = await time_to_read(stage, subject)
        writes, started = await stage.writes(), time.perf_counter()
        with shunter(stage.plane) as process:
            figures["ready after a restart (s)"] = time.perf_counter() - started
            figures["a new job's pods, right then (s)"] = await stage.time_to_pods(subject.manifests("new", 2), 2)
            await stage.quiet(process)
            figures["CPU until all are synced (s)"] = cpu_seconds(process)
            figures["memory per job, above idle (KiB)"] = 1024 * (mebibytes(process) - idle) / number
            figures["the operator's peak (MiB)"] = peak_mebibytes(process)
            figures["writes, with the new job's"] = await stage.writes() - writes
        figures |= await cost_of_command(stage, "list", prints=f"job-{number - 2:06}")
        figures |= await cost_of_command(stage, "report", "-A", prints=f"{number + 1} jobs")
        figures |= await cost_of_the_page(stage)
    progress(f"{subject.name}: " + ", ".join(f"{each:.1f}" for each in figures.values()))
    return figures


async def finished_jobs(number):
    columns = {subject.name: await among_finished_jobs(subject, number) for subject in SUBJECTS}
    rows = [[row, *(f"{figures[row]:.1f}" for figures in columns.values())] for row in next(iter(columns.values()))]
    print_table([f"With {number:,} finished jobs", *columns], rows)


async def large_pods(number):
    """Small pods come first in the list, so the size of one page says nothing about the next."""
    values = [secrets.token_hex(50) * 1000 for _ in range(10)]
    async with fresh_stage() as stage:
        with shunter(stage.plane) as process:
            await stage.time_to_pods(TRAIN_JOB.manifests("a-small", 500), 500)
            await stage.time_to_pods(with_variables(TRAIN_JOB, "large", number, values), number)
            await stage.quiet(process)
            creating = peak_mebibytes(process)
        started = time.perf_counter()
        with shunter(stage.plane) as process:
            ready = time.perf_counter() - started
            await stage.quiet(process)
            restarting = peak_mebibytes(process)
    rows = [
        ["peak while they are created (MiB)", f"{creating:.0f}"],
        ["peak of a restart (MiB)", f"{restarting:.0f}"],
        ["ready after that restart (s)", f"{ready:.1f}"],
    ]
    print_table([f"With {number:,} pods of 1 MB", "Shunter"], rows)
