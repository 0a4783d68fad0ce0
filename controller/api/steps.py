"""Following the step number in a job's progress reports."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from shunter.controller.api.usage import Bucket, Step, Steps, Usage
from shunter.controller.api.values import JsonObject

_STEP_METRICS = ("printed_step", "step", "current_step", "global_step")
"""The agent sends the first of these when the printed count has begun again, as in a new epoch."""
_REPORTS_IN_FLIGHT = timedelta(seconds=5)
_MAX_DIGITS = 18


def whole_metric(report: JsonObject, name: str) -> int | None:
    values = (str(metric.get("value")) for metric in report.get("metrics") or () if metric.get("name") == name)
    return next((int(each) for each in values if each.isascii() and each.isdigit() and len(each) <= _MAX_DIGITS), None)


def reported_step(report: JsonObject, at: datetime) -> Step | None:
    numbers = (whole_metric(report, name) for name in _STEP_METRICS)
    return next((Step(number=number, at=at) for number in numbers if number is not None), None)


def with_steps(usage: Usage, steps: Steps | None, seen: Iterable[Step]) -> Steps | None:
    """Add steps, oldest first. Adding one twice changes nothing."""
    if usage.bucket in (None, Bucket.QUEUED, Bucket.LINGERING):
        return steps
    for step in seen:
        if steps is None:
            steps = None if _is_from_last_attempt(usage, step) else _first(usage, step)
        elif step.at > steps.last.at and step.number != steps.last.number:
            steps = _next(usage, steps, step)
    return steps


def _is_from_last_attempt(usage: Usage, step: Step) -> bool:
    attempt = usage.attempts[-1]
    if usage.last_fault and usage.attempts[-2].number == attempt.number:
        # Only one pod was restarted. The others may still report what they did before, or repeat it while they hang.
        return step.at < attempt.started_at + _REPORTS_IN_FLIGHT or step.number == usage.furthest_step
    return step.at < attempt.started_at


def _first(usage: Usage, step: Step) -> Steps:
    is_new_work = step.number >= (usage.furthest_step or 0)
    return Steps(first=step, last=step, caught_up_at=step.at if is_new_work else None)


def _next(usage: Usage, steps: Steps, step: Step) -> Steps:
    last, furthest, caught_up_at = steps.last, usage.furthest_step or 0, steps.caught_up_at
    if caught_up_at is None and step.number < last.number:
        return _first(usage, step)  # The earlier count was of something else, such as a checkpoint's shards.
    if caught_up_at is None and step.number >= furthest:
        # Reports may be many steps apart, and the steps between them take about equally long.
        caught_up_at = last.at + (step.at - last.at) * ((furthest - last.number) / (step.number - last.number))
    return Steps(first=steps.first, last=step, caught_up_at=caught_up_at)
