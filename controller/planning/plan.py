"""The plan: from a snapshot of one job to its next status and the writes that follow from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as evolve
from typing import Any

from msgspec.structs import replace

from shunter.controller.api.agents import HEARTBEAT_SECONDS, Directive
from shunter.controller.api.events import Event
from shunter.controller.api.ledger import Ledger, Phase, Waiting
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.planning import agents, checkpoints, hangs, in_place, node_timeout, pod_waits, timeouts, waiting
from shunter.controller.planning.accounting import can_usage_wait, record_usage, until_lingering
from shunter.controller.planning.clocks import is_over
from shunter.controller.planning.creation import Batch, plan_creates, reuse_reads
from shunter.controller.planning.deletion import Delete, overdue_pods, plan_deletes, terminating_pods
from shunter.controller.planning.directives import plan_directives
from shunter.controller.planning.edits import count_outdated_pods
from shunter.controller.planning.job_events import events_between
from shunter.controller.planning.ledger_updates import backoff_ends, until_init_retry
from shunter.controller.planning.lifecycle import (
    job_phase,
    mark_started,
    next_state,
    recovery_reads,
    wait_for_cause,
)
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.recovery import until_group_deadline
from shunter.controller.planning.replicas import ReplicaStates, replica_states
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.snapshot import LiveRead, ReadFormerOwner, ReadNodeLost, ReadPodLog, Snapshot
from shunter.controller.planning.storage_evictions import eviction_reads, with_evictions
from shunter.controller.planning.take_over import (
    inherited_failure,
    managed_elsewhere,
    release_from_former_owner,
    take_over_reads,
)

_MIN_TIMER_SECONDS = 0.001


@dataclass(frozen=True, slots=True)
class StatusUpdate:
    state: JobState
    replica_counts: Mapping[str, ReplicaCounts]
    events: tuple[Event, ...] = ()
    """To be recorded once the status is stored."""
    usage_can_wait: bool = False
    """If so, a status that differs in nothing but its usage is not written."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """Plain data. It is carried out in the order of its fields, and a step that fails ends the sync."""

    live_reads: tuple[LiveRead[Any], ...] = ()
    """Every read that the next plan will need, whether or not it has a result already."""
    left_alone: Event | None = None
    """Why nothing at all is done for the job, if that deserves a warning."""
    status: StatusUpdate | None = None
    """None if there is nothing to store yet."""
    accounted_pods: frozenset[str] = frozenset()
    """The UIDs in `Snapshot.deleted_pods` that may be forgotten once the status is stored."""
    directives: Mapping[str, Directive] = field(default_factory=dict)
    """By the UID of its pod, what an agent is told. Any other agent keeps the directive that it has."""
    delete_job: bool = False
    deletes: tuple[Delete, ...] = ()
    creates: tuple[Batch, ...] = ()
    pods_to_start: int = 0
    """How many pods the job's first start still lacks. A metric times their creation."""
    requeue_after: float | None = None


