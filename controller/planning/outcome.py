"""How one pod is doing, and if it failed, how."""

import signal
from datetime import datetime, timedelta
from enum import Enum, auto

from shunter.controller.api.description import Group
from shunter.controller.api.ledger import Cause
from shunter.controller.api.owned_objects import Container, Exit, Pod
from shunter.controller.api.settings import JobSettings

_SIGNAL_EXIT_BASE = 128


class Stage(Enum):
    ABSENT = auto()
    """Its pod is still to be created."""
    UNSEEN = auto()
    """Its pod was created and is not in the cache, which may only be behind."""
    PENDING = auto()
    RUNNING = auto()
    STOPPING = auto()
    """Deleted from outside, and to be judged once it has ended."""
    SUCCEEDED = auto()
    FAILED = auto()
    """And not dealt with yet."""
    ABANDONED = auto()


def stage_of(pod: Pod, group: Group, settings: JobSettings, *, gone: bool = False) -> Stage:
    work = working_containers(pod, group, settings)
    # Without sidecars the kubelet is about to set the phase; with them it never will.
    decided = pod.ended or (len(work) < len(pod.containers) and pod.restart_policy != "Always")
    exits = [container.state.terminated for container in work]

    if _exited_cleanly(pod, exits) and (decided or pod.terminating) and not _was_interrupted(pod, exits):
        return Stage.SUCCEEDED
    if pod.ended or gone:
        return Stage.FAILED
    if pod.terminating:
        return Stage.STOPPING if group.waits_for_exit and not settings.restarts_together else Stage.FAILED
    crashed = pod.restart_policy == "Never" and any(exit_ and exit_.exit_code for exit_ in exits)
    # A gang cannot wait for an uploader beside a dead trainer: its peers are stuck.
    # But with nothing left running, the phase is a moment away, and may come with news of a disruption.
    held_up = any(not container.state.terminated for container in pod.containers)
    if crashed and ((settings.restarts_together and held_up) or (decided and all(exits))):
        return Stage.FAILED
    return Stage.RUNNING if pod.phase == "Running" else Stage.PENDING


def working_containers(pod: Pod, group: Group, settings: JobSettings) -> list[Container]:
    sidecars = settings.sidecars
    return [each for each in pod.containers if each.name == group.main_container or each.name not in sidecars]


def _exited_cleanly(pod: Pod, exits: list[Exit | None]) -> bool:
    if pod.phase == "Succeeded":
        return True
    if pod.phase == "Failed" and len(exits) == len(pod.containers):
        return False  # No sidecar is to blame, so the kubelet stopped it.
    return bool(exits) and all(exit_ and exit_.exit_code == 0 for exit_ in exits)


def _was_interrupted(pod: Pod, exits: list[Exit | None]) -> bool:
    """Training that saves a checkpoint on SIGTERM exits 0, and has not finished."""
    if not (pod.grace_seconds or pod.condition("DisruptionTarget")):
        return False
    told_at = disrupted_at(pod)
    return not (
        told_at and exits and all(exit_ and exit_.finished_at and exit_.finished_at < told_at for exit_ in exits)
    )


def disrupted_at(pod: Pod) -> datetime | None:
    target = pod.condition("DisruptionTarget")
    if target and target.reason == "TerminationByKubelet":
        return None  # The kubelet stamps its own evictions only after it has stopped the containers.
    if target and target.last_transition_time:
        return target.last_transition_time
    return pod.deletion_at - timedelta(seconds=pod.grace_seconds) if pod.deletion_at else None


def is_unreachable(pod: Pod) -> bool:
    """When a node falls silent, its pods lose Ready while their containers still claim to be ready."""
    ready = pod.condition("Ready", "False")
    return bool(ready and ready.reason != "ReadinessGatesNotReady" and pod.condition("ContainersReady"))


def cause_of(pod: Pod, crash: Exit | None) -> Cause:
    told_at = disrupted_at(pod)
    if crash and crash.finished_at and told_at and crash.finished_at < told_at:
        return Cause.CRASH
    if pod.terminating and (pod.phase == "Pending" or not (pod.grace_seconds or pod.ended or crash)):
        return Cause.DISRUPTION if pod.phase != "Pending" and pod.condition("DisruptionTarget") else Cause.VANISHED
    return Cause.DISRUPTION if pod.grace_seconds or pod.condition("DisruptionTarget") else Cause.CRASH


def first_crash(pod: Pod, group: Group, settings: JobSettings, *, restarted: bool = False) -> tuple[str, Exit] | None:
    """Return the container that failed first. With `restarted`, also look at exits that the kubelet has retried."""
    for containers in (working_containers(pod, group, settings), pod.init_containers):
        crashes = [
            (container.name, exit_)
            for container in containers
            if (exit_ := container.state.terminated or (container.last_state.terminated if restarted else None))
            and exit_.exit_code
        ]
        if crashes:
            return min(crashes, key=lambda crash: (moment_key(crash[1].finished_at), crash[0] != group.main_container))
    return None


def moment_key(moment: datetime | None) -> float:
    """Sorts an unknown time first."""
    return moment.timestamp() if moment else 0.0


def restart_count(pod: Pod, settings: JobSettings) -> int:
    if pod.restart_policy == "Never":
        return 0
    containers = pod.all_containers
    return sum(container.restart_count for container in containers if container.name not in settings.sidecars)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in _SIGNALS else ""


def signal_of(exit_code: int) -> str:
    return signal_name(exit_code - _SIGNAL_EXIT_BASE)


_SIGNALS = frozenset(signal.Signals)
