"""The whole operator against the fake API server, on virtual time."""

import pytest

from shunter.controller.kinds.registry import KINDS
from tests.engine.trainings import PyTorchTraining, TrainingOfAnyKind, TrainJobTraining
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
async def controller(request, cluster):
    """It runs only the kinds that the test needs, since idle watches are most of what virtual time costs."""
    needed = (
        [request.getfixturevalue("any_job").kind] if "any_job" in request.fixturenames else ["PyTorchJob", "TrainJob"]
    )
    async with running_controller(cluster, kinds=[KINDS[name] for name in needed]) as controller:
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


@pytest.fixture(params=[(kind, scope) for kind in KINDS for scope in ("pod", "job")], ids="-".join)
def any_job(request, cluster):
    """A training of each kind, with each restart scope."""
    return TrainingOfAnyKind(cluster, *request.param)
