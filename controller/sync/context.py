"""One job and the means to act on it, for the length of one sync."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from shunter.controller.api.description import Job
from shunter.controller.api.events import Event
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
        cached = self.caches.job(self.tracker.kind.resource, self.document.namespace, self.document.name)
        return cached is not None and cached.uid == self.document.uid

    def cached(self, key: ObjectKey) -> OwnedObject | None:
        """Return the object as the cache has it now, which may be newer than in the snapshot."""
        return self.caches.owned_object(self.document.namespace, key)

    def record_event(self, event: Event) -> None:
        if self.job_exists:
            self.recorder.record_event(self.tracker.kind, self.document, event)
