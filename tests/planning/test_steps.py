"""Following the step number through a job's reports."""

from datetime import timedelta

import pytest

from shunter.controller.api.steps import reported_step, with_steps
from shunter.controller.api.usage import Attempt, AttemptEnd, Bucket, Step, Usage
from tests.planning.snapshots import NOW, ago


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def followed(*seen, number=1, bucket=Bucket.RESTARTING):
    """The steps of an attempt that begins now, after one that crashed at step 100."""
    attempts = (
        Attempt(started_at=ago(50), end=AttemptEnd(at=NOW, reason="Crash")),
        Attempt(number=number, started_at=NOW),
    )
    usage = Usage(counted_from=ago(50), counted_until=NOW, bucket=bucket, furthest_step=100, attempts=attempts)
    return with_steps(usage, None, [Step(number=step, at=at(seconds)) for seconds, step in seen])


@pytest.mark.parametrize(
    ("metrics", "number"),
    [
        ({"step": "7"}, 7),
        ({"current_step": "0", "loss": "3"}, 0),
        ({"step": "900", "printed_step": "7"}, 7),
        ({"step": "7.5"}, None),
        ({"step": "9" * 5000}, None),
        ({}, None),
    ],
)
def test_the_step_is_a_whole_number_under_one_of_the_usual_names(metrics, number):
    step = reported_step({"metrics": [{"name": name, "value": value} for name, value in metrics.items()]}, NOW)
    assert (step and step.number) == number


def test_catching_up_is_timed_between_the_reports_around_it():
    assert followed((10, 50), (20, 90)).caught_up_at is None
    assert followed((10, 50), (20, 90), (30, 130)).caught_up_at == at(22.5)


def test_an_attempt_that_starts_beyond_the_furthest_step_has_nothing_to_redo():
    assert followed((10, 101)).caught_up_at == at(10)


def test_a_repeated_or_a_late_report_is_no_progress():
    assert followed((10, 50), (20, 60), (30, 60), (15, 55)).last == Step(number=60, at=at(20))


def test_a_count_of_something_else_before_the_steps_is_forgotten():
    assert followed((5, 1), (6, 60), (10, 51)).first == Step(number=51, at=at(10))


def test_a_new_epoch_does_not_undo_the_catching_up():
    steps = followed((10, 100), (20, 1))
    assert (steps.caught_up_at, steps.last.number) == (at(10), 1)


def test_reports_of_the_last_attempt_do_not_begin_this_one():
    assert followed((-1, 100)) is None
    assert followed((2, 101), (60, 100), number=0) is None
    assert followed((10, 50), bucket=Bucket.QUEUED) is None
