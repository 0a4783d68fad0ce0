"""Creates that the server refuses, and objects that are in our way."""

from collections import Counter

import pytest

from shunter.informers.resources import PODS as POD_RESOURCE
from tests.engine.trainings import MASTER, PODS, WORKER_0, WORKER_1
from tests.support.fake import errors, faults
from tests.support.fake.cluster import QUOTA
from tests.support.fake.controller import running_controller
from tests.support.jobs import IMAGE, owner, pytorch_job

LABELS = {
    "training.kubeflow.org/operator-name": "pytorchjob-controller",
    "training.kubeflow.org/job-name": "mnist",
    "training.kubeflow.org/replica-type": "worker",
    "training.kubeflow.org/replica-index": "0",
}


def bare_pod(name, **metadata):
    spec = {"containers": [{"name": "pytorch", "image": IMAGE}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def controlled_by(body):
    identity = {"apiVersion": body["apiVersion"], "kind": body["kind"], "name": body["metadata"]["name"]}
    return [identity | {"uid": body["metadata"]["uid"], "controller": True}]


def waiting(cluster):
    return cluster.ledger("mnist").get("waiting", {}).get("message", "")


@pytest.mark.parametrize("resource", ["pods", "services"])
async def test_a_refused_create_shows_the_servers_reason_and_the_job_goes_on_later(
    cluster, controller, training, resource
):
    with cluster.refuse_creates(resource):
        training.submit(retries=0)
        await controller.advance(200)
        assert QUOTA in training.waiting
        assert cluster.count_requests("write", "jobs/status") <= 2
        assert [event["type"] for event in cluster.events() if QUOTA in event["message"]] == ["Warning"]
    await controller.advance(20)
    assert (len(training.uids), len(cluster.service_names())) == (3, 1)
    await training.start_pods(controller)
    assert (training.waiting, training.outcome, training.retries) == (None, None, 0)


async def test_creates_start_slowly(cluster, controller):
    cluster.create(pytorch_job(workers=40))
    await controller.settle()
    creates = (*cluster.requests("create", "pods"), *cluster.requests("create", "services"))
    assert list(Counter(call.at for call in creates).values()) == [1, 8, 16, 16, 1]


async def test_a_full_quota_costs_one_request_a_try_and_the_tries_thin_out(cluster, controller):
    with cluster.refuse_creates():
        cluster.create(pytorch_job(workers=100))
        await controller.advance(200)
    tries = Counter(call.at for call in cluster.requests("create", "pods"))
    assert set(tries.values()) == {1}
    assert 3 < len(tries) < 30


async def test_pods_that_a_quota_left_out_are_not_lost_pods(cluster, controller):
    with cluster.refuse_creates(above=4):
        cluster.create(pytorch_job(workers=9, backoff_limit=0))
        await controller.advance(30)
        assert len(cluster.pods()) == 4
    await controller.advance(20)
    assert (len(cluster.pods()), cluster.outcome("mnist")) == (10, None)


async def test_a_refused_create_does_not_hide_the_jobs_end(cluster, controller):
    with cluster.refuse_creates(above=1):
        cluster.create(pytorch_job())
        await controller.advance(200)
        cluster.finish_pod(MASTER)
        await controller.settle()
    assert (cluster.outcome("mnist"), waiting(cluster)) == ("Succeeded", "")


async def test_a_slow_request_for_one_job_does_not_delay_another(cluster, controller):
    with cluster.failing(faults.Fault(delay=25), "create", "pods", "slow-master-0"):
        cluster.create(pytorch_job("slow"))
        cluster.create(pytorch_job())
        await controller.advance(0.5)
        assert cluster.pod_names("mnist") == PODS


async def test_orphans_with_our_labels_are_adopted_and_keep_running(cluster, controller, run):
    await run(pytorch_job())
    uids = cluster.pod_uids()
    cluster.delete("jobs", "mnist", propagation="Orphan")
    await controller.settle()
    heir = cluster.create(pytorch_job())
    await controller.advance(10)
    assert cluster.pod_uids() == uids
    assert {owner(child)["uid"] for child in (*cluster.pods(), *cluster.list("services"))} == {heir["metadata"]["uid"]}
    assert (cluster.conditions("mnist"), waiting(cluster)) == (["Created", "Running"], "")


async def test_an_adopted_pod_that_was_a_replacement_is_replaced_again_when_it_fails(cluster, controller, run):
    await run(pytorch_job(restart_policy="ExitCode"))
    for _ in range(2):
        cluster.finish_pod(WORKER_0, 137)
        await controller.advance(10)
    cluster.delete("jobs", "mnist", propagation="Orphan")
    await controller.settle()
    await run(pytorch_job(restart_policy="ExitCode"))
    cluster.finish_pod(WORKER_0, 137)
    await controller.advance(10)
    assert (cluster.pod(WORKER_0)["status"]["phase"], cluster.ledger("mnist")["retries"]) == ("Pending", {"job": 1})


async def test_a_stale_job_adopts_nothing(cluster, controller, run):
    await run(pytorch_job())
    with cluster.hold_watch_events("jobs"):
        cluster.delete("jobs", "mnist", propagation="Orphan")
        await controller.advance(30)
    await controller.settle()
    assert [(pod["metadata"]["name"], owner(pod)) for pod in cluster.live_pods()] == [(name, None) for name in PODS]


@pytest.mark.parametrize("labelled", [True, False], ids=["of another owner", "without our labels"])
async def test_a_foreign_pod_in_our_way_is_reported_and_never_touched(cluster, controller, labelled):
    stranger = cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "stranger"}})
    metadata = {"labels": LABELS, "ownerReferences": controlled_by(stranger)} if labelled else {}
    foreign = cluster.create(bare_pod(WORKER_0, **metadata))
    cluster.create(pytorch_job())
    await controller.advance(200)
    assert WORKER_0 in waiting(cluster)
    assert "ErrResourceExists" in cluster.event_reasons()
    assert cluster.pod(WORKER_0) == foreign
    assert cluster.count_requests("create", "pods") < 60

    cluster.delete("pods", WORKER_0)
    await controller.advance(20)
    cluster.start_pods("mnist")
    await controller.settle()
    assert (cluster.pod_names("mnist"), waiting(cluster)) == (PODS, "")


