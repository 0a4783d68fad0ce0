"""The goodput benchmark's arithmetic, on logs whose answers are known."""

from collections import Counter

import pytest

from benchmarks.goodput.schedule import CHECKPOINT_EVERY, KINDS, last_step, schedule
from benchmarks.goodput.step_log import Use, losses, seconds_by_use, spans

# A step takes a second. A crash at 14.5 goes back to step 2, and a drain at 33.5 saves the step that it lets finish.
STEPS = [(10, 1), (11, 2), (12, 3), (13, 4), (14, 5), (30, 3), (31, 4), (32, 5), (33, 6), (34, 7), (42, 8), (43, 9)]
LOG = list(spans(0, STEPS, process_starts=[8, 20, 28, 40]))


def test_every_second_of_a_run_has_one_use():
    assert seconds_by_use(LOG) == {Use.STARTING: 10, Use.TRAINING: 7, Use.REDONE: 2, Use.INTERRUPTED: 24}


def test_a_fault_costs_the_interruption_and_the_steps_that_are_redone():
    assert losses(LOG, [14.5, 33.5]) == [18, 8]


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_gives_each_fault_a_checkpoint_interval_of_its_own(seed):
    faults = schedule(seed)

    assert faults == schedule(seed) != schedule(seed + 1)
    assert Counter(fault.kind for fault in faults) == Counter(KINDS)
    assert [fault.step // CHECKPOINT_EVERY for fault in faults] == list(range(1, len(KINDS) + 1))
    assert last_step(faults) > faults[-1].step
