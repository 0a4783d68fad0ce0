"""Whether the operator's memory and series level off while jobs and their namespaces come and go."""

import time
from contextlib import closing
from http.client import HTTPConnection

import anyio

from benchmarks.stage import PATIENCE_SECONDS, flag_of, fresh_stage, mebibytes
from benchmarks.subjects import PYTORCH, TRAIN_JOB, shunter
from benchmarks.tables import print_table, progress
from shunter.controller.concurrency import concurrently
from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.expiry import SERIES_LINGER_SECONDS, SWEEP_SECONDS
from shunter.informers.resources import CONFIG_MAPS, NAMESPACES, SERVICES
from shunter.informers.transport import Request
from shunter.sandbox.admin import SERVICE_ACCOUNTS
from tests.support.jobs import pytorch_job

JOBS_PER_NAMESPACE = 25
NAMESPACES_AT_ONCE = 4
READINGS = 20
SUBJECTS = (PYTORCH, TRAIN_JOB)


def one_pod_job(subject, name, namespace):
    """Either kind deletes its pod once its success is stored, which the watch on pods then shows."""
    if subject is PYTORCH:
        return pytorch_job(name, workers=None, namespace=namespace, clean_pod_policy="All")
    [(_, job)] = subject.manifests(name, 1)
    return job


async def come_and_go(stage, namespace, subject):
    """No controller manager runs, so this also deletes what the operator watches in the namespace."""
    client, jobs = (
        stage.client,
        [one_pod_job(subject, f"job-{index}", namespace) for index in range(JOBS_PER_NAMESPACE)],
    )
    resource = KINDS[jobs[0]["kind"]].resource

    def pods():
        return [pod.name for pod in stage.pods if pod.namespace == namespace]

    async def until_pods(count):
        with anyio.fail_after(PATIENCE_SECONDS):
            while len(pods()) != count:  # noqa: ASYNC110
                await anyio.sleep(0.05)

    await client.create(NAMESPACES, None, {"metadata": {"name": namespace}})
    await client.create(SERVICE_ACCOUNTS, namespace, {"metadata": {"name": "default"}})
    await concurrently(jobs, lambda job: client.create(resource, namespace, job, metadata_only=True))
    await until_pods(len(jobs))
    await stage.set_phase(pods(), subject.container, "Succeeded", namespace=namespace)
    await until_pods(0)

    await client.send(Request("DELETE", NAMESPACES.path(None, namespace)))
    for each in (resource, SERVICES, CONFIG_MAPS):
        await client.send(Request("DELETE", each.path(namespace), timeout=PATIENCE_SECONDS))
    finalized = await client.get(NAMESPACES, None, namespace) | {"spec": {"finalizers": []}}
    await client.replace(NAMESPACES, None, namespace, finalized, subresource="finalize")


def count_series(process):
    address = flag_of(process, "metrics-bind-address")
    with closing(HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum('job_namespace="' in line for line in lines)


async def measure(jobs, wait_for_expiry):
    namespaces, rows = max(jobs // JOBS_PER_NAMESPACE, 1), []
    async with fresh_stage() as stage:
        with shunter(stage.plane) as process:
            started, at_once = time.monotonic(), anyio.Semaphore(NAMESPACES_AT_ONCE)

            def read(name):
                elapsed = time.monotonic() - started
                rows.append([name, f"{elapsed:.0f}", f"{mebibytes(process):.1f}", f"{count_series(process):,}"])
                progress(", ".join(rows[-1]))

            async def next_namespace(number):
                async with at_once:
                    await come_and_go(stage, f"team-{number}", SUBJECTS[number % len(SUBJECTS)])

            read("0 jobs")
            step = max(namespaces // READINGS, 1)
            for first in range(0, namespaces, step):
                done = min(first + step, namespaces)
                await concurrently(range(first, done), next_namespace)
                read(f"{done * JOBS_PER_NAMESPACE:,} jobs in {done} namespaces")
            if wait_for_expiry:
                await anyio.sleep(SERIES_LINGER_SECONDS + 2 * SWEEP_SECONDS)
                read("Those, and a wait")
    print_table(["After", "Time (s)", "Memory (MiB)", "Series that name a namespace"], rows)
