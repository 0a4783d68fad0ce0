"""What a fault or a planned stop costs real training, on the tests' cluster of three nodes. It needs root.

All nodes share this machine's kernel, so the times that their processes note down are of one clock.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.tables import print_table, progress
from shunter.informers.resources import PODS
from tests.support.node.built_in import running_cluster
from tests.support.node.release import Release
from tests.support.node.resilient import COMMAND, RANKS, resilient_job
from tests.support.node.watch import watching

PARTS = ("crash", "planned-stops", "dead-node", "hung-rank")
NODE_TIMEOUT_SECONDS = 30
NEVER = 1_000_000
NOTE_START = "date +%s.%N > /checkpoints/started-$HOSTNAME"
AWAIT_GO = "touch /checkpoints/ready-$HOSTNAME; until [ -e /checkpoints/go ]; do sleep 0.02; done"


def precede_command(job, script):
    for template in job.templates:
        template["spec"]["containers"][0]["command"] = ["sh", "-c", f'{script}; exec "$@"', "sh", *COMMAND]


def first_step_at(job, attempt):
    return job.wait_for(lambda: job.journal("step", attempt=attempt), f"a step of attempt {attempt}")[0]["time"]


def cold_start(cluster):
    """The pods exist already and have no agent. Time runs from the moment when all commands start together."""
    with resilient_job(cluster, "cold-start") as job:
        del job.manifest["metadata"]["annotations"]
        precede_command(job, AWAIT_GO)
        job.create()
        job.wait_for(lambda: len(list(job.folder.glob("ready-*"))) == len(RANKS), "all pods to be ready")
        started = time.time()
        (job.folder / "go").touch()
        return first_step_at(job, 0) - started


def commands_of(job):
    """The job's torchrun processes, as the host sees them."""
    uids = [job.pod(rank)["metadata"]["uid"] for rank in RANKS]

    def is_command(process):
        line = process.info["cmdline"] or []
        is_torchrun = len(line) == 3 and line[1].endswith("torchrun") and line[2] == COMMAND[1]
        return is_torchrun and any(uid in Path(f"/proc/{process.pid}/mountinfo").read_text() for uid in uids)

    commands = list(filter(is_command, psutil.process_iter(["cmdline"])))
    assert len(commands) == len(RANKS), commands
    return commands


def first_exit_at(processes):
    with suppress(psutil.NoSuchProcess):
        while all(each.status() != psutil.STATUS_ZOMBIE for each in processes):
            time.sleep(0.005)
    return time.time()


def crash(cluster, scope):
    """Return the seconds from the first exit to the last start, and from the fault to the first step after it.

    Each run has a job of its own, since under scope `job` a second crash would have to sit out a backoff.
    """
    with resilient_job(cluster, f"crash-{scope}", checkpoint_every=1) as job:
        if scope == "job":
            job.manifest["metadata"]["annotations"] = {"shunter.dev/restart-scope": scope}
        precede_command(job, NOTE_START)
        job.create()
        job.wait_for(lambda: job.furthest_step() > 3, "some steps")
        commands = commands_of(job)
        job.order("kill", 1)
        exited_at = first_exit_at(commands)
        stepped_at = first_step_at(job, 1)
        started_at = max(float(file.read_text()) for file in job.folder.glob("started-*"))
        return started_at - exited_at, stepped_at - job.journal("kill")[0]["time"]


def crashes(cluster, runs):
    cold, in_place, new_pods = [], [], []
    for run in range(runs):
        for results, take in (
            (cold, cold_start),
            (in_place, partial(crash, scope="in-place")),
            (new_pods, partial(crash, scope="job")),
        ):
            results.append(take(cluster))
            cluster.check_pods_are_gone()
        progress(f"run {run + 1}: cold {cold[-1]:.1f} s, in place {in_place[-1][1]:.1f} s, job {new_pods[-1][1]:.1f} s")
    restarts, steps = ([median(run[column] for run in each) for each in (in_place, new_pods)] for column in (0, 1))
    print_table(
        [f"Median of {runs}", "Cold start", "In place", "Scope `job`"],
        [
            ["From a command's exit until all have started again", "", *(f"{each:.2f} s" for each in restarts)],
            [
                "From the fault to the first new step",
                f"{median(cold):.1f} s",
                *(f"{each:.1f} s ({each / median(cold):.2f} x)" for each in steps),
            ],
        ],
    )


