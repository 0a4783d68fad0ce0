"""Why one pod is not running."""

import re
from typing import NamedTuple

from shunter.controller.api.description import Group
from shunter.controller.api.events import Event
from shunter.controller.api.owned_objects import Container, Exit, Pod
from shunter.controller.api.symptoms import scheduling_symptoms
from shunter.controller.planning.pod_status import AGENT_NOT_STARTED, NO_PYTHON, NODE_LOST, is_unreachable, lacks_python
from shunter.controller.planning.snapshot import Snapshot

SLOW_START_SECONDS = 10
"""How long a pod may be Pending, with nothing plainly wrong, before we say what it is waiting for."""
RECENT_CRASH_SECONDS = 30

_SETTING_UP = ("", "ContainerCreating", "PodInitializing")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_NODE_COUNTS = re.compile(r"^\d+/\d+ nodes are available: |(?:(?<=: )|(?<=, )|^)\d+ (?=[A-Za-z])")
_PULL_PREFIX = re.compile(r'^Back-off pulling image "[^"]*"(: ErrImagePull: )?')


class PodWait(NamedTuple):
    reason: str
    predicate: str
    """Completes "3 of 8 pods ..."."""
    detail: str = ""
    symptoms: tuple[str, ...] = ()


def trouble_of(snapshot: Snapshot, pod: Pod, group: Group, warning: Event | None) -> PodWait | None:
    """Say what is wrong with the pod, if anything is. `warning` is the latest that the kubelet has about such pods."""
    if pod.phase == "Pending" and (unscheduled := pod.condition("PodScheduled", "False")):
        if unscheduled.reason == "SchedulingGated":
            return PodWait("SchedulingGated", "held by scheduling gates")
        causes = re.split(r"\.? (?:preemption:|no new claims)", unscheduled.message)[0]
        causes = _NODE_COUNTS.sub("", _NODE_COUNTS.sub("", causes)).rstrip(".,")
        return PodWait("Unschedulable", "unschedulable", causes, scheduling_symptoms(causes))
    if is_unreachable(pod):
        return PodWait(NODE_LOST, "on a node that does not respond", pod.node)
    if any(lacks_python(pod, _start_error(each)) for each in pod.containers if each.name == group.main_container):
        return PodWait(AGENT_NOT_STARTED, "cannot start the agent", NO_PYTHON)
    for container in pod.all_containers:
        # Our init containers give up now and then while they wait for other pods, and it is those pods that matter.
        crashes = None if container.name in group.added_init_containers else _crash_loop(snapshot, container)
        if why := _cannot_start(container) or crashes:
            return why
    if warning and (held := _unstarted_sidecar(pod)):
        return PodWait(warning.reason, f"cannot start container {held.name}", warning.message)
    return PodWait(warning.reason, "cannot be set up", warning.message) if warning and _is_setting_up(pod) else None


def _start_error(container: Container) -> str:
    """containerd gives a container that it cannot start an exit, and CRI-O leaves it waiting."""
    exit_, waiting = container.state.terminated or container.last_state.terminated, container.state.waiting
    if exit_ and exit_.reason == "StartError" and not container.state.running:
        return exit_.message
    return waiting.message if waiting and waiting.reason in ("CreateContainerError", "RunContainerError") else ""


def _cannot_start(container: Container) -> PodWait | None:
    waiting = container.state.waiting
    if waiting and waiting.reason in _PULL_FAILURES:
        predicate = f"cannot pull {container.image or 'an image'}"
        return PodWait("ImagePullBackOff", predicate, _PULL_PREFIX.sub("", waiting.message))
    if waiting and waiting.reason not in (*_SETTING_UP, "CrashLoopBackOff"):
        return PodWait(waiting.reason, f"cannot start container {container.name}", waiting.message)
    return None


def _crash_loop(snapshot: Snapshot, container: Container) -> PodWait | None:
    waiting, running, crash = container.state.waiting, container.state.running, _last_crash(container)
    settled = running and not (running.started_at and snapshot.seconds_since(running.started_at) < RECENT_CRASH_SECONDS)
    if (waiting and waiting.reason == "CrashLoopBackOff") or (container.restart_count > 1 and crash and not settled):
        return PodWait("CrashLoopBackOff", f"crash-looping in container {container.name}", _how_it_ended(container))
    return None


def _last_crash(container: Container) -> Exit | None:
    exit_ = container.state.terminated or container.last_state.terminated
    return exit_ if exit_ and exit_.exit_code else None


def _how_it_ended(container: Container) -> str:
    exit_ = container.state.terminated or container.last_state.terminated
    if exit_ is None:
        return ""
    notes = {"OOMKilled": " (OOMKilled)", "StartError": f" (StartError): {exit_.message}"}
    return f"exit code {exit_.exit_code}{notes.get(exit_.reason, '')}"


def is_slow_to_start(snapshot: Snapshot, pod: Pod) -> bool:
    return pod.created_at is not None and snapshot.seconds_since(pod.created_at) >= SLOW_START_SECONDS


def next_step_of(pod: Pod) -> PodWait:
    """Say what has to happen next to a pod that has not started, and has no trouble that we know of."""
    if not pod.node:
        return PodWait("NotScheduled", "not considered by any scheduler yet")
    begun = [each for each in pod.init_containers if _holds_pod(each)]
    if begun and not pod.condition("Initialized"):
        # A sidecar runs on while later init containers start, so it is the last one that the pod waits for.
        container = begun[-1]
        if container.state.running:
            return PodWait("PodInitializing", f"waiting for init container {container.name}")
        return PodWait("InitContainerFailed", f"held by init container {container.name}", _how_it_ended(container))
    if waiting := next((each for each in pod.all_containers if each.state.waiting), None):
        return PodWait("ContainerCreating", f"creating container {waiting.name}, or pulling its image")
    return PodWait("ContainerCreating", "not started by the kubelet yet")


def _holds_pod(init_container: Container) -> bool:
    return not init_container.ready if init_container.state.running else _last_crash(init_container) is not None


def is_explained_by_events(pod: Pod) -> bool:
    """Whether the pod waits for something of which only its Events tell, such as a mount or a startup probe."""
    return _is_setting_up(pod) or _unstarted_sidecar(pod) is not None


def _is_setting_up(pod: Pod) -> bool:
    """Whether a node has the pod and has started none of its containers."""
    states = (each.state for each in pod.all_containers)
    untouched = all(state.waiting and state.waiting.reason in _SETTING_UP for state in states)
    return pod.phase == "Pending" and bool(pod.node) and untouched


def _unstarted_sidecar(pod: Pod) -> Container | None:
    held = (each for each in pod.init_containers if each.state.running and each.started is False)
    return next(held, None) if pod.phase == "Pending" else None
