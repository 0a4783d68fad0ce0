"""What this process knows about each job beyond the caches. Losing it costs time and detail, never correctness."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from shunter.controller.api.owned_objects import Pod
from shunter.controller.planning.snapshot import Inquiry, Snapshot
from shunter.controller.sync.expectations import Expectations
from shunter.informers.objects import Document, is_newer_or_same


class JobKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Answer(NamedTuple):
    text: str
    expires_at: float


@dataclass(slots=True)
class JobMemory:
    expectations: Expectations = field(default_factory=Expectations)
    written: Document | None = None
    """The job after our last status write, until the cache has caught up."""
    conflicted: bool = False
    """Our copy proved stale, so any newer one deserves a sync."""
    last_seen: dict[str, Pod] = field(default_factory=dict)
    answers: dict[Inquiry, Answer] = field(default_factory=dict)
    reused: frozenset[tuple[str, str]] = frozenset()
    progressed_at: datetime | None = None
    launch_timed: bool = False
    giving_way: bool = False
    """True while the job has its pods and its first status write is giving way to other jobs' pods."""
    gone: bool = False

    def freshest(self, cached: Document) -> Document:
        if self.written and is_newer_or_same(cached.resource_version, self.written.resource_version):
            self.written = None
        return self.written or cached

    def note_departure(self, pod: Pod, *, gone: bool) -> None:
        """Keep how a pod ended, in case it is gone before a sync looks."""
        # The kubelet's last delete wipes the grace period, the only sign that the pod was deleted alive.
        if pod.grace_seconds:
            # A pod deleted before it ran is marked Failed on its way out, though nothing in it failed.
            if pod.uid not in self.last_seen or self.last_seen[pod.uid].phase != "Pending":
                self.last_seen[pod.uid] = pod
        elif gone and (pod.terminating or pod.ended):
            self.last_seen.setdefault(pod.uid, pod)

    def forget_departed(self, snapshot: Snapshot, *, keep: Collection[str]) -> None:
        """Call once the plan made from this snapshot is stored."""
        for uid in snapshot.last_seen.keys() - {pod.uid for pod in snapshot.pods} if snapshot.last_seen else ():
            if uid not in keep:
                del self.last_seen[uid]


class Memories:
    """Keyed by UID, so that a job recreated under an old name inherits nothing."""

    def __init__(self) -> None:
        self._by_job: dict[tuple[str, str], JobMemory] = {}

    def __len__(self) -> int:
        return len(self._by_job)

    def of(self, job: Document) -> JobMemory:
        key = (job.namespace, job.uid)
        if key not in self._by_job:
            self._by_job[key] = JobMemory()
        return self._by_job[key]

    def find(self, namespace: str, uid: str) -> JobMemory | None:
        """For watch events, which must never bring a dropped record back."""
        return self._by_job.get((namespace, uid))

    def drop(self, job: Document) -> None:
        if memory := self._by_job.pop((job.namespace, job.uid), None):
            memory.gone = True