def plan_job(snapshot: Snapshot) -> Plan:
    job, before = snapshot.job, snapshot.state
    ownership, evictions = take_over_reads(snapshot), eviction_reads(snapshot)
    if any(read not in snapshot.live_results for read in (*ownership, *evictions)):
        return Plan(live_reads=(*ownership, *evictions))
    if warning := managed_elsewhere(snapshot):
        return Plan(live_reads=ownership, left_alone=warning)
    failed = inherited_failure(snapshot)
    if not failed and (releases := release_from_former_owner(snapshot)) is not None:
        return Plan(live_reads=ownership, deletes=releases, requeue_after=ReadFormerOwner.refresh_seconds)

    snapshot = with_evictions(snapshot, evictions)
    fail_fast = strategy_of(job).fail_fast
    replicas = replica_states(snapshot, before.ledger, fail_fast=fail_fast)
    state = failed or next_state(snapshot, replicas)
    changed = _what_replicas_depend_on(state.ledger) != _what_replicas_depend_on(before.ledger)
    if changed and (snapshot.pods or snapshot.deleted_pods or before.ledger.groups):
        # The decision may have retired pods, and the writes must follow from the replicas as they are after it.
        replicas = replica_states(snapshot, state.ledger, fail_fast=fail_fast)

    creates = plan_creates(snapshot, replicas, state)
    status = _status_update(snapshot, replicas, state, refusal=_last_refusal(snapshot) if creates else None)
    expired = is_over(timeouts.until_ttl(snapshot, state))
    delete_job = expired and job.ttl_deletes_job
    deletes = () if delete_job else plan_deletes(snapshot, replicas, state, expired=expired)
    reads = tuple(_live_reads(snapshot, replicas, state))
    starts_unrecorded = creates and _can_start_unrecorded(snapshot, state)
    can_wait = starts_unrecorded or (
        _is_about_to_change(snapshot, reads, creates) and _is_no_news(snapshot, state, status)
    )
    return Plan(
        live_reads=(*ownership, *evictions, *reads),
        status=None if can_wait and not deletes else status,
        accounted_pods=_accounted_pods(snapshot, replicas, state),
        directives=plan_directives(snapshot, replicas, state),
        delete_job=delete_job,
        deletes=deletes,
        creates=creates,
        pods_to_start=_pods_to_start(replicas, status),
        requeue_after=_requeue_after(snapshot, replicas, status.state),
    )


def _what_replicas_depend_on(ledger: Ledger) -> object:
    return ledger.groups, ledger.attempt, ledger.at_barrier, ledger.stopping


def _can_start_unrecorded(snapshot: Snapshot, state: JobState) -> bool:
    """A new job has no outcome that could be lost, so its first status can wait for the result of its first creates."""
    if state.ledger.inherited_settings:
        return False  # A job that has pods inherits only what its ledger holds.
    has_outcome = state.ledger.incidents or any(record.succeeded for record in state.ledger.groups.values())
    return not (snapshot.has_status or snapshot.state.ledger.phase or snapshot.last_create or has_outcome)


def _is_about_to_change(snapshot: Snapshot, reads: Sequence[LiveRead[Any]], creates: Sequence[Batch]) -> bool:
    """Another sync follows within seconds of asking for a log, and of the first try at replacing pods."""
    awaits_log = any(isinstance(read, ReadPodLog) and read not in snapshot.live_results for read in reads)
    replaces_pods = bool(creates) and snapshot.state.ledger.phase is Phase.RESTARTING
    return awaits_log or (replaces_pods and not snapshot.last_create)


def _is_no_news(snapshot: Snapshot, state: JobState, status: StatusUpdate) -> bool:
    """A status write costs the API server more than a pod does, and this one would only bring the counts up to date."""
    return state == snapshot.state and status.state.ledger.has_run == state.ledger.has_run and not status.events


def _last_refusal(snapshot: Snapshot) -> Waiting | None:
    result = snapshot.last_create
    if result and result.refusal:
        return result.refusal.waiting
    # The stored refusal stands until a later attempt has got a clear answer.
    return None if result and not result.error else snapshot.state.ledger.refusal


def _status_update(
    snapshot: Snapshot, replicas: ReplicaStates, state: JobState, *, refusal: Waiting | None
) -> StatusUpdate:
    job = snapshot.job
    if state.active and not job.blocked_reason and not any(replicas.groups.values()):
        # A job usually starts with its first pod. This one has no replicas, so it starts at once.
        state = mark_started(snapshot, state)
    phase = job_phase(job, replicas, state)
    has_run = state.ledger.has_run or phase is Phase.RUNNING
    state = evolve(state, ledger=replace(state.ledger, phase=phase, has_run=has_run, refusal=refusal))
    state = evolve(state, ledger=replace(state.ledger, waiting=waiting.why_waiting(snapshot, replicas, state)))
    state = evolve(state, ledger=replace(state.ledger, outdated_pods=count_outdated_pods(job, replicas, state)))
    state = evolve(state, ledger=record_usage(snapshot, replicas, state))
    counts = {group.name: replicas.counts(group, state.ledger.group(group.name)) for group in job.groups}
    events = tuple(event for event in events_between(job, snapshot.state, state) if event.reason)
    return StatusUpdate(state, counts, events, can_usage_wait(snapshot, replicas, state))


