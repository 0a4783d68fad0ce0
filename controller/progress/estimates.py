"""Estimates the time left from how fast a job's steps, or its percentage, have advanced. No I/O."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass

from shunter.controller.api.state import peek_ledger, progress_report
from shunter.controller.api.steps import whole_metric
from shunter.controller.api.values import JsonObject
from shunter.controller.progress.protocol import MAX_SECONDS_LEFT
from shunter.informers.objects import Document

MAX_JOBS = 10_000
MIN_SPAN_SECONDS = 1.0
_FIELD = "estimatedRemainingSeconds"


@dataclass(slots=True)
class _Pace:
    attempt: object
    first_at: float
    first_share: float
    share: float
    seconds_left: int | None = None


class TimeLeft:
    """Counts from an attempt's first report, so the time that it took to start or to load a checkpoint is left out."""

    def __init__(self) -> None:
        self._paces: OrderedDict[str, _Pace] = OrderedDict()

    def keep_only(self, job_uids: Collection[str]) -> None:
        self._paces = OrderedDict((uid, pace) for uid, pace in self._paces.items() if uid in job_uids)

    def complete(self, report: JsonObject, job: Document, moment: float) -> JsonObject:
        """Return the report with the time left, if it lacks that and enough is known."""
        if _FIELD in report or (share := _share_done(report)) is None:
            return report
        ledger, stored = peek_ledger(job.body), progress_report(job.body)
        attempt = ledger.get("attempt"), ledger.get("attemptStartedAt")
        pace = self._paces.pop(job.uid, None)
        if pace is None or pace.attempt != attempt or share < pace.first_share:
            pace = _Pace(attempt, moment, share, share)
        self._paces[job.uid] = pace
        if len(self._paces) > MAX_JOBS:
            self._paces.popitem(last=False)

        if share > pace.share and (span := moment - pace.first_at) >= MIN_SPAN_SECONDS:
            pace.share = share
            pace.seconds_left = min(round((1 - share) * span / (share - pace.first_share)), MAX_SECONDS_LEFT)
        # A report that stands still keeps its estimate, whichever replica made it. A new one would pass for progress.
        seconds = stored.get(_FIELD) if _share_done(stored) == share else pace.seconds_left
        return report if seconds is None else report | {_FIELD: seconds}


def _share_done(report: JsonObject) -> float | None:
    step, total = whole_metric(report, "step"), whole_metric(report, "total_steps")
    if step is not None and total:
        return min(step / total, 1)
    percentage = report.get("progressPercentage")
    return None if percentage is None else percentage / 100
