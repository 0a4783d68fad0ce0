"""What a pod's status says about who stopped the pod, and when. The kubelet tells this in several different ways."""

import re
from collections.abc import Collection
from datetime import datetime, timedelta

from shunter.controller.api.description import Group
from shunter.controller.api.owned_objects import Container, Exit, Pod

EVICTED = "Evicted"
BY_KUBELET = "TerminationByKubelet"
NODE_LOST, AGENT_LOST, AGENT_NOT_STARTED = "NodeLost", "AgentLost", "AgentNotStarted"
NO_PYTHON = (
    "Shunter's agent needs Python 3.8 or later, and the image has none where it was looked for. "
    "Add Python to the image, or remove the settings that need the agent"
)
_NO_SUCH_PROGRAM = re.compile(r"python[\d.]*\W.*(not found|no such file)", re.IGNORECASE)
_NANOSECONDS = 10**9


def working_containers(pod: Pod, group: Group, sidecars: Collection[str]) -> list[Container]:
    return [each for each in pod.containers if each.name == group.main_container or each.name not in sidecars]


def container_started_at(pod: Pod, name: str) -> datetime | None:
    """None unless the container is running."""
    running = next((each.state.running for each in pod.containers if each.name == name), None)
    return running.started_at or pod.created_at if running else None


def has_exited(pod: Pod, container: str) -> bool:
    return any(each.state.terminated for each in pod.containers if each.name == container)


def lacks_python(pod: Pod, runtime_error: str) -> bool:
    """Whether this is why the container runtime could not start the pod's agent."""
    return bool(pod.agent_mode and _NO_SUCH_PROGRAM.search(runtime_error))


def restart_count(pod: Pod, group: Group, sidecars: Collection[str]) -> int:
    """Count the kubelet's restarts of the user's own containers."""
    if pod.restart_policy == "Never":
        return 0
    ignored = {*sidecars, *group.added_init_containers}
    return sum(container.restart_count for container in pod.all_containers if container.name not in ignored)


def failed_in_added_container(pod: Pod, group: Group) -> bool:
    """Whether an init container that we added has failed the pod by itself, before any of the training code ran."""
    if pod.phase != "Failed" or pod.reason or was_told_to_stop(pod):
        return False
    exits = (each.state.terminated for each in pod.init_containers if each.name in group.added_init_containers)
    return any(exit_ and exit_.exit_code for exit_ in exits)


def was_told_to_stop(pod: Pod) -> bool:
    return bool(pod.grace_seconds or pod.condition("DisruptionTarget"))


def disrupted_at(pod: Pod) -> datetime | None:
    """Return when the pod was told to stop, if it was and the time is known."""
    target = pod.condition("DisruptionTarget")
    if target and target.reason == BY_KUBELET:
        return None  # The kubelet stamps its own evictions only after it has stopped the containers.
    if target and target.last_transition_time:
        return target.last_transition_time
    return pod.deletion_at - _as_go_duration(pod.grace_seconds) if pod.deletion_at else None


def _as_go_duration(seconds: int) -> timedelta:
    """The API server adds the grace period in 64-bit nanoseconds, so one of over 292 years wraps around."""
    wrapped = (seconds * _NANOSECONDS + 2**63) % 2**64 - 2**63
    return timedelta(seconds=wrapped // _NANOSECONDS)


def was_failed_by_node(pod: Pod) -> bool:
    """Whether the kubelet failed the pod for the node's reasons, as when it rejects one that the scheduler sent.

    Such a pod has no DisruptionTarget, only a reason. There are many of those, such as UnexpectedAdmissionError and
    OutOfcpu, so this names the two cases in which the pod itself is at fault.
    """
    if pod.phase != "Failed":
        return False
    if pod.reason:
        # A node under pressure rejects a pod with the same reason, but then the pod has no containers.
        over_storage_limit = pod.reason == EVICTED and bool(pod.containers)
        return pod.reason != "DeadlineExceeded" and not over_storage_limit
    exits = [each.state.terminated for each in pod.containers if each.state.terminated]
    # If none of the main containers has run, it was an init container that failed the pod.
    exits = exits or [each.state.terminated for each in pod.init_containers if each.state.terminated]
    return not pod.terminating and any(map(_is_lost, exits))


def was_restarted_by_node(pod: Pod) -> bool:
    """Whether the kubelet's latest restart in place followed a reboot, rather than a crash."""
    return any(each.last_state.terminated and _is_lost(each.last_state.terminated) for each in pod.containers)


def _is_lost(exit_: Exit) -> bool:
    """The kubelet and containerd make up an exit for a container that they cannot find, as after a reboot."""
    return exit_.reason in ("ContainerStatusUnknown", "Unknown")


def is_unreachable(pod: Pod) -> bool:
    """When a node falls silent, its pods lose Ready while their containers still claim to be ready."""
    ready = pod.condition("Ready", "False")
    return bool(ready and ready.reason != "ReadinessGatesNotReady" and pod.condition("ContainersReady"))
