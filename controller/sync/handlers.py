"""From changes in the caches to keys in the queue."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from shunter.controller.api.kind import Kind, Reference
from shunter.controller.api.owned_objects import OwnedObject, Pod
from shunter.controller.planning.drift import digest
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.finalizers import FinalizerRemover
from shunter.controller.sync.memory import JobKey, Memories
from shunter.controller.sync.recorder import EventRecorder
from shunter.informers.objects import Document
from shunter.metrics.collectors import Metrics
from shunter.queue.rate_limiters import RateLimiter
from shunter.queue.work_queue import WorkQueue

# A sync passes over all of a job's pods, so the more it has, the longer their events are gathered.
_GATHER_SECONDS_PER_POD = 0.0005
_MIN_GATHER_SECONDS, _MAX_GATHER_SECONDS = 0.05, 1.0


def report_id(job: Document) -> str:
    report = _status(job).get("trainerStatus")
    return digest({"report": report}) if report else ""


def _status(job: Document) -> dict[str, dict[str, object]]:
    return job.body.get("status") or {}


class Handlers:
    def __init__(
        self,
        queue: WorkQueue[JobKey],
        caches: Caches,
        memories: Memories,
        *,
        refusals: RateLimiter[JobKey],
        events: EventRecorder,
        finalizers: FinalizerRemover,
        metrics: Metrics,
        now: Callable[[], datetime],
    ) -> None:
        self._queue = queue
        self._caches = caches
        self._memories = memories
        self._refusals = refusals
        self._events = events
        self._finalizers = finalizers
        self._metrics = metrics
        self._now = now
        self.active = False
        """A standby keeps its caches warm and queues nothing."""

    def enqueue_all(self, kind: Kind, *, only_waiting: bool = False) -> None:
        for job in self._caches.jobs(kind) if self.active else ():
            ledger = _status(job).get("shunter")
            if (
                not only_waiting
                or not isinstance(ledger, dict)
                or ledger.get("waiting")
                or ledger.get("phase") == "Suspended"
            ):
                self._queue.add(JobKey(kind.resource.kind, job.namespace, job.name))

    def job_changed(self, kind: Kind, old: Document | None, new: Document | None) -> None:
        if not self.active:
            return
        if new is not None:
            if old is None or self._needs_sync(old, new):
                self._queue.add(JobKey(kind.resource.kind, new.namespace, new.name))
        elif old is not None:
            key = JobKey(kind.resource.kind, old.namespace, old.name)
            self._memories.drop(old)
            self._events.forget(old.uid)
            self._queue.forget(key)
            self._refusals.forget(key)
            self._queue.cancel_timer(key)

    def _needs_sync(self, old: Document, new: Document) -> bool:
        memory = self._memories.find(new.namespace, new.uid)
        if memory is None:
            return True
        if _made_progress(old, new):
            memory.progressed_at = self._now()
        own_write = memory.written is not None and memory.written.resource_version == new.resource_version
        known = memory.written if own_write else None
        memory.freshest(new)
        return memory.conflicted or _essence(known or old) != _essence(new)

    def child_changed(self, old: OwnedObject | None, new: OwnedObject | None) -> None:
        if not self.active:
            return
        if old and (new is None or new.owner != old.owner):
            self._tell_owner(old, gone=new is None, news=True)
        if new:
            self._tell_owner(
                new, gone=False, news=old is None or replace(old, resource_version=new.resource_version) != new
            )
        if isinstance(old, Pod) and isinstance(new, Pod) and new.owner and new.owner.kind in self._caches.enabled:
            self._metrics.restarted(new.owner.kind, "container", _restarts(new) - _restarts(old))

    def _tell_owner(self, child: OwnedObject, *, gone: bool, news: bool) -> None:
        owner = child.owner
        if owner is None or (kind := self._caches.enabled.get(owner.kind)) is None:
            return
        # By name: a job that was recreated waits for its predecessor's pods to free their names.
        key = JobKey(owner.kind, child.namespace, owner.name)
        if self._caches.job_at(key) is None:
            return
        if memory := self._memories.find(child.namespace, owner.uid):
            if isinstance(child, Pod):
                memory.note_departure(child, gone=gone)
            expected = bool(memory.expectations)
            memory.expectations.observe(child, gone=gone)
            if memory.giving_way:
                return  # It is synced when its turn comes.
            if expected and not memory.expectations:
                self._queue.add(key)
                return
        if news:
            seconds = len(self._caches.pods_of(kind, child.namespace, owner.uid)) * _GATHER_SECONDS_PER_POD
            self._queue.add_after(key, min(max(seconds, _MIN_GATHER_SECONDS), _MAX_GATHER_SECONDS))

    def reference_changed(self, reference: Reference, old: Document | None, new: Document | None) -> None:
        if new is not None:
            self._finalizers.check(reference, new)
            for kind in self._caches.enabled.values():
                self.enqueue_all(kind, only_waiting=True)


def _essence(job: Document) -> tuple[object, ...]:
    """All that a plan reads, which leaves out the progress report."""
    metadata = job.body["metadata"]
    status = {key: value for key, value in _status(job).items() if key != "trainerStatus"}
    return (job.body.get("spec"), metadata.get("annotations"), metadata.get("deletionTimestamp"), status)


def _made_progress(old: Document, new: Document) -> bool:
    before, after = (_status(job).get("trainerStatus") or {} for job in (old, new))
    if before == after:
        return False
    ledger = _status(old).get("shunter")
    first_of_attempt = isinstance(ledger, dict) and ledger.get("staleReport") == report_id(old)
    # A heartbeat that repeats the same figures with a new time is no progress.
    return first_of_attempt or not before or before | {"lastUpdatedTime": ""} != after | {"lastUpdatedTime": ""}


def _restarts(pod: Pod) -> int:
    return sum(container.restart_count for container in pod.all_containers)
