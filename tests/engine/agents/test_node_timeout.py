"""`node-timeout`."""

import asyncio

import pytest

from tests.support.fake import faults, pod_status
from tests.support.fake.agent_nodes import rank_of

one_kind = pytest.mark.parametrize("kind", ["PyTorchJob"])


@pytest.mark.parametrize(("scope", "replaced"), [("in-place", [1]), ("job", [0, 1, 2]), ("pod", [1])])
async def test_a_dead_nodes_pod_is_forced_out_and_replaced_elsewhere(run, scope, replaced):
    await run.start(restart_scope=scope, node_timeout="60s", silence_timeout="20s")
    before, dead = run.uids_by_rank, run.agent(1)
    dead.cut_power()
    assert await run.until(lambda: run.uids - set(before), within=65) > 57
    await run.until(lambda: run.replaced_since(before) == replaced, within=3)
    assert (run.incident["first"]["reason"], run.retries, run.disruptions) == ("NodeLost", 0, 1)
    (avoided,) = run.pod(1)["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert avoided["preference"]["matchFields"][0]["values"] == [dead.node]
    assert len(run.events("ForceDeletedPod")) == 1


@one_kind
async def test_peers_that_crash_with_a_dead_node_cost_no_retry(run):
    await run.start(node_timeout="60s")
    run.gang.rank(1).end(137)
    run.agent(1).cut_power()
    await run.trains(attempt=1, within=70)
    assert (run.incident["first"]["reason"], run.retries, run.disruptions) == ("NodeLost", 0, 1)


@one_kind
async def test_a_job_whose_nodes_all_die_is_replaced_whole(run):
    await run.start(node_timeout="30s")
    for rank in range(3):
        run.agent(rank).cut_power()
    await run.trains(attempt=1, within=40)
    assert (run.retries, run.disruptions) == (0, 1)


async def start_with_two_ranks_on_a_node(run, **settings):
    run.nodes.node_for = lambda pod: "shared" if rank_of(pod) > 0 and len(run.nodes.pods) < 3 else None
    await run.start(**settings)
    return run.agent(1), run.agent(2)


@pytest.mark.parametrize("noticed_by", ["node-timeout", "silence-timeout", "a peer's crash"])
async def test_a_dead_node_is_one_incident_however_many_ranks_it_ran(run, noticed_by):
    silence = {"silence_timeout": "45s"} if noticed_by == "silence-timeout" else {}
    first, second = await start_with_two_ranks_on_a_node(run, node_timeout="60s", **silence)
    first.agent_reaches_operator = False
    await asyncio.sleep(4)
    first.cut_power()
    second.cut_power()
    if noticed_by != "node-timeout":
        await asyncio.sleep(40)
        for pod in (first, second):
            run.cluster.kubelet.report(pod.current, pod_status.unreachable)
    if noticed_by == "a peer's crash":
        run.gang.rank(0).lose_peer()
    await run.trains(attempt=1, within=70)
    assert [each["first"]["reason"] for each in run.ledger["incidents"]] == ["NodeLost"]
    assert (run.retries, run.disruptions, run.ledger["nodeFaults"]) == (0, 1, {"shared": 1})


@one_kind
async def test_a_node_that_dies_during_a_drain_does_not_hold_its_pod(run):
    await run.start(node_timeout="30s", checkpoint_signal="SIGUSR1")
    run.cluster.evict_pod(run.pod(1))
    await asyncio.sleep(1)
    run.agent(1).cut_power()
    await run.trains(attempt=1, within=70)
    assert (run.retries, run.disruptions) == (0, 1)


@one_kind
async def test_a_node_that_was_cut_off_kills_its_rank_as_soon_as_it_is_back(run):
    await run.start(node_timeout="30s")
    cut_off = run.agent(1)
    cut_off.cut_network()
    await run.trains(attempt=1)
    assert cut_off.rank.alive
    cut_off.restore_network()
    await run.until(lambda: not cut_off.rank.alive, within=1.5)
    await run.trains(attempt=1)


@one_kind
async def test_a_short_break_in_the_network_restarts_nothing(run):
    await run.start(node_timeout="30s")
    for _ in range(3):
        run.agent(1).node_answers = False
        await asyncio.sleep(25)
        run.agent(1).node_answers = True
        await asyncio.sleep(3)
    await run.trains(attempt=0)


@one_kind
async def test_a_silent_agent_on_a_living_node_is_replaced_without_force(run):
    await run.start(node_timeout="30s")
    before, run.agent(1).agent_reaches_operator = run.uids_by_rank, False
    await run.trains(attempt=1)
    assert (run.replaced_since(before), run.incident["first"]["reason"]) == ([1], "AgentLost")
    assert run.events("ForceDeletedPod") == []


@one_kind
async def test_no_pod_is_forced_out_if_its_nodes_lease_may_not_be_read(cluster, run):
    await run.start(node_timeout="30s")
    with cluster.failing(faults.FORBIDDEN, "get", "leases"):
        run.agent(1).cut_power()
        await run.until(lambda: run.ledger.get("waiting", {}).get("reason") == "StuckTerminating", within=120)
    assert run.events("ForceDeletedPod") == []


@one_kind
async def test_our_own_deafness_replaces_no_pod(run):
    await run.start(node_timeout="20s", silence_timeout="20s")
    for rank in range(3):
        run.agent(rank).agent_reaches_operator = False
    await asyncio.sleep(200)
    for rank in range(3):
        run.agent(rank).agent_reaches_operator = True
        await asyncio.sleep(10)
    await run.trains(attempt=0)


@one_kind
async def test_an_outage_that_stops_every_lease_and_agent_replaces_no_pod(cluster, run):
    await run.start(node_timeout="20s", silence_timeout="20s")
    with cluster.outage(faults.LOST_REQUEST):
        for rank in range(3):
            run.agent(rank).node_answers = False
        await asyncio.sleep(200)
    for rank in range(3):
        await asyncio.sleep(10)
        run.agent(rank).node_answers = True
    await asyncio.sleep(60)
    await run.trains(attempt=0)


@one_kind
async def test_a_pod_that_can_never_reach_the_operator_is_left_to_train(run):
    run.gang.on_start = lambda rank: rank.number == 2 and setattr(run.agent(2), "agent_reaches_operator", False)
    run.gang.prints = False
    await run.start(node_timeout="20s", silence_timeout="20s")
    await asyncio.sleep(300)
    await run.trains(attempt=0)
    assert run.ledger["waiting"]["reason"] == "AgentUnreachable"


@one_kind
async def test_a_kubelet_that_restarts_does_not_confirm_a_silence_of_our_own_making(run):
    await run.start(node_timeout="2m")
    for rank in range(3):
        run.agent(rank).agent_reaches_operator = False
    await asyncio.sleep(200)
    run.agent(1).node_answers = False
    await asyncio.sleep(40)
    run.agent(1).node_answers = True
    await run.trains(attempt=0)
