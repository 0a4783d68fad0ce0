"""One job and the means to act on it, for the length of one sync."""

from dataclasses import dataclass

from shunter.controller.api.description import Job
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.kind import Kind
from shunter.controller.planning.transitions import notice
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.memory import JobMemory
from shunter.controller.sync.recorder import EventRecorder, EventSubject
from shunter.informers.client import ApiClient
from shunter.informers.objects import Document


def announce(events: EventRecorder, kind: Kind, job: Document, what: Event) -> None:
    resource = kind.resource
    subject = EventSubject(resource.api_version, resource.kind, job.namespace, job.name, job.uid, kind.component)
    events.record(subject, warning=what.warning, reason=what.reason, message=what.message)


@dataclass(slots=True)
class Errand:
    kind: Kind
    document: Document
    """Replaced by each status write."""
    job: Job
    memory: JobMemory
    client: ApiClient
    caches: Caches
    events: EventRecorder

    @property
    def namespace(self) -> str:
        return self.document.namespace

    def announce(self, what: Event) -> None:
        if not self.memory.gone:
            announce(self.events, self.kind, self.document, what)

    def tell(self, topic: EventReason, message: str, *, warning: bool = False, child: str = "Pod") -> None:
        self.announce(notice(self.job, topic, message, warning=warning, child=child))
