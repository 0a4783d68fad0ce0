"""The order of a job's first writes."""

from itertools import groupby

from tests.support.fake.faults import Fault
from tests.support.jobs import pytorch_job, train_job, training_runtime

WORKER_SERVICES = {"worker-services": "true"}


def runs_of_writes(cluster):
    written = (call.subresource or call.resource.plural for call in cluster.requests("write"))
    return [(what, len(list(run))) for what, run in groupby(written)]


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


async def test_a_stream_of_new_jobs_delays_no_status_and_hides_no_suspension(cluster, controller):
    cluster.create(pytorch_job())
    for number in range(20):
        cluster.create(pytorch_job(f"other-{number}", workers=0))
        await controller.advance(0.01)
        if number == 10:
            assert cluster.ledger("mnist")["phase"] == "Waiting"
            cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"suspend": True}}})
    assert (cluster.ledger("mnist")["phase"], cluster.pods("mnist")) == ("Suspended", [])