async def test_a_pod_stripped_of_our_labels_does_not_burn_the_retry_budget(cluster, controller, run):
    await run(pytorch_job(backoff_limit=2))
    cluster.patch("pods", WORKER_0, {"metadata": {"labels": None}})
    await controller.advance(200)
    assert cluster.outcome("mnist") is None
    assert cluster.count_requests("create", "pods") < 60


@pytest.mark.parametrize("index", ["-1", "one", "", "9" * 30])
async def test_an_owned_pod_with_a_senseless_index_decides_nothing(cluster, controller, run, index):
    await run(pytorch_job(restart_policy="Never"))
    stray = cluster.create(bare_pod("stray"))
    labels = LABELS | {"training.kubeflow.org/replica-index": index}
    stray["metadata"] |= {"labels": labels, "ownerReferences": controlled_by(cluster.job("mnist"))}
    cluster.store.put(POD_RESOURCE, stray | {"status": {"phase": "Failed"}})
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running"]


async def test_a_job_that_another_operator_started_is_taken_over_without_touching_a_pod(cluster, controller, run):
    await run(pytorch_job(settings={"worker-services": "true"}))
    await controller.stop()
    cluster.patch("jobs", "mnist", {"metadata": {"annotations": None}})
    cluster.patch("jobs", "mnist", {"status": {"shunter": None}})
    before = cluster.status("mnist")
    async with running_controller(cluster) as successor:
        await successor.advance(60)
        assert cluster.requests("write", "pods") == cluster.requests("write", "services") == []
        assert before.items() <= cluster.status("mnist").items()
        cluster.finish_pod(WORKER_1)
        cluster.finish_pod(MASTER)
        await successor.settle()
    assert cluster.outcome("mnist") == "Succeeded"


async def test_jobs_of_one_name_in_two_namespaces_keep_apart(cluster, controller):
    for namespace in ("a", "b"):
        cluster.create(pytorch_job(namespace=namespace, clean_pod_policy="All"))
    await controller.settle()
    cluster.finish_pod(cluster.get("pods", MASTER, "a"))
    await controller.settle()
    assert [cluster.outcome("mnist", namespace) for namespace in "ab"] == ["Succeeded", None]
    assert [pod["metadata"]["namespace"] for pod in cluster.pods()] == ["b"] * 3


@pytest.mark.parametrize(
    "fault",
    [faults.SERVER_ERROR, faults.LOST_REQUEST, faults.FORBIDDEN],
    ids=["a dead webhook", "no answer", "forbidden"],
)
async def test_a_job_whose_creates_all_fail_gets_a_status_and_tries_ever_less_often(cluster, controller, fault):
    with cluster.failing(fault, "create", "pods"):
        cluster.create(pytorch_job())
        await controller.advance(1)
        assert cluster.conditions("mnist") == ["Created"]
        await controller.advance(200)
    assert cluster.count_requests("create", "pods") < 30


async def test_a_refusal_that_is_worded_differently_each_time_is_paced_too(cluster, controller):
    def refuse(resource, body):
        if resource == POD_RESOURCE:
            raise errors.forbidden(resource, body["metadata"]["name"], f"denied at {cluster.now()}")

    cluster.server.admission.append(refuse)
    cluster.create(pytorch_job())
    await controller.advance(200)
    assert "denied at" in waiting(cluster)
    assert cluster.count_requests("create", "pods") < 60
