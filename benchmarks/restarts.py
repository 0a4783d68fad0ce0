"""The operator's share of a whole-job restart. With no node, a deleted pod is gone at once."""

import time
from statistics import median

from benchmarks import workloads
from benchmarks.stage import NAMESPACE, fresh_stage
from benchmarks.subjects import BARE, PYTORCH, TRAIN_JOB, shunter
from benchmarks.tables import print_table
from shunter.controller.concurrency import concurrently
from shunter.informers.resources import PODS

GANG = 64


async def by_operator(stage, subject, process, name):
    await stage.time_to_pods(subject.manifests(name, GANG, {"shunter.dev/restart-scope": "job"}), GANG)
    names = [pod.name for pod in stage.pods if pod.owner and pod.owner.name == name]
    await stage.set_phase(names, subject.container, "Running")
    await stage.quiet(process)
    started = time.perf_counter()
    await stage.set_phase(names[-1:], subject.container, "Failed")
    await stage.until(lambda: stage.seen_by_owner[name] == 2 * GANG)
    return time.perf_counter() - started


async def by_bare_client(stage, name):
    pods = workloads.bare_pods(name, GANG)
    await stage.time_to_pods(pods, GANG)
    await stage.quiet()
    started = time.perf_counter()
    await concurrently(pods, lambda pod: stage.client.delete(PODS, NAMESPACE, pod[1]["metadata"]["name"], uid=None))
    await stage.time_to_pods(pods, GANG)
    return time.perf_counter() - started


async def restart(runs):
    seconds = {subject: [] for subject in (BARE, PYTORCH, TRAIN_JOB)}
    async with fresh_stage() as stage:
        with shunter(stage.plane) as process:
            for run in range(runs):
                seconds[BARE].append(await by_bare_client(stage, f"bare-{run}"))
                for subject in (PYTORCH, TRAIN_JOB):
                    seconds[subject].append(await by_operator(stage, subject, process, f"{subject.container}-{run}"))
    cells = [f"{median(each):.2f} ({median(each) / median(seconds[BARE]):.2f} x)" for each in seconds.values()]
    print_table([f"Median of {runs}", *(subject.name for subject in seconds)], [[f"{GANG} pods replaced (s)", *cells]])
