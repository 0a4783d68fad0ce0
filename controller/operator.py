"""The operator, assembled: informers feed a queue, and workers sync the jobs in it."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime

import anyio
import structlog

from shunter.controller.agents.registry import AgentRegistry
from shunter.controller.agents.server import AgentServer
from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.api.ledger import Phase
from shunter.controller.api.usage import Step
from shunter.controller.config import LeaderElection, OperatorConfig
from shunter.controller.decoding import phase_of
from shunter.controller.progress.protocol import ReportTarget
from shunter.controller.progress.service import ProgressService
from shunter.controller.progress.writer import ReportWriter
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.discovery import Discovery
from shunter.controller.sync.expiry import Expiry
from shunter.controller.sync.finalizers import FinalizerRemover
from shunter.controller.sync.handlers import Handlers
from shunter.controller.sync.leader import LeaderElector
from shunter.controller.sync.live_reads import LiveReader
from shunter.controller.sync.monitor import ApiServerMonitor
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.retries import FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS, namespace_buckets
from shunter.controller.sync.syncer import Syncer
from shunter.controller.sync.tracker import JobKey, JobTrackers
from shunter.controller.sync.usage_meter import UsageMeter
from shunter.informers.client import ApiClient
from shunter.informers.fair_queuing import FairLine
from shunter.informers.reflector import RestartReason
from shunter.informers.resources import PODS
from shunter.informers.transport import Transport
from shunter.metrics.collectors import GaugeReading, Metrics
from shunter.metrics.health import Health
from shunter.queue.rate_limiters import ExponentialBackoff, LongestOf
from shunter.queue.work_queue import WorkQueue

__all__ = ["MAX_RETRY_SECONDS", "LeaderElection", "Operator", "OperatorConfig"]

log = structlog.get_logger()

MAX_IN_FLIGHT = 128
"""For syncs. As many again are spare, for namespaces that would otherwise wait behind another's hanging requests."""
_SPARE_WORKERS_PER_WORKER = 3
_STUCK_SECONDS = 300
_FRESH_SECONDS = 2
_FLUSH_SECONDS = 1


def _wall_clock() -> datetime:
    return datetime.now(UTC)


