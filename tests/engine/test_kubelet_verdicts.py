"""What the kubelet does to a pod is never taken for the training's own outcome, for any kind or restart scope."""

import pytest

from tests.support.fake import faults

WITH_LIMIT = {"volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}]}


def spending(job):
    return job.outcome, job.retries, job.disruptions


@pytest.mark.parametrize("exit_code", [0, 1])
@pytest.mark.parametrize("stop", ["shut_down_under", "evict_pod_under_pressure"])
async def test_pods_that_the_kubelet_stops_are_replaced_whatever_they_exit_with(
    cluster, controller, any_job, stop, exit_code
):
    cluster.inject_sidecar()
    await any_job.start(controller, size=2, max_disruptions=0)
    before = any_job.uids
    for pod in cluster.pods():
        getattr(cluster, stop)(pod, exit_code)
    await controller.advance(10)
    assert (any_job.outcome, any_job.uids & before, len(any_job.live_pods)) == (None, set(), 2)
    assert list(any_job.ledger["restarts"]) == ["Disruption"]


@pytest.mark.parametrize("reason", ["UnexpectedAdmissionError", "OutOfnvidia.com/gpu", "Evicted"])
async def test_a_pod_that_its_node_rejects_is_a_disruption(cluster, controller, any_job, reason):
    any_job.submit(policy="Never", max_disruptions=1)
    await controller.settle()
    cluster.reject_pod(any_job.pod(1), reason)
    await controller.settle()
    first = any_job.incident["first"]
    assert (spending(any_job), first["cause"], first["reason"]) == ((None, 0, 1), "Disruption", reason)
    assert len(any_job.live_pods) == 3


@pytest.mark.parametrize("exit_code", [0, 1])
async def test_a_pod_over_its_storage_limit_has_failed_and_pays_for_it(cluster, controller, any_job, exit_code):
    await any_job.start(controller, pod_spec=WITH_LIMIT, max_disruptions=5)
    cluster.evict_pod_for_storage(any_job.pod(0), exit_code)
    await controller.advance(5)
    assert spending(any_job) == (None, 1, 0)
    assert "(Evicted): Pod ephemeral local storage" in any_job.incident["summary"]


@pytest.mark.parametrize("any_job", [("JAXJob", "pod"), ("TrainJob", "job")], indirect=True, ids="-".join)
@pytest.mark.parametrize(
    ("pod_spec", "fault", "reads"),
    [({}, None, 0), (WITH_LIMIT, None, 1), (WITH_LIMIT, faults.FORBIDDEN, 1)],
    ids=["no limit", "a limit", "Events cannot be read"],
)
async def test_a_true_success_costs_one_read_of_events_at_most(cluster, controller, any_job, pod_spec, fault, reads):
    await any_job.start(controller, size=20, pod_spec=pod_spec)
    stranger = any_job.pod(0)
    stranger["metadata"]["uid"] = "an earlier pod of this name"
    cluster.kubelet.record_warning(stranger, "Evicted", "over its limit")
    cluster.forget_requests()
    with cluster.failing(fault, "list", "events"):
        cluster.finish_pods()
        await controller.settle()
    assert (any_job.outcome, cluster.count_requests("list", "events")) == ("Succeeded", reads)


@pytest.mark.parametrize("any_job", [("JAXJob", "pod"), ("TrainJob", "job")], indirect=True, ids="-".join)
async def test_a_verdict_waits_a_minute_for_events_that_cannot_be_read(cluster, controller, any_job):
    await any_job.start(controller, size=1, pod_spec=WITH_LIMIT)
    with cluster.failing(faults.SERVER_ERROR, "list", "events"):
        cluster.evict_pod_for_storage(any_job.pod(0), 0)
        await controller.advance(50)
    await any_job.start_pods(controller)
    await controller.advance(10)
    assert spending(any_job) == (None, 1, 0)

    await any_job.start_pods(controller)
    with cluster.failing(faults.SERVER_ERROR, "list", "events"):
        cluster.finish_pods()
        await controller.advance(80)
        assert any_job.outcome == "Succeeded"


async def test_the_storage_limit_of_an_init_container_counts_too(cluster, controller, any_job):
    limited = {"name": "fetch", "image": "fetch", "resources": {"limits": {"ephemeral-storage": "1Mi"}}}
    await any_job.start(controller, size=1, pod_spec={"initContainers": [limited]})
    cluster.evict_pod_for_storage(any_job.pod(0), 0)
    await controller.advance(5)
    assert spending(any_job) == (None, 1, 0)


async def test_a_reboot_during_an_init_container_is_a_disruption(cluster, controller, any_job):
    any_job.submit(
        policy="Never", max_disruptions=1, pod_spec={"initContainers": [{"name": "fetch", "image": "fetch"}]}
    )
    await controller.settle()
    cluster.start_init_containers(any_job.pod(0))
    cluster.finish_pod(any_job.pod(0), 255, container="fetch", reason="Unknown")
    await controller.advance(5)
    assert spending(any_job) == (None, 0, 1)


@pytest.mark.parametrize("any_job", [("PyTorchJob", "pod")], indirect=True, ids="-".join)
@pytest.mark.parametrize(("free", "outcome"), [(1, None), (0, "Failed")])
async def test_a_restart_in_place_after_a_reboot_is_free_while_disruptions_are(controller, any_job, free, outcome):
    await any_job.start(controller, policy="OnFailure", retries=1, max_disruptions=free)
    any_job.crash(1, 255, reason="Unknown")
    await controller.advance(30)
    assert any_job.outcome == outcome
