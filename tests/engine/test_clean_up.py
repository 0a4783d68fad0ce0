"""The end of a job: clean-up, time to live and sidecars."""

import pytest

from shunter.controller.api.options import Options
from tests.engine.trainings import KILLED, MASTER, PODS, WORKER_0, WORKER_1
from tests.support.fake import faults
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job


async def test_clean_up_of_all_sends_five_pod_deletes_and_one_service_delete(cluster, controller, run):
    await run(pytorch_job(workers=4, clean_pod_policy="All"))
    uids = {*cluster.pod_uids().values(), cluster.get("services", MASTER)["metadata"]["uid"]}
    cluster.kubelet.stop_seconds = 10
    cluster.finish_pod(MASTER)
    await controller.advance(30)
    assert (cluster.count_requests("delete", "pods"), cluster.count_requests("delete", "services")) == (5, 1)
    assert {call.body["preconditions"]["uid"] for call in cluster.requests("delete")} == uids
    assert not any("gracePeriodSeconds" in call.body for call in cluster.requests("delete"))
    assert cluster.pod_names() == cluster.service_names() == []


async def test_clean_up_sends_no_delete_for_a_service_that_does_not_exist(cluster, controller, run):
    with cluster.refuse_creates("services"):
        await run(pytorch_job(clean_pod_policy="All"))
        cluster.finish_pods()
        await controller.settle()
    assert cluster.outcome("mnist") == "Succeeded"
    assert cluster.requests("delete", "services") == []


@pytest.mark.parametrize("policy", ["None", None])
async def test_clean_up_of_none_deletes_nothing(cluster, controller, run, policy):
    await run(pytorch_job(clean_pod_policy=policy))
    cluster.finish_pod(MASTER)
    await controller.advance(600)
    assert cluster.outcome("mnist") == "Succeeded"
    assert cluster.requests("write", "pods") == cluster.requests("write", "services") == []


async def test_clean_up_of_running_keeps_finished_pods_and_their_services(cluster, controller):
    cluster.create(pytorch_job(workers=3, clean_pod_policy="Running", settings={"worker-services": "true"}))
    await controller.settle()
    cluster.start_pod(WORKER_1)
    cluster.finish_pod(WORKER_0)
    cluster.finish_pod(MASTER)
    await controller.settle()
    assert cluster.pod_names() == cluster.service_names() == [MASTER, WORKER_0]


async def test_clean_up_takes_a_service_whose_pod_is_gone_and_spares_a_strangers(cluster, controller, run):
    cluster.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": WORKER_0}})
    await run(pytorch_job(clean_pod_policy="All"))
    cluster.finish_pods()
    cluster.delete("pods", MASTER)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.service_names()) == ("Succeeded", [WORKER_0])


async def test_nothing_is_deleted_before_the_outcome_is_stored(cluster, controller, run):
    await run(pytorch_job(clean_pod_policy="All"))
    with cluster.failing(faults.SERVER_ERROR, "write", "jobs/status"):
        cluster.finish_pods()
        await controller.advance(30)
        assert cluster.pod_names() == PODS
    await controller.advance(120)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == ("Succeeded", [])


async def test_a_refused_delete_is_reported_and_tried_again(cluster, controller, run):
    await run(pytorch_job(clean_pod_policy="All"))
    cluster.inject(faults.FORBIDDEN, "delete", "pods", WORKER_0, times=3)
    cluster.finish_pods()
    await controller.advance(60)
    assert "FailedDeletePod" in cluster.event_reasons()
    assert cluster.pod_names() == []


@pytest.mark.parametrize("exit_code", [0, 1])
async def test_a_finished_job_is_deleted_when_its_time_to_live_is_over(cluster, controller, run, exit_code):
    await run(pytorch_job(restart_policy="ExitCode", ttl_seconds_after_finished=60))
    uid = cluster.job("mnist")["metadata"]["uid"]
    cluster.finish_pod(MASTER, exit_code)
    await controller.advance(58)
    assert cluster.names("jobs") == ["mnist"]
    await controller.advance(4)
    assert cluster.names("jobs") == cluster.pod_names() == []
    assert [call.body["preconditions"]["uid"] for call in cluster.requests("delete", "jobs")] == [uid]


async def test_a_time_to_live_of_zero_still_stores_the_outcome_first(cluster, controller, run):
    await run(pytorch_job(ttl_seconds_after_finished=0))
    cluster.finish_pod(MASTER)
    await controller.settle()
    assert cluster.names("jobs") == []
    assert cluster.requests("write", "jobs/status")[-1].body["status"]["conditions"][-1]["type"] == "Succeeded"


