"""Jobs and namespaces that have come and gone leave no series and no memory behind."""

import asyncio

import pytest
from prometheus_client import generate_latest

from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.expiry import SERIES_LINGER_SECONDS, SWEEP_SECONDS
from tests.engine.agents.runs import PATTERN, Run
from tests.support.fake.controller import running_controller
from tests.support.fake.memory import held_by
from tests.support.jobs import pytorch_job, train_job, training_runtime

EXPIRED = SERIES_LINGER_SECONDS + 2 * SWEEP_SECONDS
SUCCESSES = "training_operator_jobs_successful_total"


def add_namespace(cluster, name):
    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})


def scrape(controller):
    return generate_latest(controller.operator.metrics.registry).decode()


def traces(controller, *marks):
    """Return the strings in the operator's memory that hold one of these."""
    held = (each for each in held_by(controller.operator) if isinstance(each, str))
    return {text[:100] for text in held if any(mark in text for mark in marks)}


async def succeed(cluster, controller, namespace):
    cluster.create(pytorch_job(workers=None, namespace=namespace))
    await controller.settle()
    cluster.finish_pods()
    await controller.settle()


@pytest.mark.parametrize("scraped", [True, False], ids=["scraped", "never scraped"])
async def test_nothing_stays_of_namespaces_however_their_jobs_ended(cluster, controller, scraped):
    names = [f"team-{number}" for number in range(8)]
    for name in names:
        add_namespace(cluster, name)
        cluster.create(training_runtime(namespace=name))
        cluster.create(pytorch_job(f"{name}-good", namespace=name))
        cluster.create(pytorch_job(f"{name}-invalid", workers=-1, namespace=name))
        cluster.create(train_job(f"{name}-failing", nodes=2, namespace=name))
        cluster.create(train_job(f"{name}-pending", nodes=1, namespace=name))
    await controller.settle()
    for name in names:
        cluster.finish_pods(f"{name}-good")
        cluster.finish_pods(f"{name}-failing", 1)
    await controller.advance(90)
    assert not scraped or all(f'job_namespace="{name}"' in scrape(controller) for name in names)
    jobs = cluster.list("jobs")
    marks = ["team-", *(job["metadata"]["uid"] for job in jobs)]
    assert len(traces(controller, *marks)) > len(jobs)

    for resource in ("jobs", "trainingruntimes", "namespaces"):
        for metadata in (each["metadata"] for each in cluster.list(resource)):
            cluster.delete(resource, metadata["name"], metadata.get("namespace"))
    await controller.advance(EXPIRED)

    assert cluster.pods() == []
    assert traces(controller, *marks) == set()
    assert "team-" not in scrape(controller)


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
async def test_nothing_stays_of_a_job_whose_agents_reported(cluster, kind):
    run = Run(cluster, kind)
    async with run.nodes.running():
        await run.start_operator()
        await run.start(progress_pattern=PATTERN + r"/(?P<total>\d+)")
        await run.until(lambda: "estimatedRemainingSeconds" in cluster.status(run.name).get("trainerStatus", {}))
        uid = cluster.job(run.name)["metadata"]["uid"]
        cluster.delete("jobs", run.name)
        await asyncio.sleep(2 * SWEEP_SECONDS)
        found = traces(run.controller, uid)
        await run.stop_operator()

    assert found == set()


async def test_the_last_value_of_a_deleted_namespace_can_still_be_scraped(cluster, controller):
    add_namespace(cluster, "team")
    await succeed(cluster, controller, "team")
    cluster.delete("jobs", "mnist", "team")
    cluster.delete("namespaces", "team", None)

    await controller.advance(SERIES_LINGER_SECONDS)
    assert controller.metric(SUCCESSES, job_namespace="team") == 1
    await controller.advance(2 * SWEEP_SECONDS)
    assert 'job_namespace="team"' not in scrape(controller)


@pytest.mark.parametrize("known_by", ["its object", "a flag", "a job"])
async def test_the_counters_of_a_quiet_namespace_stay(cluster, known_by):
    watched = ["team"] if known_by == "a flag" else []
    if known_by == "its object":
        add_namespace(cluster, "team")
    async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]], namespaces=watched) as controller:
        await succeed(cluster, controller, "team")
        if known_by != "a job":
            cluster.delete("jobs", "mnist", "team")
        await controller.advance(EXPIRED)

        assert controller.metric(SUCCESSES, job_namespace="team") == 1
