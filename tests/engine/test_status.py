"""Conditions, counts, events and metrics of a PyTorchJob."""

from unittest.mock import ANY

import pytest

from shunter.controller.api.values import parse_time
from tests.engine.trainings import KILLED, MASTER, WORKER_0, WORKER_1
from tests.support.fake import faults
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job


def counts(cluster):
    statuses = cluster.status("mnist")["replicaStatuses"]
    return {role: {key: entry[key] for key in entry if key != "selector"} for role, entry in statuses.items()}


def counters(controller):
    labels = {"job_namespace": "default", "framework": "pytorch"}
    names = ("created", "successful", "failed", "restarted", "deleted")
    values = {name: controller.metric(f"training_operator_jobs_{name}_total", **labels) for name in names}
    return {name: value for name, value in values.items() if value}


async def test_a_normal_run_from_created_to_succeeded(cluster, controller):
    cluster.create(pytorch_job())
    await controller.settle()
    assert (cluster.conditions("mnist"), counts(cluster)) == (["Created"], {"Master": {}, "Worker": {}})

    cluster.start_pod(WORKER_0)
    await controller.settle()
    assert (cluster.conditions("mnist"), counts(cluster)) == (["Created"], {"Master": {}, "Worker": {"active": 1}})

    cluster.start_pods()
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running"]
    running = cluster.condition("mnist", "Running")

    cluster.finish_pod(MASTER)
    await controller.settle()
    status = cluster.status("mnist")
    ended = {"lastUpdateTime": status["completionTime"], "lastTransitionTime": status["completionTime"]}
    assert status["conditions"][1:] == [
        running | {"status": "False", "reason": "PyTorchJobRunning"},
        {"type": "Succeeded", "status": "True", "reason": "PyTorchJobSucceeded", "message": ANY, **ended},
    ]
    assert counts(cluster) == {"Master": {"succeeded": 1}, "Worker": {"succeeded": 2}}
    assert parse_time(status["startTime"]) < parse_time(status["completionTime"])
    assert status["replicaStatuses"]["Worker"]["selector"] == (
        "training.kubeflow.org/job-name=mnist,training.kubeflow.org/operator-name=pytorchjob-controller,"
        "training.kubeflow.org/replica-type=worker"
    )


async def test_running_is_absent_if_it_was_never_seen(cluster, controller):
    cluster.create(pytorch_job())
    await controller.settle()
    with cluster.hold_watch_events("pods"):
        cluster.finish_pods()
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Succeeded"]


async def test_finished_workers_do_not_end_a_job_that_has_a_master(cluster, controller, run):
    await run(pytorch_job())
    cluster.finish_pod(WORKER_0)
    cluster.finish_pod(WORKER_1)
    await controller.settle()
    assert (cluster.outcome("mnist"), counts(cluster)) == (None, {"Master": {"active": 1}, "Worker": {"succeeded": 2}})


async def test_without_a_master_every_worker_must_succeed(cluster, controller, run):
    await run(pytorch_job(master=False))
    cluster.finish_pod(WORKER_0)
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running"]
    cluster.finish_pod(WORKER_1)
    await controller.settle()
    assert cluster.outcome("mnist") == "Succeeded"


@pytest.mark.parametrize("policy", ["Never", "ExitCode"])
@pytest.mark.parametrize("exit_code", [1, KILLED])
async def test_success_wins_over_a_failure_seen_at_the_same_time(cluster, controller, run, policy, exit_code):
    await run(pytorch_job(restart_policy=policy))
    with cluster.hold_watch_events("pods"):
        cluster.finish_pod(WORKER_0, exit_code)
        cluster.finish_pod(MASTER)
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running=False", "Succeeded"]
    assert cluster.requests("write", "pods") == []


async def test_the_counts_of_a_failed_job_are_frozen_until_its_pods_are_gone(cluster, controller, run):
    await run(pytorch_job(restart_policy="Never"))
    cluster.finish_pod(WORKER_0, 1)
    await controller.settle()
    conditions = cluster.status("mnist")["conditions"]
    assert counts(cluster) == {"Master": {"active": 1}, "Worker": {"active": 1, "failed": 1}}
    cluster.finish_pods()
    await controller.settle()
    assert counts(cluster) == {"Master": {}, "Worker": {"failed": 1}}
    assert cluster.status("mnist")["conditions"] == conditions


async def test_created_is_written_even_if_no_pod_can_be(cluster, controller):
    with cluster.failing(faults.SERVER_ERROR, "create", "pods"):
        cluster.create(pytorch_job())
        await controller.advance(2)
        assert cluster.conditions("mnist") == ["Created"]


