"""Which objects a job lacks or must update, in which order they are written, and what to do if a name is taken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple

import msgspec

from shunter.controller.api.description import DependentObject, Job, JobRef, Lifetime
from shunter.controller.api.events import EventReason
from shunter.controller.api.ledger import Ledger, Waiting
from shunter.controller.api.owned_objects import (
    ATTEMPT_LABEL,
    DIGEST_ANNOTATION,
    GENERATION_ANNOTATION,
    KIND_LABEL,
    ObjectKey,
    OwnedObject,
    Pod,
    decode_owned_object,
)
from shunter.controller.api.quantity import parse_quantity
from shunter.controller.api.state import JobState
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.ledger_updates import is_backing_off
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.pod_status import NODE_LOST
from shunter.controller.planning.rendering import (
    Create,
    CreateDependent,
    CreatePod,
    CreateService,
    content_of,
    owner_reference,
    render_dependent,
)
from shunter.controller.planning.replicas import ReplicaStates, exists_live
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.snapshot import ReadReused, Refusal, Snapshot
from shunter.informers.resources import SERVICES

MAX_WRITES_PER_SYNC = 500
"""A huge job is written over several syncs, so that a suspension does not have to wait for all of it."""
FAULTS_TO_AVOID_NODE = 2
_SECOND_BATCH = 8


@dataclass(frozen=True, slots=True)
class UpdateDependent:
    key: ObjectKey
    resource_version: str
    merge_patch: JsonObject


Batch = tuple[Create | UpdateDependent, ...]
"""Writes that may be sent at the same time."""


def plan_creates(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> tuple[Batch, ...]:
    if state.terminal:
        return ()
    batches = _dependent_batches(snapshot, state)
    if state.active and not snapshot.job.blocked_reason:
        unseen = (each for each in replicas.in_phase(ReplicaPhase.UNSEEN) if exists_live(snapshot, each))
        strays = {each.pod_name: each for each in unseen} | {pod.name: each for each, pod in replicas.orphans}
        adoptions = (CreatePod(each.id, each.revision, adopt=name) for name, each in strays.items())
        batches.append(tuple(islice(adoptions, MAX_WRITES_PER_SYNC)))
        blocked = blocking_dependent(snapshot) or blocking_pods(snapshot)
        missing = () if blocked else _missing_pods_and_services(snapshot, replicas, state.ledger)
        for _, alike in groupby(islice(missing, MAX_WRITES_PER_SYNC), type):
            batches += _slow_start(tuple(alike))
    return tuple(filter(None, batches))


def _slow_start(creates: Batch) -> Sequence[Batch]:
    """Send one, then a few, then the rest, so that a full quota costs one request.

    Doubling would waste fewer requests on a quota that is nearly full, but cost every small job another round trip.
    """
    return creates[:1], creates[1 : 1 + _SECOND_BATCH], creates[1 + _SECOND_BATCH :]


def _dependent_batches(snapshot: Snapshot, state: JobState) -> list[Batch]:
    existing, batches = _existing_dependents(snapshot), list[Batch]()
    for dependent in snapshot.job.dependent_objects:
        wanted = not state.suspended or dependent.lifetime in (Lifetime.WITH_JOB, Lifetime.UNTIL_TTL)
        if not wanted or dependent.key in snapshot.reused:
            continue
        actual = existing.get(dependent.key)
        if write := (_update(snapshot.job, dependent, actual) if actual else CreateDependent(dependent.key)):
            if batches and dependent.independent:
                batches[0] += (write,)
            else:
                batches.append((write,))
    return batches


def _existing_dependents(snapshot: Snapshot) -> dict[ObjectKey, OwnedObject]:
    return {each.key: each for each in snapshot.owned_objects} if snapshot.job.dependent_objects else {}


def blocking_dependent(snapshot: Snapshot) -> Waiting | None:
    """Say which dependent object keeps pods from being created, if one does."""
    existing = _existing_dependents(snapshot)
    for dependent in snapshot.job.dependent_objects:
        actual = existing.get(dependent.key)
        if actual and actual.terminating:
            return Waiting(reason="Terminating", message=f"{dependent.key} is still being deleted")
        if dependent.blocks_pods and actual is None:
            return Waiting(reason="GangNotAdmitted", message=f"{dependent.key} has not been admitted yet")
        if dependent.blocks_pods and actual and (waiting := dependent.blocks_pods(actual)):
            return waiting
    return None


def blocking_pods(snapshot: Snapshot) -> list[Pod]:
    """Return the pods of an earlier job with this name that are on their way out. New pods would take them for peers.

    Once this job has run, only a pod in the place of one of its replicas may hold up a recovery.
    """
    job = snapshot.job
    sizes = {group.name: group.size for group in job.groups}

    def is_in_the_way(pod: Pod) -> bool:
        place = job.locate(pod.labels)
        return not snapshot.state.ledger.has_run or (place is not None and place.position < sizes.get(place.group, 0))

    others = (pod for pod in snapshot.other_pods if not pod.ended and is_in_the_way(pod))
    return [pod for pod in others if (_is_of_predecessor(pod, job.ref) if pod.owner else pod.terminating)]


def _is_of_predecessor(owned: OwnedObject, ref: JobRef) -> bool:
    owner = owned.owner
    return owner is not None and owner.uid != ref.uid and (owner.group_kind, owner.name) == (ref.group_kind, ref.name)


def still_being_deleted(key: ObjectKey) -> Waiting:
    return Waiting(reason="Terminating", message=f"an earlier {key} is still being deleted")


def reuse_reads(snapshot: Snapshot, replicas: ReplicaStates) -> list[ReadReused]:
    """No watch tells us when an object that we only reuse is deleted, so we look whenever pods have yet to start."""
    unstarted = replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.PENDING) if snapshot.reused else ()
    starting = any(
        replicas.is_unblocked(group) for group in {each.group.name: each.group for each in unstarted}.values()
    )
    return [ReadReused(each.key) for each in snapshot.job.dependent_objects if starting and each.key in snapshot.reused]


def _missing_pods_and_services(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> Iterator[Create]:
    """New pods go before their Services, because a Service is of no use until its pod has an address.

    The Service of a pod that exists already goes first of all. Otherwise a quota that refuses the remaining pods would
    keep that Service from ever being created.
    """
    job = snapshot.job
    groups = [group for group in job.groups if group.name not in replicas.complete and replicas.is_unblocked(group)]
    served = {job.locate(each.labels) for each in snapshot.owned_objects if each.resource == SERVICES}
    with_services = (each for group in groups if group.render_service for each in replicas.groups[group.name])
    unserved = [each for each in with_services if each.id not in served]
    blocked = strategy_of(job).blocked_groups(job, replicas, ledger)
    faulty = {node for node, faults in ledger.node_faults.items() if faults >= FAULTS_TO_AVOID_NODE}
    if job.settings.node_timeout:
        # We may notice a dead node before the scheduler does, and it would look like the emptiest one.
        faulty |= {each.first.node for each in ledger.incidents[-1:] if each.first.reason == NODE_LOST}
    avoided = () if job.settings.max_disruptions is None else tuple(sorted(faulty))

    yield from (CreateService(each.id) for each in unserved if each.occupied)
    for group in (group for group in groups if group.name not in blocked):
        for replica in replicas.groups[group.name]:
            vacant = replica.phase is ReplicaPhase.ABSENT and not replica.occupied
            if vacant and not is_backing_off(ledger.group(group.name), replica.index, snapshot.now):
                yield CreatePod(replica.id, replica.revision, avoided)
    yield from (CreateService(each.id) for each in unserved if not each.occupied)


def _update(job: Job, dependent: DependentObject, actual: OwnedObject) -> UpdateDependent | None:
    """Patch the object if we want something else than last time, or if someone has changed what we wrote."""
    if not dependent.updated or actual.terminating:
        return None
    wanted = render_dependent(job.ref, dependent)
    content, digest = content_of(wanted), wanted["metadata"]["annotations"][DIGEST_ANNOTATION]
    if actual.digest == digest and (not actual.content or _contains(actual.content, content)):
        return None
    patch = {key: _replacing(actual.content.get(key), value) for key, value in content.items()}
    metadata = {"uid": actual.uid, "annotations": {DIGEST_ANNOTATION: digest}}
    return UpdateDependent(dependent.key, actual.resource_version, patch | {"metadata": metadata})


def _contains(actual: object, wanted: object) -> bool:
    """Compare loosely, because the API server adds defaults, drops empty values and respells quantities."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return all(_contains(actual.get(key), value) for key, value in wanted.items())
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(_contains, actual, wanted))
    try:
        return actual == wanted or (actual is None and not wanted) or parse_quantity(actual) == parse_quantity(wanted)
    except ValueError:
        return False


