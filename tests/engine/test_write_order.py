"""Pods first: which writes go before them, and which give way."""

import asyncio
from itertools import groupby

from shunter.controller.sync.rush import LULL_SECONDS, MAX_DELAY_SECONDS
from tests.support.fake.faults import Fault
from tests.support.jobs import pytorch_job, train_job, training_runtime

WORKER_SERVICES = {"worker-services": "true"}


def runs_of_writes(cluster):
    written = (call.subresource or call.resource.plural for call in cluster.requests("write"))
    return [(what, len(list(run))) for what, run in groupby(written)]


async def keep_submitting(cluster, seconds):
    """Leave no lull between jobs."""
    interval = LULL_SECONDS / 2
    for number in range(round(seconds / interval)):
        cluster.create(pytorch_job(f"rival-{number}", workers=0))
        await asyncio.sleep(interval)


async def test_a_start_writes_pods_then_services_then_one_status_and_one_event(cluster, controller):
    cluster.forget_requests()
    cluster.create(pytorch_job(workers=4, settings=WORKER_SERVICES))
    await controller.settle()
    runs = runs_of_writes(cluster)
    assert (runs[:2], sorted(runs[2:])) == ([("pods", 5), ("services", 5)], [("events", 1), ("status", 1)])


async def test_the_pods_that_a_quota_admits_get_their_services(cluster, controller):
    with cluster.refuse_creates(above=2):
        cluster.create(pytorch_job(workers=4, settings=WORKER_SERVICES))
        await controller.advance(1)
        assert cluster.service_names() == cluster.pod_names() == ["mnist-master-0", "mnist-worker-0"]


async def test_a_train_jobs_service_is_written_beside_its_snapshot_and_before_its_pods(cluster, controller):
    cluster.create(training_runtime())
    await controller.settle()
    with cluster.failing(Fault(delay=1), "create", "configmaps"):
        cluster.create(train_job())
        await controller.advance(0.5)
        assert (cluster.service_names(), cluster.pod_names()) == (["mnist"], [])
        await controller.advance(1)
        assert len(cluster.pods()) == 3


async def test_a_first_status_and_its_event_wait_for_a_lull_in_other_jobs_pods(cluster, controller):
    await keep_submitting(cluster, 1)
    assert {what for what, _ in runs_of_writes(cluster)} == {"pods", "services"}

    await controller.advance(3 * LULL_SECONDS)
    assert all(job["status"]["shunter"]["phase"] == "Waiting" for job in cluster.list("pytorchjobs"))
    assert cluster.event_reasons("rival-0") == ["SuccessfulCreatePod"]


async def test_a_rush_that_never_ends_holds_back_no_status_for_long(cluster, controller):
    await keep_submitting(cluster, MAX_DELAY_SECONDS + 3 * LULL_SECONDS)
    assert cluster.ledger("rival-0")["phase"] == "Waiting"
    assert cluster.event_reasons("rival-0") == ["SuccessfulCreatePod"]
    assert "status" not in cluster.job("rival-100")
