"""Bad input, and the limits of time, rate, number and memory."""

import asyncio
import json

import pytest

from shunter.controller.agents import capacity, evidence
from shunter.controller.agents.conversation import MESSAGE_BURST
from shunter.controller.agents.messages import AgentRefusedError, parse_message
from shunter.controller.api.agents import Frame
from tests.agent_server.scripted import CRASHED, MOMENT, RUNNING
from tests.support.fake.faults import Fault
from tests.support.virtual_time import EPOCH


def heard_as(**fields):
    return parse_message(json.dumps({"state": RUNNING | fields}).encode()).state.as_agent(EPOCH)


def stack(code="step()", **fields):
    return {"state": "answered", "frames": [{"file": "a.py", "line": 3, "function": "f", "code": code}]} | fields


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"state": RUNNING | {"startedSecondsAgo": -1}}, "startedSecondsAgo"),
        ({"state": RUNNING | {"startedSecondsAgo": 1e300}}, "startedSecondsAgo"),
        ({"state": RUNNING | {"attempt": "0"}}, "attempt"),
        ({"state": RUNNING | {"attempt": 2**40}}, "attempt"),
        ({"state": RUNNING | {"phase": "\x1b[2Jlost"}}, "phase"),
        ({"state": RUNNING | {"phase": "exited"}}, "needs an `exit`"),
        ({"state": CRASHED | {"exit": {"code": -9}}}, "code"),
        ({"state": RUNNING | {"stacks": [{"frames": []}]}}, "stacks"),
        ({"heartbeat": {"quietSeconds": float("nan")}}, "malformed"),
        ({"heartbeat": {"quietSeconds": True}}, "quietSeconds"),
        ([], "object"),
    ],
)
def test_a_malformed_message_is_refused_with_its_cause(message, cause):
    with pytest.raises(AgentRefusedError, match=cause) as refusal:
        parse_message(json.dumps(message).encode())
    assert refusal.value.reason == "Invalid"
    assert str(refusal.value).isprintable()


def test_text_from_the_training_code_is_cleaned_and_cut_rather_than_refused():
    long_stack = stack(frames=stack("x" * 500)["frames"] * 40, rank=-1)

    heard = heard_as(log="é" * 40_000 + "\udcff end", stacks=[stack("a\x1b[31m\x07\nb"), long_stack, *[stack()] * 70])

    assert heard.log.endswith("é\ufffd end")
    assert len(heard.log.encode()) <= 32 * 1024
    assert heard.stacks[0].frames == (Frame("a.py", 3, "f", "a b"),)
    cut = heard.stacks[1]
    assert (len(heard.stacks), len(cut.frames), len(cut.frames[0].code), cut.rank) == (64, 32, 200, None)


def test_a_thousand_logs_are_bounded_and_leave_room_for_the_stack_that_differs():
    total = evidence.EvidenceTotal()
    share = evidence.Evidence(total)
    states = [
        heard_as(log=f"{rank:8}" * 4096, stacks=[stack("odd()" if rank == 999 else "f()")]) for rank in range(1000)
    ]

    kept = [share.keep(str(rank), state) for rank, state in enumerate(states)]

    assert kept[0].log == states[0].log
    assert sum(len(each.log) for each in kept) < 12 * 2**20
    assert kept[999].stacks == states[999].stacks
    for rank in range(1000):
        share.keep(str(rank), heard_as())
    assert total.size == 0


def test_past_its_share_a_stack_loses_its_frames(monkeypatch):
    monkeypatch.setattr(evidence, "MAX_BYTES_PER_JOB", 300)
    state = heard_as(stacks=[stack("a"), stack("b"), stack("a")])
    kept = evidence.Evidence(evidence.EvidenceTotal()).keep("pod", state)
    assert [len(each.frames) for each in kept.stacks] == [1, 0, 1]


async def test_unknown_fields_and_messages_are_ignored(stage):
    agent, *_ = await stage.train()
    agent.send(weather={"wind": 3})
    agent.send(state=RUNNING | {"terminating": True, "mood": "fine"})
    assert agent.open
    assert stage.heard()[agent.uid].terminating


async def test_a_connection_must_begin_with_a_hello_in_time(stage):
    pod, *_ = await stage.start()
    rude, idle, astray = stage.dial(pod), stage.dial(pod), stage.dial(pod)
    idle.beating.cancel()
    rude.send(state=RUNNING)
    astray.hello(pod, audience="v1/pods")
    for _ in range(6):
        idle.send_line(b"")
        await asyncio.sleep(1)
    assert (rude.reason, idle.reason, astray.reason) == ("Invalid", "Timeout", "Invalid")


async def test_a_silent_agent_is_dropped_after_six_seconds(stage):
    pod, *_ = await stage.start()
    agent = await stage.connect(pod)
    agent.beating.cancel()
    await asyncio.sleep(5.5)
    assert agent.open
    await asyncio.sleep(1)
    assert agent.reason == "Timeout"


async def test_a_flood_ends_only_its_own_connection(stage):
    flooding, *others = await stage.train()
    for _ in range(MESSAGE_BURST + 1):
        flooding.send(heartbeat={})
    assert flooding.reason == "TooManyRequests"
    assert all(agent.open for agent in others)


async def test_one_job_cannot_take_every_place(stage):
    large, small = await stage.start("large", pods=5), await stage.start("small", pods=4)
    stage.controller.operator.agent_server.capacity.limit = 6

    agents = [await stage.connect(pod) for pod in (*large, *small)]

    assert [agent.open for agent in agents] == [True] * 3 + [False] * 2 + [True] * 3 + [False]
    assert {agent.reason for agent in agents} == {None, "TooManyRequests"}


async def test_connections_that_say_nothing_give_way_to_an_agent(stage, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_UNVERIFIED", 4)
    pod, *_ = await stage.start()
    idle = [stage.dial(pod) for _ in range(4)]

    agent = await stage.connect(pod)

    assert agent.told == [("run", 0)]
    assert [each.reason for each in idle] == ["TooManyRequests", None, None, None]


async def test_one_jobs_slow_reviews_hold_up_no_other_job(stage, cluster):
    large, (pod, *_) = await stage.start("large", pods=60), await stage.start("small")
    with cluster.failing(Fault(delay=3), "create", "tokenreviews"):
        waiting = [stage.greet(each) for each in large]
        await asyncio.sleep(MOMENT)

    agent = await stage.connect(pod)

    assert (agent.told, stage.heard("large")) == ([("run", 0)], {})
    await asyncio.sleep(4)
    assert all(each.told == [("run", 0)] for each in waiting)
