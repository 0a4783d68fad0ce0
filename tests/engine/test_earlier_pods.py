"""A job meets pods of an earlier job of its name: orphaned, restored from a backup, or still stopping."""

import pytest

from shunter.controller.api.options import Options
from tests.support.fake.controller import running_controller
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
    await controller.advance(50)
    assert any_job.waiting == f"an earlier Pod {slow['metadata']['name']} is still being deleted"
    await controller.advance(20)
    assert (cluster.pod_names(), any_job.ledger["waiting"]["reason"]) == (
        [slow["metadata"]["name"]],
        "StuckTerminating",
    )

    cluster.delete("pods", slow["metadata"]["name"], grace=0)
    await controller.advance(20)
    assert [owner(pod)["uid"] for pod in cluster.pods()] == [heir["metadata"]["uid"]] * 3


async def orphan_and_create_again(controller, job, **options):
    job.cluster.delete("jobs", "mnist", propagation="Orphan")
    await controller.settle()
    job.cluster.create(job.manifests(**options)[-1])
    await controller.advance(20)


@pytest.mark.parametrize("any_job", [("TrainJob", "pod"), ("TrainJob", "job")], indirect=True, ids="-".join)
@pytest.mark.parametrize("exit_code", [0, 1])
async def test_the_orphans_of_a_run_that_is_over_do_not_decide_a_new_trainjob(cluster, controller, any_job, exit_code):
    await any_job.start(controller, policy="Never")
    cluster.finish_pods(exit_code=exit_code)
    await controller.settle()
    await orphan_and_create_again(controller, any_job, policy="Never")
    assert (any_job.outcome, ranks(any_job), len(cluster.pods())) == (None, [0, 1, 2], 6)


async def test_an_orphan_that_finished_early_is_not_run_again(cluster, controller, any_job):
    await any_job.start(controller)
    any_job.crash(2, 0)
    await controller.settle()
    uids = any_job.uids
    await orphan_and_create_again(controller, any_job)
    assert (any_job.uids, ranks(any_job)) == (uids, [0, 1])


async def test_an_orphan_beyond_the_new_size_goes_and_holds_up_no_recovery(cluster, controller, any_job):
    await any_job.start(controller, size=4)
    cluster.kubelet.dead_nodes.add("node-3")
    surplus = any_job.pod_name(3)
    await orphan_and_create_again(controller, any_job, size=3)
    assert "deletionTimestamp" in cluster.find("pods", surplus)["metadata"]

    any_job.crash(1)
    await controller.advance(10)
    assert (len(any_job.uids), any_job.pod(1)["status"]["phase"]) == (3, "Pending")


@pytest.mark.parametrize("any_job", [("TrainJob", "pod"), ("TrainJob", "job")], indirect=True, ids="-".join)
async def test_a_restored_pod_of_a_later_generation_does_not_displace_a_running_one(cluster, controller, any_job):
    await after_one_failure(controller, any_job)
    pod = backed_up(any_job.pod(1))
    cluster.delete("jobs", "mnist")
    await controller.settle()
    cluster.create(any_job.manifests()[-1])
    await any_job.start_pods(controller)
    running = any_job.uids
    cluster.create(pod)
    await controller.advance(30)
    assert (any_job.uids, ranks(any_job)) == (running, [0, 1, 2])


async def test_a_pod_of_the_deleted_job_is_forced_off_a_lost_node(cluster, any_job):
    async with running_controller(cluster, Options(force_delete_after=60)) as controller:
        await any_job.start(controller)
        cluster.lose_node("node-2")
        cluster.delete("jobs", "mnist")
        heir = cluster.create(any_job.manifests()[-1])
        await controller.advance(100)
    assert [owner(pod)["uid"] for pod in cluster.pods()] == [heir["metadata"]["uid"]] * 3
