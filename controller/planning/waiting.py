"""Why a job is not running, summed over its pods.

The messages hold no times and no counts that tick, so that the status is written only when something has changed.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import Container, Pod
from shunter.controller.api.state import JobState
from shunter.controller.api.values import counted, format_time, shorten
from shunter.controller.planning.census import LIVE, Census
from shunter.controller.planning.creation import support_gate
from shunter.controller.planning.log_tail import plain_text
from shunter.controller.planning.outcome import Stage, is_unreachable
from shunter.controller.planning.records import backoff_ends
from shunter.controller.planning.removal import stuck_pods
from shunter.controller.planning.snapshot import Inquiry, Question, Snapshot

SLOW_START_SECONDS = 10
"""How long a pod may take to set up before we ask its events why."""
RECENT_CRASH_SECONDS = 30
OVERDUE_SECONDS = 30
EXPECTED_REASONS = frozenset({"Terminating", "BackOff", "Dependency", "SchedulingGated", "GangNotAdmitted"})
"""Waits that are part of normal life, and get no Warning event."""

_MAX_DETAIL = 400
_MAX_OBSTACLES = 3
_SETTING_UP = ("", "ContainerCreating", "PodInitializing")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_NODE_COUNTS = re.compile(r"^\d+/\d+ nodes are available: |(?:(?<=: )|(?<=, )|^)\d+ (?=[A-Za-z])")
_PULL_PREFIX = re.compile(r'^Back-off pulling image "[^"]*"(: ErrImagePull: )?')


class Obstacle(NamedTuple):
    reason: str
    predicate: str
    """Completes "3 of 8 pods ..."."""
    detail: str = ""


def why_waiting(snapshot: Snapshot, census: Census, state: JobState) -> Waiting | None:
    if state.terminal or state.suspended:
        return None
    lacks_pods = any(census.at(Stage.ABSENT, Stage.STOPPING))
    return (
        snapshot.job.blocked_reason
        or state.ledger.refusal
        or (support_gate(snapshot) if lacks_pods else None)
        or _pod_obstacles(snapshot, census, state.ledger.waiting)
        or (_own_delay(snapshot, census, state) if lacks_pods else None)
    )


def _pod_obstacles(snapshot: Snapshot, census: Census, before: Waiting | None) -> Waiting | None:
    warnings = {inquiry.name: snapshot.answers.get(inquiry, "") for inquiry in slow_start_inquiries(snapshot, census)}
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for replicas in census.groups.values():
        warning = ""  # A group's pods share a template, so one pod's warning stands for all that are as slow.
        for pod in (replica.pod for replica in replicas if replica.pod and replica.stage in LIVE):
            warning = warnings.get(pod.name, warning)
            obstacle = _obstacle(snapshot, pod)
            if obstacle is None and warning and is_setting_up(pod):
                obstacle = Obstacle(warning.partition(":")[0], "cannot be set up", warning.partition(": ")[2])
            if obstacle:
                found[obstacle.reason, obstacle.predicate].append(obstacle.detail)
    if not found:
        return None

    total = counted(sum(map(len, census.groups.values())), "pod")
    ranked = sorted(found.items(), key=lambda entry: -len(entry[1]))[:_MAX_OBSTACLES]
    parts = []
    for (_, predicate), details in ranked:
        detail = shorten(" ".join(plain_text(next(filter(None, details), "")).split()), _MAX_DETAIL)
        parts.append(f"{len(details)} of {total} {predicate}" + (f": {detail}" if detail else ""))
    waiting = Waiting(reason=ranked[0][0][0], message="; ".join(parts))
    # Older kubelets drop a pull's error while they back off; the fuller message is still true.
    return before if before and before.message.startswith(f"{waiting.message}: ") else waiting


def _obstacle(snapshot: Snapshot, pod: Pod) -> Obstacle | None:
    if pod.phase == "Pending" and (unscheduled := pod.condition("PodScheduled", "False")):
        if unscheduled.reason == "SchedulingGated":
            return Obstacle("SchedulingGated", "held by scheduling gates")
        causes = re.split(r"\.? (?:preemption:|no new claims)", unscheduled.message)[0]
        return Obstacle(
            "Unschedulable", "unschedulable", _NODE_COUNTS.sub("", _NODE_COUNTS.sub("", causes)).rstrip(".,")
        )
    if is_unreachable(pod):
        return Obstacle("NodeLost", "on a node that does not respond", pod.node)
    for container in pod.all_containers:
        if obstacle := _container_obstacle(snapshot, container):
            return obstacle
    return None


def _container_obstacle(snapshot: Snapshot, container: Container) -> Obstacle | None:
    waiting, running = container.state.waiting, container.state.running
    if waiting and waiting.reason in _PULL_FAILURES:
        return Obstacle(
            "ImagePullBackOff", f"cannot pull {container.image or 'an image'}", _PULL_PREFIX.sub("", waiting.message)
        )
    if waiting and waiting.reason not in (*_SETTING_UP, "CrashLoopBackOff"):
        return Obstacle(waiting.reason, f"cannot start container {container.name}", waiting.message)

    crash = container.state.terminated or container.last_state.terminated
    settled = running and not (running.started_at and snapshot.seconds_since(running.started_at) < RECENT_CRASH_SECONDS)
    backing_off = waiting is not None and waiting.reason == "CrashLoopBackOff"
    if backing_off or (container.restart_count > 1 and crash and crash.exit_code and not settled):
        how = f"exit code {crash.exit_code}" + (" (OOMKilled)" if crash.reason == "OOMKilled" else "") if crash else ""
        return Obstacle("CrashLoopBackOff", f"crash-looping in container {container.name}", how)
    return None


def is_setting_up(pod: Pod) -> bool:
    """Whether a node has the pod and has started none of its containers."""
    containers = pod.all_containers
    return (
        pod.phase == "Pending"
        and bool(pod.node)
        and all(each.state.waiting and each.state.waiting.reason in _SETTING_UP for each in containers)
    )


def slow_start_inquiries(snapshot: Snapshot, census: Census) -> list[Inquiry]:
    """Ask about one slow pod of each group."""
    slow: dict[str, Pod] = {}
    for replica in census.at(Stage.PENDING):
        pod = replica.pod
        if (
            pod
            and pod.created_at
            and snapshot.seconds_since(pod.created_at) >= SLOW_START_SECONDS
            and is_setting_up(pod)
        ):
            slow.setdefault(replica.group.name, pod)
    return [Inquiry(Question.POD_WARNING, pod.name, pod.uid) for pod in list(slow.values())[:_MAX_OBSTACLES]]


def _own_delay(snapshot: Snapshot, census: Census, state: JobState) -> Waiting | None:
    overdue = sorted(
        (pod.name, pod.node) for pod, due in stuck_pods(census) if snapshot.seconds_since(due) >= OVERDUE_SECONDS
    )
    if overdue:
        name, node = overdue[0]
        message = f"{counted(len(overdue), 'old pod')} stuck terminating, such as {name}" + (
            f" on node {node}" if node else ""
        )
        return Waiting(reason="StuckTerminating", message=message)
    if census.retired or any(census.at(Stage.STOPPING)):
        return Waiting(reason="Terminating", message="the previous pods are stopping")
    ends = (backoff_ends(state.ledger.group(each.group.name), each.index) for each in census.at(Stage.ABSENT))
    if until := min((end for end in ends if end and end > snapshot.now), default=None):
        return Waiting(reason="BackOff", message=f"after repeated failures, the next try is at {format_time(until)}")
    for group in snapshot.job.groups:
        if not census.is_unblocked(group):
            names = shorten(", ".join(name for name, _ in group.after), _MAX_DETAIL)
            return Waiting(reason="Dependency", message=f"{group.name} waits for {names}")
    return None
