"""From the usage in each job's status to the leader's metrics, and to one log line at each job's end.

The meter counts only what changes while it watches. What a job's status holds when this leader first sees it was the
earlier leader's to count, so a change of leader counts nothing twice.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import structlog

from shunter.controller.api.kind import Kind, is_managed
from shunter.controller.api.ledger import Cause, Incident, Ledger
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.usage import FAILED, SUCCEEDED, Bucket, Usage
from shunter.controller.api.values import parse_time
from shunter.controller.planning.usage import WORKING, goodput, is_crash_looping, usage_at
from shunter.controller.sync.caches import Caches
from shunter.informers.objects import Document
from shunter.metrics.job_usage import JobReading, UsageCollector

log = structlog.get_logger()

DELETED = "Deleted"


@dataclass(slots=True)
class _MeteredJob:
    kind: Kind
    document: Document
    ledger: Ledger | None = None
    """The last one that could be read. It is let go once the totals stand still, since jobs are kept for months."""
    readable: bool = False
    ended: bool = False
    counted_from: datetime | None = None
    """Identifies the record that `counted` belongs to. A status that was wiped begins another."""
    counted: dict[Bucket, float] = field(default_factory=dict)
    """The GPU-seconds that the counters already have, or that fell before this leader's time."""


class UsageMeter:
    def __init__(self, caches: Caches, leading: Callable[[], bool], now: Callable[[], datetime]) -> None:
        """`leading` must turn false before another replica can lead."""
        self._caches, self._leading, self._now = caches, leading, now
        self._jobs: dict[str, _MeteredJob] = {}
        self._leading_since: datetime | None = None
        self.collector = UsageCollector(
            buckets=list(Bucket),
            causes=[cause.lower() for cause in Cause],
            leading=leading,
            read_jobs=self._read_jobs,
            clock=lambda: now().timestamp(),
        )

    def start(self) -> None:
        self._leading_since = self._now()

    def observe(self, kind: Kind, document: Document) -> None:
        job = self._jobs.get(document.uid)
        # Until its kind is enabled, a new leader's cache may still be catching up with the last leader's writes.
        if job is None and is_managed(kind, document.body) and self._is_enabled(kind):
            job = self._jobs[document.uid] = _MeteredJob(kind, document)
        elif job is None or job.document is document:
            return
        self._update(job, document)
        if not is_managed(kind, document.body):
            # Its status is no longer kept up, while a finalizer may keep the job for any time.
            self._remove(job)

    def observe_deletion(self, kind: Kind, document: Document) -> None:
        if document.uid in self._jobs:
            self.observe(kind, document)
        if job := self._jobs.get(document.uid):
            self._remove(job)

    def _is_enabled(self, kind: Kind) -> bool:
        return kind.resource.group_kind in self._caches.enabled

    def _update(self, job: _MeteredJob, document: Document) -> None:
        job.document = document
        try:
            state = job.kind.read_state(document.body)
        except Exception:  # The job's sync reports what is wrong with its status.
            self._count_gpu_seconds(job)
            job.readable = False
            return
        ledger, before = state.ledger, job.ledger
        usage = ledger.usage
        is_new = usage is not None and self._began_under_us(job, usage)
        if before is None and is_new and not job.ended:
            before = Ledger()
        job.ledger, job.readable = ledger, True
        if usage and usage.counted_from != job.counted_from:
            so_far = None if is_new else usage_at(ledger, self._now())
            job.counted_from, job.counted = usage.counted_from, dict(so_far.gpu_seconds if so_far else {})
        if before is not None:
            self._count_faults(document.namespace, before, ledger)
        if state.terminal:
            final = self._count_gpu_seconds(job)
            if before is not None and not job.ended:
                self._log_end(job, SUCCEEDED if state.terminal.succeeded else FAILED, final)
            job.ended, job.ledger = True, ledger if usage and usage.bucket else None

    def _began_under_us(self, job: _MeteredJob, usage: Usage) -> bool:
        """Whether no earlier leader can have counted any of this record."""
        if self._leading_since and usage.counted_from >= self._leading_since:
            return True
        # We saw the job without a record. One that is older than its job has been restored from a backup, though.
        created_at = parse_time(job.document.body["metadata"].get("creationTimestamp"))
        has_appeared = job.ledger is not None and job.counted_from is None
        return has_appeared and created_at is not None and usage.counted_from >= created_at

    def _remove(self, job: _MeteredJob) -> None:
        del self._jobs[job.document.uid]
        usage = self._count_gpu_seconds(job)
        # The jobs of a kind that is no longer watched only seem to be deleted.
        if not job.ended and self._is_enabled(job.kind):
            self._log_end(job, DELETED, usage)

    def _count_faults(self, namespace: str, before: Ledger, after: Ledger) -> None:
        def identities(incidents: tuple[Incident, ...]) -> Counter[tuple[datetime, Cause]]:
            return Counter((each.ended_at, each.first.cause) for each in incidents)

        for _, cause in (identities(after.incidents) - identities(before.incidents)).elements():
            self.collector.count_incident(namespace, cause.lower())
        # The ledger has already left out drains and preemptions. `shunter report` ranks nodes by the same field.
        for node, number in (Counter(after.node_faults) - Counter(before.node_faults)).items():
            self.collector.count_node_faults(node, number)

    def _count_gpu_seconds(self, job: _MeteredJob) -> Usage | None:
        """Bring the counters up to now, and return the job's usage."""
        usage = usage_at(job.ledger, self._now()) if job.ledger and job.readable else None
        for bucket, amount in increments(job.counted, usage.gpu_seconds if usage else {}).items():
            job.counted[bucket] = job.counted.get(bucket, 0) + amount
            self.collector.add_gpu_seconds(job.document.namespace, bucket, amount)
        return usage

    def _read_jobs(self) -> Iterator[JobReading]:
        for job in self._jobs.values():
            if job.ledger and (usage := self._count_gpu_seconds(job)) and usage.bucket:
                document = job.document
                # The pods of a kind that is off may not be watched.
                is_watched = self._is_enabled(job.kind)
                pods = self._caches.pods_of(job.kind, document.namespace, document.uid) if is_watched else ()
                yield JobReading(
                    namespace=document.namespace,
                    bucket=usage.bucket,
                    gpus=usage.gpus,
                    idle_seconds=_idle_seconds(usage),
                    crash_looping=is_crash_looping(job.ledger, usage),
                    partly_placed=_is_partly_placed(job.ledger, usage, pods),
                )

    def _log_end(self, job: _MeteredJob, outcome: str, usage: Usage | None) -> None:
        if self._leading():
            name = f"{job.document.namespace}/{job.document.name}"
            totals = _totals(job.ledger, usage) if job.ledger and usage else {}
            log.info(
                "job_ended", job=name, kind=job.kind.resource.kind, uid=job.document.uid, outcome=outcome, **totals
            )