async def test_one_event_covers_a_start_and_one_a_clean_up(cluster, controller, run):
    await run(pytorch_job(workers=40, clean_pod_policy="All"))
    assert cluster.event_reasons() == ["SuccessfulCreatePod"]
    cluster.finish_pod(MASTER)
    await controller.settle()
    reasons = [reason for reason in cluster.event_reasons() if reason != "ExitedWithCode"]
    assert reasons == ["SuccessfulCreatePod", "PyTorchJobSucceeded", "SuccessfulDeletePod"]
    (event,) = cluster.events(reason="PyTorchJobSucceeded")
    assert (event["type"], event["source"]["component"]) == ("Normal", "pytorchjob-controller")
    involved = {"kind": "PyTorchJob", "name": "mnist", "uid": cluster.job("mnist")["metadata"]["uid"]}
    assert involved.items() <= event["involvedObject"].items()


async def test_a_failed_pod_gets_one_event_with_its_exit_code(cluster, controller, run):
    await run(pytorch_job(restart_policy="ExitCode"))
    cluster.finish_pod(WORKER_0, KILLED)
    await controller.settle()
    cluster.start_pods()
    await controller.settle()
    assert [cluster.event_reasons().count(reason) for reason in ("ExitedWithCode", "PyTorchJobRestarting")] == [1, 1]
    (exited,) = cluster.events(reason="ExitedWithCode")
    assert WORKER_0 in exited["message"]
    assert "137" in exited["message"]
    assert cluster.events(reason="PyTorchJobRestarting")[0]["type"] == "Warning"


@pytest.mark.parametrize(("policy", "type_"), [("Never", "Normal"), ("ExitCode", "Warning")])
async def test_the_failed_event_is_a_warning_only_for_a_permanent_exit_code(cluster, controller, run, policy, type_):
    await run(pytorch_job(restart_policy=policy))
    cluster.finish_pod(WORKER_0, 1)
    await controller.settle()
    assert [event["type"] for event in cluster.events(reason="PyTorchJobFailed")] == [type_]
    assert "PyTorchJobRestarting" not in cluster.event_reasons()


async def test_an_idle_operator_writes_nothing_whatever_state_its_jobs_are_in(cluster, controller, run):
    await run(pytorch_job("running"))
    await run(pytorch_job("suspended", suspend=True))
    await run(pytorch_job("invalid", restart_policy="Sometimes"))
    for name, exit_code in (("succeeded", 0), ("failed", 1)):
        await run(pytorch_job(name, restart_policy="Never"))
        cluster.finish_pod(f"{name}-master-0", exit_code)
    cluster.create(pytorch_job("pending"))
    await controller.advance(15)
    cluster.forget_requests()

    for name in cluster.names("jobs"):
        cluster.patch("jobs", name, {"metadata": {"labels": {"touched": "yes"}}})
    await controller.advance(1000)
    await controller.stop()
    async with running_controller(cluster) as successor:
        await successor.settle()
        assert counters(successor) == {}
    assert cluster.requests("write") == []


@pytest.mark.parametrize("fault", [faults.Fault(lands=False, status=409), faults.SERVER_ERROR], ids=["409", "500"])
async def test_metrics_and_events_count_a_transition_once_though_its_write_is_refused(cluster, controller, run, fault):
    async def with_a_refused_write(step):
        cluster.inject(fault, "write", "jobs/status")
        step()
        await controller.settle()
        await controller.settle()

    await with_a_refused_write(lambda: cluster.create(pytorch_job(restart_policy="ExitCode")))
    await with_a_refused_write(cluster.start_pods)
    await with_a_refused_write(lambda: cluster.finish_pod(WORKER_0, KILLED))
    await with_a_refused_write(cluster.finish_pods)
    assert counters(controller) == {"created": 1, "restarted": 1, "successful": 1}
    assert [cluster.event_reasons().count(f"PyTorchJob{what}") for what in ("Restarting", "Succeeded")] == [1, 1]


async def test_failures_by_a_limit_and_deletions_by_ttl_are_counted(cluster, controller, run):
    await run(pytorch_job(active_deadline_seconds=30, ttl_seconds_after_finished=30))
    await run(pytorch_job("deleted-by-hand"))
    cluster.delete("jobs", "deleted-by-hand")
    await controller.advance(100)
    assert counters(controller) == {"created": 2, "failed": 1, "deleted": 1}
