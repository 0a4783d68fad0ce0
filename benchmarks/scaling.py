"""How costs grow with the number of jobs and with the size of one, and whether a small job still gets its turn."""

import math
import time
from itertools import pairwise

import anyio

from benchmarks.stage import NAMESPACE, PATIENCE_SECONDS, cpu_seconds, fresh_stage, mebibytes, peak_mebibytes
from benchmarks.subjects import PYTORCH, TRAIN_JOB, many, shunter
from benchmarks.tables import print_table, progress
from shunter.controller.api.values import parse_time
from shunter.informers.informer import Informer
from shunter.informers.objects import decode_document
from shunter.informers.resources import LEASES

SUBJECTS = (PYTORCH, TRAIN_JOB)
IDLE_SECONDS = 10
EVENTS_PER_SECOND = 100
# Until it is compacted, etcd keeps some 23 KiB for each pod that has started, and its quota is 2 GiB.
MAX_PODS = 80_000


async def all_jobs_reach(stage, subject, phase):
    [(resource, _)] = subject.manifests("any", 2)
    with anyio.fail_after(stage.patience):
        while True:
            jobs = await stage.client.list(resource, NAMESPACE)
            if all(job.get("status", {}).get("shunter", {}).get("phase") == phase for job in jobs):
                return
            await anyio.sleep(len(jobs) / 1000)


async def whole_life(subject, jobs):
    """Take 5-pod jobs to their end. While they all run, restart the operator; that is left out of the time."""
    pods = 5 * jobs
    async with fresh_stage() as stage:
        with subject.running(stage.plane) as process:
            idle, started = mebibytes(process), time.perf_counter()
            await stage.time_to_pods(many(subject, "job", jobs, 5), pods)
            # A Master last, since its success ends the job.
            names = sorted((pod.name for pod in stage.pods), key=lambda name: name.replace("master", "z"))
            await stage.set_phase(names, subject.container, "Running")
            await all_jobs_reach(stage, subject, "Running")
            seconds = time.perf_counter() - started
            await stage.quiet(process)
            figures = {"memory while all run (MiB)": mebibytes(process)}
            figures["memory per pod, above idle (KiB)"] = 1024 * (mebibytes(process) - idle) / pods

        writes, started = await stage.writes(), time.perf_counter()
        with subject.running(stage.plane) as process:
            figures["ready after a restart (s)"] = time.perf_counter() - started
            await anyio.sleep(IDLE_SECONDS)
            await stage.quiet(process)
            figures["memory after that restart (MiB)"] = mebibytes(process)
            figures[f"writes in that restart and {IDLE_SECONDS} s"] = await stage.writes() - writes

            started = time.perf_counter()
            await stage.set_phase(names, subject.container, "Succeeded")
            await stage.until(lambda: not len(stage.pods))
            seconds += time.perf_counter() - started
            await all_jobs_reach(stage, subject, "Succeeded")
    figures = {"time per pod, submission to clean-up (ms)": 1000 * seconds / pods} | figures
    progress(f"{subject.name}, {jobs} jobs: " + ", ".join(f"{each:.1f}" for each in figures.values()))
    return figures


async def tenfold():
    columns = {
        f"{subject.name}, {5 * jobs:,} pods": await whole_life(subject, jobs)
        for subject in SUBJECTS
        for jobs in (200, 2000)
    }
    rows = [[row, *(f"{figures[row]:.1f}" for figures in columns.values())] for row in next(iter(columns.values()))]
    print_table(["One run", *columns], rows)


