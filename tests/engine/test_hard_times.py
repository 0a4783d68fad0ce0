"""Recovery while something else is going wrong as well."""

from datetime import timedelta

import pytest

from shunter.controller.api.options import Options
from shunter.controller.api.values import format_time
from shunter.controller.kinds.registry import KINDS
from tests.engine.trainings import MASTER, TRACEBACK, TrainJobTraining
from tests.support.fake import faults
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job, train_job, training_runtime, v1_job


@pytest.mark.parametrize("exit_code", [0, 143])
async def test_a_node_shutdown_is_a_disruption_though_the_kubelet_says_so_only_after_the_exit(
    cluster, controller, run, exit_code
):
    await run(pytorch_job(restart_policy="Never", settings={"restart-scope": "job"}))
    exited = {"exitCode": exit_code, "finishedAt": format_time(cluster.now())}
    container = {"name": "pytorch", "state": {"terminated": exited}}
    cluster.patch("pods", MASTER, {"status": {"containerStatuses": [container]}})
    await controller.advance(2)

    stamp = format_time(cluster.now() + timedelta(seconds=1))
    target = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "TerminationByKubelet",
        "lastTransitionTime": stamp,
    }
    cluster.patch("pods", MASTER, {"status": {"phase": "Failed" if exit_code else "Succeeded", "conditions": [target]}})
    await controller.settle()

    assert (cluster.outcome("mnist"), cluster.ledger("mnist")["disruptions"]) == (None, 1)


async def test_the_startup_timeout_fires_when_a_quota_admits_only_some_pods(cluster, controller):
    with cluster.refuse_creates(above=2):
        cluster.create(pytorch_job(workers=4, settings={"startup-timeout": "60s"}))
        await controller.advance(65)
        assert "exceeded quota" in cluster.condition("mnist", "Failed")["message"]


async def test_a_failure_whose_log_must_be_fetched_is_decided_while_creates_are_refused(cluster, controller):
    with cluster.refuse_creates(above=2):
        cluster.create(pytorch_job(workers=4, restart_policy="Never"))
        await controller.advance(5)
        cluster.finish_pod(MASTER, 1, log=TRACEBACK * 100)
        await controller.advance(2)
        assert cluster.outcome("mnist") == "Failed"


async def test_a_worker_added_to_a_training_job_cannot_trip_the_startup_timeout(cluster, controller, run):
    elastic = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 4}}
    await run(pytorch_job(master=False, spec=elastic, settings={"startup-timeout": "60s"}))
    cluster.patch("jobs", "mnist", {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}}}})
    await controller.advance(100)
    assert (cluster.outcome("mnist"), len(cluster.pods())) == (None, 3)


@pytest.mark.parametrize("force_after", [None, 30])
async def test_a_pod_that_a_failure_policy_waits_for_on_a_dead_node_is_reported_or_forced(cluster, force_after):
    async with running_controller(
        cluster, Options(force_delete_after=force_after), kinds=[KINDS["TrainJob"]]
    ) as controller:
        runtime, training = training_runtime(), TrainJobTraining(cluster)
        rules = [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
        runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["podFailurePolicy"] = {
            "rules": rules
        }
        cluster.create(runtime)
        cluster.create(train_job())
        training.size = 3
        await controller.settle()
        await training.start_pods(controller)
        stuck = training.pod(1)
        cluster.lose_node(stuck["spec"]["nodeName"])
        cluster.evict_pod(stuck, "DeletionByTaintManager")
        await controller.advance(100)

    if force_after:
        assert training.pod(1)["metadata"]["uid"] != stuck["metadata"]["uid"]
    else:
        assert cluster.ledger("mnist")["waiting"]["reason"] == "StuckTerminating"


async def test_a_kind_whose_api_fails_holds_up_no_other_and_starts_when_it_recovers(cluster):
    cluster.create(training_runtime())
    cluster.create(train_job("late", nodes=1))
    cluster.create(pytorch_job(workers=0))
    async with running_controller(
        cluster, kinds=[KINDS["TrainJob"], KINDS["PyTorchJob"]], wait_ready=False
    ) as controller:
        with cluster.failing(faults.SERVER_ERROR, "list", "trainjobs"):
            await controller.advance(20)
            assert cluster.pod_names() == [MASTER]
        await controller.advance(10)
        assert len(cluster.pods("late")) == 1


async def test_a_reused_object_needs_no_quota_and_is_left_as_it_is(cluster):
    job = v1_job("MPIJob", "mpi", {"Launcher": 1, "Worker": 1})
    job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["serviceAccountName"] = "mine"
    account = cluster.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "mine", "namespace": "default"}}
    )
    with cluster.refuse_creates("serviceaccounts"):
        async with running_controller(cluster, kinds=[KINDS["MPIJob"]]) as controller:
            cluster.create(job)
            await controller.settle()
    assert (len(cluster.pods()), cluster.list("serviceaccounts")) == (2, [account])


async def test_jobs_that_wait_for_quota_do_not_slow_another_jobs_retry(cluster, controller):
    with cluster.refuse_creates("services"):
        for number in range(200):
            cluster.create(pytorch_job(f"blocked-{number}", workers=0))
        await controller.advance(3)
        cluster.inject(faults.LOST_REQUEST, "create", "pods", MASTER)
        cluster.create(pytorch_job(workers=0))
        await controller.advance(1)
        assert cluster.pod_names("mnist") == [MASTER]


def lose_a_pod_unseen(cluster):
    cluster.stall_watches("pods")
    cluster.delete("pods", MASTER, grace=0)
    cluster.compact()
    cluster.cut_watches("pods")


def crash_with_a_long_log(cluster):
    cluster.finish_pod(MASTER, 1, log=TRACEBACK * 100)


@pytest.mark.parametrize(("mishap", "asked"), [(lose_a_pod_unseen, "pods"), (crash_with_a_long_log, "pods/log")])
async def test_a_decision_that_cannot_be_stored_is_retried_without_asking_again(
    cluster, controller, run, mishap, asked
):
    await run(pytorch_job(restart_policy="OnFailure", settings={"restart-scope": "job"}))
    with cluster.failing(faults.SERVER_ERROR, "write", "jobs/status"):
        mishap(cluster)
        await controller.advance(60)
        assert cluster.count_requests("get", asked) == 1
    await controller.advance(20)
    assert cluster.ledger("mnist")["attempt"] == 1


async def test_an_autoscaler_that_cannot_be_created_does_not_delay_a_suspension(cluster, controller):
    elastic = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 3, "metrics": [{"type": "Resource"}]}}
    with cluster.failing(faults.SERVER_ERROR, "create", "horizontalpodautoscalers"):
        cluster.create(pytorch_job(master=False, spec=elastic))
        await controller.advance(3)
        assert (cluster.conditions("mnist"), len(cluster.pods())) == (["Created"], 2)
        cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": True}}})
        await controller.advance(1)
        assert cluster.pods() == []
