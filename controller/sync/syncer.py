"""The workers, and `sync_job`. A sync gathers the inputs of a plan and carries that plan out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import anyio
import structlog

from shunter.controller.agents.registry import AgentRegistry
from shunter.controller.api.events import Event
from shunter.controller.api.kind import Context, StatusEndpoint, is_managed
from shunter.controller.api.ledger import UnreadableLedgerError
from shunter.controller.api.options import Options
from shunter.controller.api.state import progress_report, report_id
from shunter.controller.api.usage import Step
from shunter.controller.planning.plan import Plan, plan_job
from shunter.controller.planning.snapshot import CreateResult, Snapshot
from shunter.controller.progress.protocol import ReportTarget
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.context import SyncContext
from shunter.controller.sync.errors import REPORT_AFTER_SECONDS, REPORT_CONFLICTS_AFTER_SECONDS, sync_failed, unforeseen
from shunter.controller.sync.leader import LeadershipLostError
from shunter.controller.sync.live_reads import LiveReader
from shunter.controller.sync.monitor import ApiServerMonitor
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.status import PruningSchemaError, store_status
from shunter.controller.sync.tracker import JobKey, JobTracker, JobTrackers
from shunter.controller.sync.writes import create_objects, delete_objects
from shunter.informers.client import ApiClient
from shunter.informers.errors import ConflictError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import Resource
from shunter.metrics.collectors import Metrics
from shunter.queue.work_queue import WorkQueue

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class Syncer:
    client: ApiClient
    caches: Caches
    trackers: JobTrackers
    agents: AgentRegistry
    queue: WorkQueue[JobKey]
    live_reader: LiveReader
    recorder: EventRecorder
    metrics: Metrics
    monitor: ApiServerMonitor
    options: Options
    foreign_owners: Collection[Resource]
    status_endpoint: Callable[[], StatusEndpoint | None]
    unstored_steps: Callable[[str], Sequence[Step]]
    now: Callable[[], datetime]

    async def sync_job(self, key: JobKey) -> None:
        if (found := self._find(key)) is None:
            return
        tracker, job = found

        self.live_reader.start_checking_creates(tracker)
        if not tracker.expectations.satisfied:
            self._requeue(key, tracker.expectations.seconds_left())
            return

        # Nothing is awaited between the expectations and the plan, so the caches cannot change in between.
        snapshot = self._take_snapshot(tracker, job)
        plan = plan_job(snapshot)
        self.live_reader.start(tracker, plan.live_reads)
        self._warn_once(tracker, job, plan.left_alone)

        context = SyncContext(tracker, job, snapshot, self.client, self.caches, self.recorder, self.metrics, self.now)
        written = await store_status(context, plan.status)
        tracker.record_stored(plan, written)
        self._direct_agents(tracker, snapshot, plan)
        await delete_objects(context, plan)
        result = await create_objects(context, plan)
        retry_after = self._record_creates(tracker, result)
        if result and result.error:
            raise result.error

        tracker.record_success("sync")
        self.queue.forget(key)
        self._requeue(key, plan.requeue_after, retry_after)

    def _find(self, key: JobKey) -> tuple[JobTracker, Document] | None:
        """Return None for a job that is gone, is being deleted, or is handed to another controller."""
        cached, kind = self.caches.job_at(key), self.caches.enabled.get(key.group_kind)
        if not (cached and kind and is_managed(kind, cached.body)):
            return None
        tracker = self.trackers.track(kind, cached)
        return tracker, tracker.newest(cached)

    def _take_snapshot(self, tracker: JobTracker, job: Document) -> Snapshot:
        kind, caches = tracker.kind, self.caches
        context = Context(
            options=self.options,
            state=kind.read_state(job.body),
            pods=list(caches.pods_of(kind, job.namespace, job.uid)),
            owned_objects=caches.owned_objects_of(job.namespace, job.uid),
            lookup=caches.lookup,
            can_see=caches.can_see,
            status_endpoint=self.status_endpoint(),
        )
        snapshot = Snapshot(
            job=kind.describe(job.body, context),
            state=context.state,
            now=self.now(),
            has_status=bool(job.body.get("status")),
            options=self.options,
            pods=context.pods,
            other_pods=[pod for pod in caches.pods_named(kind, job.namespace, job.name) if pod.owner_uid != job.uid],
            owned_objects=context.owned_objects,
            foreign_owner=kind.foreign_owner if kind.foreign_owner in self.foreign_owners else None,
            observed_since=self.monitor.reachable_since,
            outages=self.monitor.outages,
            status_endpoint=context.status_endpoint,
            report_id=report_id(job.body),
            report=progress_report(job.body),
            unstored_steps=self.unstored_steps(job.uid),
            agents=self.agents.agents_of(job),
        )
        return tracker.add_memory(snapshot)

    def _record_creates(self, tracker: JobTracker, result: CreateResult | None) -> float | None:
        if self.trackers.find(tracker.key.namespace, tracker.uid) is None:
            return None  # The job went during this sync, and nothing may be remembered of it.
        if tracker.is_refused and result and not (result.refusal or result.error):
            self.trackers.refused.remove(tracker.key)
            for key in self.trackers.refused.take_next(tracker.key.namespace):
                self.queue.add(key)
        return tracker.record_creates(result)

    def _direct_agents(self, tracker: JobTracker, snapshot: Snapshot, plan: Plan) -> None:
        # If the job went while its status was being stored, its agents have been told to finish.
        if (found := self._find(tracker.key)) is None or found[0] is not tracker:
            return
        job = found[1]
        self.agents.publish(ReportTarget(tracker.kind.resource, job.namespace, job.name), job.uid, plan.directives)
        if self.agents.knows(job):
            # A finished job may be kept for months, and no plan will ask about its ended pods again.
            pods = {pod.uid for pod in snapshot.pods if not (pod.ended and snapshot.state.terminal)}
            pods |= snapshot.deleted_pods.keys() - plan.accounted_pods
            self.agents.keep_only(job, pods, seen=snapshot.agents)

    def _requeue(self, key: JobKey, *seconds: float | None) -> None:
        delays = [each for each in seconds if each is not None]
        if delays and self.caches.job_at(key):
            self.queue.add_after(key, min(delays))

    def _warn_once(self, tracker: JobTracker, job: Document, event: Event | None) -> None:
        if event and tracker.is_first_time(event):
            self.recorder.record_event(tracker.kind, job, event)

    async def run_worker(self) -> None:
        """Sync jobs until cancelled. A failing job delays only itself."""
        while True:
            async with self.queue.claim() as key:
                structlog.contextvars.bind_contextvars(job=str(key), kind=key.group_kind.kind)
                started = anyio.current_time()
                try:
                    await self.sync_job(key)
                except LeadershipLostError:
                    raise
                except Exception as error:
                    self._handle_error(key, error)
                self.metrics.synced(key.group_kind.kind, anyio.current_time() - started)

    def _handle_error(self, key: JobKey, error: Exception) -> None:
        if (found := self._find(key)) is None:
            self.queue.forget(key)
            return
        tracker, job = found
        match error:
            case UnreadableLedgerError():
                self._warn_once(tracker, job, Event("UnreadableStatus", f"The job is left alone: {error}", True))
            case PruningSchemaError():
                # Discovery probes the CRD from now on, says what is wrong with it, and resumes once it is upgraded.
                self.caches.switch_off(tracker.kind)
            case ConflictError() | NotFoundError():
                tracker.record_conflict()
                self._report_if_lasting(tracker, job, error, REPORT_CONFLICTS_AFTER_SECONDS)
                log.debug("cache_was_stale", error=str(error), retry_in_seconds=self.queue.add_with_backoff(key))
            case _:
                self.metrics.sync_failed(key.group_kind.kind)
                self._report_if_lasting(tracker, job, error, REPORT_AFTER_SECONDS)
                delay = round(self.queue.add_with_backoff(key), 3)
                log.error("sync_failed", error=str(error), retry_in_seconds=delay, exc_info=unforeseen(error))

    def _report_if_lasting(self, tracker: JobTracker, job: Document, error: Exception, seconds: float) -> None:
        """The job's owner cannot read our log. This is an Event, since writing the status may be what fails."""
        if tracker.record_failure("sync") >= seconds:
            self.recorder.record_event(tracker.kind, job, sync_failed(error))
