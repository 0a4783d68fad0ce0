"""Starting jobs: Shunter beside Kubernetes' Job controller and clients that only post the same objects."""

from collections import defaultdict
from statistics import median

import anyio

from benchmarks import workloads
from benchmarks.stage import cpu_seconds, fresh_stage, mebibytes
from benchmarks.subjects import BARE, BARE_OBJECTS, JOB_CONTROLLER, PYTORCH, TRAIN_JOB, many
from benchmarks.tables import print_table, progress

SUBJECTS = (BARE, BARE_OBJECTS, JOB_CONTROLLER, PYTORCH, TRAIN_JOB)
BURST = "burst: 200 jobs of 5 pods (s)"
WIDE = "wide: 1 job of 1,000 pods (s)"
LATENCY = "latency: one 5-pod job (ms)"
WRITES = "writes per pod, burst"
CPU = "CPU per pod, burst (ms)"
SINGLE_JOBS = 21
FOREIGN_PODS = 5000


async def trial(subject):
    """Each trial has a server of its own, so that no subject inherits another's objects."""
    async with fresh_stage() as stage:
        with subject.running(stage.plane) as process:
            await stage.time_to_pods(many(subject, "warm-up", 20, 5), 100)
            await stage.quiet(process)

            latencies = []
            for index in range(SINGLE_JOBS):
                latencies.append(await stage.time_to_pods(subject.manifests(f"single-{index}", 5), 5))
                await anyio.sleep(0.1)
            await stage.quiet(process)

            manifests = many(subject, "burst", 200, 5)
            writes, cpu = await stage.writes(), process and cpu_seconds(process)
            figures = {BURST: await stage.time_to_pods(manifests, 1000), LATENCY: 1000 * median(latencies)}
            await stage.quiet(process)
            figures[WRITES] = (await stage.writes() - writes - (len(manifests) if process else 0)) / 1000
            if process:
                figures[CPU] = cpu_seconds(process) - cpu

            await stage.quiet(process)
            return figures | {WIDE: await stage.time_to_pods(subject.manifests("wide", 1000), 1000)}


async def compare(runs, subjects=SUBJECTS):
    """Return the medians, by row and then by subject."""
    samples = defaultdict(lambda: defaultdict(list))
    for run in range(runs):
        for subject in subjects[run % len(subjects) :] + subjects[: run % len(subjects)]:
            figures = await trial(subject)
            progress(
                f"run {run + 1} of {runs}, {subject.name}: " + ", ".join(f"{each:.2f}" for each in figures.values())
            )
            for row, figure in figures.items():
                samples[row][subject.name].append(figure)

    medians = {
        row: {name: median(each) for name, each in samples[row].items()} for row in (BURST, WIDE, LATENCY, WRITES, CPU)
    }

    def cell(row, subject):
        figure, peer = medians[row].get(subject.name), medians[row].get(JOB_CONTROLLER.name)
        ratio = f" ({figure / peer:.2f} x)" if figure and peer and subject != JOB_CONTROLLER else ""
        return f"{figure:.2f}{ratio}" if figure else ""

    rows = [[row, *(cell(row, subject) for subject in subjects)] for row in medians]
    print_table([f"Median of {runs}", *(subject.name for subject in subjects)], rows)
    return medians


async def memory_beside_others(runs):
    async def resident(stage, subject, name):
        with subject.running(stage.plane) as process:
            await stage.time_to_pods(subject.manifests(name, 5), 5)  # Proves that its caches are full.
            await stage.quiet(process)
            return mebibytes(process)

    subjects, figures = (JOB_CONTROLLER, PYTORCH), defaultdict(list)
    async with fresh_stage() as stage:
        for others in (0, FOREIGN_PODS):
            if others:
                await stage.time_to_pods(workloads.bare_pods("other", others), others)
            for run in range(runs):
                for position, subject in enumerate(subjects):
                    figures[others, subject].append(await resident(stage, subject, f"own-{others}-{run}-{position}"))
    rows = [
        [f"beside {others:,} pods of others", *(f"{median(figures[others, subject]):.0f}" for subject in subjects)]
        for others in (0, FOREIGN_PODS)
    ]
    print_table([f"Memory (MiB), median of {runs}", JOB_CONTROLLER.name, "Shunter"], rows)
