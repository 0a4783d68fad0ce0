"""Carrying out a plan's deletes."""

from collections import defaultdict
from contextlib import suppress

from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.owned_objects import ObjectKey
from shunter.controller.concurrency import concurrently
from shunter.controller.planning.deletion import STOP_DEADLINE_SECONDS, Delete, DeleteMode
from shunter.controller.planning.plan import Plan
from shunter.controller.sync.context import SyncContext, in_words
from shunter.informers.client import PatchType
from shunter.informers.errors import ApiError, ConflictError, NotFoundError
from shunter.informers.resources import PODS, SERVICES


async def delete_objects(context: SyncContext, plan: Plan) -> None:
    done: dict[DeleteMode, list[ObjectKey]] = defaultdict(list)

    async def send(delete: Delete) -> None:
        if await _send(context, delete):
            done[delete.mode].append(delete.key)

    if plan.delete_job:
        await _delete_job(context)
    try:
        await concurrently(plan.deletes, send)
    finally:
        _record_events(context, done)


async def _send(context: SyncContext, delete: Delete) -> bool:
    """Return whether the request had an effect."""
    key, uid, mode = delete
    cached, expectations = context.cached(key), context.tracker.expectations
    # If the cache has shown the object's end since the plan was made, no further event would meet our expectation.
    if cached is None or cached.uid != uid or (cached.terminating and mode is not DeleteMode.FORCE):
        return False
    (expectations.expect_delete if mode is DeleteMode.GRACEFUL else expectations.expect_update)(uid)
    address, sent = (key.resource, cached.namespace, key.name), False
    try:
        with suppress(NotFoundError, ConflictError):
            if mode is DeleteMode.STOP:
                patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": STOP_DEADLINE_SECONDS}}
                await context.client.patch(*address, patch, patch_type=PatchType.MERGE, metadata_only=True)
            else:
                await context.client.delete(*address, uid=uid, grace_seconds=0 if mode is DeleteMode.FORCE else None)
            sent = True
    except ApiError as error:
        # A patch that reaches a newer pod of the same name is refused as an attempt to change that pod's UID.
        if not any(cause.get("field") == "metadata.uid" for cause in error.details.get("causes") or ()):
            _record_failure(context, f"Could not remove {key}: {error}", key.resource.kind)
            raise
    finally:
        if not sent:
            expectations.withdraw(uid)
    return sent


async def _delete_job(context: SyncContext) -> None:
    kind, ref = context.tracker.kind, context.job.ref
    try:
        await context.client.delete(kind.resource, ref.namespace, ref.name, uid=ref.uid, propagation="Background")
    except (NotFoundError, ConflictError):
        return
    except ApiError as error:
        _record_failure(context, f"Could not delete the job: {error}", "Job")
        raise
    message = "Deleted the job, whose time to live is over"
    context.record_event(context.job.event(EventReason.DELETED, message, object_kind="Job"))
    context.metrics.count_job("deleted", ref.namespace, kind.framework)


def _record_failure(context: SyncContext, message: str, object_kind: str) -> None:
    context.record_event(context.job.event(EventReason.DELETE_FAILED, message, warning=True, object_kind=object_kind))


def _record_events(context: SyncContext, done: dict[DeleteMode, list[ObjectKey]]) -> None:
    job, by_kind = context.job, defaultdict(list)
    for key in done[DeleteMode.GRACEFUL]:
        # Services share their pods' Event, which saves a write for each job.
        by_kind[PODS.kind if key.resource == SERVICES else key.resource.kind].append(key)
    if "PodGroup" in by_kind:
        context.record_event(Event("JobTerminated", "The job no longer runs, so its PodGroup goes"))
    for kind, keys in by_kind.items():
        context.record_event(job.event(EventReason.DELETED, f"Deleted {in_words(keys)}", object_kind=kind))
    if stopped := done[DeleteMode.STOP]:
        context.record_event(job.event(EventReason.STOPPED, f"Stopped, with their logs kept, {in_words(stopped)}"))
    if forced := done[DeleteMode.FORCE]:
        message = f"Their node is unreachable, so their processes may still run. Forced out {in_words(forced)}"
        context.record_event(job.event(EventReason.FORCED, message, warning=True))
