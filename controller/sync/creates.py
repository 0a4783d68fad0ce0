"""Carrying out a plan's creates and updates."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby

from shunter.controller.api.description import ReplicaId
from shunter.controller.api.events import EventReason
from shunter.controller.api.values import JsonObject, shorten
from shunter.controller.planning.creation import Creation, Update
from shunter.controller.planning.plan import Outcome, Plan
from shunter.controller.sync import expectations
from shunter.controller.sync.batches import concurrently, enumerate_objects, slow_start
from shunter.controller.sync.claims import RefusedError, claim
from shunter.controller.sync.errand import Errand
from shunter.controller.sync.rush import Rush
from shunter.informers.client import PatchType
from shunter.informers.errors import AlreadyExistsError, ApiError, ConflictError, InvalidError, NotFoundError
from shunter.informers.resources import Resource
from shunter.informers.transport import TransportError

_MAX_REFUSAL_CHARACTERS = 800
_TOO_MANY_REQUESTS = 429
_REFUSED_UNSEEN = (400, 403, 422)


class Creator:
    """Never raises for a failed request: what was achieved must reach the status all the same."""

    def __init__(self, errand: Errand, rush: Rush) -> None:
        self._errand = errand
        self._rush = rush
        self._launched: list[ReplicaId] = []
        self._created: list[tuple[str, str]] = []
        self._refused: RefusedError | None = None
        self.error: Exception | None = None
        """Why the sync should be tried again."""

    async def carry_out(self, plan: Plan) -> Outcome:
        try:
            for writes in _in_steps(plan.dependent_objects):
                await concurrently(writes, self._write_support)
            await concurrently(plan.reclaims, self._reclaim)
            for _, alike in groupby(plan.creations, lambda creation: creation.resource):
                await slow_start(list(alike), self._create)
        except RefusedError as refused:
            self.error = self._refused = refused
        except (ApiError, TransportError) as error:
            self.error = error
        if self.error and _may_have_landed(self.error):
            self._errand.memory.expectations.review_in(0)
        if self._created:
            self._errand.tell(EventReason.CREATED, f"Created {enumerate_objects(self._created)}")
        return Outcome(
            launched=self._launched,
            refusal=self._refused.waiting if self._refused else None,
            invalid=bool(self._refused and self._refused.invalid),
            interrupted=self.error is not None and self.error is not self._refused,
        )

    async def _write_support(self, write: Creation | Update) -> None:
        try:
            if not self._errand.caches.can_see(write.resource):
                what = f"{write.resource.plural} ({write.resource.api_version})"
                raise self._refusal(write.resource, f"the cluster has no {what}, or the operator may not list them")
            await (self._update(write) if isinstance(write, Update) else self._create(write))
        except RefusedError as refused:
            if write.dependent is None or write.dependent.essential:
                raise
            refused.invalid = False
            self.error = self._refused = refused

    async def _create(self, creation: Creation) -> None:
        errand, resource, dependent = self._errand, creation.resource, creation.dependent
        if errand.memory.gone:
            return
        body = creation.build()
        name = body["metadata"]["name"]
        pending, ours, may_exist = errand.memory.expectations, False, False
        pending.expect_create(resource, name)
        try:
            with self._explaining(resource):
                ours = may_exist = await self._create_or_claim(creation, body)
        except Exception as error:
            may_exist = _may_have_landed(error)
            raise
        finally:
            cached = errand.caches.child(resource.kind, errand.namespace, name) if may_exist else None
            if not may_exist or (cached and cached.owner and cached.owner.uid == errand.document.uid):
                pending.withdraw_create(resource, name)
        if ours and creation.replica_id:
            self._launched.append(creation.replica_id)
        elif dependent and not ours:
            errand.memory.reused |= {(resource.kind, name)}

    async def _create_or_claim(self, creation: Creation, body: JsonObject) -> bool:
        """Return whether the object belongs to the job, and so will show in its caches."""
        try:
            await self._errand.client.submit(creation.resource, self._errand.namespace, body)
        except AlreadyExistsError:
            return await claim(self._errand, creation, body)
        except ApiError as error:
            # Quota and admission come before the name is checked, so they also refuse an object that exists.
            if creation.dependent and creation.dependent.reuse and error.status in _REFUSED_UNSEEN:
                with suppress(NotFoundError):
                    return await claim(self._errand, creation, body)
            raise
        self._rush.note_create()
        if creation.dependent is None:
            self._created.append((creation.resource.kind, body["metadata"]["name"]))
        return creation.dependent is None or creation.dependent.owned

    async def _reclaim(self, creation: Creation) -> None:
        # If it has gone or is going, the next inquiry will say so.
        with suppress(NotFoundError, RefusedError):
            await claim(self._errand, creation, creation.build())

    async def _update(self, update: Update) -> None:
        errand, child = self._errand, update.child
        expected, version = expectations.changed(child), child.resource_version
        if errand.caches.child(child.kind, child.namespace, child.name) is child:
            errand.memory.expectations.expect(expected)
        try:
            with self._explaining(update.resource):
                reply = await errand.client.patch(
                    update.resource,
                    child.namespace,
                    child.name,
                    update.merge_patch,
                    patch_type=PatchType.MERGE,
                    metadata_only=True,
                )
            version = reply["metadata"]["resourceVersion"]
        finally:
            if version == child.resource_version:
                errand.memory.expectations.withdraw(expected)

    @contextmanager
    def _explaining(self, resource: Resource) -> Iterator[None]:
        """Turn the server's refusals into RefusedError, and let its passing troubles through."""
        try:
            yield
        except ApiError as error:
            if isinstance(error, ConflictError | NotFoundError) or error.status == _TOO_MANY_REQUESTS:
                raise
            # An admission policy also answers 422, but names no field, and may relent.
            causes = error.details.get("causes") or ()
            malformed = isinstance(error, InvalidError) and any(cause.get("field") for cause in causes)
            raise self._refusal(resource, error.message or str(error), invalid=malformed) from error

    def _refusal(self, resource: Resource, message: str, *, invalid: bool = False) -> RefusedError:
        job = self._errand.job
        reason = EventReason.CREATE_FAILED.text(job.ref.kind, job.event_reasons, resource.kind)
        return RefusedError(reason, shorten(message, _MAX_REFUSAL_CHARACTERS), invalid=invalid)


def _in_steps(writes: Iterable[Creation | Update]) -> list[list[Creation | Update]]:
    steps: list[list[Creation | Update]] = []
    for write in writes:
        if steps and write.dependent and write.dependent.independent:
            steps[0].append(write)
        else:
            steps.append([write])
    return steps


def _may_have_landed(error: BaseException) -> bool:
    failure = error.__cause__ if isinstance(error, RefusedError) else error
    return isinstance(failure, TransportError) or (isinstance(failure, ApiError) and failure.status >= 500)