async def large_install(pods, subject=PYTORCH):
    """Start 5-pod jobs under one operator, let them all run, and restart it. They are not taken to their end."""
    jobs, rows = math.ceil(pods / 5), []

    def report(title, figure):
        """A run takes minutes, so a failure near its end must not lose what came before."""
        progress(f"{title}: {figure:.1f}")
        rows.append([title, f"{figure:,.1f}"])

    async with fresh_stage() as stage:
        stage.patience = max(PATIENCE_SECONDS, pods / 25)
        with subject.running(stage.plane) as process:
            idle, cpu = mebibytes(process), cpu_seconds(process)
            report("until every pod exists (s)", await stage.time_to_pods(many(subject, "job", jobs, 5), 5 * jobs))
            await stage.quiet(process)
            report("the operator's CPU to start them (s)", cpu_seconds(process) - cpu)

            cpu = cpu_seconds(process)
            await stage.set_phase(sorted(pod.name for pod in stage.pods), subject.container, "Running")
            await stage.quiet(process)
            await all_jobs_reach(stage, subject, "Running")
            report("its CPU while they turn Running (s)", cpu_seconds(process) - cpu)
            report("its memory while all run (MiB)", mebibytes(process))
            report("memory per pod, above idle (KiB)", 1024 * (mebibytes(process) - idle) / (5 * jobs))
            report("its peak memory until then (MiB)", peak_mebibytes(process))

        writes, started = await stage.writes(), time.perf_counter()
        with subject.running(stage.plane) as process:
            report("ready after a restart (s)", time.perf_counter() - started)
            await stage.quiet(process)
            report("peak memory in that restart (MiB)", peak_mebibytes(process))
            report("writes in that restart", await stage.writes() - writes)
    print_table(["One run", f"{subject.name}, {5 * jobs:,} pods"], rows)


async def cost_of_an_event():
    """Start a job's pods one by one, as a cluster would."""

    async def cpu_per_event(stage, subject, process, size):
        name, events = f"{subject.container}-{size}", 100
        await stage.time_to_pods(subject.manifests(name, size), size)
        await stage.quiet(process)
        before, started = cpu_seconds(process), anyio.current_time()
        for position, pod in enumerate([pod for pod in stage.pods if pod.owner.name == name][:events]):
            await anyio.sleep_until(started + position / EVENTS_PER_SECOND)
            await stage.set_phase([pod.name], subject.container, "Running")
        await stage.quiet(process)
        return f"{1000 * (cpu_seconds(process) - before) / events:.1f}"

    async with fresh_stage() as stage:
        with shunter(stage.plane) as process:
            rows = [
                [
                    f"in a job of {size:,} pods",
                    *[await cpu_per_event(stage, subject, process, size) for subject in SUBJECTS],
                ]
                for size in (100, 1000)
            ]
    print_table(
        [f"CPU per pod event (ms), at {EVENTS_PER_SECOND} a second", *(subject.name for subject in SUBJECTS)], rows
    )


async def small_behind_huge(subject):
    renewals = []

    def lease_changed(old, new):
        renewals.append(parse_time(new.body["spec"]["renewTime"]).timestamp())

    async with fresh_stage() as stage, anyio.create_task_group() as tasks:
        leases = Informer(
            stage.client, LEASES, decode_document, namespaces=["kubeflow-system"], on_change=lease_changed
        )
        tasks.start_soon(leases.run)
        with shunter(stage.plane, "--leader-elect"):
            await stage.time_to_pods(subject.manifests("warm-up", 5), 5)
            await stage.submit(subject.manifests("huge", 5000))
            waits = []
            for done in range(0, 5000, 500):
                await stage.until(lambda: stage.seen_by_owner["huge"] >= done)  # noqa: B023
                started = time.perf_counter()
                await stage.submit(subject.manifests(f"small-{done}", 5))
                await stage.until(lambda: stage.seen_by_owner[f"small-{done}"] == 5)  # noqa: B023
                waits.append(time.perf_counter() - started)
            await stage.until(lambda: stage.seen_by_owner["huge"] == 5000)
        tasks.cancel_scope.cancel()
    return f"{max(waits):.2f}", f"{max(later - earlier for earlier, later in pairwise(renewals)):.2f}"


async def fairness():
    waits, gaps = zip(*[await small_behind_huge(subject) for subject in SUBJECTS], strict=True)
    rows = [["slowest of ten 5-pod jobs (s)", *waits], ["longest gap between Lease renewals (s)", *gaps]]
    print_table(["While a 5,000-pod job starts", *(subject.name for subject in SUBJECTS)], rows)
