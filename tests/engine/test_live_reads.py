"""Reads that go past the caches never hold a worker."""

import pytest

from shunter.controller.api.options import Options
from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.live_reads import LOG_SECONDS, MAX_LOGS_IN_FLIGHT
from tests.engine.trainings import LOST_PEER, MASTER, PODS, TRACEBACK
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


async def test_slow_logs_of_many_jobs_leave_room_for_writes_and_are_given_up(cluster, controller):
    names = [f"job-{number}" for number in range(3 * MAX_LOGS_IN_FLIGHT)]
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
        await controller.advance(3 * LOG_SECONDS)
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


async def test_when_many_jobs_fail_together_each_still_has_its_logs_read(cluster, controller):
    launcher_report = "E failed (exitcode: 1) local_rank: 0 (pid: 7)\n" + "  File run.py, line 1, in run\n" * 90
    names = [f"job-{number}" for number in range(100)]
    for name in names:
        cluster.create(pytorch_job(name, **GANG))
    await controller.settle()
    with cluster.failing(faults.Fault(delay=0.4), "get", "pods/log"):
        for pod in cluster.pod_names():
            cluster.finish_pod(pod, 1, log=(TRACEBACK if pod.endswith("worker-1") else LOST_PEER) + launcher_report)
        await controller.advance(10)
    assert {cluster.ledger(name)["incidents"][-1]["first"]["rank"] for name in names} == {2}


async def test_reads_that_fail_for_many_jobs_share_one_limit(cluster):
    cluster.install(JOB_SETS)
    for number in range(100):
        cluster.create(train_job(f"job-{number}"))
    with cluster.failing(faults.SERVER_ERROR, "get", "jobsets"):
        async with running_controller(cluster, kinds=[KINDS["TrainJob"]]) as controller:
            await controller.advance(30)
            cluster.forget_requests()
            await controller.advance(30)
    assert 200 < cluster.count_requests("get", "jobsets") < 330


async def test_a_job_is_taken_on_once_the_other_controllers_object_is_gone(cluster):
    cluster.install(JOB_SETS)
    cluster.create(training_runtime())
    job = cluster.create(train_job())
    owner = {"apiVersion": job["apiVersion"], "kind": "TrainJob", "name": "mnist", "uid": job["metadata"]["uid"]}
    metadata = {"name": "mnist", "ownerReferences": [owner]}
    cluster.create({"apiVersion": JOB_SETS.api_version, "kind": JOB_SETS.kind, "metadata": metadata})
    async with running_controller(cluster, kinds=[KINDS["TrainJob"]]) as controller:
        await controller.settle()
        assert cluster.pods() == []
        cluster.delete("jobsets", "mnist")
        await controller.advance(610)
    assert len(cluster.pods()) == 3
