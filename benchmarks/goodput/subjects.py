"""Taking each subject through the schedule, on the tests' cluster of three nodes."""

import time
from typing import NamedTuple

from benchmarks.goodput.schedule import CHECKPOINT_EVERY, Fault, Kind, last_step
from benchmarks.goodput.step_log import Span, spans
from benchmarks.tables import progress
from shunter.controller.api.ledger import load_ledger
from shunter.controller.api.usage import Usage
from tests.support.node.built_in import TIME_LIMIT_SECONDS, running_cluster
from tests.support.node.release import Release
from tests.support.node.resilient import resilient_job

AGENT, SCOPE_JOB, DEFAULT = SUBJECTS = ("The agent", "Scope job", "Kubeflow's default")
STEP_SECONDS = 0.5
COLLECTIVE_TIMEOUT_SECONDS = 120
SILENCE_TIMEOUT_SECONDS = 45


class Blow(NamedTuple):
    """A fault as it struck one subject."""

    fault: Fault
    time: float
    cut_off: bool


class Run(NamedTuple):
    log: list[Span]
    blows: list[Blow]
    usage: Usage
    """Shunter's record of the job. After a cut-off, it is only that of the last job."""


def run_all(faults, cut_off):
    """The subjects take turns, since one that loads PyTorch would slow the steps of another."""
    with running_cluster() as cluster:
        # A single replica leaves two nodes that can be drained or killed without disturbing the operator.
        Release(cluster).install({"replicas": 1})
        return {subject: _run(subject, cluster, faults, cut_off) for subject in SUBJECTS}


def _run(subject, cluster, faults, cut_off):
    options = {"pace": STEP_SECONDS, "gpus": 1, "checkpoint_every": CHECKPOINT_EVERY}
    variables = {"STEPS": last_step(faults), "COLLECTIVE_TIMEOUT_SECONDS": COLLECTIVE_TIMEOUT_SECONDS}
    with resilient_job(cluster, "goodput", **options, **variables) as job:
        job.manifest["metadata"]["annotations"] = _settings(subject, job.manifest["metadata"]["annotations"])
        submitted_at = time.time()
        job.create()
        blows = [_suffer(subject, cluster, job, fault, cut_off) for fault in faults]
        _await_step(job, last_step(faults), cut_off)
        usage = load_ledger(job.wait_for_end()["status"]["shunter"]).usage
        steps = [(entry["time"], entry["step"]) for entry in job.journal("step", rank=0)]
        starts = [entry["time"] for entry in job.journal("rendezvous", rank=0)]
        return Run(list(spans(submitted_at, steps, starts)), blows, usage)


def _settings(subject, of_the_example):
    return {
        DEFAULT: {},
        SCOPE_JOB: {"shunter.dev/restart-scope": "job"},
        AGENT: of_the_example | {"shunter.dev/silence-timeout": f"{SILENCE_TIMEOUT_SECONDS}s"},
    }[subject]


def _suffer(subject, cluster, job, fault, cut_off):
    """A job that takes no step for `cut_off` seconds is submitted again, as someone on call would do."""
    cluster.state.run_for(TIME_LIMIT_SECONDS)
    _await_step(job, fault.step, cut_off)
    node, struck_at = _node_to_break(cluster, job), time.time()
    match fault.kind:
        case Kind.CRASH:
            job.inject("kill", fault.rank)
        case Kind.HANG:
            job.inject("deadlock", fault.rank)
        case Kind.DRAIN:
            node.drain()
        case Kind.LOST_NODE:
            node.kill()
    recovered = _comes_true(lambda: _has_stepped_again(job, struck_at), until=struck_at + cut_off)
    ending = "steps again" if recovered else "is cut off"
    progress(f"{subject}: {fault.kind.lower()} at step {fault.step}, {ending} after {time.time() - struck_at:.0f} s")
    node.bring_back()
    if not recovered:
        job.create_again()
    return Blow(fault, struck_at, cut_off=not recovered)


def _node_to_break(cluster, job):
    """Return a node that runs a rank and not the operator."""
    ranks, operator = (
        {pod["spec"]["nodeName"] for pod in pods.values()} for pods in (job.namespace.pods(), Release(cluster).pods())
    )
    return cluster.nodes[min(ranks - operator)]


def _has_stepped_again(job, fault_time):
    """The old processes may finish one more step after the fault, which is no recovery."""
    starts = [entry["time"] for entry in job.journal("rendezvous", rank=0) if entry["time"] > fault_time]
    return bool(starts) and job.journal("step", rank=0)[-1]["time"] > starts[0]


def _await_step(job, step, cut_off):
    limit = cut_off + 4 * CHECKPOINT_EVERY * STEP_SECONDS
    if not _comes_true(lambda: job.furthest_step() >= step, until=time.time() + limit):
        raise TimeoutError(f"the job did not reach step {step} in {limit:.0f} s: {job.get().get('status')}")


def _comes_true(condition, *, until):
    """The tests' own waiting reads the journal so often that it would slow the subjects down."""
    while not condition():
        if time.time() > until:
            return False
        time.sleep(STEP_SECONDS)
    return True
