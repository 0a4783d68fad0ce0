"""Edits to the ledger's records of groups.

A pod is accounted for by raising its replica's generation, in the same write that counts it. It can therefore never be
counted twice, and nothing that it does afterwards, such as exiting 0 on SIGTERM, matters.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from shunter.controller.api.description import Group, ReplicaId
from shunter.controller.api.ledger import Backoff, GroupRecord, Ledger, ReplicaRecord
from shunter.controller.planning.census import Census, Replica
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.snapshot import Snapshot

MAX_BACKOFF_SECONDS = 300
QUICK_REPEAT = timedelta(minutes=10)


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


def record_observations(snapshot: Snapshot, census: Census, ledger: Ledger) -> Ledger:
    """Note which pods exist, have started and have succeeded, and retire the ones that the job no longer wants."""
    groups = dict(ledger.groups)
    for group in snapshot.job.groups:
        groups[group.name] = _observed(group, census, ledger.group(group.name), snapshot.now)
    if snapshot.job.blocked_reason is None:
        wanted = {group.name: group.size for group in snapshot.job.groups}
        surplus: dict[str, dict[int, int]] = defaultdict(dict)
        for replica_id, pod in census.surplus:
            surplus[replica_id.group][replica_id.position] = pod.generation
        for name in groups.keys() | surplus.keys():
            groups[name] = _resized(groups.get(name, GroupRecord()), wanted.get(name, 0), surplus[name])
    return replace(ledger, groups=groups)


def _observed(group: Group, census: Census, record: GroupRecord, now: datetime) -> GroupRecord:
    replicas = census.groups[group.name]
    succeeded = record.succeeded.union(each.index for each in replicas if each.stage is Stage.SUCCEEDED)
    launched = record.launched.union(each.index for each in replicas if each.pod) - succeeded - record.abandoned
    started = {index for index in record.replacing if index < group.size and replicas[index].stage is Stage.RUNNING}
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


def record_launches(ledger: Ledger, replica_ids: Iterable[ReplicaId]) -> Ledger:
    indexes = defaultdict(set)
    for name, index in replica_ids:
        indexes[name].add(index)
    changed = {
        name: replace(ledger.group(name), launched=ledger.group(name).launched | new) for name, new in indexes.items()
    }
    return replace(ledger, groups=ledger.groups | changed)


def record_replacements(record: GroupRecord, failed: Collection[tuple[Replica, bool]], now: datetime) -> GroupRecord:
    """Retire these replicas' pods. Each comes with whether the retry is charged."""
    retired = {}
    for replica, charged in failed:
        old = record.replicas.get(replica.index, ReplicaRecord(generation=record.generation))
        retired[replica.index] = ReplicaRecord(
            generation=_next_generation(replica),
            retries=old.retries + charged,
            backoff=next_backoff(old.backoff, now),
        )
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


def record_restart(record: GroupRecord, replicas: list[Replica], now: datetime) -> GroupRecord:
    """Retire every pod of a group and forget what it had achieved."""
    return GroupRecord(
        size=record.size,
        generation=_generation_above(record, replicas),
        replacing=frozenset(
            replica.index
            for replica in replicas
            if replica.stage is not Stage.ABSENT or replica.index in record.replacing
        ),
        backoff=next_backoff(record.backoff, now),
    )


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


def _next_generation(replica: Replica) -> int:
    # An adopted pod may be ahead of the ledger.
    return max(replica.revision.generation, replica.pod.generation if replica.pod else 0) + 1


def _generation_above(record: GroupRecord, replicas: list[Replica]) -> int:
    recorded = (each.generation for each in record.replicas.values())
    return max(record.generation + 1, *recorded, *map(_next_generation, replicas), 0)
