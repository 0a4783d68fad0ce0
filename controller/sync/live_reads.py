"""Reading from the API server what the caches cannot tell. It happens in the background, so no worker waits for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from shunter.controller.api.events import Event
from shunter.controller.api.owned_objects import KIND_LABEL, ObjectKey, OwnedObject, decode_owned_object
from shunter.controller.api.values import JsonObject
from shunter.controller.concurrency import concurrently
from shunter.controller.planning.log_tail import LINES_READ, LogTail, read_tail
from shunter.controller.planning.pod_status import EVICTED
from shunter.controller.planning.snapshot import (
    LiveRead,
    NodeLease,
    ReadEvictions,
    ReadFormerOwner,
    ReadNodeLease,
    ReadNodeLost,
    ReadOwnerUids,
    ReadPod,
    ReadPodLog,
    ReadPodPending,
    ReadPodWarnings,
    ReadReused,
)
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.errors import REPORT_AFTER_SECONDS, sync_failed, unforeseen
from shunter.controller.sync.node_leases import stale_leases
from shunter.controller.sync.pod_events import PodEventReader
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.retries import namespace_buckets
from shunter.controller.sync.tracker import TIMEOUT_SECONDS, JobKey, JobTracker
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, ForbiddenError, NotFoundError
from shunter.informers.fair_queuing import FairLimiter
from shunter.informers.resources import NODES, PODS, Resource
from shunter.informers.transport import Request, TransportError
from shunter.metrics.collectors import Metrics
from shunter.queue.work_queue import WorkQueue

log = structlog.get_logger()

# Together these stay below the API client's limit, so that slow reads always leave room for writes.
MAX_LOGS_IN_FLIGHT, MAX_OTHERS_IN_FLIGHT, _SPARE_IN_FLIGHT = 48, 16, 16
LOG_SECONDS = 2.0
"""A restart waits for the failed pods' logs. If one takes this long, we give up on it and on those not yet begun."""
ALL_LOGS_SECONDS = 5.0
"""We also give up on all of a job's logs that are not read by then, as when hundreds of jobs have failed together."""
_WARNINGS_PAUSE_SECONDS = 5.0
_EVICTIONS_PAUSE_SECONDS = 0.5
"""This is shorter, because a verdict waits for the answer."""
_RETRY_SECONDS = 2.0
_EVICTIONS_PATIENCE_SECONDS = 60
_LOG_BYTES_FETCHED = 262_144
_LOG_BYTES_KEPT = 32_768
# Recovery can go on without these reads, so one that fails counts as having found nothing.
_IF_UNAVAILABLE: dict[type, object] = {
    ReadPodWarnings: (),
    ReadNodeLost: False,
    ReadEvictions: {},
    ReadReused: True,
}


