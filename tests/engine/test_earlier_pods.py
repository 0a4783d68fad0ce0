"""A job meets pods of an earlier job of its name: orphaned, restored from a backup, or still stopping."""

import pytest

from tests.support.jobs import owner


def backed_up(body, *, status=False):
    """As a restore creates it: with no UID and no owner."""
    metadata = {
        key: value for key, value in body["metadata"].items() if key in ("name", "namespace", "labels", "annotations")
    }
    return {key: value for key, value in body.items() if key != "status" or status} | {"metadata": metadata}


async def after_one_failure(controller, job):
    await job.start(controller)
    job.crash(1)
    await controller.settle()
    await job.start_pods(controller)


def ranks(job):
    return sorted(job.rank_of(pod) for pod in job.cluster.live_pods())


async def test_orphans_are_adopted_keep_running_and_are_replaced_when_they_fail(cluster, controller, any_job):
    await after_one_failure(controller, any_job)
    uids = any_job.uids
    cluster.delete("jobs", "mnist", propagation="Orphan")
    await controller.settle()
    cluster.forget_requests()
    cluster.create(any_job.manifests()[-1])
    await controller.advance(10)
    assert (any_job.uids, ranks(any_job), any_job.ledger["phase"]) == (uids, [0, 1, 2], "Running")

    any_job.crash(1)
    await controller.advance(10)
    assert (ranks(any_job), any_job.retries, any_job.pod(1)["status"]["phase"]) == ([0, 1, 2], 1, "Pending")


@pytest.mark.parametrize("status", [False, True], ids=["without its status", "with it"])
@pytest.mark.parametrize("missing", [0, 1], ids=["all pods", "all but one"])
async def test_a_restored_job_takes_the_restored_pods(cluster, controller, any_job, status, missing):
    await after_one_failure(controller, any_job)
    pods, job = cluster.pods(), cluster.job("mnist")
    cluster.delete("jobs", "mnist")
    await controller.settle()
    restored = {cluster.create(backed_up(pod))["metadata"]["uid"] for pod in pods[missing:]}
    await controller.settle()
    cluster.create(backed_up(job, status=status))
    await controller.advance(20)
    assert (ranks(any_job), len(any_job.uids)) == ([0, 1, 2], 3)
    lost_one = status and missing
    assert restored <= any_job.uids or (lost_one and any_job.scope == "job")
    assert any_job.retries + any_job.disruptions == (status + lost_one)


async def test_a_pod_that_is_restored_after_its_job_does_not_stay_beside_its_successor(cluster, controller, training):
    await training.start(controller)
    pod = backed_up(training.pod(1))
    pod["metadata"]["name"] += "-restored"
    cluster.create(pod)
    await controller.advance(10)
    assert (ranks(training), "incidents" in training.ledger) == ([0, 1, 2], False)
    assert pod["metadata"]["name"] not in cluster.pod_names()


async def test_no_pod_starts_while_one_of_the_deleted_job_still_runs(cluster, controller, any_job):
    await any_job.start(controller)
    cluster.kubelet.dead_nodes.add("node-2")
    slow = any_job.pod(2)
    cluster.delete("jobs", "mnist")
    heir = cluster.create(any_job.manifests()[-1])
    await controller.advance(60)
    assert cluster.pod_names() == [slow["metadata"]["name"]]
    assert any_job.waiting == f"an earlier Pod {slow['metadata']['name']} is still being deleted"

    cluster.delete("pods", slow["metadata"]["name"], grace=0)
    await controller.advance(20)
    assert [owner(pod)["uid"] for pod in cluster.pods()] == [heir["metadata"]["uid"]] * 3
