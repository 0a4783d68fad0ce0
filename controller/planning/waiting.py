"""Why a job is not running, summed over its pods.

The messages hold no times and no counts that tick, so that the status is written only when something has changed.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from shunter.controller.api.events import Event
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.state import JobState
from shunter.controller.api.symptoms import refusal_symptoms
from shunter.controller.api.values import counted, format_time, shorten
from shunter.controller.planning.agents import until_unreachable, with_agents
from shunter.controller.planning.clocks import is_over
from shunter.controller.planning.creation import blocking_dependent, blocking_pods, still_being_deleted
from shunter.controller.planning.deletion import terminating_pods
from shunter.controller.planning.ledger_updates import backoff_ends
from shunter.controller.planning.log_tail import one_line
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase
from shunter.controller.planning.pod_waits import (
    PodWait,
    is_explained_by_events,
    is_slow_to_start,
    next_step_of,
    trouble_of,
)
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.snapshot import ReadPodWarnings, Snapshot

OVERDUE_SECONDS = 30
EXPECTED_REASONS = frozenset(
    {"Terminating", "BackOff", "Barrier", "Dependency", "SchedulingGated", "GangNotAdmitted"}
    | {"NotScheduled", "PodInitializing", "ContainerCreating"}
)
"""Waits that are part of normal life, and get no Warning event."""

_MAX_DETAIL = 400
_MAX_REASONS = 3


def why_waiting(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Waiting | None:
    if not state.active:
        return None
    lacks_pods = any(replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.STOPPING))
    return (
        snapshot.job.blocked_reason
        or _why_refused(state.ledger.refusal)
        or ((blocking_dependent(snapshot) or _why_earlier_pods_block(snapshot, replicas)) if lacks_pods else None)
        or _why_pods_are_in_trouble(snapshot, replicas, state.ledger.waiting)
        or (_why_pods_are_missing(snapshot, replicas, state) if lacks_pods else None)
        or _why_pods_are_slow(snapshot, replicas)
        or _why_agents_are_unheard(snapshot, replicas)
        or (_why_at_barrier(snapshot, state) if state.ledger.at_barrier else None)
    )


def _why_refused(refusal: Waiting | None) -> Waiting | None:
    return replace(refusal, symptoms=refusal_symptoms(refusal.message)) if refusal else None


def _why_pods_are_in_trouble(snapshot: Snapshot, replicas: ReplicaStates, before: Waiting | None) -> Waiting | None:
    warnings = {read.uid: _latest_warning(snapshot, read) for read in slow_setup_reads(snapshot, replicas)}
    troubles = []
    for members in replicas.groups.values():
        # A group's pods share a template, so one pod's warning also explains the later ones that are still setting up.
        warning = None
        for replica in members:
            if replica.pod and replica.phase in LIVE:
                warning = warnings.get(replica.pod.uid, warning)
                troubles.append(trouble_of(snapshot, replica.pod, replica.group, warning))
    waiting = _summed_up(filter(None, troubles), replicas)
    # Older kubelets leave a pull's error out while they back off. The earlier, fuller message is still true then.
    return before if waiting and before and before.message.startswith(f"{waiting.message}: ") else waiting


def _why_pods_are_slow(snapshot: Snapshot, replicas: ReplicaStates) -> Waiting | None:
    """This comes last, because pods with no trouble of their own are often only waiting for one that has some."""
    pending = (replica.pod for replica in replicas.in_phase(ReplicaPhase.PENDING))
    return _summed_up((next_step_of(pod) for pod in pending if pod and is_slow_to_start(snapshot, pod)), replicas)


def _why_agents_are_unheard(snapshot: Snapshot, replicas: ReplicaStates) -> Waiting | None:
    unheard = (each for each in with_agents(replicas) if is_over(until_unreachable(snapshot, each)))
    predicate = "with an agent that does not reach the operator"
    return _summed_up((PodWait("AgentUnreachable", predicate, each.pod_name) for each in unheard), replicas)


def _why_at_barrier(snapshot: Snapshot, state: JobState) -> Waiting:
    ends = (record.backoff.until for record in state.ledger.groups.values() if record.backoff)
    message = "the ranks start again once every process of the last attempt has stopped, and every pod is there"
    return _backing_off(snapshot, ends) or Waiting(reason="Barrier", message=message)


def _backing_off(snapshot: Snapshot, ends: Iterable[datetime | None]) -> Waiting | None:
    if until := min((end for end in ends if end and end > snapshot.now), default=None):
        return Waiting(reason="BackOff", message=f"after repeated failures, the next try is at {format_time(until)}")
    return None


def _summed_up(waits: Iterable[PodWait], replicas: ReplicaStates) -> Waiting | None:
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    symptoms: set[str] = set()
    for wait in waits:
        found[wait.reason, wait.predicate].append(wait.detail)
        symptoms.update(wait.symptoms)
    if not found:
        return None
    total = counted(sum(map(len, replicas.groups.values())), "pod")
    ranked = sorted(found.items(), key=lambda entry: -len(entry[1]))[:_MAX_REASONS]
    parts = []
    for (_, predicate), details in ranked:
        detail = shorten(one_line(next(filter(None, details), "")), _MAX_DETAIL)
        parts.append(f"{len(details)} of {total} {predicate}" + (f": {detail}" if detail else ""))
    return Waiting(reason=ranked[0][0][0], message="; ".join(parts), symptoms=tuple(sorted(symptoms)))


def _latest_warning(snapshot: Snapshot, read: ReadPodWarnings) -> Event | None:
    # The pod has a node by now, so what the scheduler said earlier no longer applies.
    return next((event for event in snapshot.result_of(read, ()) if event.reason != "FailedScheduling"), None)


def slow_setup_reads(snapshot: Snapshot, replicas: ReplicaStates) -> list[ReadPodWarnings]:
    """Ask for the Events of one slow pod of each group."""
    slow: dict[str, Pod] = {}
    for replica in replicas.in_phase(ReplicaPhase.PENDING):
        pod = replica.pod
        if pod and is_slow_to_start(snapshot, pod) and is_explained_by_events(pod):
            slow.setdefault(replica.group.name, pod)
    return [ReadPodWarnings(pod.uid) for pod in list(slow.values())[:_MAX_REASONS]]


def _why_earlier_pods_block(snapshot: Snapshot, replicas: ReplicaStates) -> Waiting | None:
    first = min(blocking_pods(snapshot), key=lambda pod: pod.name, default=None)
    return (_stuck_terminating(snapshot, replicas) or still_being_deleted(first.key)) if first else None


def _stuck_terminating(snapshot: Snapshot, replicas: ReplicaStates) -> Waiting | None:
    terminating = terminating_pods(snapshot, replicas)
    overdue = [(pod.name, pod.node) for pod, due in terminating if snapshot.seconds_since(due) >= OVERDUE_SECONDS]
    if not overdue:
        return None
    name, node = min(overdue)
    example = f"{name} on node {node}" if node else name
    message = f"{counted(len(overdue), 'old pod')} stuck terminating, such as {example}"
    return Waiting(reason="StuckTerminating", message=message)


def _why_pods_are_missing(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Waiting | None:
    if stuck := _stuck_terminating(snapshot, replicas):
        return stuck
    if replicas.retired or any(replicas.in_phase(ReplicaPhase.STOPPING)):
        return Waiting(reason="Terminating", message="the previous pods are stopping")
    ends = (
        backoff_ends(state.ledger.group(each.group.name), each.index) for each in replicas.in_phase(ReplicaPhase.ABSENT)
    )
    if backing_off := _backing_off(snapshot, ends):
        return backing_off
    for group in snapshot.job.groups:
        if not replicas.is_unblocked(group):
            names = shorten(", ".join(name for name, _ in group.after), _MAX_DETAIL)
            return Waiting(reason="Dependency", message=f"{group.name} waits for {names}")
    return None
