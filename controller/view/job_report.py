"""Where one job's time and GPUs went: the breakdown by bucket, and the timeline of its attempts."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from shunter.controller.api.usage import Attempt, Bucket, Totals
from shunter.controller.api.values import JsonObject, format_time
from shunter.controller.planning.usage import goodput
from shunter.controller.view.costs import FaultCost, fault_cost, total, totals_as_data
from shunter.controller.view.job import JobView

BUCKET_MEANINGS = {
    Bucket.QUEUED: "suspended, or not admitted",
    Bucket.STARTING: "before the first step",
    Bucket.RESTARTING: "from a verdict to the next step",
    Bucket.REDONE: "steps that had been done before",
    Bucket.TRAINING: "new steps",
    Bucket.STALLED: "from the last step to a verdict",
    Bucket.LINGERING: "GPUs held after the end",
}
UPTIME_NOTE = (
    "This is uptime, not goodput: the job has reported no step number, so stalls and repeated steps count as training. "
    "Set shunter.dev/progress-pattern, or report a metric named step."
)


class BucketShare(NamedTuple):
    bucket: Bucket
    seconds: float
    gpu_seconds: float
    time_share: float
    gpu_share: float | None
    """None for a job that has held no GPUs."""


class Segment(NamedTuple):
    """One stretch of the bar. The record has an attempt's totals only, so each bucket is one stretch of it."""

    bucket: Bucket
    started_at: datetime
    seconds: float

    def as_data(self) -> JsonObject:
        return {"bucket": self.bucket.value, "startedAt": format_time(self.started_at), "seconds": self.seconds}


class TimelineEntry(NamedTuple):
    attempt: Attempt
    cost: FaultCost | None
    """Of the fault that ended it. The recovery and the steps redone that it counts lie in the next entry."""

    @property
    def seconds(self) -> float:
        return total({bucket: each for bucket, each in self.attempt.seconds.items() if bucket is not Bucket.LINGERING})

    @property
    def segments(self) -> list[Segment]:
        segments, start = [], self.attempt.started_at
        for bucket in Bucket:
            if seconds := self.attempt.seconds.get(bucket):
                segments.append(Segment(bucket, start, seconds))
                start += timedelta(seconds=seconds)
        return segments

    def describe_nodes(self, limit: int) -> str:
        """Such as `gpu-1, gpu-2 and 6 more`."""
        named = self.attempt.nodes[:limit]
        more = self.attempt.node_count - len(named)
        return ", ".join(named) + (f" and {more} more" if more > 0 else "")

    def as_data(self) -> JsonObject:
        attempt, end = self.attempt, self.attempt.end
        return {
            "number": attempt.number,
            "startedAt": format_time(attempt.started_at),
            "nodes": list(attempt.nodes),
            "nodeCount": attempt.node_count,
            **totals_as_data(attempt),
            "stepsRedone": attempt.steps_redone,
            "end": end and {"at": format_time(end.at), "reason": end.reason, "message": end.message, "node": end.node},
            "cost": self.cost.as_data() if self.cost else None,
        }


@dataclass(frozen=True)
class JobReport:
    """A job without a record has an empty breakdown and timeline, and a note that says why."""

    view: JobView

    @property
    def totals(self) -> Totals:
        return self.view.usage or Totals()

    @property
    def measure(self) -> str:
        """What `goodput` must be called."""
        return "goodput" if self.view.usage and self.view.usage.has_steps else "uptime"

    @property
    def goodput(self) -> float | None:
        return goodput(self.totals)

    @property
    def seconds(self) -> float:
        return total(self.totals.seconds)

    @property
    def gpu_seconds(self) -> float:
        return total(self.totals.gpu_seconds)

    @property
    def lost_gpu_seconds(self) -> float:
        return round(self.gpu_seconds - self.totals.gpu_seconds.get(Bucket.TRAINING, 0), 3)

    @property
    def breakdown(self) -> list[BucketShare]:
        """The buckets in which it has spent any time."""
        times, gpu_times, whole, gpu_whole = (
            self.totals.seconds,
            self.totals.gpu_seconds,
            self.seconds,
            self.gpu_seconds,
        )
        return [
            BucketShare(bucket, seconds, held, seconds / whole, held / gpu_whole if gpu_whole else None)
            for bucket, seconds, held in ((each, times.get(each), gpu_times.get(each, 0)) for each in Bucket)
            if seconds and whole
        ]

    @cached_property
    def timeline(self) -> list[TimelineEntry]:
        """Oldest first."""
        attempts = self.view.usage.attempts if self.view.usage else ()
        return [TimelineEntry(each, fault_cost(self.view, each.end.at) if each.end else None) for each in attempts]

    @property
    def segments(self) -> list[Segment]:
        return [segment for entry in self.timeline for segment in entry.segments]

    @property
    def notes(self) -> list[str]:
        """What a reader must know so as not to misread the figures."""
        return list(self._notes())

    def _notes(self) -> Iterator[str]:
        view, usage = self.view, self.view.usage
        if usage is None:
            if view.ledger_error:
                yield f"Its record is unreadable: {view.ledger_error}"
            elif view.state.terminal:
                yield "It has no record: it ended before Shunter counted usage, or under another operator."
            else:
                yield "It has no record yet: no operator that counts usage has written its status."
            return
        if not usage.has_steps and Bucket.TRAINING in usage.seconds:
            yield UPTIME_NOTE
        if usage.partial:
            yield f"It is counted from {format_time(usage.counted_from)} only. What it did before that is unknown."
        if usage.attempts[0].started_at > usage.counted_from:
            yield f"The timeline has its last {len(usage.attempts)} entries. The totals also count the earlier ones."

    def summary_as_data(self) -> JsonObject:
        usage = self.view.usage
        return self.view.as_data() | {
            "bucket": self.view.bucket and self.view.bucket.value,
            "idleGpus": self.view.idle_gpus,
            "countedFrom": format_time(usage.counted_from) if usage else None,
            "partial": usage.partial if usage else None,
            "measure": self.measure if usage else None,
            "goodput": None if self.goodput is None else round(self.goodput, 4),
            "usedGpuSeconds": self.gpu_seconds if usage else None,
            "lostGpuSeconds": self.lost_gpu_seconds if usage else None,
            **(totals_as_data(usage) if usage else dict.fromkeys(totals_as_data(Totals()))),
        }

    def as_data(self) -> JsonObject:
        return self.summary_as_data() | {
            "attempts": [entry.as_data() for entry in self.timeline],
            "segments": [segment.as_data() for segment in self.segments],
            "notes": self.notes,
        }
