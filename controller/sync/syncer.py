"""One pass over one job. Every decision is in the plan; this only gathers its inputs and carries it out."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.kind import Context, Kind, StatusEndpoint
from shunter.controller.api.ledger import UnreadableLedgerError
from shunter.controller.api.options import Options
from shunter.controller.api.state import JobState
from shunter.controller.planning.plan import Plan, plan_job, report_after
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.sync import inquiries
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.claims import RefusedError
from shunter.controller.sync.counting import time_launch
from shunter.controller.sync.creates import Creator
from shunter.controller.sync.deletes import delete_job, remove
from shunter.controller.sync.errand import Errand, announce
from shunter.controller.sync.handlers import report_id
from shunter.controller.sync.memory import JobKey, JobMemory, Memories
from shunter.controller.sync.presence import Presence
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.rivals import is_run_by_rival
from shunter.controller.sync.rush import Rush
from shunter.controller.sync.status import store
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError
from shunter.informers.objects import Document
from shunter.metrics.collectors import Metrics
from shunter.queue.rate_limiters import RateLimiter
from shunter.queue.work_queue import WorkQueue


@dataclass(frozen=True, slots=True, kw_only=True)
class Syncer:
    client: ApiClient
    caches: Caches
    memories: Memories
    queue: WorkQueue[JobKey]
    events: EventRecorder
    metrics: Metrics
    presence: Presence
    rush: Rush
    refusals: RateLimiter[JobKey]
    """Paces jobs that wait for quota apart from the queue's retries, which they would otherwise crowd out."""
    options: Options
    status_endpoint: Callable[[], StatusEndpoint | None]
    now: Callable[[], datetime]

    async def sync_job(self, key: JobKey) -> None:
        cached = self.caches.job_at(key)
        if cached is None or cached.body["metadata"].get("deletionTimestamp"):
            return
        kind, memory = self.caches.enabled[key.kind], self.memories.of(cached)
        if memory.giving_way:
            return
        document = memory.freshest(cached)
        memory.conflicted = False
        state = await self._state_if_ours(kind, document)
        if state is None:
            return
        if behind := await memory.expectations.review(partial(inquiries.will_show, self.client, kind, document)):
            self.caches.distrust(behind)

        # No await from here to the plan, so that the caches cannot move between the readings.
        if (seconds := memory.expectations.seconds_to_wait()) is not None:
            self._wake(key, memory, seconds)
            return
        snapshot = self._take_snapshot(kind, document, state, memory)
        plan = plan_job(snapshot)

        errand = Errand(kind, document, snapshot.job, memory, self.client, self.caches, self.events)
        self._wake(key, memory, plan.report.wake_in)
        try:
            await self._carry_out(key, errand, snapshot, plan)
        except (RefusedError, ApiError):
            # A write that keeps being refused must not hold up the verdicts that wait for these answers.
            # A verdict that is not stored yet keeps its own answers, or each retry would ask anew and skip its backoff.
            unstored = errand.document is document and plan.report.state != state
            wanted = list(dict.fromkeys([*plan.inquiries, *(snapshot.answers if unstored else ())]))
            self._wake(key, memory, await inquiries.answer(errand, wanted))
            raise
        self._wake(key, memory, await inquiries.answer(errand, plan.inquiries))
        self._wake(key, memory, 0 if plan.again else memory.expectations.seconds_to_wait())

    async def _state_if_ours(self, kind: Kind, document: Document) -> JobState | None:
        if not kind.is_ours(document.body):
            return None
        try:
            state = kind.read_state(document.body)
        except UnreadableLedgerError as error:
            announce(
                self.events, kind, document, Event("UnreadableStatus", f"The job is left alone: {error}", warning=True)
            )
            return None
        foreign_owner = (
            kind.foreign_owner if state.ledger.phase is None and kind.foreign_owner in self.caches.rivals else None
        )
        if foreign_owner and await is_run_by_rival(self.client, foreign_owner, document):
            message = f"The job is left alone, since it already has a {foreign_owner.kind} that another controller runs"
            announce(self.events, kind, document, Event("ManagedElsewhere", message, warning=True))
            return None
        return state

    def _take_snapshot(self, kind: Kind, document: Document, state: JobState, memory: JobMemory) -> Snapshot:
        pods = list(self.caches.pods_of(kind, document.namespace, document.uid))
        owned_objects = self.caches.children_of(document.namespace, document.uid)
        context = Context(
            options=self.options,
            state=state,
            pods=pods,
            owned_objects=owned_objects,
            lookup=self.caches.lookup,
            can_see=self.caches.can_see,
            status_endpoint=self.status_endpoint(),
        )
        return Snapshot(
            job=kind.describe(document.body, context),
            state=state,
            now=self.now(),
            options=self.options,
            pods=pods,
            owned_objects=owned_objects,
            last_seen=dict(memory.last_seen),
            answers={inquiry: answer.text for inquiry, answer in memory.answers.items()},
            reused=memory.reused,
            present_since=self.presence.since,
            report=report_id(document),
            progressed_at=memory.progressed_at,
        )

    async def _carry_out(self, key: JobKey, errand: Errand, snapshot: Snapshot, plan: Plan) -> None:
        stored = snapshot.state
        creating = plan.dependent_objects or plan.creations or plan.reclaims
        if plan.store_first or not creating:
            await store(errand, stored, plan.report, snapshot.now, self.metrics)
            stored = plan.report.state
            errand.memory.forget_departed(snapshot, keep=plan.evidence)

        if plan.removals.job and await delete_job(errand):
            errand.tell(EventReason.DELETED, "Deleted the job, whose time to live is over", child="Job")
            self.metrics.count_job("deleted", key.namespace, errand.kind.framework)
        elif plan.removals:
            await remove(errand, plan.removals)

        if creating:
            await self._create(key, errand, snapshot, plan, stored)

    async def _create(self, key: JobKey, errand: Errand, snapshot: Snapshot, plan: Plan, stored: JobState) -> None:
        creator = Creator(errand, self.rush)
        report = report_after(snapshot, plan, await creator.carry_out(plan))
        time_launch(errand, plan, report, self.now(), self.metrics)
        self._wake(key, errand.memory, report.wake_in)
        if not plan.store_first and report.all_launched and not creator.error:
            # The next sync finds the pods and comes to the same report.
            self._give_way(key, errand.memory)
            return
        await store(errand, stored, report, snapshot.now, self.metrics)
        if creator.error:
            raise creator.error

    def _give_way(self, key: JobKey, memory: JobMemory) -> None:
        def go_ahead() -> None:
            memory.giving_way = False
            self._wake(key, memory, 0)

        memory.giving_way = True
        self.rush.after(go_ahead)

    def _wake(self, key: JobKey, memory: JobMemory, seconds: float | None) -> None:
        if seconds is not None and not memory.gone:
            self.queue.add_after(key, seconds)
