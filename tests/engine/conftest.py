"""The whole operator against the fake API server, on virtual time."""

import pytest

from shunter.controller.kinds.registry import KINDS
from tests.engine.trainings import PyTorchTraining, TrainJobTraining
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import no_busy_loops, no_crashes, running_controller
from tests.support.invariants import Invariants
from tests.support.virtual_time import pytest_asyncio_loop_factories  # noqa: F401


@pytest.fixture
def cluster():
    """Whatever a test is about, it also fails if an invariant breaks, a sync crashes or the operator spins."""
    cluster, invariants = FakeCluster(), Invariants()
    cluster.store.listeners.append(lambda change: invariants.observe(change.type, change.resource, change.body))
    with no_crashes(), no_busy_loops(cluster):
        yield cluster
    assert invariants.violations == []


@pytest.fixture
async def controller(cluster):
    """It runs two kinds only, since idle watches are most of what virtual time costs."""
    async with running_controller(cluster, kinds=[KINDS["PyTorchJob"], KINDS["TrainJob"]]) as controller:
        yield controller


@pytest.fixture
def run(cluster, controller):
    """`await run(job)` creates a job and lets all its pods start. The requests so far are forgotten."""

    async def run(job):
        cluster.create(job)
        await controller.settle()
        cluster.start_pods(job["metadata"]["name"])
        await controller.settle()
        cluster.forget_requests()

    return run


@pytest.fixture(params=[PyTorchTraining, TrainJobTraining], ids=["PyTorchJob", "TrainJob"])
def training(request, cluster):
    return request.param(cluster)
