"""Why a job is not running, summed over its pods.

The messages hold no times and no counts that tick, so that the status is written only when something has changed.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from shunter.controller.api.events import Event
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import Container, Pod
from shunter.controller.api.state import JobState
from shunter.controller.api.values import counted, format_time, shorten
from shunter.controller.planning.creation import blocking_dependent
from shunter.controller.planning.deletion import terminating_pods
from shunter.controller.planning.ledger_updates import backoff_ends
from shunter.controller.planning.log_tail import one_line
from shunter.controller.planning.replicas import LIVE, ReplicaPhase, ReplicaStates, is_unreachable
from shunter.controller.planning.snapshot import ReadPodWarnings, Snapshot

SLOW_SETUP_SECONDS = 10
"""How long a pod may take to set up before we look for the reason in its Events."""
RECENT_CRASH_SECONDS = 30
OVERDUE_SECONDS = 30
EXPECTED_REASONS = frozenset({"Terminating", "BackOff", "Dependency", "SchedulingGated", "GangNotAdmitted"})
"""Waits that are part of normal life, and get no Warning event."""

_MAX_DETAIL = 400
_MAX_REASONS = 3
_SETTING_UP = ("", "ContainerCreating", "PodInitializing")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_NODE_COUNTS = re.compile(r"^\d+/\d+ nodes are available: |(?:(?<=: )|(?<=, )|^)\d+ (?=[A-Za-z])")
_PULL_PREFIX = re.compile(r'^Back-off pulling image "[^"]*"(: ErrImagePull: )?')


class PodWaitReason(NamedTuple):
    reason: str
    predicate: str
    """Completes "3 of 8 pods ..."."""
    detail: str = ""


def why_waiting(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Waiting | None:
    if not state.active:
        return None
    lacks_pods = any(replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.STOPPING))
    return (
        snapshot.job.blocked_reason
        or state.ledger.refusal
        or (blocking_dependent(snapshot) if lacks_pods else None)
        or _why_pods_wait(snapshot, replicas, state.ledger.waiting)
        or (_why_pods_are_missing(snapshot, replicas, state) if lacks_pods else None)
    )


def _why_pods_wait(snapshot: Snapshot, replicas: ReplicaStates, before: Waiting | None) -> Waiting | None:
    warnings = {read.uid: _latest_warning(snapshot, read) for read in slow_setup_reads(snapshot, replicas)}
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for members in replicas.groups.values():
        # A group's pods share a template, so one pod's warning also explains the later ones that are still setting up.
        warning = None
        for pod in (replica.pod for replica in members if replica.pod and replica.phase in LIVE):
            warning = warnings.get(pod.uid, warning)
            why = _pod_wait_reason(snapshot, pod)
            if why is None and warning and is_setting_up(pod):
                why = PodWaitReason(warning.reason, "cannot be set up", warning.message)
            if why:
                found[why.reason, why.predicate].append(why.detail)
    if not found:
        return None

    total = counted(sum(map(len, replicas.groups.values())), "pod")
    ranked = sorted(found.items(), key=lambda entry: -len(entry[1]))[:_MAX_REASONS]
    parts = []
    for (_, predicate), details in ranked:
        detail = shorten(one_line(next(filter(None, details), "")), _MAX_DETAIL)
        parts.append(f"{len(details)} of {total} {predicate}" + (f": {detail}" if detail else ""))
    waiting = Waiting(reason=ranked[0][0][0], message="; ".join(parts))
    # Older kubelets leave a pull's error out while they back off. The earlier, fuller message is still true then.
    return before if before and before.message.startswith(f"{waiting.message}: ") else waiting


def _latest_warning(snapshot: Snapshot, read: ReadPodWarnings) -> Event | None:
    # The pod has a node by now, so what the scheduler said earlier no longer applies.
    return next((event for event in snapshot.result_of(read, ()) if event.reason != "FailedScheduling"), None)


def _pod_wait_reason(snapshot: Snapshot, pod: Pod) -> PodWaitReason | None:
    if pod.phase == "Pending" and (unscheduled := pod.condition("PodScheduled", "False")):
        if unscheduled.reason == "SchedulingGated":
            return PodWaitReason("SchedulingGated", "held by scheduling gates")
        causes = re.split(r"\.? (?:preemption:|no new claims)", unscheduled.message)[0]
        return PodWaitReason(
            "Unschedulable", "unschedulable", _NODE_COUNTS.sub("", _NODE_COUNTS.sub("", causes)).rstrip(".,")
        )
    if is_unreachable(pod):
        return PodWaitReason("NodeLost", "on a node that does not respond", pod.node)
    for container in pod.all_containers:
        if why := _container_wait_reason(snapshot, container):
            return why
    return None


def _container_wait_reason(snapshot: Snapshot, container: Container) -> PodWaitReason | None:
    waiting, running = container.state.waiting, container.state.running
    if waiting and waiting.reason in _PULL_FAILURES:
        return PodWaitReason(
            "ImagePullBackOff", f"cannot pull {container.image or 'an image'}", _PULL_PREFIX.sub("", waiting.message)
        )
    if waiting and waiting.reason not in (*_SETTING_UP, "CrashLoopBackOff"):
        return PodWaitReason(waiting.reason, f"cannot start container {container.name}", waiting.message)

    crash = container.state.terminated or container.last_state.terminated
    settled = running and not (running.started_at and snapshot.seconds_since(running.started_at) < RECENT_CRASH_SECONDS)
    backing_off = waiting is not None and waiting.reason == "CrashLoopBackOff"
    if backing_off or (container.restart_count > 1 and crash and crash.exit_code and not settled):
        how = f"exit code {crash.exit_code}" + (" (OOMKilled)" if crash.reason == "OOMKilled" else "") if crash else ""
        return PodWaitReason("CrashLoopBackOff", f"crash-looping in container {container.name}", how)
    return None


def is_setting_up(pod: Pod) -> bool:
    """Whether a node has the pod and has started none of its containers."""
    containers = pod.all_containers
    return (
        pod.phase == "Pending"
        and bool(pod.node)
        and all(each.state.waiting and each.state.waiting.reason in _SETTING_UP for each in containers)
    )


def slow_setup_reads(snapshot: Snapshot, replicas: ReplicaStates) -> list[ReadPodWarnings]:
    """Ask for the Events of one slow pod of each group."""
    slow: dict[str, Pod] = {}
    for replica in replicas.in_phase(ReplicaPhase.PENDING):
        pod = replica.pod
        if (
            pod
            and pod.created_at
            and snapshot.seconds_since(pod.created_at) >= SLOW_SETUP_SECONDS
            and is_setting_up(pod)
        ):
            slow.setdefault(replica.group.name, pod)
    return [ReadPodWarnings(pod.uid) for pod in list(slow.values())[:_MAX_REASONS]]


def _why_pods_are_missing(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Waiting | None:
    overdue = sorted(
        (pod.name, pod.node)
        for pod, due in terminating_pods(replicas)
        if snapshot.seconds_since(due) >= OVERDUE_SECONDS
    )
    if overdue:
        name, node = overdue[0]
        message = f"{counted(len(overdue), 'old pod')} stuck terminating, such as {name}" + (
            f" on node {node}" if node else ""
        )
        return Waiting(reason="StuckTerminating", message=message)
    if replicas.retired or any(replicas.in_phase(ReplicaPhase.STOPPING)):
        return Waiting(reason="Terminating", message="the previous pods are stopping")
    ends = (
        backoff_ends(state.ledger.group(each.group.name), each.index) for each in replicas.in_phase(ReplicaPhase.ABSENT)
    )
    if until := min((end for end in ends if end and end > snapshot.now), default=None):
        return Waiting(reason="BackOff", message=f"after repeated failures, the next try is at {format_time(until)}")
    for group in snapshot.job.groups:
        if not replicas.is_unblocked(group):
            names = shorten(", ".join(name for name, _ in group.after), _MAX_DETAIL)
            return Waiting(reason="Dependency", message=f"{group.name} waits for {names}")
    return None
