"""Turns the progress that a job's agents have read from its output into the job's one progress report."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from weakref import WeakValueDictionary

import anyio

from shunter.controller.agents.messages import Progress, clean_text
from shunter.controller.api.agents import HEARTBEAT_SECONDS
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.state import peek_ledger, progress_report, report_id
from shunter.controller.api.steps import whole_metric
from shunter.controller.api.values import JsonObject, format_time, parse_time
from shunter.controller.progress.auth import FindJob, denial_reason
from shunter.controller.progress.protocol import MAX_METRIC_LENGTH, MAX_SECONDS_LEFT, ReportTarget
from shunter.controller.progress.writer import ReportWriter
from shunter.informers.objects import Document

MAX_PRINTED_METRICS = 32
CATCH_UP_SECONDS = 1.5 * HEARTBEAT_SECONDS
"""Heartbeats are out of step with each other, so the speaker may seem to be behind for this long."""


@dataclass(slots=True, weakref_slot=True)
class _Feed:
    """One pod speaks for the job, so that the metrics of different ranks do not alternate."""

    attempt: object = None
    speaker: "ProgressSource | None" = None
    behind_since: float | None = None
    step: int = -1
    """The highest of this attempt."""
    total: int | None = None
    percentage: int | None = None
    """At that step."""
    figures: object = None

    def begin(self, attempt: object, job: Document) -> None:
        self.attempt, self.speaker, self.behind_since, self.figures = attempt, None, None, None
        # An earlier leader may have stored a report of this attempt.
        stored, ledger = progress_report(job.body), peek_ledger(job.body)
        stored_at, started_at = parse_time(stored.get("lastUpdatedTime")), parse_time(ledger.get("attemptStartedAt"))
        is_current = stored_at and started_at and stored_at >= started_at.replace(microsecond=0)
        step = whole_metric(stored, "step") if is_current and ledger.get("staleReport") != report_id(job.body) else None
        self.step, self.percentage = (-1, None) if step is None else (step, stored.get("progressPercentage"))
        self.total = whole_metric(stored, "total_steps")

    def report(self, progress: Progress) -> JsonObject | None:
        """Return None if nothing has changed but the time left, which a bar may redraw while the job hangs."""
        figures = progress.step, progress.total, progress.metrics
        if figures == self.figures:
            return None
        self.figures = figures
        report: JsonObject = {}
        # Another total means another bar. One that counted a data set's rows would otherwise outrank every step.
        if progress.step >= self.step or progress.total != self.total:
            self.step, self.total = progress.step, progress.total
            self.percentage = min(100 * progress.step // progress.total, 100) if progress.total else None
            metrics = {"step": str(self.step)} | ({"total_steps": str(progress.total)} if progress.total else {})
            if progress.seconds_left is not None and 0 <= progress.seconds_left <= MAX_SECONDS_LEFT:
                report["estimatedRemainingSeconds"] = round(progress.seconds_left)
        else:
            # Its count has begun again, as in a new epoch. The report must still change, or this would pass for a hang.
            metrics = {"step": str(self.step), "printed_step": str(progress.step)}
        for pair in islice((progress.metrics or {}).items(), MAX_PRINTED_METRICS):
            name, value = (clean_text(text, MAX_METRIC_LENGTH) for text in pair)
            if name and value:
                metrics.setdefault(name, value)
        if self.percentage is not None:
            report["progressPercentage"] = self.percentage
        return report | {"metrics": [{"name": name, "value": value} for name, value in metrics.items()]}


class PrintedProgress:
    def __init__(self, writer: ReportWriter, find_job: FindJob, now: Callable[[], datetime]) -> None:
        self.writer, self.find_job, self.now = writer, find_job, now
        # A job's feed lasts as long as any of its agents is connected.
        self._feeds: WeakValueDictionary[tuple[str, str | None], _Feed] = WeakValueDictionary()

    def source(self, target: ReportTarget, pod: Pod) -> "ProgressSource":
        return ProgressSource(self, self._feeds.setdefault((pod.namespace, pod.owner_uid), _Feed()), target, pod)


@dataclass(slots=True, eq=False)
class ProgressSource:
    """One agent's part in its job's report."""

    _shared: PrintedProgress
    _feed: _Feed
    _target: ReportTarget
    _pod: Pod
    _ahead: Progress | None = None
    """Beyond the job's report, and held back while the speaker may still catch up."""

    def hear(self, attempt: int, progress: Progress | None, *, final: bool = False) -> None:
        """Call this with each heartbeat, even one without progress. It is `final` once the command has ended."""
        progress, self._ahead = progress or self._ahead, None
        job = self._shared.find_job(*self._target) if progress else None
        if progress is None or job is None or job.uid != self._pod.owner_uid:
            return
        feed, ledger = self._feed, peek_ledger(job.body)
        if attempt != ledger.get("attempt", 0):
            return
        # A job that is resumed keeps its attempt's number, and may well go back to a checkpoint.
        if feed.attempt != (current := (attempt, ledger.get("attemptStartedAt"))):
            feed.begin(current, job)
        if feed.speaker is not self and not self._take_over(progress, job, at_once=final):
            return
        if progress.step > feed.step:
            feed.behind_since = None
        if report := feed.report(progress):
            now = self._shared.now()
            report["lastUpdatedTime"] = format_time(now)
            self._shared.writer.submit(self._target, job, self._pod, report, progress.steps(now))

    def withdraw(self) -> None:
        """Its command or its connection has ended, so any other pod may speak."""
        self._ahead = None
        if self._feed.speaker is self:
            self._feed.speaker = None

    def _take_over(self, progress: Progress, job: Document, *, at_once: bool) -> bool:
        feed, moment = self._feed, anyio.current_time()
        if feed.speaker is not None:
            if progress.step <= feed.step:
                return False
            if feed.behind_since is None:
                feed.behind_since = moment
            # An exit may end the attempt before the speaker is heard again, and its last step would be missed.
            if moment - feed.behind_since < CATCH_UP_SECONDS and not at_once:
                self._ahead = progress
                return False
        if denial_reason(self._pod, job, self._target.resource):
            return False
        feed.speaker, feed.behind_since = self, None
        return True
