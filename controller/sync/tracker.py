"""What this process knows about a job beyond the caches: what it has sent, asked or seen and not yet stored."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import anyio

from shunter.controller.api.events import Event
from shunter.controller.api.kind import Kind
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject, Pod
from shunter.controller.api.state import progress_report, without_report
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.plan import Plan
from shunter.controller.planning.pod_phases import state_to_remember
from shunter.controller.planning.reports import has_recovered_further, made_progress, non_finite_loss
from shunter.controller.planning.snapshot import CreateResult, LiveRead, ReadReused, Snapshot
from shunter.controller.sync.retries import FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS, RefusedJobs
from shunter.informers.objects import Document, is_newer_or_same
from shunter.informers.resources import GroupKind

TIMEOUT_SECONDS = 30.0
R = TypeVar("R")


def _seconds_until(moment: float) -> float:
    # Rounding keeps a timer that fires a float's last digit too early from being set again and again.
    return max(round(moment - anyio.current_time(), 6), 0.0)


class Expectations:
    """One job's writes that the caches have not shown yet. A plan made without them would repeat or contradict them.

    Record a write before sending it, because its watch event can arrive before its reply.
    """

    def __init__(self) -> None:
        self._creates: dict[ObjectKey, None] = {}
        self._deletes: set[str] = set()
        self._updates: set[str] = set()
        self._deadline = 0.0
        self.last_create_at = -math.inf

    @property
    def satisfied(self) -> bool:
        return not (self._creates or self._deletes or self._updates)

    def seconds_left(self) -> float | None:
        """Return how long we go on waiting for the caches, or None if there is nothing to wait for."""
        return None if self.satisfied else _seconds_until(self._deadline)

    def time_out_in(self, seconds: float) -> None:
        self._deadline = anyio.current_time() + seconds

    def expect_create(self, key: ObjectKey) -> None:
        # If an earlier create is due to be looked up, this one must not put that off.
        if self.seconds_left() != 0:
            self.time_out_in(TIMEOUT_SECONDS)
        self._creates[key] = None
        self.last_create_at = anyio.current_time()

    def expect_delete(self, uid: str) -> None:
        self._deletes.add(uid)
        self.time_out_in(TIMEOUT_SECONDS)

    def expect_update(self, uid: str) -> None:
        self._updates.add(uid)
        self.time_out_in(TIMEOUT_SECONDS)

    def withdraw_create(self, key: ObjectKey) -> None:
        self._creates.pop(key, None)

    def withdraw(self, uid: str) -> None:
        self._deletes.discard(uid)
        self._updates.discard(uid)

    def observe(self, seen: OwnedObject, *, gone: bool) -> None:
        self._creates.pop(seen.key, None)
        self._updates.discard(seen.uid)
        if gone or seen.terminating:
            self._deletes.discard(seen.uid)

    def expire(self) -> list[ObjectKey]:
        """If the time is up, stop waiting for deletes and updates, and return the creates that must be looked up.

        At worst, a delete or an update is sent again. But time alone never clears a create, because a plan that does
        not know of a live pod could start the next attempt beside it.
        """
        if self.seconds_left() != 0:
            return []
        self._deletes.clear()
        self._updates.clear()
        self.time_out_in(TIMEOUT_SECONDS)
        return list(self._creates)


class JobKey(NamedTuple):
    group_kind: GroupKind
    namespace: str
    name: str

    @classmethod
    def of(cls, kind: Kind, job: Document) -> "JobKey":
        return cls(kind.resource.group_kind, job.namespace, job.name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class JobTracker:
    """The one owner of a job's memory. Handlers, syncs and live reads tell it and its `expectations` what happened."""

    def __init__(self, kind: Kind, job: Document, refused_jobs: RefusedJobs[JobKey]) -> None:
        self.kind = kind
        self.key = JobKey.of(kind, job)
        self.uid = job.uid
        self.expectations = Expectations()
        self._written: Document | None = None
        self._seen_version = ""
        self._sent_status: JsonObject | None = None
        self._conflicted = False
        self._first_synced_at: datetime | None = None
        self._progressed_at: datetime | None = None
        self._deleted_pods: dict[str, Pod] = {}
        self._live_results: dict[LiveRead[Any], object] = {}
        self._read_again_at: dict[LiveRead[Any], float] = {}
        self._last_create: CreateResult | None = None
        self._reused: frozenset[ObjectKey] = frozenset()
        self._refused_jobs = refused_jobs
        self._refusal_backoff = 0.0
        self._retried_at_once = False
        self._occasions: set[Event | str] = set()
        self._failing_since: dict[str, float] = {}

    def newest(self, cached: Document) -> Document:
        """Return the job as our last status write left it, until the cache has caught up with that."""
        if self._written and is_newer_or_same(cached.resource_version, self._written.resource_version):
            self._written = None
        return self._written or cached

    def add_memory(self, snapshot: Snapshot) -> Snapshot:
        # A new leader may need a long time to list the jobs, and sees none of their progress until it has.
        self._first_synced_at = self._first_synced_at or snapshot.now
        return replace(
            snapshot,
            observed_since=snapshot.observed_since and max(snapshot.observed_since, self._first_synced_at),
            deleted_pods=dict(self._deleted_pods),
            live_results=dict(self._live_results),
            last_create=self._last_create,
            reused=self._reused,
            progressed_at=self._progressed_at,
        )

    def is_first_time(self, occasion: Event | str) -> bool:
        """For a warning or a measurement that each job gets only once."""
        is_new = occasion not in self._occasions
        self._occasions.add(occasion)
        return is_new

    def record_failure(self, activity: str) -> float:
        """Return for how many seconds every try at this activity has failed."""
        return anyio.current_time() - self._failing_since.setdefault(activity, anyio.current_time())

    def record_success(self, activity: str) -> None:
        self._failing_since.pop(activity, None)

    # What the watches show.

    def observe_job(self, old: Document, new: Document, now: datetime) -> bool:
        """Return whether the change needs a sync. Our own status writes and progress reports do not."""
        if made_progress(old.body, new.body):
            self._progressed_at = now
        self._seen_version = new.resource_version
        self.newest(new)
        before, after = _planned_from(old.body), _planned_from(new.body)
        own_write = self._sent_status is not None and after == _planned_from(old.body | {"status": self._sent_status})
        if own_write:
            self._sent_status = None
        loss_changed = non_finite_loss(progress_report(old.body)) != non_finite_loss(progress_report(new.body))
        return (
            self._conflicted
            or loss_changed
            or has_recovered_further(old.body, new.body)
            or not (own_write or after == before)
        )

    def observe_owned(self, seen: OwnedObject, *, gone: bool) -> None:
        self.expectations.observe(seen, gone=gone)
        if isinstance(seen, Pod) and (state := state_to_remember(self._deleted_pods.get(seen.uid), seen, gone=gone)):
            self._deleted_pods[seen.uid] = state

    # What a sync did.

    def expect_status(self, status: JsonObject) -> None:
        """Call this before the write, because its watch event can arrive before its reply."""
        self._sent_status = status

    def record_conflict(self) -> None:
        """Our version of the job proved stale, so the next one needs a sync even if only its report has changed."""
        self._conflicted = True

    def record_stored(self, plan: Plan, written: Document | None) -> None:
        """The plan's decisions are safe in the job's status now, so what they were based on can be forgotten."""
        # If its event has overtaken its reply, no later event may ever come to free this copy.
        if written and not is_newer_or_same(self._seen_version, written.resource_version):
            self._written = written
        self._conflicted = False
        for uid in plan.accounted_pods:
            del self._deleted_pods[uid]
        for read in self._read_again_at.keys() - plan.live_reads:
            del self._read_again_at[read]
            self._live_results.pop(read, None)

    @property
    def is_refused(self) -> bool:
        return self._refusal_backoff > 0

    def record_creates(self, result: CreateResult | None) -> float | None:
        """Return in how many seconds this result, an expectation or a live read calls for the next sync."""
        is_news, self._last_create = result is not None and result != self._last_create, result
        self._reused |= result.reused if result else frozenset()
        if result and result.refusal and not result.error:
            # A new refusal is synced at once, so that the status shows it. That sync tries the creates again, and
            # some refusals are worded differently each time, so this never happens twice in a row.
            self._retried_at_once = is_news and not self._retried_at_once
            self._refusal_backoff = min(2 * self._refusal_backoff or FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
            if self._retried_at_once:
                return 0
            return max(self._refusal_backoff, self._refused_jobs.seconds_until_turn(self.key))
        self._refused_jobs.remove(self.key)
        self._retried_at_once, self._refusal_backoff = False, 0.0
        # While a create is expected, its watch event will start the next sync.
        return 0 if is_news and self.expectations.satisfied else self.seconds_until_due()

    # Live reads.

    def begin_reads(self, reads: Iterable[LiveRead[Any]]) -> list[LiveRead[Any]]:
        """Return the reads that have no valid result and are not under way, and count them as under way."""
        due = [read for read in reads if not _seconds_until(self._read_again_at.get(read, 0))]
        self._read_again_at |= dict.fromkeys(due, math.inf)
        return due

    def finish_read(self, read: LiveRead[R], result: R) -> bool:
        """Return whether the result is news to a plan that still wants it."""
        if read not in self._read_again_at:
            return False
        if isinstance(read, ReadReused) and not result:
            self._reused -= {read.key}
        is_news = read not in self._live_results or self._live_results[read] != result
        self._live_results[read] = result
        self._read_again_at[read] = math.inf if result is None else anyio.current_time() + read.refresh_seconds
        return is_news

    def retry_reads(self, reads: Iterable[LiveRead[Any]], seconds: float) -> None:
        self._read_again_at |= dict.fromkeys(self._read_again_at.keys() & reads, anyio.current_time() + seconds)

    def seconds_until_due(self) -> float | None:
        """Return when the expectations time out or, if there are none, when a live read must be made again."""
        if not self.expectations.satisfied:
            return self.expectations.seconds_left()
        at = min(self._read_again_at.values(), default=math.inf)
        return None if at == math.inf else _seconds_until(at)


def _planned_from(job: JsonObject) -> JsonObject:
    """Return the job without what changes with every write."""
    return without_report(job) | {"metadata": job["metadata"] | {"resourceVersion": "", "managedFields": None}}


class JobTrackers:
    """Keyed by UID, so that a job which is created again under an old name inherits nothing."""

    def __init__(self) -> None:
        self.refused = RefusedJobs[JobKey]()
        self._trackers: dict[tuple[str, str], JobTracker] = {}

    def __len__(self) -> int:
        return len(self._trackers)

    def track(self, kind: Kind, job: Document) -> JobTracker:
        if (job.namespace, job.uid) not in self._trackers:
            self._trackers[job.namespace, job.uid] = JobTracker(kind, job, self.refused)
        return self._trackers[job.namespace, job.uid]

    def find(self, namespace: str, uid: str) -> JobTracker | None:
        return self._trackers.get((namespace, uid))

    def drop(self, job: Document) -> None:
        if tracker := self._trackers.pop((job.namespace, job.uid), None):
            self.refused.remove(tracker.key)
