"""Carrying out a plan's removals."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial

from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.planning.creation import MAX_WRITES_PER_SYNC
from shunter.controller.planning.removal import STOP_DEADLINE_SECONDS, Removals
from shunter.controller.sync import expectations
from shunter.controller.sync.batches import concurrently, enumerate_objects
from shunter.controller.sync.errand import Errand
from shunter.informers.client import PatchType
from shunter.informers.errors import ApiError, ConflictError, NotFoundError
from shunter.informers.resources import PODS, SERVICES


async def remove(errand: Errand, removals: Removals) -> None:
    """Raises the first error, after telling of what was done."""
    done: dict[EventReason, list[OwnedObject]] = defaultdict(list)

    async def send(topic: EventReason, child: OwnedObject) -> None:
        if await _send(errand, topic, child):
            done[topic].append(child)

    work: dict[EventReason, Sequence[OwnedObject]] = {
        EventReason.DELETED: removals.deletes,
        EventReason.STOPPED: removals.stops,
        EventReason.FORCED: removals.forced,
    }
    try:
        for topic, owned_objects in work.items():
            await concurrently(owned_objects[:MAX_WRITES_PER_SYNC], partial(send, topic))
    finally:
        _tell(errand, done)


async def _request(errand: Errand, topic: EventReason, child: OwnedObject) -> None:
    address = (errand.caches.resource_of(child), child.namespace, child.name)
    if topic is EventReason.STOPPED:
        patch = {"metadata": {"uid": child.uid}, "spec": {"activeDeadlineSeconds": STOP_DEADLINE_SECONDS}}
        await errand.client.patch(*address, patch, patch_type=PatchType.MERGE, metadata_only=True)
    else:
        await errand.client.delete(*address, uid=child.uid, grace_seconds=0 if topic is EventReason.FORCED else None)


async def _send(errand: Errand, topic: EventReason, child: OwnedObject) -> bool:
    """Return whether the request had an effect."""
    current = errand.caches.child(child.kind, child.namespace, child.name)
    # If the cache has shown its end since the plan was made, no further event would meet our expectation.
    if current is None or current.uid != child.uid or (current.terminating and topic is not EventReason.FORCED):
        return False
    expected: Hashable = expectations.deleted(child) if topic is EventReason.DELETED else expectations.changed(child)
    errand.memory.expectations.expect(expected)
    sent = False
    try:
        with suppress(NotFoundError, ConflictError):
            await _request(errand, topic, child)
            sent = True
    except ApiError as error:
        if any(cause.get("field") == "metadata.uid" for cause in error.details.get("causes") or ()):
            return False  # A patch has found the pod's successor.
        errand.tell(
            EventReason.DELETE_FAILED,
            f"Could not remove {child.kind} {child.name}: {error}",
            warning=True,
            child=child.kind,
        )
        raise
    finally:
        if not sent:
            errand.memory.expectations.withdraw(expected)
    return sent


def _tell(errand: Errand, done: dict[EventReason, list[OwnedObject]]) -> None:
    def in_words(owned_objects: list[OwnedObject]) -> str:
        return enumerate_objects([(child.kind, child.name) for child in owned_objects])

    by_kind: dict[str, list[OwnedObject]] = defaultdict(list)
    for child in done[EventReason.DELETED]:
        by_kind[PODS.kind if child.kind == SERVICES.kind else child.kind].append(child)
    if "PodGroup" in by_kind:
        errand.announce(Event("JobTerminated", "The job no longer runs, so its PodGroup goes"))
    for kind, owned_objects in by_kind.items():
        errand.tell(EventReason.DELETED, f"Deleted {in_words(owned_objects)}", child=kind)
    if stopped := done[EventReason.STOPPED]:
        errand.tell(EventReason.STOPPED, f"Stopped, with their logs kept, {in_words(stopped)}")
    if forced := done[EventReason.FORCED]:
        message = f"Their node is unreachable, so their processes may still run. Forced out {in_words(forced)}"
        errand.tell(EventReason.FORCED, message, warning=True)


async def delete_job(errand: Errand) -> bool:
    """Return whether it was we who deleted it."""
    job = errand.document
    try:
        await errand.client.delete(errand.kind.resource, job.namespace, job.name, uid=job.uid, propagation="Background")
    except (NotFoundError, ConflictError):
        return False
    except ApiError as error:
        errand.tell(EventReason.DELETE_FAILED, f"Could not delete the job: {error}", warning=True, child="Job")
        raise
    return True
