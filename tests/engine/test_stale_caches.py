"""Races between our writes, our caches and our own restarts."""

import pytest

from tests.engine.trainings import KILLED, MASTER, PODS, WORKER_0
from tests.support.fake import faults
from tests.support.fake.controller import running_controller
from tests.support.jobs import env, pytorch_job


def touch(cluster, name="mnist"):
    cluster.patch("jobs", name, {"metadata": {"labels": {"touched": str(cluster.store.version)}}})


@pytest.mark.parametrize("stale", ["jobs", "pods", "services"])
async def test_a_finished_job_never_runs_again_whichever_cache_lags(cluster, controller, run, stale):
    await run(pytorch_job(clean_pod_policy="All"))
    cluster.finish_pod(WORKER_0)
    with cluster.hold_watch_events(stale):
        cluster.finish_pods()
        await controller.advance(400)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.pod_names()) == ("Succeeded", [])
    assert cluster.requests("create", "pods") == cluster.requests("create", "services") == []


async def test_a_finished_job_never_runs_again_after_an_operator_restart_or_an_edit(cluster, controller, run):
    await run(pytorch_job(clean_pod_policy="All"))
    cluster.finish_pods()
    await controller.settle()
    await controller.stop()
    cluster.patch("jobs", "mnist", {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 5}}}})
    async with running_controller(cluster) as successor:
        await successor.settle()
    assert cluster.requests("create", "pods") == []


@pytest.mark.parametrize("stale", [(), ("jobs",)], ids=["fresh", "stale"])
async def test_a_replica_whose_success_was_stored_is_not_rerun(cluster, controller, run, stale):
    await run(pytorch_job())
    with cluster.hold_watch_events(*stale):
        cluster.finish_pod(WORKER_0)
        await controller.settle()
        cluster.delete("pods", WORKER_0)
        await controller.settle()
    await controller.stop()
    async with running_controller(cluster) as successor:
        await successor.settle()
    assert cluster.requests("create", "pods") == []
    assert cluster.status("mnist")["replicaStatuses"]["Worker"]["succeeded"] == 1


@pytest.mark.parametrize(("exit_code", "outcome"), [(0, "Succeeded"), (1, "Failed")])
async def test_an_exit_counts_though_the_pod_is_deleted_right_after_it(cluster, controller, run, exit_code, outcome):
    await run(pytorch_job(restart_policy="ExitCode"))
    with cluster.hold_watch_events("pods"):
        cluster.finish_pod(MASTER, exit_code)
        cluster.delete("pods", MASTER)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.requests("create", "pods")) == (outcome, [])


async def test_a_pod_that_vanished_while_we_were_away_counts_as_lost(cluster, controller, run):
    await run(pytorch_job())
    await controller.stop()
    cluster.finish_pod(MASTER)
    cluster.delete("pods", MASTER)
    async with running_controller(cluster) as successor:
        await successor.settle()
    assert (cluster.outcome("mnist"), cluster.pod_names()) == (None, PODS)
    assert cluster.ledger("mnist")["restarts"] == {"Vanished": 1}


@pytest.mark.parametrize("stale", [("pods",), ("services",), ("pods", "services")], ids="+".join)
@pytest.mark.parametrize("seconds", [5, 400])
async def test_a_lagging_cache_neither_repeats_a_create_nor_loses_a_pod(cluster, controller, stale, seconds):
    with cluster.hold_watch_events(*stale):
        cluster.create(pytorch_job(backoff_limit=0))
        await controller.settle()
        touch(cluster)
        await controller.advance(seconds)
    await controller.settle()
    assert [cluster.count_requests("create", resource) for resource in ("pods", "services")] == [3, 1]
    assert (cluster.conditions("mnist"), cluster.requests("delete")) == (["Created"], [])
    assert cluster.event_reasons() == ["SuccessfulCreatePod"]


async def test_deleting_a_job_drops_its_expectations_so_that_its_successor_starts_without_waiting(cluster, controller):
    with cluster.hold_watch_events("pods", "services"):
        cluster.create(pytorch_job())
        await controller.settle()
        cluster.delete("jobs", "mnist")
        await controller.settle()
        successor = cluster.create(pytorch_job())
        await controller.settle()
        assert [pod["metadata"]["ownerReferences"][0]["uid"] for pod in cluster.pods()] == [
            successor["metadata"]["uid"]
        ] * 3
        cluster.forget_requests()
    await controller.settle()
    assert cluster.requests("write", "pods") == cluster.requests("write", "services") == []


