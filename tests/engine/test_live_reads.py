"""Reads that go past the caches never hold a worker."""

import pytest

from shunter.controller.api.options import Options
from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.live_reads import LOG_SECONDS, MAX_IN_FLIGHT
from tests.engine.trainings import MASTER, PODS, TRACEBACK
from tests.support.fake import faults
from tests.support.fake.catalog import JOB_SETS
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job, train_job, training_runtime

GANG = {"restart_policy": "OnFailure", "settings": {"restart-scope": "job"}}


def crash_with_a_long_log(cluster):
    cluster.finish_pod(MASTER, 1, log=TRACEBACK * 100)


def hide_a_pod(cluster):
    cluster.patch("pods", MASTER, {"metadata": {"labels": None}})


def fail_to_mount(cluster):
    cluster.leave_waiting(MASTER, "ContainerCreating")


def lose_a_node(cluster):
    cluster.lose_node(cluster.pod(MASTER)["spec"]["nodeName"])
    cluster.delete("pods", MASTER, grace=1)


def lose_a_reply(cluster):
    cluster.stall_watches("pods")
    cluster.inject(faults.LOST_REPLY, "create", "pods")
    cluster.create(pytorch_job("unseen"))


def submit_beside_jobset(cluster):
    cluster.create(training_runtime())
    cluster.create(train_job("new"))


@pytest.mark.parametrize(
    ("cause", "verb", "resource"),
    [
        (crash_with_a_long_log, "get", "pods/log"),
        (hide_a_pod, "get", "pods"),
        (fail_to_mount, "list", "events"),
        (lose_a_node, "get", "nodes"),
        (lose_a_reply, "get", "pods"),
        (submit_beside_jobset, "get", "jobsets"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_the_only_worker_starts_another_job_while_a_read_hangs(cluster, cause, verb, resource):
    cluster.install(JOB_SETS)
    kinds = [KINDS["PyTorchJob"], KINDS["TrainJob"]]
    async with running_controller(cluster, Options(force_delete_after=1), kinds=kinds, workers=1) as controller:
        cluster.create(pytorch_job(**GANG))
        await controller.settle()
        cluster.start_pods()
        await controller.settle()
        with cluster.failing(faults.Fault(delay=25), verb, resource):
            cause(cluster)
            for _ in range(150):
                await controller.advance(0.1)
                if cluster.requests(verb, resource):
                    break
            cluster.create(pytorch_job("other"))
            await controller.advance(0.5)
            assert [call.status for call in cluster.requests(verb, resource)] == [None]
            assert len(cluster.pods("other")) == 3


async def test_slow_logs_of_many_jobs_leave_room_for_writes_and_are_given_up_together(cluster, controller):
    names = [f"job-{number}" for number in range(3 * MAX_IN_FLIGHT)]
    for name in names:
        cluster.create(pytorch_job(name, workers=0, **GANG))
    await controller.settle()
    with cluster.failing(faults.Fault(delay=25), "get", "pods/log"):
        for name in names:
            cluster.finish_pod(f"{name}-master-0", 1, log=TRACEBACK * 100)
        await controller.advance(0.5)
        cluster.create(pytorch_job())
        await controller.advance(0.5)
        assert cluster.pod_names("mnist") == PODS
        await controller.advance(LOG_SECONDS)
        assert {cluster.ledger(name).get("attempt") for name in names} == {1}


async def test_a_read_that_a_decision_needs_is_repeated_at_a_slow_pace_until_it_succeeds(cluster, controller, run):
    await run(pytorch_job(**GANG))
    with cluster.failing(faults.SERVER_ERROR, "get", "pods"):
        cluster.stall_watches("pods")
        cluster.delete("pods", MASTER, grace=0)
        cluster.compact()
        cluster.cut_watches("pods")
        await controller.advance(60)
        assert 10 < cluster.count_requests("get", "pods") < 40
        assert (cluster.requests("write", "pods"), cluster.ledger("mnist").get("restarts")) == ([], None)
    await controller.advance(5)
    assert cluster.ledger("mnist")["restarts"] == {"Vanished": 1}
