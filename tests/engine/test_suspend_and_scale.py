"""Edits that take pods away or add them."""

import pytest

from shunter.controller.api.values import parse_time
from tests.engine.trainings import MASTER, PODS, WORKER_0, WORKER_1
from tests.support.jobs import env, pytorch_job


def suspend(cluster, value, **spec):
    cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": value}, **spec}})


def scale(cluster, workers):
    worker = None if workers is None else {"replicas": workers}
    cluster.patch("jobs", "mnist", {"spec": {"pytorchReplicaSpecs": {"Worker": worker}}})


async def test_a_job_created_suspended_has_no_pods_times_or_counts(cluster, controller):
    cluster.create(pytorch_job(suspend=True, active_deadline_seconds=10))
    await controller.advance(60)
    assert cluster.conditions("mnist") == ["Created", "Suspended"]
    assert set(cluster.status("mnist")) == {"conditions", "shunter"}
    assert cluster.pod_names() == cluster.service_names() == []


async def test_suspension_deletes_everything_and_zeroes_active_at_once(cluster, controller, run):
    await run(pytorch_job())
    cluster.finish_pod(WORKER_0)
    await controller.settle()
    started = cluster.status("mnist")["startTime"]
    cluster.kubelet.stop_seconds = 20
    suspend(cluster, True)
    await controller.settle()
    status = cluster.status("mnist")
    assert cluster.conditions("mnist") == ["Created", "Running=False", "Suspended"]
    assert cluster.condition("mnist", "Running")["reason"] == "PyTorchJobSuspended"
    assert [(entry.get("active"), entry.get("succeeded")) for entry in status["replicaStatuses"].values()] == [
        (None, None),
        (None, 1),
    ]
    assert status["startTime"] == started
    await controller.advance(30)
    assert cluster.pod_names() == cluster.service_names() == []
    assert cluster.event_reasons().count("PyTorchJobSuspended") == 1


async def test_resuming_builds_every_pod_from_the_template_of_that_same_edit(cluster, controller, run):
    await run(pytorch_job(active_deadline_seconds=100))
    cluster.finish_pod(WORKER_0)
    await controller.settle()
    suspend(cluster, True)
    await controller.advance(500)
    suspend(cluster, False, pytorchReplicaSpecs={"Worker": {"template": {"spec": {"nodeSelector": {"gpu": "a100"}}}}})
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running=False", "Suspended=False"]
    assert cluster.condition("mnist", "Suspended")["reason"] == "PyTorchJobResumed"
    assert (cluster.now() - parse_time(cluster.status("mnist")["startTime"])).total_seconds() < 5
    assert (cluster.pod_names(), cluster.service_names()) == (PODS, [MASTER])
    assert cluster.pod(WORKER_0)["spec"]["nodeSelector"] == {"gpu": "a100"}
    assert cluster.event_reasons().count("PyTorchJobResumed") == 1

    cluster.start_pods()
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Suspended=False", "Running"]
    await controller.advance(100)
    assert cluster.outcome("mnist") == "Failed"


@pytest.mark.parametrize("exit_code", [0, 143])
async def test_pods_that_still_stop_when_the_job_resumes_decide_nothing(cluster, controller, run, exit_code):
    await run(pytorch_job(restart_policy="Never", backoff_limit=0))
    old = set(cluster.pod_uids().values())
    cluster.kubelet.stop_seconds, cluster.kubelet.stop_exit_code = 20, exit_code
    suspend(cluster, True)
    await controller.settle()
    suspend(cluster, False)
    await controller.advance(30)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == (None, PODS)
    assert not old & set(cluster.pod_uids().values())
    assert [call.status for call in cluster.requests("create", "pods")] == [201] * 3


async def test_suspending_a_job_whose_master_has_just_finished_does_not_lose_the_success(cluster, controller, run):
    await run(pytorch_job())
    cluster.finish_pod(MASTER)
    await controller.advance(0.001)
    suspend(cluster, True)
    await controller.settle()
    assert cluster.outcome("mnist") == "Succeeded"


async def test_a_job_managed_by_multikueue_gets_no_write_at_all(cluster, controller):
    job = pytorch_job(managed_by="kueue.x-k8s.io/multikueue", ttl_seconds_after_finished=0)
    cluster.create(job)
    await controller.settle()
    cluster.patch("jobs", "mnist", {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}})
    await controller.advance(60)
    assert cluster.requests("write", "pods") == cluster.requests("write", "events") == []
    assert cluster.requests("write", "jobs") == cluster.requests("write", "jobs/status") == []


async def test_a_job_that_names_us_as_its_manager_runs(cluster, run):
    await run(pytorch_job(managed_by="kubeflow.org/training-operator"))
    assert cluster.conditions("mnist") == ["Created", "Running"]


async def test_scaling_up_adds_pods_and_leaves_the_others_their_old_world(cluster, controller, run):
    await run(pytorch_job(workers=1))
    scale(cluster, 2)
    await controller.settle()
    assert [env(pod)["WORLD_SIZE"] for pod in cluster.pods()] == ["2", "2", "3"]
    assert cluster.conditions("mnist") == ["Created", "Running"]


@pytest.mark.parametrize("exit_code", [0, 143])
async def test_surplus_pods_and_services_go_without_counting(cluster, controller, run, exit_code):
    await run(pytorch_job(master=False, workers=4, restart_policy="Never", backoff_limit=0))
    cluster.kubelet.stop_seconds, cluster.kubelet.stop_exit_code = 20, exit_code
    scale(cluster, 1)
    await controller.settle()
    cluster.delete("pods", "mnist-worker-2", grace=0)
    await controller.advance(30)
    worker = cluster.status("mnist")["replicaStatuses"]["Worker"]
    assert (worker["active"], worker.get("succeeded"), worker.get("failed")) == (1, None, None)
    assert cluster.conditions("mnist") == ["Created", "Running"]
    assert cluster.pod_names() == cluster.service_names() == [WORKER_0]
    assert cluster.requests("create", "pods") == []


@pytest.mark.parametrize("exit_code", [0, 143])
async def test_scaling_back_up_while_the_surplus_still_stops_is_no_failure(cluster, controller, run, exit_code):
    await run(pytorch_job(restart_policy="Never", backoff_limit=0))
    cluster.kubelet.stop_seconds, cluster.kubelet.stop_exit_code = 20, exit_code
    scale(cluster, 1)
    await controller.settle()
    scale(cluster, 2)
    await controller.advance(30)
    assert (cluster.outcome("mnist"), cluster.pod(WORKER_1)["status"]["phase"]) == (None, "Pending")


async def test_zero_workers_make_no_worker(cluster, run):
    await run(pytorch_job(workers=0))
    assert (cluster.pod_names(), cluster.conditions("mnist")) == ([MASTER], ["Created", "Running"])


async def test_scaling_a_job_without_a_master_to_zero_is_no_success(cluster, controller, run):
    await run(pytorch_job(master=False))
    scale(cluster, 0)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.pod_names()) == (None, [])


async def test_removing_a_role_removes_its_pods_services_and_counts(cluster, controller, run):
    await run(pytorch_job(settings={"worker-services": "true"}))
    scale(cluster, None)
    await controller.settle()
    assert cluster.pod_names() == cluster.service_names() == [MASTER]
    assert list(cluster.status("mnist")["replicaStatuses"]) == ["Master"]