def drain(job, node):
    node.drain()
    node.bring_back()


def suspend(job, node):
    job.patch_run_policy(suspend=True)
    job.wait_for(lambda: not job.namespace.pods(), "the pods to go")
    job.patch_run_policy(suspend=False)


def reach_deadline(job, node):
    age = datetime.now(UTC) - datetime.fromisoformat(job.get()["status"]["startTime"])
    job.configure({"checkpoint-notice": "15s"})
    job.patch_run_policy(activeDeadlineSeconds=int(age.total_seconds()) + 15)
    job.wait_for_end()
    job.create_again()


def planned_stops(cluster):
    """The job saves only when it is told to, so a stop without a checkpoint would lose every step."""
    stops, rows = {"A drain": drain, "A suspension": suspend, "A deadline": reach_deadline}, []
    with resilient_job(cluster, "planned-stops", checkpoint_every=NEVER) as job:
        job.create().wait_for_new_steps()
        for name, stop in stops.items():
            redone = job.steps_redone()
            stop(job, cluster.spare_node())
            job.wait_for_new_steps()
            rows.append([name, str(job.steps_redone() - redone)])
    print_table(["One run", "Steps lost"], rows)


def dead_node(cluster):
    with resilient_job(cluster, "dead-node") as job:
        job.manifest["metadata"]["annotations"]["shunter.dev/node-timeout"] = f"{NODE_TIMEOUT_SECONDS}s"
        job.create().wait_for_new_steps()
        node, old = cluster.spare_node(), {uid for uid, _ in job.containers()}
        try:
            with watching(job.namespace, PODS) as changes:
                killed_at = datetime.now(UTC)
                node.kill()
                created = job.wait_for(
                    lambda: [each for each in changes if each.object["metadata"]["uid"] not in old], "a new pod"
                )
        finally:
            node.bring_back()
    seconds = (created[0].time - killed_at).total_seconds()
    row = ["From a node's death until the replacement pod exists", f"{NODE_TIMEOUT_SECONDS} s", f"{seconds:.1f} s"]
    print_table(["One run", "`node-timeout`", "Measured"], [row])


def hung_ranks(cluster, runs):
    """The ranks and the two kinds of hang take turns."""
    named = 0
    with resilient_job(cluster, "hung-ranks", checkpoint_every=1) as job:
        job.manifest["metadata"]["annotations"]["shunter.dev/max-restarts"] = str(runs)
        job.create()
        for run in range(runs):
            job.wait_for_new_steps()
            fault, rank, attempt = ("deadlock", "stop")[run % 2], run % len(RANKS), job.attempt()
            job.inject(fault, rank)
            first = job.time_out_hang(attempt)["first"]
            named += first.get("rank") == rank and f"Rank {rank} " in first["message"]
            progress(f"run {run + 1}, {fault} in rank {rank}: {first['message']}")
    print_table(["", "Runs", "The right rank is named"], [["A deadlock or SIGSTOP in one rank", str(runs), str(named)]])


def measure(parts, *, runs, hangs):
    with running_cluster() as cluster:
        Release(cluster).install()
        for part in parts:
            match part:
                case "crash":
                    crashes(cluster, runs)
                case "planned-stops":
                    planned_stops(cluster)
                case "dead-node":
                    dead_node(cluster)
                case "hung-rank":
                    hung_ranks(cluster, hangs)
            cluster.check_pods_are_gone()
