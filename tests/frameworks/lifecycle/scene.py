"""A job that is under way."""

from contextlib import asynccontextmanager

from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import no_crashes, running_controller
from tests.support.jobs import V1_KINDS


@asynccontextmanager
async def running(job, options=None, cluster=None):
    """Give the cluster and the operator's `settle`, once the job's pods all run."""
    cluster = cluster or FakeCluster()
    async with running_controller(cluster, options) as controller:
        cluster.create(job)
        await controller.settle()
        cluster.start_pods()
        await controller.settle()
        with no_crashes():
            yield cluster, controller.settle


def edit_role(cluster, name, change):
    field = V1_KINDS[cluster.job("j")["kind"]][0]
    cluster.patch("jobs", "j", {"spec": {field: {name: change}}})


def counts(cluster):
    statuses = cluster.status("j")["replicaStatuses"]
    return {role: {key: n for key, n in entry.items() if key != "selector"} for role, entry in statuses.items()}
