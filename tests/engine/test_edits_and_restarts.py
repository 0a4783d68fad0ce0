"""An edit does not reach running pods, and a requested restart brings it to them."""

import pytest

from shunter.controller.api.owned_objects import DIGEST_ANNOTATION
from shunter.controller.api.restart_request import restart_request
from tests.engine.trainings import MASTER, PODS, WORKER_1, PyTorchTraining
from tests.support.jobs import IMAGE, pytorch_job


def edit_worker(cluster, **container):
    template = {"spec": {"containers": [{"name": "pytorch", "image": IMAGE, **container}]}}
    cluster.patch("jobs", "mnist", {"spec": {"pytorchReplicaSpecs": {"Worker": {"template": template}}}})


def outdated(cluster):
    return cluster.ledger("mnist").get("outdatedPods", 0)


async def test_a_restart_gives_any_job_new_pods_once_and_is_no_failure(cluster, controller, any_job):
    await any_job.start(controller, retries=0)
    before = any_job.uids
    any_job.request_restart()
    await controller.settle()
    await any_job.start_pods(controller)
    after = any_job.uids
    await controller.advance(30)

    ledger = any_job.ledger
    assert (len(after - before), any_job.uids) == (3, after)
    assert (ledger["phase"], ledger["attempt"]) == ("Running", 1)
    assert not ledger.keys() & {"incidents", "retries", "restarts", "disruptions"}
    assert [each.get("end", {}).get("reason") for each in ledger["usage"]["attempts"]] == ["Restarted", None]
    assert "restarting" not in ledger["usage"].get("seconds", {})
    assert cluster.event_reasons().count("RestartRequested") == 1
    assert [event["reason"] for event in cluster.events("mnist") if event["type"] == "Warning"] == []


async def test_no_pod_is_deleted_before_the_restart_is_stored_or_created_while_an_old_one_runs(
    cluster, controller, training
):
    await training.start(controller, restart_grace="1s")
    before, cluster.kubelet.stop_seconds = training.uids, 20
    attempts_at_deletion = []

    def note(change):
        if change.resource.kind == "Pod" and "deletionTimestamp" in change.body["metadata"]:
            attempts_at_deletion.append(training.ledger.get("attempt"))

    cluster.store.listeners.append(note)
    training.request_restart()
    await controller.advance(10)
    assert training.uids == before
    assert {pod["metadata"]["deletionGracePeriodSeconds"] for pod in cluster.pods("mnist")} == {30}
    assert set(attempts_at_deletion) == {1}


async def test_a_copy_of_a_restarted_job_does_not_restart(cluster, controller, run):
    job = pytorch_job()
    job["metadata"]["annotations"] = restart_request("another-uid", 0)
    await run(job)
    assert "attempt" not in cluster.ledger("mnist")


async def test_an_edit_is_announced_once_and_a_restart_applies_it(cluster, controller):
    training = PyTorchTraining(cluster)
    await training.start(controller)
    edit_worker(cluster, args=["--lr", "0.1"])
    await controller.advance(700)
    (event,) = cluster.events("mnist", "PodsOutdated")
    assert (outdated(cluster), event["type"], event.get("count", 1)) == (2, "Warning", 1)

    training.crash(2)
    await controller.settle()
    await training.start_pods(controller)
    assert outdated(cluster) == 1

    training.request_restart()
    await controller.settle()
    await training.start_pods(controller)
    arguments = [cluster.get("pods", name)["spec"]["containers"][0].get("args") for name in PODS]
    assert (outdated(cluster), arguments) == (0, [None, ["--lr", "0.1"], ["--lr", "0.1"]])


ELASTIC = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 4}}
SCALE_UP = {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}}}}


@pytest.mark.parametrize(
    ("spec", "patch", "pods"),
    [
        ({}, {"spec": {"nprocPerNode": "2"}}, 3),
        ({}, {"metadata": {"annotations": {"shunter.dev/restart-scope": "job"}}}, 3),
        ({}, SCALE_UP, 3),
        (ELASTIC, SCALE_UP, 0),
        ({}, {"spec": {"runPolicy": {"backoffLimit": 9}}}, 0),
        ({}, {"metadata": {"annotations": {"shunter.dev/max-restarts": "9"}}}, 0),
    ],
)
async def test_only_an_edit_that_pods_are_made_from_leaves_them_outdated(cluster, controller, run, spec, patch, pods):
    await run(pytorch_job(spec=spec))
    cluster.patch("jobs", "mnist", patch)
    await controller.settle()
    assert outdated(cluster) == pods


async def test_undoing_an_edit_or_respelling_the_spec_leaves_no_pod_outdated(cluster, controller, run):
    await run(pytorch_job())
    for container, pods in (({"args": ["a"]}, 2), ({"resources": {}}, 0)):
        edit_worker(cluster, **container)
        await controller.settle()
        assert outdated(cluster) == pods


async def test_the_digest_is_the_one_that_running_pods_have(cluster, controller, run):
    """If it changed, an upgrade would tell every running job that it had been edited."""
    await run(pytorch_job())
    digests = [cluster.get("pods", name)["metadata"]["annotations"][DIGEST_ANNOTATION] for name in (MASTER, WORKER_1)]
    assert digests == ["7f4dd90e7cc2bcfe"] * 2