@dataclass
class LiveReader:
    """Gives each result to the job's tracker, and then queues the job again."""

    tasks: TaskGroup
    client: ApiClient
    caches: Caches
    queue: WorkQueue[JobKey]
    metrics: Metrics
    recorder: EventRecorder

    def __post_init__(self) -> None:
        self._logs = FairLimiter(MAX_LOGS_IN_FLIGHT, _SPARE_IN_FLIGHT)
        self._others = FairLimiter(MAX_OTHERS_IN_FLIGHT, _SPARE_IN_FLIGHT)
        self._retries = namespace_buckets()
        self._warnings = PodEventReader(self.tasks, self.client, "type=Warning", pause_seconds=_WARNINGS_PAUSE_SECONDS)
        self._evictions = PodEventReader(
            self.tasks, self.client, f"reason={EVICTED}", pause_seconds=_EVICTIONS_PAUSE_SECONDS
        )

    @property
    def idle(self) -> bool:
        return not (self._logs.in_use or self._others.in_use) and self._warnings.idle and self._evictions.idle

    def start(self, tracker: JobTracker, reads: Iterable[LiveRead[Any]]) -> None:
        # Reads of one type share one sync. Different types do not wait for each other.
        for kind, alike in groupby(tracker.begin_reads(reads), type):
            read = {ReadNodeLease: self._read_leases, ReadPodLog: self._read_logs}.get(kind, self._read_all)
            self.tasks.start_soon(read, tracker, list(alike))

    def start_checking_creates(self, tracker: JobTracker) -> None:
        """If the job's expectations have timed out, find out whether the objects that it waits for exist at all."""
        if overdue := tracker.expectations.expire():
            self.tasks.start_soon(self._check_creates, tracker, overdue)

    async def _read_all(self, tracker: JobTracker, reads: Sequence[LiveRead[Any]]) -> None:
        unfinished, news = set(reads), []

        async def read_one(read: LiveRead[Any]) -> None:
            result = _IF_UNAVAILABLE.get(type(read))
            try:
                result = await self._read(tracker.key, read)
            except (ApiError, TransportError) as error:
                if _is_worth_retrying(tracker, read, error):
                    raise
                log.info("live_read_unavailable", read=str(read), error=str(error))
            unfinished.discard(read)
            news.append(tracker.finish_read(read, result))

        try:
            await concurrently(reads, read_one)
        except Exception as error:
            tracker.retry_reads(unfinished, self._retry_delay(tracker, type(reads[0]).__name__, error))
        else:
            tracker.record_success(type(reads[0]).__name__)
        self._requeue(tracker, 0 if any(news) else tracker.seconds_until_due())

    async def _read_logs(self, tracker: JobTracker, reads: Sequence[LiveRead[Any]]) -> None:
        namespace, tails, logs_are_slow = tracker.key.namespace, dict[LiveRead[Any], LogTail | None](), anyio.Event()

        async def read_one(read: ReadPodLog) -> None:
            async with self._logs.seat(namespace):
                if logs_are_slow.is_set():
                    return
                with anyio.move_on_after(LOG_SECONDS) as timeout:
                    tails[read] = await self._pod_log(namespace, read.name, read.container)
                if timeout.cancelled_caught:
                    logs_are_slow.set()

        try:
            with anyio.move_on_after(ALL_LOGS_SECONDS):
                await concurrently([read for read in reads if isinstance(read, ReadPodLog)], read_one)
        except Exception:
            log.exception("live_read_failed")  # Recovery can go on without the logs.
        news = [tracker.finish_read(read, tails.get(read)) for read in reads]
        self._requeue(tracker, 0 if any(news) else tracker.seconds_until_due())

    async def _read_leases(self, tracker: JobTracker, reads: Sequence[LiveRead[Any]]) -> None:
        """These are read together, since most of their time is spent waiting, which must hold up no other read."""
        by_node = {read.node: read for read in reads if isinstance(read, ReadNodeLease)}
        stale = await stale_leases(self.client, self._others, list(by_node))
        news = [tracker.finish_read(read, NodeLease(stale.get(node))) for node, read in by_node.items()]
        self._requeue(tracker, 0 if any(news) else tracker.seconds_until_due())

    async def _read(self, job: JobKey, read: LiveRead[Any]) -> object:
        match read:
            case ReadPod(name):
                return await self._find(job.namespace, ObjectKey(PODS, name))
            case ReadPodPending(name):
                pod = await self._get(PODS, job.namespace, name)
                return pod is not None and (pod.get("status") or {}).get("phase", "Pending") == "Pending"
            case ReadPodWarnings(uid):
                warnings = (await self._warnings.read(job.namespace, [uid])).get(uid, ())
                return tuple(Event(each.reason, each.message, True) for each in warnings if each.reason)
            case ReadEvictions(uids):
                evictions = await self._evictions.read(job.namespace, uids)
                return {uid: evictions[uid][0].message for uid in uids if uid in evictions}
            case ReadReused(key):
                found = await self._find(job.namespace, key)
                return found is not None and not found.terminating
            case ReadFormerOwner(key):
                return await self._find(job.namespace, key)
            case ReadNodeLost(name):
                node = await self._get(NODES, "", name)
                conditions = ((node or {}).get("status") or {}).get("conditions") or ()
                return node is None or any(
                    (each["type"], each["status"]) == ("Ready", "Unknown") for each in conditions
                )
            case ReadOwnerUids(resource):
                return await self._owner_uids(resource, job)
        raise NotImplementedError(read)

    async def _get(self, resource: Resource, namespace: str, name: str) -> JsonObject | None:
        try:
            async with self._others.seat(namespace):
                return await self.client.get(resource, namespace, name)
        except NotFoundError:
            return None

    async def _find(self, namespace: str, key: ObjectKey) -> OwnedObject | None:
        body = await self._get(key.resource, namespace, key.name)
        return decode_owned_object(key.resource, msgspec.json.encode(body)) if body else None

    async def _pod_log(self, namespace: str, name: str, container: str) -> LogTail | None:
        query = {"container": container, "tailLines": str(LINES_READ), "limitBytes": str(_LOG_BYTES_FETCHED)}
        try:
            body = await self.client.send(Request("GET", PODS.path(namespace, name, "log"), query, accept="*/*"))
        except (ApiError, TransportError) as error:
            log.info("pod_log_unavailable", pod=name, error=str(error))
            return None
        # A log that reaches the limit has lost its end, which is the part that matters.
        return (
            read_tail(body[-_LOG_BYTES_KEPT:].decode(errors="replace")) if 0 < len(body) < _LOG_BYTES_FETCHED else None
        )

    async def _owner_uids(self, resource: Resource, job: JobKey) -> frozenset[str] | None:
        try:
            body = await self._get(resource, job.namespace, job.name)
        except ForbiddenError:
            return None
        return frozenset(owner["uid"] for owner in (body["metadata"].get("ownerReferences") or () if body else ()))

    async def _check_creates(self, tracker: JobTracker, overdue: Sequence[ObjectKey]) -> None:
        expectations, created_at = tracker.expectations, tracker.expectations.last_create_at
        try:
            for key in overdue:
                live = await self._find(tracker.key.namespace, key)
                if expectations.last_create_at != created_at:
                    return  # The caches caught up and a later sync has created more, which this answer is too old for.
                if live and _is_watched(tracker, live):
                    # It exists and will show in the cache. If that has taken the whole timeout, the watch is stuck.
                    if anyio.current_time() - created_at >= TIMEOUT_SECONDS:
                        self.caches.relist(key.resource)
                    break
                expectations.withdraw_create(key)
        except Exception as error:
            expectations.time_out_in(self._retry_delay(tracker, "creates", error))
        else:
            tracker.record_success("creates")
        self._requeue(tracker, expectations.seconds_left() or 0)

    def _retry_delay(self, tracker: JobTracker, activity: str, error: Exception) -> float:
        job = self.caches.job_at(tracker.key)
        if tracker.record_failure(activity) >= REPORT_AFTER_SECONDS and job and job.uid == tracker.uid:
            self.recorder.record_event(tracker.kind, job, sync_failed(error))
        self.metrics.sync_failed(tracker.kind.resource.kind)
        log.error("live_read_failed", error=str(error), exc_info=unforeseen(error))
        return _RETRY_SECONDS + self._retries.next_delay(tracker.key)

    def _requeue(self, tracker: JobTracker, seconds: float | None) -> None:
        if seconds is not None and self.caches.job_at(tracker.key):
            self.queue.add_after(tracker.key, seconds)


def _is_worth_retrying(tracker: JobTracker, read: LiveRead[Any], error: Exception) -> bool:
    if isinstance(read, ReadEvictions) and not isinstance(error, ForbiddenError):
        # A verdict depends on this read. But Events often have an etcd of their own, whose outage must not hold a job.
        return tracker.record_failure(type(read).__name__) < _EVICTIONS_PATIENCE_SECONDS
    return type(read) not in _IF_UNAVAILABLE


def _is_watched(tracker: JobTracker, live: OwnedObject) -> bool:
    kind = tracker.kind
    is_dependent = live.resource != PODS and live.labels.get(KIND_LABEL) == kind.resource.kind
    return (is_dependent or kind.pod_label.matches(live.labels)) and live.owner_uid == tracker.uid