def _live_reads(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Iterator[LiveRead[Any]]:
    yield from dict.fromkeys(ReadNodeLost(pod.node) for pod in overdue_pods(snapshot, replicas))
    yield from node_timeout.lease_reads(snapshot, replicas)
    if state.active:
        yield from recovery_reads(snapshot, replicas)
        yield from waiting.slow_setup_reads(snapshot, replicas)
        yield from reuse_reads(snapshot, replicas)
        yield from timeouts.startup_reads(snapshot, replicas, state.ledger)


def _accounted_pods(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> frozenset[str]:
    if not snapshot.deleted_pods:
        return frozenset()
    undecided = replicas.in_phase(ReplicaPhase.FAILED, ReplicaPhase.STOPPING) if state.active else ()
    needed = {pod.uid for pod in snapshot.pods} | {replica.pod.uid for replica in undecided if replica.pod}
    return frozenset(snapshot.deleted_pods.keys() - needed)


def _pods_to_start(replicas: ReplicaStates, status: StatusUpdate) -> int:
    first_start = not (status.state.ledger.has_run or status.state.ledger.restarts)
    due = (name for name, counts in status.replica_counts.items() if counts.unblocked and first_start)
    return sum(replicas.phases[name][ReplicaPhase.ABSENT] for name in due)


def _requeue_after(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> float | None:
    if state.active and state.ledger.incidents != snapshot.state.ledger.incidents:
        # One sync records one incident and checks no timeout, so anything else that is due needs another.
        return 0
    # Rounding can leave a timer a float's last digit short of its end, and it would then be set again and again.
    ahead = (left for left in _timers(snapshot, replicas, state) if left is not None and left > 0)
    return min((max(left, _MIN_TIMER_SECONDS) for left in ahead), default=None)


def _timers(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Iterator[float | None]:
    """Give the seconds until each moment at which the plan would change although no object does."""
    ledger, since = state.ledger, snapshot.seconds_since
    yield timeouts.until_ttl(snapshot, state)
    yield until_lingering(snapshot, state)
    yield timeouts.until_stop_after_success(snapshot, state)
    for _, due in terminating_pods(snapshot, replicas):
        yield waiting.OVERDUE_SECONDS - since(due)
        if snapshot.options.force_delete_after is not None:
            yield snapshot.options.force_delete_after - since(due)
    yield from node_timeout.node_timers(snapshot, replicas)
    if not state.active:
        return

    yield timeouts.until_deadline(snapshot, state)
    yield timeouts.until_startup_timeout(snapshot, ledger)
    yield hangs.until_progress_timeout(snapshot, replicas, ledger)
    yield hangs.until_silence_timeout(snapshot, replicas, ledger)
    yield checkpoints.until_checkpoint_notice(snapshot, state)
    yield from agents.agent_timers(snapshot, replicas)
    yield from in_place.barrier_timers(snapshot, replicas, ledger)
    if ledger.stopping:
        # Several things end the wait, of which an agent's falling silent comes with no event.
        yield from (-since(ledger.stopping.until), HEARTBEAT_SECONDS)
    yield from (until_group_deadline(snapshot, ledger, group) for group in snapshot.job.groups)
    if ledger.unexplained_since:
        yield wait_for_cause(snapshot, replicas) - since(ledger.unexplained_since)
    if ledger.waiting and ledger.waiting.reason == "CrashLoopBackOff":
        yield pod_waits.RECENT_CRASH_SECONDS
    for replica in replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.PENDING):
        if replica.pod is None and (until := backoff_ends(ledger.group(replica.group.name), replica.index)):
            yield -since(until)
        elif replica.pod and replica.pod.created_at:
            yield pod_waits.SLOW_START_SECONDS - since(replica.pod.created_at)
            yield until_init_retry(snapshot, replica)
