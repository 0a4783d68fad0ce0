"""From changes in the caches to keys in the queue."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import anyio
from msgspec.structs import replace

from shunter.controller.agents.registry import AgentRegistry
from shunter.controller.api.kind import Kind, Reference, is_managed
from shunter.controller.api.ledger import Phase
from shunter.controller.api.owned_objects import OwnedObject, Pod
from shunter.controller.api.state import peek_ledger
from shunter.controller.decoding import FinishedJob
from shunter.controller.sync.caches import Caches
from shunter.controller.sync.finalizers import FinalizerRemover
from shunter.controller.sync.recorder import EventRecorder
from shunter.controller.sync.tracker import JobKey, JobTrackers
from shunter.controller.sync.usage_meter import UsageMeter
from shunter.informers.objects import Document
from shunter.informers.resources import NAMESPACES
from shunter.metrics.collectors import Metrics
from shunter.queue.work_queue import WorkQueue

RESYNC_SECONDS = 600
_RESYNCS_PER_SECOND = 100
_FINISHED_JOBS_PER_SECOND = 400
# A sync passes over all of a job's pods. So the more pods it has, the longer we collect their changes before one sync.
_BATCH_SECONDS_PER_POD = 0.0005
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS = 0.05, 1.0


@dataclass
class Handlers:
    queue: WorkQueue[JobKey]
    caches: Caches
    trackers: JobTrackers
    agents: AgentRegistry
    recorder: EventRecorder
    finalizers: FinalizerRemover
    metrics: Metrics
    usage: UsageMeter
    now: Callable[[], datetime]
    active: bool = False
    """False on a standby, which keeps its caches filled and queues nothing."""

    def enqueue_all(self, kind: Kind) -> None:
        finished = 0
        for job in self.caches.jobs(kind) if self.active else ():
            if isinstance(job, FinishedJob) and not self._has_live_pods(kind, job):
                # Queued all at once, a long history would stand in front of every job that is submitted next.
                self.queue.add_after(JobKey.of(kind, job), finished / _FINISHED_JOBS_PER_SECOND)
                finished += 1
            else:
                self.usage.observe(kind, job)
                self.queue.add(JobKey.of(kind, job))

    def _has_live_pods(self, kind: Kind, job: Document) -> bool:
        return not all(pod.ended for pod in self.caches.pods_of(kind, job.namespace, job.uid))

    async def resync_periodically(self) -> None:
        """Sync every job now and then, so that a change which wrongly caused no sync is not missed for ever."""
        while True:
            await anyio.sleep(RESYNC_SECONDS)
            for key in [
                JobKey.of(kind, job) for kind in self.caches.enabled.values() for job in self.caches.jobs(kind)
            ]:
                self.queue.add(key)
                # Queued all at once, thousands of quiet jobs would stand in front of one that needs its sync.
                await anyio.sleep(1 / _RESYNCS_PER_SECOND)

    def job_changed(self, kind: Kind, old: Document | None, new: Document | None) -> None:
        if not self.active:
            return
        if old is None and isinstance(new, FinishedJob) and kind.resource.group_kind not in self.caches.enabled:
            return  # It comes with the kind's first list, after which `enqueue_all` gives it its turn.
        if new is not None:
            self.usage.observe(kind, new)
            if self.agents.knows(new) and not is_managed(kind, new.body):
                self.agents.finish_job(new)
            tracker = self.trackers.find(new.namespace, new.uid)
            if old is None or tracker is None or tracker.observe_job(old, new, self.now()):
                self.queue.add(JobKey.of(kind, new))
        elif old is not None:
            self.usage.observe_deletion(kind, old)
            self.agents.finish_job(old)
            self.trackers.drop(old)
            self.recorder.forget(old.uid)
            self.queue.forget(JobKey.of(kind, old))
            self.queue.cancel_timer(JobKey.of(kind, old))

    def owned_object_changed(self, old: OwnedObject | None, new: OwnedObject | None) -> None:
        if not self.active:
            return
        if old and (new is None or new.owner != old.owner):
            self._enqueue_owner(old, gone=new is None, changed=True)
            if isinstance(old, Pod):
                self.agents.release_pod(old, deleted=new is None)
        if new:
            changed = old is None or replace(old, resource_version=new.resource_version) != new
            self._enqueue_owner(new, gone=False, changed=changed)
        if isinstance(old, Pod) and isinstance(new, Pod) and new.owner and new.owner.group_kind in self.caches.enabled:
            self.metrics.restarted(new.owner.group_kind.kind, "container", _restarts(new) - _restarts(old))

    def _enqueue_owner(self, owned: OwnedObject, *, gone: bool, changed: bool) -> None:
        if (owner := owned.owner) is None:
            self._enqueue_adopter(owned)
            return
        # The job is found by name, not by UID, because one that was created again waits for its predecessor's pods.
        key = JobKey(owner.group_kind, owned.namespace, owner.name)
        if self.caches.job_at(key) is None:
            return
        if tracker := self.trackers.find(owned.namespace, owner.uid):
            was_waiting = not tracker.expectations.satisfied
            tracker.observe_owned(owned, gone=gone)
            if was_waiting and tracker.expectations.satisfied:
                self.queue.add(key)
                return
        if changed:
            pods = self.caches.pods_of(self.caches.enabled[key.group_kind], owned.namespace, owner.uid)
            self.queue.add_after(
                key, min(max(len(pods) * _BATCH_SECONDS_PER_POD, _MIN_BATCH_SECONDS), _MAX_BATCH_SECONDS)
            )

    def _enqueue_adopter(self, orphan: OwnedObject) -> None:
        for kind in self.caches.enabled.values() if isinstance(orphan, Pod) else ():
            key = JobKey(kind.resource.group_kind, orphan.namespace, orphan.labels.get(kind.name_label, ""))
            if kind.pod_label.matches(orphan.labels) and self.caches.job_at(key):
                self.queue.add_after(key, _MIN_BATCH_SECONDS)

    def reference_changed(self, reference: Reference, old: Document | None, new: Document | None) -> None:
        if new is None:
            return
        self.finalizers.check(reference, new)
        for kind in self.caches.enabled.values() if self.active else ():
            for job in self.caches.jobs(kind):
                if isinstance(job, FinishedJob) or (reference.resource == NAMESPACES and job.namespace != new.name):
                    continue
                # Only a job that has no pods yet, or lacks some, can be waiting for this object.
                ledger = peek_ledger(job.body)
                if not ledger or ledger.get("waiting") or ledger.get("phase") == Phase.SUSPENDED:
                    self.queue.add(JobKey.of(kind, job))


def _restarts(pod: Pod) -> int:
    return sum(container.restart_count for container in pod.all_containers)
