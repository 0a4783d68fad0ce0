"""The operator, assembled: informers feed a queue, and workers sync the jobs in it."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

import anyio
import structlog

from shunter.controller.api.ledger import Phase
from shunter.controller.config import LeaderElection, OperatorConfig
from shunter.controller.progress.service import ProgressService
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.discovery import Discovery
from shunter.controller.sync.finalizers import FinalizerRemover
from shunter.controller.sync.handlers import Handlers
from shunter.controller.sync.leader import LeaderElector
from shunter.controller.sync.memory import JobKey, Memories
from shunter.controller.sync.presence import Presence
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.rush import Rush
from shunter.controller.sync.syncer import Syncer
from shunter.controller.sync.workers import run_worker
from shunter.informers.client import ApiClient
from shunter.informers.reflector import RestartReason
from shunter.informers.resources import PODS
from shunter.informers.transport import Transport
from shunter.metrics.collectors import GaugeReading, Metrics
from shunter.metrics.health import Health
from shunter.queue.rate_limiters import RateLimiter, default_limiter
from shunter.queue.work_queue import WorkQueue

__all__ = ["LeaderElection", "Operator", "OperatorConfig"]

log = structlog.get_logger()

# A job that waits for quota holds GPUs with the pods it has, so it never waits long for the next try.
MAX_RETRY_SECONDS = 15
_STUCK_SECONDS = 300
_FRESH_SECONDS = 2
_CATCH_UP_SECONDS = 60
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
    ) -> None:
        self._config = config
        self.metrics = metrics = Metrics([kind.resource.kind for kind in config.kinds])
        # Probes are routine or meant to be refused, so they stay out of the request metrics.
        probe_client = ApiClient(transport)
        self._presence = Presence(probe_client, now)

        self._elector = None
        if election := config.leader_election:
            lease_client = ApiClient(transport, observer=metrics)
            self._elector = LeaderElector(
                lease_client,
                election.namespace,
                election.name,
                identity=election.identity,
                timings=election.timings,
                now=now,
            )
        guard = self._elector.check if self._elector else None
        self._client = client = ApiClient(
            transport, qps=config.qps, burst=config.burst, observer=metrics, write_guard=guard
        )

        self.queue = WorkQueue[JobKey](limiter=default_limiter(max_seconds=MAX_RETRY_SECONDS), observer=metrics)
        refusals: RateLimiter[JobKey] = default_limiter(max_seconds=MAX_RETRY_SECONDS)
        self.memories = Memories()
        self._caches = caches = Caches(client, config.kinds, config.namespaces, metrics.watch_restarted)
        self._events = EventRecorder(client, now=now)
        self._finalizers = FinalizerRemover(client)
        self._handlers = Handlers(
            self.queue,
            caches,
            self.memories,
            refusals=refusals,
            events=self._events,
            finalizers=self._finalizers,
            metrics=metrics,
            now=now,
        )
        for reason in RestartReason:
            metrics.watch_restarted(PODS.plural, reason.value, 0)
        self._discovery = Discovery(
            probe_client,
            caches,
            self._handlers,
            kinds=config.kinds,
            options=config.options,
            namespaces=config.namespaces,
            on_change=self._handlers.enqueue_all,
        )
        self._progress = config.progress and ProgressService(
            config.progress,
            ApiClient(transport, observer=metrics),
            resources=[kind.resource for kind in config.kinds],
            find_job=caches.job,
            find_pod=caches.pod,
            on_endpoint_change=self._enqueue_everything,
            on_report=metrics.report_answered,
            now=now,
        )
        self._syncer = Syncer(
            client=client,
            caches=caches,
            memories=self.memories,
            queue=self.queue,
            events=self._events,
            metrics=metrics,
            presence=self._presence,
            rush=Rush(),
            refusals=refusals,
            options=config.options,
            status_endpoint=lambda: self._progress.endpoint if self._progress else None,
            now=now,
        )
        self._ready = anyio.Event()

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
        return self.queue.idle

    async def wait_ready(self) -> None:
        await self._ready.wait()

    async def run(self) -> None:
        """Run until cancelled. Ends with LeadershipLostError, in an ExceptionGroup, if the Lease is lost."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._discovery.run)
            if self._progress:
                tasks.start_soon(self._progress.run)
                await self._progress.wait_ready()
            await self._discovery.done_once.wait()
            self._ready.set()
            log.info("ready", kinds=sorted(self._caches.enabled))
            if self._elector is None:
                await self._lead()
                return
            standing_by_since = anyio.current_time()
            async with self._elector.leading():
                if anyio.current_time() - standing_by_since > _FRESH_SECONDS:
                    await self._catch_up()
                await self._lead()

    async def _catch_up(self) -> None:
        """A standby cannot tell a quiet watch from a stalled one, so it lists everything before it acts."""
        # Bounded, because the list of a CRD that has since been deleted would never come.
        with anyio.move_on_after(_CATCH_UP_SECONDS):
            async with anyio.create_task_group() as tasks:
                for informer in self._caches.informers():
                    tasks.start_soon(informer.relist)

    async def _lead(self) -> None:
        self._handlers.active = True
        self._enqueue_everything()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._presence.run)
                tasks.start_soon(self._finalizers.run)
                tasks.start_soon(self._events.run, self._syncer.rush.give_way)
                for _ in range(self._config.workers):
                    tasks.start_soon(run_worker, self._syncer, self._discovery.switch_off)
        finally:
            self._handlers.active = False
            if self._elector is None or self._elector.is_leader:
                with anyio.move_on_after(_FLUSH_SECONDS, shield=True):
                    await self._events.flush()

    def _enqueue_everything(self) -> None:
        for kind in self._caches.enabled.values():
            self._handlers.enqueue_all(kind)

    def _kinds_enabled(self) -> GaugeReading:
        return {(kind.resource.kind,): kind.resource.kind in self._caches.enabled for kind in self._config.kinds}

    def _jobs_by_state(self) -> GaugeReading:
        counts: dict[tuple[str, ...], float] = {}
        for name, kind in self._caches.enabled.items() if self.leading else ():
            ledgers = (
                (job.body.get("status") or {}).get("shunter")
                for job in self._caches.jobs(kind)
                if kind.is_ours(job.body)
            )
            phases = Counter(str(ledger.get("phase")) for ledger in ledgers if isinstance(ledger, dict))
            counts |= {(name, phase.lower()): phases[phase] for phase in Phase}
        return counts

    def _stalled_watches(self) -> str | None:
        return ", ".join(informer.resource.plural for informer in self._caches.informers() if informer.stalled) or None

    def _stuck_workers(self) -> str | None:
        # A sync may be slow under a low rate limit or in an outage, but then its requests keep ending.
        longest = max(self.queue.processing_seconds(), default=0)
        stuck = min(longest, anyio.current_time() - self._client.last_attempt_ended_at) > _STUCK_SECONDS
        return f"a sync has run for {longest:.0f}s without a request ending" if stuck else None
