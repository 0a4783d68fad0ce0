"""What phase a replica is in, going by its pod alone."""

from collections.abc import Collection
from enum import Enum, auto

from shunter.controller.api.description import Group
from shunter.controller.api.owned_objects import Exit, Pod
from shunter.controller.planning.pod_status import (
    disrupted_at,
    failed_in_added_container,
    was_told_to_stop,
    working_containers,
)


class ReplicaPhase(Enum):
    ABSENT = auto()
    """Its pod is still to be created."""
    UNSEEN = auto()
    """Its pod was created and is not in the cache, which may only be behind."""
    PENDING = auto()
    """Its pod has not started the training code yet."""
    RUNNING = auto()
    STOPPING = auto()
    """Its pod was deleted from outside, and what to do about that is decided once the pod has ended."""
    SUCCEEDED = auto()
    FAILED = auto()
    """Its pod failed or was lost, and the ledger does not account for that yet."""
    ABANDONED = auto()
    """It failed and gets no replacement."""


LIVE = (ReplicaPhase.PENDING, ReplicaPhase.RUNNING)


def pod_phase(
    pod: Pod, group: Group, sidecars: Collection[str], *, fail_fast: bool, gone: bool = False
) -> ReplicaPhase:
    """With `fail_fast`, a pod has failed as soon as one working container has, even while others run."""
    working = working_containers(pod, group, sidecars)
    exits = [container.state.terminated for container in working]
    # When the kubelet stops a pod itself, it publishes the exits first, and the phase and the cause a moment later.
    # So we wait for the phase. Only while a sidecar keeps the pod Running for ever do the exits have to decide.
    sidecar_runs = any(not each.state.terminated for each in pod.containers if each not in working)
    exits_decide = pod.ended or (sidecar_runs and pod.restart_policy != "Always")

    if failed_in_added_container(pod, group):
        return ReplicaPhase.PENDING
    if _exited_cleanly(pod, exits) and (exits_decide or pod.terminating) and not _was_interrupted(pod, exits):
        return ReplicaPhase.SUCCEEDED
    if pod.ended or gone:
        return ReplicaPhase.FAILED
    if pod.terminating:
        return ReplicaPhase.STOPPING if group.waits_for_exit and not fail_fast else ReplicaPhase.FAILED
    crashed = pod.restart_policy == "Never" and any(exit_ and exit_.exit_code for exit_ in exits)
    # Failing fast matters only while another container keeps the pod alive. Once all have exited, the kubelet's
    # next write is a moment away, and it may tell us that the exits were caused by a disruption.
    kept_alive = any(not container.state.terminated for container in pod.containers)
    if crashed and ((fail_fast and kept_alive) or (exits_decide and all(exits))):
        return ReplicaPhase.FAILED
    return ReplicaPhase.RUNNING if pod.phase == "Running" else ReplicaPhase.PENDING


def _exited_cleanly(pod: Pod, exits: list[Exit | None]) -> bool:
    if pod.phase == "Succeeded":
        return True
    if pod.phase == "Failed" and (pod.reason or len(exits) == len(pod.containers)):
        # It was not a sidecar's exit that failed this pod. If the others exited 0, then the kubelet stopped them.
        return False
    return bool(exits) and all(exit_ and exit_.exit_code == 0 for exit_ in exits)


def _was_interrupted(pod: Pod, exits: list[Exit | None]) -> bool:
    """Training that saves a checkpoint on SIGTERM exits 0 without having finished, so only an earlier exit counts."""
    if not was_told_to_stop(pod):
        return False
    told_at = disrupted_at(pod)
    return not (
        told_at and exits and all(exit_ and exit_.finished_at and exit_.finished_at < told_at for exit_ in exits)
    )


def state_to_remember(kept: Pod | None, seen: Pod, *, gone: bool) -> Pod | None:
    """Choose which state of a deleted pod says most about it, since it may be gone before a sync looks."""
    if seen.grace_seconds:
        # A pod that is deleted before it ran is marked Failed on its way out, though nothing in it failed.
        return kept if kept and kept.phase == "Pending" else seen
    # The kubelet's last delete wipes the grace period, which is the only sign that the pod was deleted alive.
    return kept or (seen if gone and (seen.terminating or seen.ended) else None)
