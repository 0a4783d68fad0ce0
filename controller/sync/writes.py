"""Carrying out a plan's deletes, creates and updates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import structlog

from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import ObjectKey
from shunter.controller.api.values import JsonObject, counted, shorten
from shunter.controller.concurrency import concurrently
from shunter.controller.planning.creation import Adoption, UpdateDependent, plan_adoption
from shunter.controller.planning.deletion import STOP_DEADLINE_SECONDS, Delete, DeleteMode
from shunter.controller.planning.plan import Plan
from shunter.controller.planning.rendering import Create, CreateDependent, CreatePod, Renderer
from shunter.controller.planning.snapshot import CreateResult, Refusal
from shunter.controller.sync.context import SyncContext
from shunter.informers.client import PatchType
from shunter.informers.errors import AlreadyExistsError, ApiError, ConflictError, InvalidError, NotFoundError
from shunter.informers.resources import PODS, SERVICES
from shunter.informers.transport import TransportError

log = structlog.get_logger()

_MAX_REFUSAL_CHARACTERS = 800
_NAMES_LISTED = 8


async def delete_objects(context: SyncContext, plan: Plan) -> None:
    done: dict[DeleteMode, list[ObjectKey]] = defaultdict(list)

    async def send(delete: Delete) -> None:
        if await (_orphan if delete.mode is DeleteMode.ORPHAN else _send)(context, delete):
            done[delete.mode].append(delete.key)

    if plan.delete_job:
        await _delete_job(context)
    try:
        await concurrently(plan.deletes, send)
    finally:
        _record_events(context, done)


async def _send(context: SyncContext, delete: Delete) -> bool:
    """Return whether the request had an effect."""
    key, uid, mode, grace = delete
    cached, expectations = context.cached(key), context.tracker.expectations
    # If the cache has shown the object's end since the plan was made, no further event would meet our expectation.
    if cached is None or cached.uid != uid or (cached.terminating and mode is not DeleteMode.FORCE):
        return False
    # The events of an earlier job's pod do not reach this job's expectations.
    if cached.owner_uid == context.tracker.uid:
        (expectations.expect_delete if mode is DeleteMode.GRACEFUL else expectations.expect_update)(uid)
    address, sent = (key.resource, cached.namespace, key.name), False
    try:
        with suppress(NotFoundError, ConflictError):
            if mode is DeleteMode.STOP:
                patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": STOP_DEADLINE_SECONDS}}
                await context.client.patch(*address, patch, patch_type=PatchType.MERGE, metadata_only=True)
            else:
                await context.client.delete(*address, uid=uid, grace_seconds=0 if mode is DeleteMode.FORCE else grace)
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


async def _orphan(context: SyncContext, delete: Delete) -> bool:
    """No cache holds this object, so there is nothing to expect. The plan reads it again until it is gone."""
    key, uid = delete.key, delete.uid
    try:
        await context.client.delete(key.resource, context.document.namespace, key.name, uid=uid, propagation="Orphan")
    except (NotFoundError, ConflictError):
        return False
    return True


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
        context.record_event(job.event(EventReason.DELETED, f"Deleted {_in_words(keys)}", object_kind=kind))
    if stopped := done[DeleteMode.STOP]:
        context.record_event(job.event(EventReason.STOPPED, f"Stopped, with their logs kept, {_in_words(stopped)}"))
    for key in done[DeleteMode.ORPHAN]:
        context.record_event(Event("TakenOver", f"Deleted {key} and kept its pods, which the job now runs itself"))
    if forced := done[DeleteMode.FORCE]:
        message = f"Their node is unreachable, so their processes may still run. Forced out {_in_words(forced)}"
        context.record_event(job.event(EventReason.FORCED, message, warning=True))


class _RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


async def create_objects(context: SyncContext, plan: Plan) -> CreateResult | None:
    """Send the batches in order, and stop at the first that fails. Return None if the plan has no creates."""
    if not plan.creates:
        return None
    renderer = Renderer(context.job, context.snapshot.options)
    created: list[ObjectKey] = []
    reused: set[ObjectKey] = set()
    refusals: list[Refusal] = []
    error = None

    async def write_dependent(write: CreateDependent | UpdateDependent) -> None:
        dependent = context.job.dependent_object(write.key)
        assert dependent, "a plan names only its own job's dependent objects"
        try:
            if not context.caches.can_see(resource := write.key.resource):
                what = f"{resource.plural} ({resource.api_version})"
                raise _refused(context, write.key, f"the cluster has no {what}, or the operator may not list them")
            if isinstance(write, UpdateDependent):
                await _update(context, write)
            elif await _create(context, *renderer.render(write)) == Adoption(owned=False) or not dependent.owned:
                reused.add(write.key)
                context.tracker.expectations.withdraw_create(write.key)
        except _RefusedError as refused:
            if dependent.essential:
                raise
            refusals.append(refused.refusal)

    async def send(write: Create | UpdateDependent) -> None:
        if not context.job_is_managed:
            return
        if isinstance(write, CreateDependent | UpdateDependent):
            await write_dependent(write)
            return
        key, body = renderer.render(write)
        if isinstance(write, CreatePod) and write.adopt:
            # If the pod has gone or is going, the next live read will say so.
            with suppress(NotFoundError, _RefusedError):
                await _adopt(context, key, body)
        elif await _create(context, key, body) is None:
            created.append(key)

    try:
        for batch in plan.creates:
            await concurrently(batch, send)
    except _RefusedError as refused:
        refusals.append(refused.refusal)
    except (ApiError, TransportError) as failure:
        error = failure
    _announce(context, plan, created)
    if refusals:
        log.info("create_refused", why=refusals[-1].waiting.message)
    return CreateResult(refusals[-1] if refusals else None, frozenset(reused), error)


def _announce(context: SyncContext, plan: Plan, created: list[ObjectKey]) -> None:
    if not created:
        return
    ref = context.job.ref
    context.record_event(context.job.event(EventReason.CREATED, f"Created {_in_words(created)}"))
    started = 0 < plan.pods_to_start == sum(key.resource == PODS for key in created)
    if started and ref.created_at and context.tracker.is_first_time("all pods created"):
        context.metrics.pods_created(ref.kind, (context.now() - ref.created_at).total_seconds())


async def _create(context: SyncContext, key: ObjectKey, body: JsonObject) -> Adoption | None:
    """Return None if the object is new, or else how the existing one serves."""
    expectations = context.tracker.expectations
    expectations.expect_create(key)
    with _refusals(context, key):
        try:
            adoption = await _create_or_adopt(context, key, body)
        except Exception as error:
            if isinstance(error, TransportError) or (isinstance(error, ApiError) and error.status >= 500):
                # The object may have been created all the same. The next sync has it looked up before going on.
                expectations.time_out_in(0)
            else:
                expectations.withdraw_create(key)
            raise
    # An object that was ours already may be in the cache too, and then no further event will come.
    if (cached := context.cached(key)) and cached.owner_uid == context.document.uid:
        expectations.withdraw_create(key)
    return adoption


async def _create_or_adopt(context: SyncContext, key: ObjectKey, body: JsonObject) -> Adoption | None:
    try:
        await context.client.submit(key.resource, context.document.namespace, body)
    except AlreadyExistsError:
        refused = None
    except ApiError as error:
        # Quota and admission are checked before the name, so they also refuse an object that exists and could serve.
        dependent, refused = context.job.dependent_object(key), error
        if not (dependent and dependent.reuse and error.status in (400, 403, 422)):
            raise
    else:
        return None
    try:
        return await _adopt(context, key, body)
    except NotFoundError as missing:
        raise refused or missing from None


async def _adopt(context: SyncContext, key: ObjectKey, wanted: JsonObject) -> Adoption:
    client, ref = context.client, context.job.ref
    adoption = plan_adoption(context.job, key, wanted, await client.get(key.resource, ref.namespace, key.name))
    if isinstance(adoption, Refusal):
        raise _RefusedError(adoption)
    if patch := adoption.metadata_patch:
        if "ownerReferences" in patch:
            # Our cache may not have shown the job's deletion yet. The garbage collector would then delete the orphan.
            live = (await client.get(context.tracker.kind.resource, ref.namespace, ref.name))["metadata"]
            if live["uid"] != ref.uid or live.get("deletionTimestamp"):
                raise ConflictError(409, "Conflict", "the job is being deleted")
        await _patch(context, key, {"metadata": patch})
    return adoption


async def _update(context: SyncContext, update: UpdateDependent) -> None:
    cached, version = context.cached(update.key), update.resource_version
    # If the cache has moved on since the plan, this patch may change nothing, and then no event would come.
    if cached and cached.resource_version == version:
        context.tracker.expectations.expect_update(cached.uid)
    try:
        with _refusals(context, update.key):
            version = (await _patch(context, update.key, update.merge_patch))["metadata"]["resourceVersion"]
    finally:
        if cached and version == update.resource_version:
            context.tracker.expectations.withdraw(cached.uid)


async def _patch(context: SyncContext, key: ObjectKey, patch: JsonObject) -> JsonObject:
    address = (key.resource, context.document.namespace, key.name)
    return await context.client.patch(*address, patch, patch_type=PatchType.MERGE, metadata_only=True)


@contextmanager
def _refusals(context: SyncContext, key: ObjectKey) -> Iterator[None]:
    """Turn the server's answer into a refusal, unless it only says that our cache is stale or that we are too fast."""
    try:
        yield
    except ApiError as error:
        if isinstance(error, ConflictError | NotFoundError) or error.status == 429:
            raise
        # An admission policy also answers 422, but it names no field, and it may allow the same object later.
        names_field = any(cause.get("field") for cause in error.details.get("causes") or ())
        invalid = isinstance(error, InvalidError) and names_field
        raise _refused(context, key, error.message or str(error), invalid=invalid) from error


def _refused(context: SyncContext, key: ObjectKey, message: str, *, invalid: bool = False) -> _RefusedError:
    reason = context.job.event(EventReason.CREATE_FAILED, message, object_kind=key.resource.kind).reason
    waiting = Waiting(reason=reason, message=shorten(message, _MAX_REFUSAL_CHARACTERS))
    return _RefusedError(Refusal(key, waiting, context.job.ref.generation if invalid else None))


def _in_words(objects: Sequence[ObjectKey]) -> str:
    """Return a text like "2 pods and 1 Service: a, b"."""
    counts = Counter("pod" if resource == PODS else resource.kind for resource, _ in objects)
    names = list(dict.fromkeys(name for _, name in objects))
    listed = ", ".join(names[:_NAMES_LISTED]) + (", ..." if len(names) > _NAMES_LISTED else "")
    return f"{' and '.join(counted(number, kind) for kind, number in counts.items())}: {listed}"
