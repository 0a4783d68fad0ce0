"""Where things stand on the bar of a job's timeline. Positions are percentages of the bar's width."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from shunter.controller.view.job_report import Segment

MIN_WIDTH = 0.6
"""Drawn to scale, a restart of five seconds in a run of three days would be a fiftieth of a pixel."""
LABEL_WIDTH = 3.4


class Span(NamedTuple):
    segment: Segment
    left: float
    width: float


class Marker(NamedTuple):
    at: float
    label_at: float
    """Labels move aside where they would overlap."""


class TimelineBar:
    def __init__(self, segments: Sequence[Segment]) -> None:
        segments = [each for each in segments if each.seconds > 0]
        durations = [each.seconds for each in segments]
        widths = _widths(durations)
        self.spans = list(map(Span, segments, accumulate(widths, initial=0), widths))
        self.is_widened = any(seconds * 100 < MIN_WIDTH * sum(durations) for seconds in durations)

    def position_of(self, moment: datetime) -> float:
        for segment, left, width in reversed(self.spans):
            if segment.started_at <= moment:
                return left + width * min((moment - segment.started_at).total_seconds() / segment.seconds, 1)
        return 0

    def time_at(self, position: float) -> datetime:
        segment, left, width = next(each for each in reversed(self.spans) if each.left <= position)
        return segment.started_at + timedelta(seconds=segment.seconds * (position - left) / width)

    def markers(self, moments: Sequence[datetime]) -> list[Marker]:
        """The moments are in order."""
        places = [self.position_of(moment) for moment in moments]
        labels, floor, ceiling = [], LABEL_WIDTH / 2, 100 - LABEL_WIDTH / 2
        for place in places:
            labels.append(max(place, floor))
            floor = labels[-1] + LABEL_WIDTH
        for index in reversed(range(len(labels))):
            labels[index] = min(labels[index], ceiling)
            ceiling = labels[index] - LABEL_WIDTH
        return list(map(Marker, places, labels))


def _widths(durations: Sequence[float]) -> list[float]:
    """Give the short spans the least width, and share the rest among the others in proportion."""
    least = min(MIN_WIDTH, 50 / max(len(durations), 1))
    room, remaining = 100.0, sum(durations)
    for seconds in sorted(durations):
        if seconds * room >= least * remaining:
            break
        room, remaining = room - least, remaining - seconds
    return [max(seconds * room / remaining, least) for seconds in durations]