async def test_the_time_to_live_waits_while_the_job_is_suspended(cluster, controller, run):
    await run(pytorch_job(ttl_seconds_after_finished=10))
    cluster.finish_pod(MASTER)
    await controller.settle()
    cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": True}}})
    await controller.advance(60)
    assert (cluster.conditions("mnist"), cluster.pod_names()) == (["Created", "Running=False", "Succeeded"], PODS)


async def test_an_inherited_job_without_a_completion_time_expires_by_its_condition(cluster, controller):
    failed = {"type": "Failed", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    cluster.create(pytorch_job(ttl_seconds_after_finished=60) | {"status": {"conditions": [failed]}})
    await controller.advance(55)
    assert (cluster.names("jobs"), cluster.pod_names()) == (["mnist"], [])
    await controller.advance(10)
    assert cluster.names("jobs") == []


@pytest.mark.parametrize(("exit_code", "outcome"), [(0, "Succeeded"), (3, "Failed")])
async def test_a_pod_whose_proxy_runs_on_counts_as_finished_and_is_stopped_with_its_logs(
    cluster, controller, run, exit_code, outcome
):
    cluster.inject_sidecar("istio-proxy")
    await run(pytorch_job(restart_policy="Never"))
    cluster.finish_pod(MASTER, exit_code)
    await controller.advance(10)
    assert cluster.outcome("mnist") == outcome
    assert exit_code == 0 or cluster.ledger("mnist")["incidents"][-1]["first"]["exitCode"] == exit_code
    assert [pod["metadata"]["name"] for pod in cluster.live_pods()] == [WORKER_0, WORKER_1]
    assert cluster.pod_names() == PODS
    assert cluster.count_requests("write", "pods") == 1


async def test_a_pod_is_stopped_only_once_its_success_is_stored_and_that_is_no_failure(cluster, controller, run):
    cluster.inject_sidecar("istio-proxy")
    await run(pytorch_job(restart_policy="Never"))
    with cluster.failing(faults.SERVER_ERROR, "write", "jobs/status"):
        cluster.finish_pod(WORKER_0)
        await controller.advance(10)
        assert len(cluster.live_pods()) == 3
    await controller.advance(60)
    assert cluster.pod(WORKER_0)["status"]["reason"] == "DeadlineExceeded"
    assert cluster.conditions("mnist") == ["Created", "Running"]
    assert cluster.status("mnist")["replicaStatuses"]["Worker"]["succeeded"] == 1


async def test_a_retryable_exit_beside_a_proxy_replaces_the_pod(cluster, controller, run):
    cluster.inject_sidecar("istio-proxy")
    await run(pytorch_job(restart_policy="ExitCode"))
    cluster.finish_pod(WORKER_0, KILLED)
    await controller.settle()
    assert cluster.pod(WORKER_0)["status"]["phase"] == "Pending"
    assert cluster.ledger("mnist")["retries"] == {"job": 1}


@pytest.mark.parametrize(
    ("sidecars", "settings", "outcome"),
    [({"istio-proxy"}, None, None), ({"uploader"}, None, "Succeeded"), (set(), {"sidecars": "uploader"}, "Succeeded")],
)
async def test_only_containers_named_as_sidecars_need_not_end(cluster, sidecars, settings, outcome):
    cluster.inject_sidecar("uploader")
    async with running_controller(cluster, Options(sidecars=frozenset(sidecars))) as controller:
        cluster.create(pytorch_job(settings=settings))
        await controller.settle()
        cluster.finish_pod(MASTER)
        await controller.settle()
    assert cluster.outcome("mnist") == outcome


@pytest.mark.parametrize(("policy", "exit_code"), [("OnFailure", 1), ("Always", 0)])
async def test_an_exit_that_the_kubelet_will_undo_does_not_finish_a_pod(cluster, controller, run, policy, exit_code):
    cluster.inject_sidecar("istio-proxy")
    await run(pytorch_job(restart_policy=policy))
    trainer, proxy = cluster.pod(MASTER)["status"]["containerStatuses"]
    trainer["state"] = {"terminated": {"exitCode": exit_code}}
    cluster.patch("pods", MASTER, {"status": {"containerStatuses": [trainer, proxy]}})
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.requests("write", "pods")) == (None, [])