def _replacing(actual: object, wanted: object) -> object:
    """Give null for each key that is no longer wanted, since a merge patch would otherwise keep it."""
    if not (isinstance(actual, dict) and isinstance(wanted, dict)):
        return wanted
    return dict.fromkeys(actual) | {key: _replacing(actual.get(key), value) for key, value in wanted.items()}


class Adoption(NamedTuple):
    """An object that has the name which the job needs can serve the job."""

    owned: bool
    """False if it is only reused, and stays someone else's."""
    metadata_patch: JsonObject | None = None


def plan_adoption(job: Job, key: ObjectKey, wanted: JsonObject, live: JsonObject) -> Adoption | Refusal:
    """Decide what to do about the `live` object that is in the way of the one that we `wanted` to create."""
    ref, dependent = job.ref, job.dependent_object(key)
    existing = decode_owned_object(key.resource, msgspec.json.encode(live))
    owner, ours = existing.owner, existing.owner_uid == ref.uid
    generation = int((wanted["metadata"].get("annotations") or {}).get(GENERATION_ANNOTATION, 0))
    retired = ours and isinstance(existing, Pod) and existing.generation < generation

    def name_taken(message: str) -> Refusal:
        return Refusal(key, Waiting(reason=job.event(EventReason.NAME_TAKEN, message).reason, message=message))

    if existing.terminating or _is_of_predecessor(existing, ref) or retired:
        return Refusal(key, still_being_deleted(key))
    if not ours and dependent and dependent.reuse:
        why_not = dependent.reuse(live)
        return name_taken(f"{key} exists and cannot be used: {why_not}") if why_not else Adoption(owned=False)
    identity = {KIND_LABEL: ref.kind} if dependent else job.selector
    if not ours and (owner or not identity.items() <= existing.labels.items()):
        holder = f"{owner.group_kind.kind} {owner.name}" if owner else "something else"
        return name_taken(f"{key} belongs to {holder}; delete it, or give the job another name")

    # An existing pod was not created for the present attempt just because it is adopted in it.
    labels = {key: value for key, value in (wanted["metadata"].get("labels") or {}).items() if key != ATTEMPT_LABEL}
    patch: JsonObject = {} if labels.items() <= existing.labels.items() else {"labels": labels}
    if not ours:
        patch["ownerReferences"] = [*(live["metadata"].get("ownerReferences") or ()), owner_reference(ref)]
    return Adoption(True, patch | {"resourceVersion": existing.resource_version} if patch else None)
