"""Pods, jobs and snapshots for the planner's tables, with no server and no event loop."""

from datetime import timedelta

from msgspec.structs import replace

from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import GroupRecord, Ledger, Phase
from shunter.controller.api.owned_objects import Container, ContainerState, Exit, Owner, Pod, PodCondition, Run
from shunter.controller.api.state import JobState
from shunter.controller.kinds.registry import KINDS
from shunter.controller.kinds.v1 import labels
from shunter.controller.planning.snapshot import Snapshot
from tests.support.jobs import pytorch_job
from tests.support.virtual_time import EPOCH

PYTORCH = KINDS["PyTorchJob"]
NOW = EPOCH + timedelta(hours=1)
LOST_PEER = "RuntimeError: Connection closed by peer"


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def running(name="pytorch", restarts=0):
    return Container(name, restart_count=restarts, state=ContainerState(running=Run(EPOCH)))


def exited(code, name="pytorch", *, at=NOW, reason="Error", log=""):
    return Container(name, state=ContainerState(terminated=Exit(code, reason, log, at)))


def pod(phase="Running", *containers, index=0, **fields):
    """A worker's pod. By default its one container runs."""
    name = f"mnist-worker-{index}"
    return Pod(
        namespace="default",
        name=name,
        uid=f"uid-{index}",
        labels=labels.role_labels("PyTorchJob", "mnist", "Worker") | {labels.INDEX: str(index)},
        owner=Owner(PYTORCH.resource.group_kind, "mnist", "job"),
        phase=phase,
        node=f"node-{index}",
        containers=containers or (running(),),
        **fields,
    )


def crashed(code=1, *, index=0, **details):
    return pod("Failed", exited(code, **details), index=index)


def deleted(alive, *, at=NOW, grace=30):
    return replace(alive, deletion_at=at + timedelta(seconds=grace), grace_seconds=grace)


def disrupted(alive, *, at=NOW, reason="EvictionByEvictionAPI"):
    return replace(alive, conditions=(PodCondition("DisruptionTarget", "True", reason, "", at),))


def described(**fields):
    """A PyTorchJob with two workers and no Master."""
    body = pytorch_job(master=False, **fields)
    body["metadata"]["uid"] = "job"
    return PYTORCH.describe(body, Context())


def started(**ledger):
    """The state of such a job, one hour into its run."""
    both = {"Worker": GroupRecord(size=2, launched=frozenset({0, 1}))}
    defaults = {"phase": Phase.RUNNING, "has_run": True, "groups": both, "attempt_started_at": EPOCH}
    return JobState(ledger=Ledger(**defaults | ledger), started_at=EPOCH)


def snapshot(job, pods=(), state=None, **fields):
    return Snapshot(job=job, state=state or started(), now=NOW, pods=pods, **{"observed_since": EPOCH} | fields)
