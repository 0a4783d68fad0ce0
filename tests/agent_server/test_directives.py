"""What the operator remembers of agents, when it syncs for them, and when it tells them what."""

import asyncio
from datetime import timedelta

import pytest

from shunter.controller.config import LeaderElection
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning.agents import UNREACHABLE_SECONDS
from tests.agent_server.scripted import CRASHED, MOMENT, RUNNING, SYNCS, Stage
from tests.support.fake.agents import ENDPOINT
from tests.support.fake.controller import running_controller
from tests.support.fake.faults import SERVER_ERROR


async def test_a_restart_is_told_to_agents_only_once_it_is_stored(stage, cluster):
    agents = await stage.train()

    with cluster.failing(SERVER_ERROR, resource="jobs/status"):
        agents[1].send(state=CRASHED)
        await asyncio.sleep(3)
        assert stage.writes()
        assert [agent.told for agent in agents] == [[("run", 0)]] * 3

    await asyncio.sleep(10)
    assert cluster.ledger("mnist")["attempt"] == 1
    assert [agent.told for agent in agents] == [[("run", 0), ("wait", 1)]] * 3


async def test_a_suspension_is_told_before_any_pod_is_deleted(stage, cluster):
    agents = await stage.train(settings={"checkpoint-signal": "SIGUSR1"})
    told_at_delete = []

    def note(call):
        if call.matches("delete", "pods", None):
            told_at_delete.append([agent.told[-1] for agent in agents])

    cluster.server.fault_sources.append(note)
    cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": True}}})
    await stage.controller.settle()

    assert told_at_delete == [[("checkpoint", 0)] * 3] * 3


async def test_a_small_job_hears_of_a_crash_at_once(stage):
    agents = await stage.train()
    agents[1].send(state=CRASHED)
    await asyncio.sleep(0.1)
    assert agents[0].told[-1] == ("wait", 1)


async def test_a_newer_connection_replaces_the_older_and_is_told_again(stage):
    old, *_ = await stage.train()

    new = await stage.connect(old.pod)

    assert (old.reason, old.open) == ("Superseded", False)
    assert new.told == [("run", 0)]
    assert stage.controller.metric("shunter_agents_connected") == 3


async def test_heartbeats_cause_no_sync_and_no_request(stage, cluster):
    agents = await stage.train()
    syncs, answered = stage.controller.metric(SYNCS), agents[0].heartbeats

    await asyncio.sleep(60)

    # The plan wakes by itself to look for agents that have fallen silent.
    assert stage.controller.metric(SYNCS) - syncs <= 60 / (UNREACHABLE_SECONDS - 2)
    assert stage.writes() == cluster.requests("get", "pods") == []
    assert agents[0].heartbeats - answered >= 30
    assert cluster.now() - stage.heard()[agents[0].uid].heard_at <= timedelta(seconds=2)


async def test_many_agents_cause_few_syncs(stage):
    pods = await stage.start(pods=100)
    syncs = stage.controller.metric(SYNCS)

    for pod in pods:
        stage.greet(pod)
    await stage.controller.settle()

    assert len(stage.heard()) == 100
    assert stage.controller.metric(SYNCS) - syncs <= 3


async def test_a_lost_connection_causes_a_sync_and_keeps_the_last_state(stage):
    agent, *_ = await stage.train()
    syncs = stage.controller.metric(SYNCS)

    agent.close()
    await asyncio.sleep(MOMENT)

    assert stage.controller.metric(SYNCS) == syncs + 1
    assert (stage.heard()[agent.uid].phase, stage.heard()[agent.uid].relay_lost_at) == ("running", None)


async def test_ages_count_from_when_a_line_came_and_a_repeated_one_moves_no_time(stage, cluster):
    pod, *_ = await stage.start()
    sent_at = cluster.now()
    state = RUNNING | {"phase": "exited", "startedSecondsAgo": 30, "exit": {"code": 0, "secondsAgo": 1.5}}

    agent = await stage.connect(pod, state)
    agent.send(state=state)
    agent.send(heartbeat={"quietSeconds": 7})

    heard = stage.heard()[agent.uid]
    assert (heard.started_at, heard.exit.at) == (sent_at - timedelta(seconds=30), sent_at - timedelta(seconds=1.5))
    assert heard.output_at == cluster.now() - timedelta(seconds=7)


async def test_our_own_stall_is_neither_an_agents_silence_nor_its_commands(stage, cluster):
    agents = await stage.train()
    for agent in agents:
        agent.beating.cancel()
        agent.send(heartbeat={"quietSeconds": 0})

    asyncio.get_running_loop().stall(60)
    heard = stage.heard()[agents[0].uid]
    await asyncio.sleep(1)

    assert cluster.now() - min(heard.heard_at, heard.output_at) < timedelta(seconds=2)
    assert all(agent.open for agent in agents)


async def test_agents_of_a_deleted_job_are_told_to_finish_even_if_they_connect_later(stage, cluster):
    early, late, _ = await stage.train()
    late.close()
    cluster.lose_node("node-0")

    cluster.delete("jobs", "mnist")
    await asyncio.sleep(MOMENT)
    late = await stage.connect(late.pod)

    assert early.told[-1][0] == "finish"
    assert [action for action, _ in late.told] == ["finish"]


async def test_nothing_is_remembered_of_a_job_that_is_gone(stage, cluster):
    agents = await stage.train()
    agents[0].send(state=CRASHED)
    agents[0].close()
    await stage.controller.settle()
    assert len(stage.controller.operator.agents) == 4

    cluster.delete("jobs", "mnist")
    await asyncio.sleep(40)

    assert len(stage.controller.operator.agents) == len(stage.controller.operator.agent_server.capacity) == 0


async def test_a_replaced_pod_is_forgotten(stage, cluster):
    *survivors, lost = await stage.train()
    cluster.delete("pods", lost.name, grace=0)
    await stage.controller.settle()
    assert stage.heard().keys() == {agent.uid for agent in survivors}


async def test_a_standby_that_knows_no_leaders_address_refuses(cluster):
    def replica(name):
        election = LeaderElection("default", "lease", identity=name)
        kinds = [KINDS["PyTorchJob"]]
        return running_controller(cluster, client=name, kinds=kinds, status_endpoint=ENDPOINT, leader_election=election)

    async with replica("first") as leader:
        pod, *_ = await Stage(leader).start()
        async with replica("second") as standby:
            agent = await Stage(standby).connect(pod)
            agent.beating.cancel()

    assert (agent.reason, agent.told) == ("NoLeader", [])


@pytest.mark.parametrize(
    ("ending", "relay_is_blamed"),
    [("relay closes", True), ("relay falls silent", True), ("agent closes", False), ("agent falls silent", False)],
)
async def test_a_lost_relay_is_told_from_a_lost_agent(stage, ending, relay_is_blamed):
    pod, *_ = await stage.start()
    relay = await stage.connect(pod, relayed=True)
    relay.beating.cancel()

    if ending == "agent closes":
        relay.send(agentLost=True)
    if ending.endswith("closes"):
        relay.close()
    for _ in range(3):
        await asyncio.sleep(2.5)
        if ending == "agent falls silent":
            relay.send_line(b"")

    assert not relay.open
    assert (stage.heard()[relay.uid].relay_lost_at is not None) == relay_is_blamed
    await stage.connect(pod)
    assert stage.heard()[relay.uid].relay_lost_at is None
