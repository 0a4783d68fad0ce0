"""Who is served, and when an agent is told that its pod is gone."""

import asyncio
from datetime import timedelta

import pytest

from tests.agent_server.scripted import CRASHED, MOMENT
from tests.support.fake import tokens
from tests.support.fake.agents import audience_of
from tests.support.fake.faults import SERVER_ERROR, Fault


@pytest.mark.parametrize("fault", ["token for another job", "pod of another job", "forged", "expired", "not a token"])
async def test_a_foreign_message_changes_nothing(stage, cluster, fault):
    ours, *_ = await stage.train()
    theirs, *_ = await stage.start("other")
    audience, later = audience_of(ours.pod), cluster.now() + timedelta(hours=1)
    token = {
        "token for another job": tokens.issue(theirs, audience_of(theirs), later),
        "pod of another job": tokens.issue(theirs, audience, later),
        "forged": tokens.issue(ours.pod, audience, later, signature="forged"),
        "expired": tokens.issue(ours.pod, audience, cluster.now()),
        "not a token": "é",
    }[fault]

    stranger = await stage.connect(ours.pod, CRASHED, token=token)
    await stage.controller.settle()

    assert (stranger.reason, stranger.told, ours.open) == ("Forbidden", [], True)
    assert [agent.phase for agent in stage.heard().values()] == ["running"] * 3
    assert stage.controller.metric("shunter_agent_refusals_total", reason="Forbidden") == 1


async def test_a_pod_that_was_given_no_agent_is_refused(stage):
    pod, *_ = await stage.start(settings={"restart-scope": "job"})
    assert (await stage.connect(pod)).refusal["message"] == "pod mnist-master-0 was not given an agent"


async def test_a_pod_of_an_earlier_job_of_the_same_name_only_finishes(stage, cluster):
    old, *_ = await stage.start()
    cluster.lose_node("node-0")
    cluster.delete("jobs", "mnist")
    await stage.start()

    agent = await stage.connect(old, CRASHED)

    assert ([action for action, _ in agent.told], stage.heard()) == (["finish"], {})


async def test_a_terminating_pod_is_served(stage, cluster):
    pod, *_ = await stage.start()
    cluster.lose_node("node-0")
    cluster.delete("pods", pod["metadata"]["name"])

    agent = await stage.connect(pod)

    assert agent.open
    assert agent.uid in stage.heard()


async def test_a_connected_agent_is_dropped_when_its_pod_is_removed(stage, cluster):
    kept, removed, _ = await stage.train()
    cluster.delete("pods", removed.name, grace=0)
    await asyncio.sleep(MOMENT)
    assert (removed.reason, removed.open, kept.open) == ("PodGone", False, True)


@pytest.mark.parametrize("token", ["reviewed before", "never reviewed", "expired"])
async def test_the_agent_of_a_replaced_pod_learns_that_it_is_gone(stage, cluster, token):
    pod, *_ = await stage.start()
    lifetime = timedelta(seconds=1 if token == "expired" else 3600)
    issued = tokens.issue(pod, audience_of(pod), cluster.now() + lifetime)
    if token == "reviewed before":
        (await stage.connect(pod, token=issued)).close()
    cluster.delete("pods", pod["metadata"]["name"], grace=0)
    await stage.controller.settle()

    agent = await stage.connect(pod, CRASHED, token=issued)

    assert agent.reason == "PodGone"
    assert agent.uid not in stage.heard()


async def test_a_stale_cache_does_not_make_a_pod_gone(stage, cluster):
    with cluster.hold_watch_events("pods"):
        pod, *_ = await stage.start()
        assert (await stage.connect(pod)).reason == "Unavailable"
    await stage.controller.settle()
    assert (await stage.connect(pod)).open


async def test_a_pod_that_only_left_the_cache_is_not_gone(stage, cluster):
    agent, *_ = await stage.train()
    cluster.patch("pods", agent.name, {"metadata": {"labels": dict.fromkeys(agent.pod["metadata"]["labels"])}})
    await asyncio.sleep(MOMENT)
    assert agent.reason == "Unavailable"


@pytest.mark.parametrize(
    "fault",
    [SERVER_ERROR, Fault(status=404), Fault(status=403), Fault(delay=60)],
    ids=["500", "a proxy's 404", "403", "no answer"],
)
async def test_no_pod_is_gone_until_the_api_server_says_so(stage, cluster, fault):
    agent, *_ = await stage.train()
    with cluster.failing(fault, "get", "pods"):
        cluster.delete("pods", agent.name, grace=0)
        again = await stage.connect(agent.pod)
        await asyncio.sleep(5)

    assert (agent.reason, again.reason) == ("Unavailable", "Unavailable")
    assert (await stage.connect(agent.pod)).reason == "PodGone"


async def test_an_outage_drops_no_agent(stage, cluster):
    connected = await stage.train()
    with cluster.outage(SERVER_ERROR):
        await asyncio.sleep(30)
        newcomer = await stage.connect(connected[0].pod)
    assert newcomer.reason == "Unavailable"
    assert all(agent.open for agent in connected)
