"""The buckets of a job that prints its steps, against what its ranks really did. A step takes a second."""

import asyncio

import pytest

from shunter.controller.api.usage import Bucket
from shunter.controller.planning.usage import STALL_SECONDS, cost_of
from tests.engine.agents.runs import PATTERN
from tests.engine.usage import GPUS_PER_POD, endings, ledger_of, usage_of, with_gpus


@pytest.fixture
def kind():
    return "TrainJob"


async def start(run, **settings):
    await run.start(edit=with_gpus, progress_pattern=PATTERN, **settings)


async def reach(run, step):
    await run.until(lambda: run.gang.step == step, within=120)


def last_cost(run):
    return cost_of(usage_of(run), ledger_of(run).incidents[-1].ended_at)


def assert_training_is_the_new_steps(run):
    """Each attempt's first step falls before the first sign of progress."""
    usage = usage_of(run)
    assert usage.seconds[Bucket.TRAINING] == pytest.approx(run.gang.step, abs=len(usage.attempts) + 1, rel=0.05)


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
@pytest.mark.parametrize("scope", ["in-place", "job"])
async def test_a_crash_costs_the_steps_since_the_last_checkpoint(run, scope):
    await start(run, restart_scope=scope)
    await reach(run, 17)
    run.gang.rank(1).end(1)
    await run.trains(attempt=1)
    await reach(run, 30)

    cost, usage = last_cost(run), usage_of(run)
    assert cost.steps_redone == run.gang.lost_steps == 7
    assert cost.totals.seconds[Bucket.REDONE] == pytest.approx(6, abs=0.7)
    assert cost.totals.gpu_seconds[Bucket.REDONE] == pytest.approx(6 * 3 * GPUS_PER_POD, rel=0.12)
    assert (usage.has_steps, run.ledger["usage"]["bucket"]) == (True, "training")
    assert_training_is_the_new_steps(run)


async def test_a_hang_is_a_stall_from_its_last_step_whoever_leads_by_then(run):
    await start(run, silence_timeout="60s")
    await reach(run, 10)
    run.gang.rank(2).deadlocked, hung_at = True, run.cluster.now()
    await asyncio.sleep(10)
    await run.stop_operator()
    await run.start_operator()
    await run.trains(attempt=1, within=120)

    verdict = ledger_of(run).incidents[-1].ended_at
    assert last_cost(run).totals.seconds[Bucket.STALLED] == pytest.approx((verdict - hung_at).total_seconds(), abs=0.5)
    assert endings(usage_of(run)) == [(0, "Hang"), (1, None)]
    assert_training_is_the_new_steps(run)


async def test_a_hang_that_nothing_ends_is_shown_as_a_stall_until_the_steps_go_on(run):
    await start(run)
    run.gang.rank(0).deadlocked = True
    await asyncio.sleep(STALL_SECONDS + 10)
    stalled = usage_of(run)
    run.gang.rank(0).deadlocked = False
    await asyncio.sleep(10)

    assert (stalled.bucket, stalled.seconds[Bucket.STALLED]) == ("stalled", pytest.approx(STALL_SECONDS + 10, abs=2))
    assert usage_of(run).bucket is Bucket.TRAINING


async def test_a_hang_before_the_first_step_is_no_training(run):
    run.gang.on_start = lambda rank: setattr(rank, "deadlocked", rank.attempt == 0)
    run.submit(edit=with_gpus, progress_pattern=PATTERN, silence_timeout="30s")
    await run.trains(attempt=1)

    seconds = usage_of(run).attempts[0].seconds
    assert seconds[Bucket.STARTING] > 30
    assert seconds.get(Bucket.TRAINING, 0) < 1


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
async def test_the_time_before_the_first_step_is_starting_even_if_the_pods_start_is_stored_late(run):
    run.gang.on_start = lambda rank: setattr(rank, "deadlocked", True)
    run.submit(edit=with_gpus, progress_pattern=PATTERN, restart_scope="job")
    await run.until(lambda: len(run.cluster.pods(run.name)) == run.size)
    await run.stop_operator()
    await asyncio.sleep(100)
    await run.start_operator()
    await asyncio.sleep(100)
    for rank in run.gang.members:
        rank.deadlocked = False
    await reach(run, 10)

    assert usage_of(run).seconds[Bucket.STARTING] == pytest.approx(200, abs=2)
    assert_training_is_the_new_steps(run)


async def test_a_crash_before_catching_up_leaves_the_furthest_step_to_be_reached(run):
    await start(run)
    await reach(run, 19)
    run.gang.rank(1).end(1)
    await run.until(lambda: run.gang.step == 14)
    run.gang.rank(1).end(1)
    await run.trains(attempt=2)
    await reach(run, 30)

    assert [each.steps_redone for each in usage_of(run).attempts] == [0, 4, 9]
    assert_training_is_the_new_steps(run)


async def test_a_drain_with_a_checkpoint_redoes_no_step(run):
    await start(run, checkpoint_signal="SIGUSR1")
    await reach(run, 14)
    run.cluster.evict_pod(run.pod(1))
    await run.trains(attempt=1)
    await reach(run, 25)

    cost = last_cost(run)
    assert (cost.steps_redone, cost.totals.seconds.get(Bucket.REDONE)) == (0, None)
    assert cost.totals.seconds[Bucket.STALLED] == pytest.approx(run.gang.save_seconds, abs=1.5)


async def test_steps_that_a_suspension_loses_are_redone(run):
    await start(run)
    await reach(run, 16)
    run.suspend(True)
    await asyncio.sleep(100)
    run.suspend(False)
    await reach(run, 25)

    usage = usage_of(run)
    assert usage.attempts[-1].steps_redone == pytest.approx(run.gang.lost_steps, abs=2)
    assert usage.seconds[Bucket.QUEUED] == pytest.approx(100, abs=1)
    assert Bucket.STALLED not in usage.seconds


async def test_steps_cause_no_status_write_but_their_reports(run):
    run.gang.prints = False
    await start(run)
    run.cluster.forget_requests()
    run.gang.prints = True
    await asyncio.sleep(100)

    assert run.cluster.requests("update") == []
    assert usage_of(run).has_steps
    assert usage_of(run).seconds[Bucket.TRAINING] == pytest.approx(99, abs=2)