def increments(counted: Mapping[Bucket, float], totals: Mapping[Bucket, float]) -> dict[Bucket, float]:
    """Return what to add to the counters so that their sum reaches that of `totals`, with none going down.

    Time that has been counted may move to another bucket, as when a pause turns out to have been a hang. The bucket
    that it left then gets nothing until it has caught up, and the buckets that are behind share the new time.
    """
    growth = sum(totals.values()) - sum(counted.values())
    behind = {key: total - counted.get(key, 0) for key, total in totals.items() if total > counted.get(key, 0)}
    if not 0 < growth < math.inf:
        return {}
    return {key: growth * (gap / sum(behind.values())) for key, gap in behind.items()}


def _idle_seconds(usage: Usage) -> float:
    """Dividing GPU-seconds by GPUs leaves out the time in which the job waited for them."""
    if usage.bucket is None or usage.bucket in WORKING or not usage.gpus:
        return 0
    return usage.attempts[-1].gpu_seconds.get(usage.bucket, 0) / usage.gpus


def _is_partly_placed(ledger: Ledger, usage: Usage, pods: Collection[Pod]) -> bool:
    """An elastic job that trains with fewer pods than it could use is not."""
    if ledger.waiting is None or usage.bucket not in (Bucket.STARTING, Bucket.RESTARTING):
        return False
    placed = {bool(pod.node) for pod in pods if not (pod.ended or pod.terminating)}
    return True in placed and (False in placed or ledger.refusal is not None)


def _totals(ledger: Ledger, usage: Usage) -> dict[str, object]:
    def by_name(amounts: Mapping[Bucket, float]) -> dict[str, float]:
        return {bucket.value: amounts[bucket] for bucket in Bucket if bucket in amounts}

    share = goodput(usage)
    return {
        "seconds": by_name(usage.seconds),
        "gpu_seconds": by_name(usage.gpu_seconds),
        "goodput" if usage.has_steps else "uptime": share and round(share, 4),
        "restarts": sum(ledger.restarts.values()),
        "partial": usage.partial,
    }
