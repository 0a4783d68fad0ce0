"""The geometry of the bar."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.cli.ui.timeline import LABEL_WIDTH, TimelineBar
from shunter.controller.api.usage import Bucket
from shunter.controller.view.job_report import Segment

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def bar_of(durations):
    starts = accumulate(durations, initial=0)
    return TimelineBar(
        [Segment(Bucket.TRAINING, at(start), each) for start, each in zip(starts, durations, strict=False)]
    )


def test_spans_are_to_scale_when_all_can_be_seen():
    bar = bar_of([10, 30, 60])
    assert [(span.left, span.width) for span in bar.spans] == [(0, 10), (10, 30), (40, 60)]
    assert (bar.is_widened, bar.position_of(at(25)), bar.time_at(70)) == (False, 25, at(70))


def test_a_restart_of_seconds_can_be_seen_in_a_run_of_days():
    bar = bar_of([100_000, 5, 100_000])
    assert [span.width for span in bar.spans] == pytest.approx([49.7, 0.6, 49.7])
    assert (bar.is_widened, bar.position_of(at(100_005))) == (True, pytest.approx(50.3))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.001, 1e7), min_size=1, max_size=112))
def test_the_spans_fill_the_bar_and_no_two_labels_overlap(durations):
    bar = bar_of(durations)
    labels = [marker.label_at for marker in bar.markers([span.segment.started_at for span in bar.spans[:26]])]

    assert sum(span.width for span in bar.spans) == pytest.approx(100)
    assert min(span.width for span in bar.spans) > 0.4
    assert 0 < labels[0] <= labels[-1] < 100
    assert all(right - left > LABEL_WIDTH - 1e-6 for left, right in pairwise(labels))