async def test_an_observation_that_arrives_after_its_job_was_deleted_creates_nothing(cluster, controller):
    with cluster.hold_watch_events("pods", "services"):
        cluster.create(pytorch_job())
        await controller.settle()
        cluster.delete("jobs", "mnist")
        await controller.settle()
        cluster.forget_requests()
    await controller.advance(400)
    assert cluster.requests("write") == []


async def test_a_job_recreated_while_the_old_pods_stop_takes_nothing_from_them(cluster, controller, run):
    await run(pytorch_job())
    cluster.kubelet.stop_seconds, cluster.kubelet.stop_exit_code = 20, 0
    cluster.delete("jobs", "mnist")
    cluster.create(pytorch_job(backoff_limit=0))
    await controller.advance(21.5)
    assert [pod["status"]["phase"] for pod in cluster.pods()] == ["Pending"] * 3
    assert cluster.conditions("mnist") == ["Created"]


async def test_a_stale_copy_of_a_deleted_job_never_writes_to_its_successor(cluster, controller, run):
    await run(pytorch_job())
    with cluster.hold_watch_events("jobs"):
        cluster.finish_pod(MASTER)
        cluster.delete("jobs", "mnist")
        cluster.create(pytorch_job())
        await controller.advance(30)
        assert cluster.status("mnist") == {}
    await controller.settle()
    assert (cluster.conditions("mnist"), cluster.pod_names()) == (["Created"], PODS)


async def test_a_job_that_is_being_deleted_gets_no_new_pod(cluster, controller, run):
    job = pytorch_job()
    job["metadata"]["finalizers"] = ["example.com/hold"]
    await run(job)
    cluster.delete("jobs", "mnist", propagation="Foreground")
    await controller.advance(30)
    assert cluster.requests("create", "pods") == []


async def test_an_edit_that_beats_our_status_write_is_not_lost(cluster, controller, run):
    await run(pytorch_job(restart_policy="ExitCode", backoff_limit=0))
    with cluster.hold_watch_events("jobs"):
        cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"backoffLimit": 1}}})
        cluster.finish_pod(WORKER_0, KILLED)
        await controller.advance(10)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.ledger("mnist")["retries"]) == (None, {"job": 1})


@pytest.mark.parametrize("fault", [faults.LOST_REPLY, faults.LOST_REQUEST, faults.THROTTLED, faults.Fault(delay=45)])
@pytest.mark.parametrize(
    ("verb", "resource"), [("write", "jobs/status"), ("delete", "pods"), ("create", "pods")], ids=str
)
async def test_a_retry_is_counted_once_whichever_write_is_spoiled(cluster, controller, training, fault, verb, resource):
    await training.start(controller)
    before = training.uids
    cluster.inject(fault, verb, resource)
    training.crash(1)
    await controller.advance(60)
    await training.start_pods(controller)
    assert (training.retries, len(training.uids - before), len(training.uids)) == (1, 1, 3)
    assert training.ledger["phase"] == "Running"


@pytest.mark.parametrize("scope", ["pod", "job"])
@pytest.mark.parametrize("writes", range(6))
async def test_a_retry_is_counted_once_wherever_the_operator_dies(cluster, controller, training, scope, writes):
    hang = faults.Fault(delay=1000, lands=False)
    await training.start(controller, restart_scope=scope)
    before = training.uids
    cluster.forget_requests()
    cluster.server.fault_sources.append(lambda call: hang if cluster.count_requests("write") > writes else None)
    training.crash(1)
    await controller.advance(2)
    await controller.stop()
    cluster.server.fault_sources.pop()
    async with running_controller(cluster) as successor:
        await training.start_pods(successor)
    assert (training.retries, len(training.uids - before)) == (1, 3 if scope == "job" else 1)


async def test_an_incident_that_cannot_be_stored_is_tried_again_with_a_growing_delay(cluster, controller, training):
    await training.start(controller)
    cluster.forget_requests()
    with cluster.failing(faults.SERVER_ERROR, "write", "jobs/status"):
        training.crash(1)
        await controller.advance(10)
    assert cluster.count_requests("write", "jobs/status") < 20


@pytest.mark.parametrize("then", ["suspended", "restarted"])
async def test_a_create_that_lands_long_after_we_gave_up_on_it_is_undone(cluster, controller, then):
    cluster.inject(faults.Fault(delay=100), "create", "pods", "mnist-worker-1")
    cluster.create(pytorch_job(settings={"restart-scope": "job"}))
    await controller.advance(60)
    cluster.start_pods()
    if then == "suspended":
        cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": True}}})
    else:
        cluster.finish_pod(MASTER, KILLED)
    await controller.advance(60)
    assert [env(pod)["SHUNTER_ATTEMPT"] for pod in cluster.pods()] == ([] if then == "suspended" else ["1"] * 3)