class Operator:
    def __init__(
        self,
        config: OperatorConfig,
        transport: Transport,
        *,
        now: Callable[[], datetime] = _wall_clock,
        status_endpoint: StatusEndpoint | None = None,
    ) -> None:
        """Without `config.progress` no socket is opened, and pods are given `status_endpoint`, if there is one.

        Agents are then served through `agent_server.accept` alone.
        """
        self._status_endpoint = status_endpoint
        self._config = config
        self._now = now
        self._ready, self._may_lead = anyio.Event(), anyio.Event()
        self.metrics = metrics = Metrics([kind.resource.kind for kind in config.kinds])
        # Probes are sent all the time, and some are meant to be refused. They would distort the request metrics.
        probe_client = ApiClient(transport)
        self._monitor = ApiServerMonitor(probe_client, now)

        election = config.leader_election
        self._elector = LeaderElector(ApiClient(transport, observer=metrics), election, now) if election else None
        guard = self._elector.check if self._elector else None
        self._client = client = ApiClient(
            transport,
            qps=config.qps,
            burst=config.burst,
            max_in_flight=MAX_IN_FLIGHT,
            spare_in_flight=MAX_IN_FLIGHT,
            observer=metrics,
            write_guard=guard,
        )

        self._spare_workers = config.workers * _SPARE_WORKERS_PER_WORKER
        self.queue = WorkQueue[JobKey](
            line=FairLine[JobKey](lambda key: key.namespace, config.workers, self._spare_workers),
            limiter=LongestOf(ExponentialBackoff[JobKey](FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS), namespace_buckets()),
            observer=metrics,
        )
        self._trackers = JobTrackers()
        self._caches = caches = Caches(
            client, config.kinds, config.namespaces, metrics.watch_restarted, self._may_lead.set
        )
        self._recorder = EventRecorder(client, now=now)
        self._finalizers = FinalizerRemover(client)
        self.agents = AgentRegistry(self._enqueue_after, self._may_write, now)
        self._usage = UsageMeter(caches, self._may_write, now)
        metrics.registry.register(self._usage.collector)
        job_resources = {kind.resource for kind in config.kinds}
        self._expiry = Expiry(
            caches, job_resources, config.namespaces, [metrics, self._usage.collector], self._keep_only_jobs
        )
        self._handlers = Handlers(
            self.queue, caches, self._trackers, self.agents, self._recorder, self._finalizers, metrics, self._usage, now
        )
        for reason in RestartReason:
            metrics.watch_restarted(PODS.plural, reason.value, 0)
        self._discovery = Discovery(
            probe_client, caches, self._handlers, config.kinds, config.options, config.namespaces
        )
        self.agent_server = AgentServer(
            self.agents,
            ApiClient(transport, observer=metrics),
            kinds=config.kinds,
            find_job=caches.job,
            find_pod=caches.pod,
            leader_address=lambda: self._elector.leader_address if self._elector else "",
            current_ca=lambda: endpoint.ca if (endpoint := self._endpoint()) else "",
            server_name=config.progress.service_host if config.progress else "",
            metrics=metrics,
            now=now,
        )
        self._report_client = ApiClient(transport, spare_in_flight=64, observer=metrics)
        self._progress = config.progress and ProgressService(
            config.progress,
            self._report_client,
            resources=[kind.resource for kind in config.kinds],
            find_job=caches.job,
            find_pod=caches.pod,
            on_endpoint_change=self._enqueue_everything,
            on_report=metrics.report_answered,
            now=now,
            other_protocols=self.agent_server.protocols,
        )
        self._report_writer: ReportWriter | None = None
        self._live_reader: LiveReader | None = None

        metrics.watch_queue(self.queue.__len__, self.queue.processing_seconds)
        metrics.watch_operator(leading=lambda: self.leading, kinds=self._kinds_enabled, jobs=self._jobs_by_state)
        self.health = Health()
        self.health.add_readiness("caches", lambda: None if self._ready.is_set() else "not filled yet")
        self.health.add_liveness("watches", self._stalled_watches)
        self.health.add_liveness("workers", self._stuck_workers)

    @property
    def leading(self) -> bool:
        return self._handlers.active

    @property
    def idle(self) -> bool:
        return self.queue.idle and (self._live_reader is None or self._live_reader.idle)

    @property
    def memories(self) -> JobTrackers:
        """The former name of the job trackers."""
        return self._trackers

    async def wait_ready(self) -> None:
        await self._ready.wait()

    async def run(self) -> None:
        """Run until cancelled. Ends with LeadershipLostError, in an ExceptionGroup, if the Lease is lost."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._discovery.run)
            if self._progress:
                tasks.start_soon(self._progress.run)
                await self._progress.wait_ready()
                self._report_writer = self._progress.writer
            elif self._status_endpoint:
                self._report_writer = ReportWriter(self._report_client, tasks, self._caches.job, now=self._now)
            if self._report_writer:
                await tasks.start(self.agent_server.run, self._report_writer)
            tasks.start_soon(self._expiry.run)
            tasks.start_soon(self._become_ready)
            # A replica that can run no kind yet must leave the Lease to one that can.
            await self._may_lead.wait()
            standing_by_since = anyio.current_time()
            async with self._elector.leading() if self._elector else nullcontext():
                if anyio.current_time() - standing_by_since > _FRESH_SECONDS:
                    # A standby cannot tell a quiet watch from a stalled one, so it lists everything before it acts.
                    self._caches.relist_all()
                await self._lead()

    async def _become_ready(self) -> None:
        await self._discovery.wait_settled()
        self._ready.set()
        self._may_lead.set()
        log.info("ready", kinds=sorted(group_kind.kind for group_kind in self._caches.enabled))

    async def _lead(self) -> None:
        self._handlers.active = True
        self._usage.start()
        self._enqueue_everything()
        options = self._config.options
        try:
            async with anyio.create_task_group() as tasks:
                self._live_reader = LiveReader(
                    tasks, self._client, self._caches, self.queue, self.metrics, self._recorder
                )
                syncer = Syncer(
                    client=self._client,
                    caches=self._caches,
                    trackers=self._trackers,
                    agents=self.agents,
                    queue=self.queue,
                    live_reader=self._live_reader,
                    recorder=self._recorder,
                    metrics=self.metrics,
                    monitor=self._monitor,
                    options=replace(options, openshift=options.openshift or self._discovery.openshift),
                    foreign_owners=self._discovery.foreign_owners,
                    status_endpoint=self._endpoint,
                    unstored_steps=self._unstored_steps,
                    now=self._now,
                )
                tasks.start_soon(self._monitor.run)
                tasks.start_soon(self._finalizers.run)
                tasks.start_soon(self._recorder.run)
                tasks.start_soon(self._handlers.resync_periodically)
                for _ in range(self._config.workers + self._spare_workers):
                    tasks.start_soon(syncer.run_worker)
        finally:
            self._handlers.active = False
            if self._elector is None or self._elector.is_leader:
                with anyio.move_on_after(_FLUSH_SECONDS, shield=True):
                    await self._recorder.flush()

    def _endpoint(self) -> StatusEndpoint | None:
        return self._progress.endpoint if self._progress else self._status_endpoint

    def _unstored_steps(self, job_uid: str) -> tuple[Step, ...]:
        return self._report_writer.unstored_steps(job_uid) if self._report_writer else ()

    def _keep_only_jobs(self, job_uids: Collection[str]) -> None:
        if self._report_writer:
            self._report_writer.keep_only(job_uids)

    def _may_write(self) -> bool:
        return self.leading and (self._elector is None or self._elector.may_write)

    def _enqueue_after(self, job: ReportTarget, seconds: float) -> None:
        self.queue.add_after(JobKey(job.resource.group_kind, job.namespace, job.name), seconds)

    def _enqueue_everything(self) -> None:
        for kind in self._caches.enabled.values():
            self._handlers.enqueue_all(kind)

    def _kinds_enabled(self) -> GaugeReading:
        return {(kind.resource.kind,): kind.resource.group_kind in self._caches.enabled for kind in self._config.kinds}

    def _jobs_by_state(self) -> GaugeReading:
        counts: dict[tuple[str, ...], float] = {}
        for kind in self._caches.enabled.values() if self.leading else ():
            phases = Counter(phase_of(kind, job) for job in self._caches.jobs(kind))
            counts |= {(kind.resource.kind, phase.lower()): phases[phase] for phase in Phase}
        return counts

    def _stalled_watches(self) -> str | None:
        return ", ".join(informer.resource.plural for informer in self._caches.informers() if informer.stalled) or None

    def _stuck_workers(self) -> str | None:
        # A long sync alone proves nothing: under a low rate limit or in an outage it is slow, but requests still end.
        longest = max(self.queue.processing_seconds(), default=0)
        stuck = min(longest, anyio.current_time() - self._client.last_attempt_ended_at) > _STUCK_SECONDS
        return f"a sync has run for {longest:.0f}s without a request ending" if stuck else None
