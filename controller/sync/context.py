"""One job and the means to act on it, for the length of one sync."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from shunter.controller.api.description import Job
from shunter.controller.api.events import Event
from shunter.controller.api.kind import is_managed
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.tracker import JobTracker
from shunter.informers.client import ApiClient
from shunter.informers.objects import Document
from shunter.metrics.collectors import Metrics


@dataclass(frozen=True, slots=True)
class SyncContext:
    tracker: JobTracker
    document: Document
    """The version of the job that the snapshot was taken from."""
    snapshot: Snapshot
    client: ApiClient
    caches: Caches
    recorder: EventRecorder
    metrics: Metrics
    now: Callable[[], datetime]

    @property
    def job(self) -> Job:
        return self.snapshot.job

    @property
    def job_exists(self) -> bool:
        """False once the cache has shown that the job was deleted in the course of this sync."""
        return self._cached_job() is not None

    @property
    def job_is_managed(self) -> bool:
        """Also false once the job's deletion has begun. In the foreground, a job stays until all its pods are gone."""
        return (cached := self._cached_job()) is not None and is_managed(self.tracker.kind, cached.body)

    def _cached_job(self) -> Document | None:
        cached = self.caches.job(self.tracker.kind.resource, self.document.namespace, self.document.name)
        return cached if cached and cached.uid == self.document.uid else None

    def cached(self, key: ObjectKey) -> OwnedObject | None:
        """Return the object as the cache has it now, which may be newer than in the snapshot."""
        return self.caches.owned_object(self.document.namespace, key)

    def record_event(self, event: Event) -> None:
        if self.job_exists:
            self.recorder.record_event(self.tracker.kind, self.document, event)
