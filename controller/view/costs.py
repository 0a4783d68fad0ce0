"""What a fault cost a job, as figures and in words."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from shunter.controller.api.ledger import Incident
from shunter.controller.api.usage import Bucket, Totals
from shunter.controller.api.values import JsonObject, counted, format_duration
from shunter.controller.planning.usage import cost_of
from shunter.controller.view.job import JobView


def duration(seconds: float) -> str:
    """Write 45s, 12m20s or 17h50m: exactly enough for the parts of a whole to add up."""
    return "<1s" if 0 < seconds < 1 else format_duration(seconds if seconds < 3600 else round(seconds / 60) * 60)


def gpu_hours(gpu_seconds: float) -> str:
    """Write a figure for a column of GPU-hours."""
    hours = gpu_seconds / 3600
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.2f}"


def gpu_time(gpu_seconds: float) -> str:
    """Write a figure with its unit, for a sentence."""
    if gpu_seconds >= 3600:
        return f"{gpu_seconds / 3600:,.1f} GPU-hours"
    if gpu_seconds >= 120:
        return counted(round(gpu_seconds / 60), "GPU-minute")
    return counted(max(round(gpu_seconds), 1), "GPU-second")


def percent(share: float | None) -> str:
    """A small loss must not be rounded away."""
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def total(amounts: Mapping[Bucket, float]) -> float:
    return round(sum(amounts.values()), 3)


def totals_as_data(totals: Totals) -> JsonObject:
    """Every bucket is there, so that a program need not treat a missing one as zero."""
    return {
        "seconds": {bucket.value: totals.seconds.get(bucket, 0) for bucket in Bucket},
        "gpuSeconds": {bucket.value: totals.gpu_seconds.get(bucket, 0) for bucket in Bucket},
    }


class FaultCost(NamedTuple):
    totals: Totals
    steps_redone: int | None
    recovery_seconds: float | None
    """From the verdict until the next step. None if there has been none."""
    growing: bool
    """The job is still restarting, or repeating steps."""

    @property
    def seconds(self) -> float:
        return total(self.totals.seconds)

    @property
    def gpu_seconds(self) -> float:
        return total(self.totals.gpu_seconds)

    def describe(self) -> str:
        """Such as `Cost 5m and 40 GPU-minutes: 1m stalled, 2m restarting, 2m redoing 120 steps`."""
        if self.seconds < 1 and not (self.growing or self.steps_redone):
            return "Cost less than a second"
        seconds = self.totals.seconds
        parts = [f"{duration(seconds[each])} {each}" for each in (Bucket.STALLED, Bucket.RESTARTING) if each in seconds]
        if self.steps_redone:
            steps, took = counted(self.steps_redone, "step"), seconds.get(Bucket.REDONE)
            parts.append(f"{duration(took)} redoing {steps}" if took else f"{steps} redone")
        held = f" and {gpu_time(self.gpu_seconds)}" if self.gpu_seconds else ""
        headline = f"Cost {duration(self.seconds)}{held}{' so far' if self.growing else ''}"
        return f"{headline}: {', '.join(parts)}" if parts else headline

    def as_data(self) -> JsonObject:
        return {
            "totalSeconds": self.seconds,
            "totalGpuSeconds": self.gpu_seconds,
            **totals_as_data(self.totals),
            "stepsRedone": self.steps_redone,
            "recoverySeconds": self.recovery_seconds,
            "growing": self.growing,
        }


def fault_cost(view: JobView, ended_at: datetime) -> FaultCost | None:
    """Return the cost of the incident, or of the attempt, that ended then.

    A fault during a recovery has none of its own, and neither has one from before the timeline begins.
    """
    usage = view.usage
    if usage is None or (cost := cost_of(usage, ended_at)) is None:
        return None
    is_latest = usage.last_fault is not None and usage.last_fault.at == ended_at
    growing = is_latest and usage.bucket in (Bucket.RESTARTING, Bucket.REDONE)
    return FaultCost(cost.totals, cost.steps_redone, cost.recovery_seconds, growing)


def describe_incident_cost(view: JobView, incident: Incident) -> str:
    """Return a sentence, or nothing if the record has nothing to tell."""
    if cost := fault_cost(view, incident.ended_at):
        return f"{cost.describe()}." if cost.seconds else ""
    on_timeline = view.usage is not None and incident.ended_at >= view.usage.attempts[0].started_at
    return "It has no cost of its own, since the job was still starting or recovering." if on_timeline else ""
