"""Restarts in place while the operator is away, changes its leader or cannot hear the agents."""

import asyncio

import pytest

from tests.support.fake.faults import SERVER_ERROR

one_kind = pytest.mark.parametrize("kind", ["PyTorchJob"])


@one_kind
async def test_no_agent_hears_of_a_restart_that_could_not_be_stored(cluster, run):
    run.gang.peers_fall = False
    await run.start()
    with cluster.failing(SERVER_ERROR, "update", "pytorchjobs/status"):
        run.gang.rank(1).end(137)
        await asyncio.sleep(20)
        assert [each.number for each in run.gang.members] == [0, 2]
    await run.trains(attempt=1)


@one_kind
async def test_a_new_leader_finishes_a_restart(run):
    run.gang.obeys_sigterm = run.gang.peers_fall = False
    await run.start()
    before = run.uids
    run.gang.rank(1).end(137)
    await run.until(lambda: run.ledger["phase"] == "Restarting")
    await run.stop_operator()
    await asyncio.sleep(120)
    await run.start_operator()
    await run.trains(attempt=1)
    assert (run.uids, run.retries) == (before, 1)


@one_kind
async def test_training_goes_on_without_the_operator_and_a_crash_then_ends_in_new_pods(run):
    await run.start(silence_timeout="10s", node_timeout="10s")
    await run.stop_operator()
    await asyncio.sleep(120)
    await run.start_operator()
    await asyncio.sleep(90)
    await run.trains(attempt=0)
    await run.stop_operator()
    run.gang.rank(1).end(137)
    await run.until(lambda: not run.live_pods, within=310)
    await run.start_operator()
    await run.trains(attempt=1)
    assert (run.incident["first"]["rank"], run.retries) == (1, 1)


@one_kind
async def test_a_job_whose_agents_cannot_reach_the_operator_says_so_and_restarts_in_new_pods(run):
    run.nodes.operator = lambda: None
    await run.start(silence_timeout="10s", node_timeout="10s")
    await asyncio.sleep(200)
    assert (run.ledger["waiting"]["reason"], run.ledger.get("incidents")) == ("AgentUnreachable", None)
    run.gang.rank(1).end(137)
    await run.trains(attempt=1)
    assert run.incident["response"].startswith("Restarted the job in new pods")


@one_kind
async def test_agents_that_fall_silent_at_the_barrier_are_given_up_for_pods_that_need_none(run):
    run.gang.obeys_sigterm = run.gang.peers_fall = False
    await run.start()
    run.gang.rank(1).end(137)
    await run.until(lambda: run.ledger["phase"] == "Restarting")
    run.nodes.operator = lambda: None
    for rank in range(3):
        run.agent(rank).drop_connection()
    await run.trains(attempt=1)
    assert (run.retries, len(run.events("ExitedWithCode"))) == (1, 1)
    assert "did not reach the barrier" in run.events("PyTorchJobRestarting")[-1]


@one_kind
async def test_a_job_that_has_lost_its_status_still_directs_its_agents(cluster, run):
    await run.start()
    for attempt in (1, 2):
        run.gang.rank(1).end(137)
        await run.trains(attempt)
    await run.stop_operator()
    # This is a restore from a backup. The invariant that no retry is forgotten does not hold for one.
    cluster.store.listeners.pop(-2)
    cluster.patch("jobs", run.name, {"status": {"shunter": None}})
    await run.start_operator()
    await asyncio.sleep(5)
    run.gang.rank(1).end(137)
    await run.trains(attempt=3)


@one_kind
async def test_a_new_leader_hears_every_agent_before_it_blames_one(run):
    run.gang.peers_fall = False
    await run.start()
    await run.stop_operator()
    for rank in (2, 0):
        run.gang.rank(rank).end(1, f"KeyError: {rank}")
        await asyncio.sleep(1)
    run.agent(2).agent_reaches_operator = False
    await run.start_operator()
    await asyncio.sleep(3)
    run.agent(2).agent_reaches_operator = True
    await run.trains(attempt=1)
    assert run.incident["first"]["rank"] == 2
