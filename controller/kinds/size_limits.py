"""Whether the API server can store a job, and what we make for it, at the largest that they can become.

A status that cannot be stored would stop every recovery in the middle of a run, so such a job is refused at its start.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from heapq import nlargest

import msgspec

from shunter.controller.api.description import JOB_BUDGET, Group, Job, PodRevision
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Backoff, GroupRecord, Ledger, ReplicaRecord, dump_ledger
from shunter.controller.api.values import JsonObject, Problem, counted
from shunter.informers.resources import CONFIG_MAPS

KIB = 1024
MAX_OBJECT_BYTES = 1536 * KIB
"""The most that etcd takes by default."""
MAX_CONFIG_MAP_BYTES = 1024 * KIB
RESERVED_BYTES = 192 * KIB
"""For what does not grow with the replicas: in a job, its incidents, usage, conditions and progress report."""
_PODS_WITH_SHORT_LISTS = 100
"""Up to this size, a list of the replicas adds little to a pod, so none is rendered just to be measured."""
_MOST_ROLES = 16


def stored_bytes(value: object) -> int:
    """The API server stores each of three characters as an escape of six."""
    encoded = msgspec.json.encode(value)
    return len(encoded) + 5 * sum(map(encoded.count, (b"<", b">", b"&")))


def _bytes_in_ledger(group: GroupRecord) -> int:
    return stored_bytes(dump_ledger(Ledger(groups={"": group}))["groups"])


# These are measured rather than written down, so that they follow the format.
_OFTEN, _LAST_INDEX = 999, 9999
_MOMENT = datetime.max.replace(tzinfo=UTC)
_BACKOFF = Backoff(streak=_OFTEN, until=_MOMENT)
_REPLACED = ReplicaRecord(generation=_OFTEN, retries=_OFTEN, backoff=_BACKOFF)
_BYTES_PER_REPLICA = stored_bytes({_LAST_INDEX: _REPLACED}) + 2 * len(f"{_LAST_INDEX},")
"""Its record, and its index in two of the group's lists."""
_BYTES_PER_FORMER_REPLICA = stored_bytes({_LAST_INDEX: ReplicaRecord(generation=_OFTEN)})
_BYTES_PER_GROUP = _bytes_in_ledger(
    GroupRecord(
        size=_LAST_INDEX,
        generation=_OFTEN,
        launched=frozenset({0}),
        replacing=frozenset({0}),
        replicas={0: ReplicaRecord(generation=0)},
        backoff=_BACKOFF,
    )
) - stored_bytes({0: ReplicaRecord(generation=0)})
_BYTES_PER_DEADLINE = stored_bytes({"startedAt": _MOMENT})


def storage_problem(body: JsonObject, job: Job, context: Context, path: str) -> Problem | None:
    """Check a job that is about to start or to grow. `path` is the field that sets its size.

    One that runs at its present size is left alone, since an earlier release or another operator may have started it.
    """
    recorded = context.state.ledger.groups
    grows = bool(recorded) and any(group.size > context.state.ledger.group(group.name).size for group in job.groups)
    if context.state.terminal or (context.has_started and not grows):
        return None
    return next((Problem(path, message) for message in _excesses(body, job, context.state.ledger)), None)


def _excesses(body: JsonObject, job: Job, ledger: Ledger) -> Iterator[str]:
    pods = sum(group.size for group in job.groups)
    spec, records = _bytes_without_status(body), _most_bytes_of_records(job, ledger)
    if spec + records + RESERVED_BYTES > MAX_OBJECT_BYTES:
        places = counted(pods, "pod") + (f" in {len(job.groups)} groups" if len(job.groups) > _MOST_ROLES else "")
        yield (
            f"the job could outgrow the {_kib(MAX_OBJECT_BYTES)} that etcd stores: its status may need "
            f"{_kib(records + RESERVED_BYTES)} once its {places} have been replaced, and the rest of it takes "
            f"{_kib(spec)}; use {_remedy(job, spec, records)}"
        )
    if job.blocked_reason:
        return  # Its description is incomplete. Nothing is created until it has been checked again.
    for dependent in (each for each in job.dependent_objects if each.resource == CONFIG_MAPS):
        files = (dependent.render_largest or dependent.render)().get("data") or {}
        sizes = {name: len(text.encode()) for name, text in files.items()}
        if (size := sum(sizes.values())) > MAX_CONFIG_MAP_BYTES:
            yield (
                f"ConfigMap {dependent.name} would need {_kib(size)} for {' and '.join(_largest_files(sizes))}, "
                f"and may hold {_kib(MAX_CONFIG_MAP_BYTES)}; use fewer replicas, shorter names or a smaller template"
            )
    # No pod is rendered from a spec that has problems.
    if pods > _PODS_WITH_SHORT_LISTS and not job.problems:
        for group in nlargest(_MOST_ROLES, (each for each in job.groups if each.size), key=lambda each: each.size):
            yield from _pod_excess(group)


def _pod_excess(group: Group) -> Iterator[str]:
    pod = group.render_pod(group.size - 1, PodRevision())
    if (size := stored_bytes(pod)) + RESERVED_BYTES > MAX_OBJECT_BYTES:
        variables = (each for container in pod["spec"]["containers"] for each in container.get("env") or ())
        longest = max(variables, key=stored_bytes, default=None)
        cause = f", in which the longest variable is {longest.get('name')}" if longest else ""
        yield (
            f"a pod of {group.name} would take {_kib(size)}{cause}, and etcd has room for "
            f"{_kib(MAX_OBJECT_BYTES - RESERVED_BYTES)}; use fewer replicas, shorter names or a smaller template"
        )


def _bytes_without_status(body: JsonObject) -> int:
    # The API server drops `managedFields` from an object that would otherwise be too large.
    metadata = (body.get("metadata") or {}) | {"managedFields": None}
    return stored_bytes(body | {"metadata": metadata, "status": None})


def _most_bytes_of_records(job: Job, ledger: Ledger) -> int:
    total = 0
    for group in job.groups:
        total += _BYTES_PER_GROUP + len(group.name) + group.size * _BYTES_PER_REPLICA
        total += 0 if group.deadline is None else _BYTES_PER_DEADLINE
        total += 0 if group.budget == JOB_BUDGET else len(f'"{group.budget}":{_OFTEN},')
    sizes = {group.name: group.size for group in job.groups}
    former = sum(index >= sizes.get(name, 0) for name, record in ledger.groups.items() for index in record.replicas)
    return total + former * _BYTES_PER_FORMER_REPLICA


def _remedy(job: Job, spec: int, records: int) -> str:
    if spec > records:
        return "a smaller spec, with large values in a ConfigMap or a volume"
    return "fewer groups, with more pods in each" if len(job.groups) > _MOST_ROLES else "fewer pods or a smaller spec"


def _largest_files(sizes: dict[str, int]) -> list[str]:
    return [name for name, size in sizes.items() if 10 * size >= max(sizes.values())]


def _kib(size: int) -> str:
    return f"{-(-size // KIB):,} KiB"
