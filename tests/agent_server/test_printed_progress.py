"""Progress that agents read from their commands' output, as the job's report."""

import asyncio
import json

import anyio
import pytest

from shunter.controller.api.owned_objects import decode_pod
from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress.estimates import TimeLeft
from shunter.controller.progress.protocol import ReportTarget
from shunter.controller.progress.writer import ReportWriter
from shunter.informers.client import ApiClient
from shunter.informers.objects import Document
from tests.agent_server.scripted import CRASHED, MOMENT, RUNNING, Stage
from tests.support.fake.agents import ENDPOINT
from tests.support.fake.catalog import PYTORCH_JOBS
from tests.support.fake.controller import running_controller

PATTERN = {"progress-pattern": r"step (?P<step>\d+)"}
WRITE_SECONDS = 2.5


def report(cluster):
    return cluster.status("mnist").get("trainerStatus", {})


def metrics(cluster):
    return {metric["name"]: metric["value"] for metric in report(cluster).get("metrics", ())}


async def test_a_heartbeats_progress_becomes_the_jobs_report(stage, cluster):
    agent, *_ = await stage.train(settings=PATTERN)

    agent.prints(
        30, total=120, secondsLeft=61.7, metrics={"loss": "nan", "step": "7", "note": "\x1b[1m", "x": "y" * 99}
    )
    await asyncio.sleep(MOMENT)

    assert list(metrics(cluster).items()) == [
        ("step", "30"),
        ("total_steps", "120"),
        ("loss", "nan"),
        ("x", "y" * 61 + "..."),
    ]
    assert (report(cluster)["progressPercentage"], report(cluster)["estimatedRemainingSeconds"]) == (25, 62)


@pytest.mark.parametrize("progress", [{"step": -1}, {"step": 10**30}, {"step": 1, "metrics": {"loss": 1}}, "text"])
async def test_impossible_progress_is_dropped_and_the_agent_stays(stage, cluster, progress):
    agent, *_ = await stage.train(settings=PATTERN)
    agent.send(heartbeat={"progress": progress})
    await asyncio.sleep(MOMENT)
    assert (agent.open, report(cluster)) == (True, {})


async def test_one_rank_speaks_for_the_job_until_it_falls_behind(stage, cluster):
    first, second, _ = await stage.train(settings=PATTERN)
    seen = []
    for step in range(1, 5):
        for agent in (first, second) if step % 2 else (second, first):
            agent.prints(step, metrics={"from": agent.name})
            await asyncio.sleep(1)
        await asyncio.sleep(10)
        seen.append((metrics(cluster)["step"], metrics(cluster)["from"]))
    assert seen == [(str(step), first.name) for step in range(1, 5)]

    second.prints(5, metrics={"from": second.name})
    await asyncio.sleep(6)
    assert metrics(cluster) == {"step": "5", "from": second.name}


async def test_a_count_that_begins_again_is_progress_but_does_not_lower_the_step(stage, cluster):
    agent, *_ = await stage.train(settings=PATTERN | {"progress-timeout": "20s"})
    for step in (100, *range(1, 8)):
        agent.prints(step)
        await asyncio.sleep(10)

    assert metrics(cluster) == {"step": "100", "printed_step": "7"}
    assert agent.told == [("run", 0)]


async def test_a_bar_that_only_redraws_its_time_is_no_progress(stage, cluster):
    agent, *_ = await stage.train(settings=PATTERN | {"progress-timeout": "20s"})
    for seconds in range(5):
        agent.prints(3, total=10, secondsLeft=seconds)
        await asyncio.sleep(5)
    assert agent.told[1] == ("dump-stacks", 0)


async def test_nothing_of_an_old_attempt_is_stored(stage, cluster):
    agents = await stage.train(settings=PATTERN)
    agents[0].prints(50)
    await asyncio.sleep(MOMENT)
    agents[0].prints(51)  # This one is still unwritten at the restart.
    agents[1].send(state=CRASHED)
    await asyncio.sleep(MOMENT)
    agents[0].prints(52)
    for agent in agents:
        agent.send(state={"attempt": 1, "phase": "waiting"})
    await asyncio.sleep(WRITE_SECONDS)
    assert (agents[0].told[-1], report(cluster)) == (("run", 1), {})

    agents[0].send(state=RUNNING | {"attempt": 1})
    agents[0].prints(41)
    await asyncio.sleep(WRITE_SECONDS)
    assert metrics(cluster) == {"step": "41"}


async def test_a_new_leader_does_not_lower_the_step(cluster):
    def operator():
        return running_controller(cluster, kinds=[KINDS["PyTorchJob"]], status_endpoint=ENDPOINT)

    async with operator() as first:
        ahead, behind, _ = await Stage(first).train(settings=PATTERN)
        ahead.prints(50)
        await asyncio.sleep(WRITE_SECONDS)
    async with operator() as second:
        await second.settle()
        (await Stage(second).connect(behind.pod)).prints(49)
        await asyncio.sleep(WRITE_SECONDS)
    await asyncio.sleep(2)

    assert metrics(cluster) == {"step": "50", "printed_step": "49"}


async def test_time_left_is_estimated_from_steps(stage, cluster):
    agent, *_ = await stage.train(settings=PATTERN)
    for step in (400, 410, 420):
        agent.prints(step, total=1000)
        await asyncio.sleep(5)
    assert report(cluster)["estimatedRemainingSeconds"] == 290


@pytest.mark.parametrize(("scope", "seconds_left"), [("in-place", 80), ("job", None)])
async def test_an_ordinary_report_gains_the_time_left_only_in_a_job_with_agents(stage, cluster, scope, seconds_left):
    pod, *_ = await stage.start(settings={"restart-scope": scope})
    target, sender = ReportTarget(PYTORCH_JOBS, "default", "mnist"), decode_pod(json.dumps(pod).encode())

    async with anyio.create_task_group() as tasks:
        writer = ReportWriter(ApiClient(cluster.transport("reports")), tasks, lambda *key: None)
        for percentage in (10, 20):
            writer.submit(target, Document.of(cluster.job("mnist")), sender, {"progressPercentage": percentage})
            await asyncio.sleep(10)

    assert (report(cluster)["progressPercentage"], report(cluster).get("estimatedRemainingSeconds")) == (
        20,
        seconds_left,
    )


def test_a_report_that_stands_still_keeps_its_estimate_on_every_replica():
    def job(stored):
        metadata = {"name": "mnist", "namespace": "default", "uid": "1", "resourceVersion": "1"}
        return Document.of({"metadata": metadata, "status": {"trainerStatus": stored}})

    one, other = TimeLeft(), TimeLeft()
    first = one.complete({"progressPercentage": 10}, job({}), 0)
    other.complete({"progressPercentage": 15}, job(first), 30)
    second = one.complete({"progressPercentage": 20}, job(first), 60)

    assert (first, second) == ({"progressPercentage": 10}, {"progressPercentage": 20, "estimatedRemainingSeconds": 480})
    assert other.complete({"progressPercentage": 20}, job(second), 500) == second
    assert one.complete({"progressPercentage": 20}, job(second), 600) == second
