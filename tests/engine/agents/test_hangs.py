"""`silence-timeout` and `progress-pattern`."""

import asyncio

import pytest

from tests.engine.agents.runs import PATTERN
from tests.support.fake.ranks import clock

one_kind = pytest.mark.parametrize("kind", ["PyTorchJob"])
TIMEOUTS = [{"silence_timeout": "20s"}, {"progress_timeout": "20s", "progress_pattern": PATTERN}]
each_timeout = pytest.mark.parametrize("timeout", TIMEOUTS, ids=["silence", "pattern"])


@each_timeout
async def test_a_deadlock_is_ended_and_its_rank_and_line_are_named(run, timeout):
    await run.start(**timeout)
    await asyncio.sleep(60)
    before, run.gang.rank(2).deadlocked = run.uids, True
    assert 20 <= await run.until(lambda: run.ledger.get("incidents")) < 30
    await run.trains(attempt=1)
    assert (run.uids, run.retries, run.ledger["restarts"]) == (before, 1, {"Hang": 1})
    assert run.incident["summary"].endswith("Rank 2 stands at /app/train.py:88 in load: lock.acquire()")
    assert [each["ranks"] for each in run.incident["stacks"]] == ["2", "0-1"]


@one_kind
@each_timeout
async def test_a_hang_before_the_first_line_is_caught_in_every_attempt(run, timeout):
    run.gang.on_start = lambda rank: setattr(rank, "deadlocked", rank.number == 0 and rank.attempt < 2)
    run.submit(**timeout)
    await run.trains(attempt=2, within=70)
    assert [each["first"]["rank"] for each in run.ledger["incidents"]] == [0, 0]
    assert ["stacks" in each for each in run.ledger["incidents"]] == [False, True]


@one_kind
@pytest.mark.parametrize("scope", ["pod", "job"])
async def test_the_other_scopes_take_stacks_too_and_then_restart_in_new_pods(run, scope):
    await run.start(restart_scope=scope, silence_timeout="20s")
    before, run.gang.rank(1).deadlocked = run.uids_by_rank, True
    await run.trains(attempt=1)
    assert (run.replaced_since(before), run.incident["first"]["rank"], run.retries) == ([0, 1, 2], 1, 1)


async def test_a_job_that_hangs_with_no_restart_left_fails_and_frees_its_pods(run):
    await run.start(silence_timeout="20s", max_restarts=0)
    run.gang.rank(1).deadlocked = True
    await run.until(lambda: run.outcome and not run.live_pods)
    assert "Rank 1 stands at /app/train.py:88" in run.failure_message


@one_kind
async def test_a_new_leader_takes_the_exits_after_a_stack_dump_for_no_crash(run):
    await run.start(silence_timeout="20s")
    run.gang.rank(1).deadlocked = True
    await run.until(lambda: run.gang.rank(0).frozen)
    await run.stop_operator()
    await asyncio.sleep(60)
    await run.start_operator()
    await run.trains(attempt=1)
    assert (run.ledger["restarts"], run.incident["first"]["rank"]) == ({"Hang": 1}, 1)


@one_kind
async def test_ranks_that_wait_for_a_pod_are_not_hung(run):
    run.nodes.may_start = lambda pod: clock() > 50 * run.rank_of(pod)
    run.submit(silence_timeout="20s")
    await run.trains(attempt=0, within=110)


@one_kind
async def test_reports_keep_a_job_alive_that_prints_nothing(run):
    run.gang.prints = False
    await run.start(silence_timeout="20s", report_progress="true")
    for percent in range(10):
        run.report_progress(percent)
        await asyncio.sleep(15)
    await run.trains(attempt=0)


@one_kind
@pytest.mark.parametrize("loss", ["nan", "-inf"])
async def test_a_loss_that_is_not_finite_is_flagged_for_as_long_as_it_lasts(run, loss):
    await run.start(progress_pattern=PATTERN)
    run.gang.loss = loss
    await run.until(lambda: run.ledger.get("nonFiniteLoss") == f"loss is {loss}")
    await asyncio.sleep(30)
    run.gang.loss = "0.4"
    await run.until(lambda: "nonFiniteLoss" not in run.ledger)
    assert run.cluster.event_reasons(run.name).count("NonFiniteLoss") == 1
    await run.trains(attempt=0)


@one_kind
async def test_a_bar_that_came_before_the_training_does_not_pin_its_progress(cluster, run):
    run.nodes.may_start = lambda pod: run.rank_of(pod) == 0 or clock() > 10
    run.gang.on_start = lambda rank: rank.print_step({"step": 50_000, "total": 50_000})
    run.gang.total_steps = 100
    run.submit(progress_pattern="tqdm")
    await run.until(lambda: run.gang.step == 50, within=70)
    assert 40 < cluster.status(run.name)["trainerStatus"]["progressPercentage"] <= 50
