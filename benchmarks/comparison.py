"""Starting jobs: Shunter beside other controllers, and beside clients that only post the same objects."""

import time
from collections import defaultdict
from statistics import median

import anyio

from benchmarks import kubeflow, workloads
from benchmarks.stage import cpu_seconds, fresh_stage, mebibytes
from benchmarks.subjects import BARE, BARE_PYTORCH, BARE_TRAIN_JOB, JOB_CONTROLLER, PYTORCH, TRAIN_JOB, many
from benchmarks.tables import print_table, progress
from shunter.controller.planning.pod_waits import SLOW_START_SECONDS

SUBJECTS = {
    "bare-pods": BARE,
    "job-controller": JOB_CONTROLLER,
    "bare-pytorchjob": BARE_PYTORCH,
    "pytorchjob": PYTORCH,
    "bare-trainjob": BARE_TRAIN_JOB,
    "trainjob": TRAIN_JOB,
}
BURST, WIDE, LATENCY, WRITES, CPU = "burst", "wide", "latency", "writes", "CPU"
TIMES = (BURST, WIDE, LATENCY)
# Each is a measure, a subject, the subject that it is divided by, and the target for that ratio.
RATIOS = (
    (BURST, PYTORCH.name, BARE_PYTORCH.name, 1.10),
    (BURST, TRAIN_JOB.name, BARE_TRAIN_JOB.name, 1.10),
    (BURST, PYTORCH.name, JOB_CONTROLLER.name, None),
    (BURST, TRAIN_JOB.name, JOB_CONTROLLER.name, None),
    (WIDE, PYTORCH.name, JOB_CONTROLLER.name, 1.0),
    (WIDE, TRAIN_JOB.name, JOB_CONTROLLER.name, 1.0),
    (LATENCY, PYTORCH.name, JOB_CONTROLLER.name, None),
    (LATENCY, TRAIN_JOB.name, JOB_CONTROLLER.name, 1.25),
    *((measure, kubeflow.TRAINING_OPERATOR, PYTORCH.name, None) for measure in TIMES),
    *((measure, kubeflow.TRAINER, TRAIN_JOB.name, None) for measure in TIMES),
)
SINGLE_JOBS = 21
FOREIGN_PODS = 5000


def titles(jobs):
    return {
        BURST: f"burst: {jobs:,} jobs of 5 pods (s)",
        WIDE: f"wide: 1 job of {5 * jobs:,} pods (s)",
        LATENCY: "latency: one 5-pod job (ms)",
        WRITES: "writes per pod, burst",
        CPU: "CPU per pod, burst (ms)",
    }


def choose_subjects(names, kubeflow_folder):
    """Return all that there are, unless some are named. Raise ValueError if one of them cannot be run."""
    available = SUBJECTS | (kubeflow.subjects_in(kubeflow_folder) if kubeflow_folder else {})
    if unknown := [name for name in names or () if name not in available]:
        raise ValueError(
            f"there is no subject {unknown[0]!r} among {', '.join(available)}; "
            "training-operator and trainer need their programs in the folder that --kubeflow names"
        )
    return [subject for name, subject in available.items() if not names or name in names]


async def trial(subject, jobs):
    """Each trial has a server of its own, so that no subject inherits another's objects."""
    pods = 5 * jobs
    async with fresh_stage(subject.crds()) as stage:
        with subject.running(stage.plane) as process:
            await stage.time_to_pods(many(subject, "warm-up", 20, 5), 100)
            await stage.quiet(process)

            latencies = []
            for index in range(SINGLE_JOBS):
                latencies.append(await stage.time_to_pods(subject.manifests(f"single-{index}", 5), 5))
                await anyio.sleep(0.1)
            explained_at = anyio.current_time() + SLOW_START_SECONDS
            await stage.quiet(process)

            figures = {LATENCY: 1000 * median(latencies)}
            figures[WIDE] = await stage.time_to_pods(subject.manifests("wide", pods), pods)
            # No scheduler runs here, and Shunter says so in each job's status after a while. Those writes belong to no
            # later measure, so they are awaited, and the burst, which has the most of them, comes last.
            if subject in (PYTORCH, TRAIN_JOB):
                await anyio.sleep_until(explained_at)
            await stage.quiet(process)

            manifests = many(subject, "burst", jobs, 5)
            writes, cpu = await stage.writes(), process and cpu_seconds(process)
            figures[BURST] = await stage.time_to_pods(manifests, pods)
            await stage.quiet(process)
            figures[WRITES] = (await stage.writes() - writes - (len(manifests) if process else 0)) / pods
            if process:
                figures[CPU] = 1000 * (cpu_seconds(process) - cpu) / pods

            # A pod too many would have stopped a clock early.
            assert stage.pods_seen == 100 + 5 * SINGLE_JOBS + 2 * pods, f"{subject.name} made too many pods"
            return figures


async def compare(runs, subjects, jobs):
    """Return every run's figure, by measure and then by subject."""
    samples = {measure: {} for measure in titles(jobs)}
    for run in range(runs):
        for subject in subjects[run % len(subjects) :] + subjects[: run % len(subjects)]:
            started = time.perf_counter()
            figures = await trial(subject, jobs)
            listed = ", ".join(f"{measure} {figure:.2f}" for measure, figure in figures.items())
            progress(f"run {run + 1} of {runs}, {subject.name}, in {time.perf_counter() - started:.0f} s: {listed}")
            for measure, figure in figures.items():
                samples[measure].setdefault(subject.name, []).append(figure)

    rows = [[each.name, *(spread(samples[measure].get(each.name)) for measure in samples)] for each in subjects]
    print_table([f"Median of {runs} (lowest to highest)", *titles(jobs).values()], rows)
    if rows := list(ratio_rows(samples)):
        print_table(["Ratio of medians", "Result", "Run by run", "The two ranges", "Target"], rows)
    return samples


def spread(figures):
    if not figures:
        return ""
    return f"{median(figures):.2f}" + (f" ({min(figures):.2f} to {max(figures):.2f})" if len(figures) > 1 else "")


def ratio_rows(samples):
    for measure, name, base_name, target in RATIOS:
        figures, base = samples[measure].get(name), samples[measure].get(base_name)
        if not (figures and base):
            continue
        ratio = median(figures) / median(base)
        noise = ["", ""]
        if len(figures) > 1:
            by_run = [figure / other for figure, other in zip(figures, base, strict=True)]
            overlap = min(figures) <= max(base) and min(base) <= max(figures)
            noise = [f"{min(by_run):.2f} to {max(by_run):.2f}", "overlap" if overlap else "are apart"]
        verdict = f"{target:.2f} x: {'met' if ratio <= target else '**missed**'}" if target else ""
        yield [f"{measure}: {name} / {base_name}", f"{ratio:.2f} x", *noise, verdict]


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
