"""Edits to the ledger: what each group's pods have done, and the incidents.

A pod is retired by raising its replica's generation, in the same write that counts its failure. So it can never be
counted twice, and nothing that it does afterwards matters, such as exiting 0 on SIGTERM.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from shunter.controller.api.description import Group
from shunter.controller.api.ledger import Backoff, Cause, GroupRecord, Incident, Ledger, ReplicaRecord
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.pod_status import failed_in_added_container
from shunter.controller.planning.replicas import Replica, ReplicaStates
from shunter.controller.planning.snapshot import Snapshot

MAX_BACKOFF_SECONDS = 300
QUICK_REPEAT = timedelta(minutes=10)
INCIDENTS_KEPT = 5
NODES_REMEMBERED = 16
MAX_INIT_RETRY_SECONDS = 120


def next_backoff(previous: Backoff | None, now: datetime) -> Backoff:
    """The first retry is immediate; quick repeats wait 1 s, 2 s, 4 s and so on."""
    streak = previous.streak + 1 if previous and now - previous.until < QUICK_REPEAT else 0
    seconds = min(2 ** min(streak - 1, 16), MAX_BACKOFF_SECONDS) if streak else 0
    return Backoff(streak=streak, until=now + timedelta(seconds=seconds))


def backoff_ends(record: GroupRecord, index: int) -> datetime | None:
    replica = record.replicas.get(index)
    backoff = replica.backoff if replica and replica.backoff else record.backoff
    return backoff.until if backoff else None


def is_backing_off(record: GroupRecord, index: int, now: datetime) -> bool:
    return (backoff_ends(record, index) or now) > now


def record_observations(snapshot: Snapshot, states: ReplicaStates, ledger: Ledger) -> Ledger:
    """Note which pods exist, have started and have succeeded, and retire the ones that the job no longer wants."""
    groups = dict(ledger.groups)
    for group in snapshot.job.groups:
        groups[group.name] = _observed(group, states, ledger.group(group.name), snapshot.now)
    for replica in states.in_phase(ReplicaPhase.PENDING):
        if (left := until_init_retry(snapshot, replica)) is not None and left <= 0:
            groups[replica.group.name] = _retired_at_no_charge(groups[replica.group.name], replica)
    if snapshot.job.blocked_reason is None:
        wanted = {group.name: group.size for group in snapshot.job.groups}
        surplus: dict[str, dict[int, int]] = defaultdict(dict)
        for replica_id, pod in states.surplus:
            surplus[replica_id.group][replica_id.position] = pod.generation
        for name in groups.keys() | surplus.keys():
            groups[name] = _resized(groups.get(name, GroupRecord()), wanted.get(name, 0), surplus[name])
    return replace(ledger, groups=groups)


def until_init_retry(snapshot: Snapshot, replica: Replica) -> float | None:
    """Return when to replace a pod that one of our own init containers has failed, or None for any other pod.

    The pod stays until then, to show what went wrong. It must be as old as the attempt was when the pod was created, so
    the wait doubles with each failure, and no count has to be stored.
    """
    pod = replica.pod
    if pod is None or not failed_in_added_container(pod, replica.group):
        return None
    attempt_started_at = snapshot.state.ledger.attempt_started_at
    if pod.uid in snapshot.deleted_pods or not (pod.created_at and attempt_started_at):
        return 0
    wait = min((pod.created_at - attempt_started_at).total_seconds() + 1, MAX_INIT_RETRY_SECONDS)
    return wait - snapshot.seconds_since(pod.created_at)


def _retired_at_no_charge(record: GroupRecord, replica: Replica) -> GroupRecord:
    old = record.replicas.get(replica.index, ReplicaRecord(generation=record.generation))
    retired = {replica.index: replace(old, generation=_next_generation(replica))}
    return replace(record, launched=record.launched - {replica.index}, replicas=record.replicas | retired)


def _observed(group: Group, states: ReplicaStates, record: GroupRecord, now: datetime) -> GroupRecord:
    replicas = states.groups[group.name]
    succeeded = record.succeeded.union(each.index for each in replicas if each.phase is ReplicaPhase.SUCCEEDED)
    launched = record.launched.union(each.index for each in replicas if each.pod) - succeeded - record.abandoned
    started = {
        index for index in record.replacing if index < group.size and replicas[index].phase is ReplicaPhase.RUNNING
    }
    timed = group.deadline is not None and launched
    return replace(
        record,
        size=group.size,
        launched=launched,
        succeeded=succeeded,
        replacing=record.replacing - started - succeeded - record.abandoned,
        started_at=record.started_at or (now if timed else None),
    )


def _resized(record: GroupRecord, size: int, surplus: dict[int, int]) -> GroupRecord:
    known = record.launched | record.succeeded | record.abandoned | record.replacing
    dropped = {index for index in known if index >= size} | surplus.keys()
    if not dropped:
        return replace(record, size=size)
    retired = {i: ReplicaRecord(generation=max(record.generation_of(i), surplus.get(i, 0)) + 1) for i in dropped}
    return replace(
        record,
        size=size,
        launched=record.launched - dropped,
        succeeded=record.succeeded - dropped,
        abandoned=record.abandoned - dropped,
        replacing=record.replacing - dropped,
        replicas=record.replicas | retired,
    )


def record_replacements(record: GroupRecord, failed: Collection[tuple[Replica, bool]], now: datetime) -> GroupRecord:
    """Retire these replicas' pods. Each comes with whether the retry is charged."""
    retired = {}
    for replica, charged in failed:
        old = record.replicas.get(replica.index, ReplicaRecord(generation=record.generation))
        retired[replica.index] = ReplicaRecord(
            generation=_next_generation(replica), retries=old.retries + charged, backoff=next_backoff(old.backoff, now)
        )
    return _with_replacements(_without_old_backoffs(record, now), retired)


