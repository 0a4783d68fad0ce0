"""The init containers that we add wait for other pods. When they give up, the user pays nothing."""

import pytest

from shunter.controller.api.options import Options
from tests.engine.trainings import MASTER, WORKER_0, WORKER_1
from tests.support.fake.controller import running_controller
from tests.support.jobs import IMAGE, pytorch_job

NO_GPU = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
POLICIES = pytest.mark.parametrize("policy", ["Never", "ExitCode", "OnFailure"])
SCOPES = pytest.mark.parametrize("scope", ["pod", "job"])


async def give_up_every(seconds, cluster, controller, *, times, pods=(WORKER_0, WORKER_1), container="init-pytorch"):
    for _ in range(times):
        for pod in pods:
            if "initContainerStatuses" not in cluster.pod(pod)["status"]:
                cluster.start_init_containers(pod)
        await controller.advance(seconds)
        for pod in pods:
            cluster.finish_pod(pod, 1, container=container, crash_loop=True)
        await controller.settle()


def spent_nothing(cluster):
    return not cluster.ledger("mnist").keys() & {"retries", "restarts", "incidents", "attempt", "disruptions"}


@POLICIES
@SCOPES
async def test_workers_wait_for_an_unschedulable_master_and_the_job_says_so(cluster, controller, policy, scope):
    settings = {"restart-scope": scope, "startup-timeout": "2h"}
    cluster.create(pytorch_job(restart_policy=policy, backoff_limit=0, settings=settings))
    await controller.settle()
    cluster.leave_unschedulable(MASTER, NO_GPU)
    master = cluster.pod_uids()[MASTER]
    await give_up_every(200, cluster, controller, times=3)
    ledger = cluster.ledger("mnist")
    assert ledger["waiting"] == {
        "reason": "Unschedulable",
        "symptoms": ["InsufficientResources"],
        "message": "1 of 3 pods unschedulable: Insufficient nvidia.com/gpu",
    }
    assert (ledger["phase"], spent_nothing(cluster), cluster.pod_uids()[MASTER]) == ("Waiting", True, master)

    cluster.start_pods()
    cluster.finish_pods()
    await controller.settle()
    assert (cluster.outcome("mnist"), spent_nothing(cluster)) == ("Succeeded", True)


@POLICIES
@SCOPES
async def test_the_startup_timeout_still_ends_the_wait(cluster, controller, policy, scope):
    cluster.create(pytorch_job(restart_policy=policy, settings={"restart-scope": scope, "startup-timeout": "10m"}))
    await controller.settle()
    cluster.leave_unschedulable(MASTER, NO_GPU)
    await give_up_every(200, cluster, controller, times=2)
    await controller.advance(200)
    assert "did not all start within 10m: 1 of 3 pods unschedulable" in cluster.condition("mnist", "Failed")["message"]


@pytest.mark.parametrize("any_job", [("MPIJob", "pod"), ("MPIJob", "job")], indirect=True, ids="-".join)
async def test_one_that_fails_at_once_is_named_and_tried_ever_less_often(cluster, controller, any_job):
    any_job.submit(size=1, retries=0, policy="Never")
    for _ in range(600):
        await controller.advance(1)
        for pod in cluster.live_pods():
            cluster.start_init_containers(pod)
            cluster.finish_pod(pod, 127, container="kubectl-delivery")
    [warning] = cluster.events(reason="InitContainerFailed")
    assert warning["message"] == "1 of 1 pod held by init container kubectl-delivery: exit code 127"
    assert (cluster.outcome("mnist"), spent_nothing(cluster)) == (None, True)
    assert 5 < cluster.count_requests("create", "pods") < 15


async def test_those_of_the_operators_template_file_are_ours_too(cluster):
    options = Options(pytorch_init_template=lambda address: [{"name": "custom", "image": IMAGE}])
    async with running_controller(cluster, options) as controller:
        cluster.create(pytorch_job(restart_policy="Never"))
        await controller.settle()
        await give_up_every(200, cluster, controller, times=2, container="custom")
    assert (cluster.outcome("mnist"), spent_nothing(cluster)) == (None, True)
