"""Where a run's time went, by nothing but the times that the training script noted down."""

from collections import Counter
from enum import StrEnum
from typing import NamedTuple


class Use(StrEnum):
    """The script cannot see the operator's verdict, so `stalled` and `restarting` are one here."""

    STARTING = "starting"
    TRAINING = "training"
    REDONE = "redone"
    INTERRUPTED = "stalled + restarting"


class Span(NamedTuple):
    """The time up to one step, from the step before it."""

    use: Use
    start: float
    end: float


def spans(submitted_at, steps, process_starts):
    """`steps` are one rank's pairs of a time and a step number, and `process_starts` the times when it was started."""
    start, furthest = submitted_at, 0
    for end, number in steps:
        if not furthest:
            use = Use.STARTING
        elif any(start < moment <= end for moment in process_starts):
            use = Use.INTERRUPTED
        else:
            use = Use.TRAINING if number > furthest else Use.REDONE
        yield Span(use, start, end)
        start, furthest = end, max(furthest, number)


def seconds_by_use(log):
    seconds = Counter()
    for span in log:
        seconds[span.use] += span.end - span.start
    return seconds


def losses(log, fault_times):
    """Return the seconds that each fault cost: all that was not training, from that fault until the next."""
    lost = [span for span in log if span.use in (Use.INTERRUPTED, Use.REDONE)]
    periods = zip(fault_times, [*fault_times[1:], float("inf")], strict=True)
    return [sum(span.end - span.start for span in lost if since < span.end <= until) for since, until in periods]