def _without_old_backoffs(record: GroupRecord, now: datetime) -> GroupRecord:
    """A backoff that can no longer lengthen the next one is over half of its replica's record."""
    old = {
        index: replace(each, backoff=None)
        for index, each in record.replicas.items()
        if each.backoff and now - each.backoff.until >= QUICK_REPEAT
    }
    return replace(record, replicas=record.replicas | old)


def _with_replacements(record: GroupRecord, retired: dict[int, ReplicaRecord]) -> GroupRecord:
    return replace(
        record,
        launched=record.launched.difference(retired),
        replacing=record.replacing.union(retired),
        replicas=record.replicas | retired,
    )


def record_abandonment(record: GroupRecord, indexes: Collection[int]) -> GroupRecord:
    return replace(
        record,
        launched=record.launched.difference(indexes),
        replacing=record.replacing.difference(indexes),
        abandoned=record.abandoned.union(indexes),
    )


def record_new_pods(ledger: Ledger, states: ReplicaStates, names: Iterable[str], now: datetime) -> Ledger:
    groups = {name: record_restart(ledger.group(name), states.groups[name], now) for name in names}
    return replace(ledger, groups=ledger.groups | groups, in_place=None)


def with_next_attempt(snapshot: Snapshot, ledger: Ledger) -> Ledger:
    return replace(
        ledger,
        attempt=ledger.attempt + 1,
        attempt_started_at=snapshot.now,
        starting_since=None,
        all_started=False,
        stale_report=snapshot.report_id,
        pending_stop=None,
        non_finite_loss="",
    )


def record_restart(record: GroupRecord, replicas: list[Replica], now: datetime) -> GroupRecord:
    """Retire every pod of a group and forget what it had achieved."""
    return GroupRecord(
        size=record.size,
        generation=_generation_above(record, replicas),
        replacing=frozenset(
            replica.index
            for replica in replicas
            if replica.phase is not ReplicaPhase.ABSENT or replica.index in record.replacing
        ),
        backoff=next_backoff(record.backoff, now),
    )


def record_restart_in_place(
    record: GroupRecord, replaced: Collection[Replica], attempt: int, now: datetime
) -> GroupRecord:
    """Forget what a group had achieved, and retire only the pods that cannot run the next attempt."""
    record = replace(
        record,
        succeeded=frozenset(),
        abandoned=frozenset(),
        replicas={index: replace(each, retries=0, backoff=None) for index, each in record.replicas.items()},
        started_at=None,
        backoff=next_backoff(record.backoff, now),
    )
    return record_replacements_at_barrier(record, replaced, attempt)


def record_replacements_at_barrier(record: GroupRecord, replaced: Collection[Replica], attempt: int) -> GroupRecord:
    """These cost no retry and no backoff of their own, since the restart has paid for them."""
    retired = {each.index: ReplicaRecord(generation=_next_generation(each), attempt=attempt) for each in replaced}
    return _with_replacements(record, retired)


def record_suspension(record: GroupRecord, replicas: list[Replica], *, keep_outcomes: bool) -> GroupRecord:
    if not keep_outcomes:
        if not (record.launched or record.succeeded or record.abandoned or record.replacing):
            return record
        return GroupRecord(size=record.size, generation=_generation_above(record, replicas))
    kept = {index: replace(each, backoff=None) for index, each in record.replicas.items()}
    for replica in replicas:
        if replica.index in record.launched:
            retries = kept[replica.index].retries if replica.index in kept else 0
            kept[replica.index] = ReplicaRecord(generation=_next_generation(replica), retries=retries)
    return replace(record, launched=frozenset(), replacing=frozenset(), replicas=kept, started_at=None, backoff=None)


def record_incident(ledger: Ledger, incident: Incident, restarts: Iterable[Cause] = ()) -> Ledger:
    """`restarts` has the cause of each replacement or restart that the incident led to."""
    kept = ledger.incidents[1 - INCIDENTS_KEPT :]
    # Every progress report rewrites the job, and an incident's stacks can be five times as large as its log tail.
    earlier = [replace(old, stacks=()) for old in kept]
    first, faults = incident.first, dict(ledger.node_faults)
    # An incident may take over the last one's cause. Two rejections by one node look equal too, but are two faults.
    repeated = bool(ledger.incidents) and first is ledger.incidents[-1].first
    if first.node and first.node_fault and not repeated:
        faults[first.node] = faults.get(first.node, 0) + 1
        if len(faults) > NODES_REMEMBERED:
            del faults[min(faults.keys() - {first.node}, key=lambda node: (faults[node], node))]
    return replace(
        ledger,
        incidents=(*earlier, incident),
        restarts=dict(Counter(ledger.restarts) + Counter(restarts)),
        node_faults=faults,
        unexplained_since=None,
    )


def amend_last_incident(ledger: Ledger, **fields: object) -> Ledger:
    amended = (replace(last, **fields) for last in ledger.incidents[-1:])
    return replace(ledger, incidents=(*ledger.incidents[:-1], *amended))


def _next_generation(replica: Replica) -> int:
    # A pod that was adopted from an earlier job of this name may have a higher generation than the ledger knows.
    return max(replica.revision.generation, replica.pod.generation if replica.pod else 0) + 1


def _generation_above(record: GroupRecord, replicas: list[Replica]) -> int:
    recorded = (each.generation for each in record.replicas.values())
    return max(record.generation + 1, *recorded, *map(_next_generation, replicas), 0)
