"""Which kinds and namespaces the operator serves."""

import pytest
from structlog.testing import capture_logs

from shunter.controller.config import LeaderElection
from shunter.controller.kinds.registry import KINDS
from tests.engine.trainings import PODS
from tests.support.fake import faults
from tests.support.fake.catalog import PYTORCH_JOBS
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job, v1_job


async def test_a_kind_whose_crd_appears_later_is_picked_up(cluster):
    cluster.server.resources.remove(PYTORCH_JOBS)
    async with running_controller(cluster) as controller:
        await controller.settle()
        assert controller.metric("shunter_kind_enabled", kind="PyTorchJob") == 0
        cluster.install(PYTORCH_JOBS)
        cluster.create(pytorch_job())
        await controller.advance(10)
    assert cluster.pod_names() == PODS


async def test_a_kind_whose_crd_would_prune_our_status_is_off_until_upgraded_and_the_others_run(cluster):
    cluster.prune_our_status("pytorchjobs")
    cluster.create(pytorch_job())
    cluster.create(v1_job("JAXJob", "jax", {"Worker": 1}))
    async with running_controller(cluster) as controller:
        await controller.advance(10)
        assert (cluster.pod_names(), cluster.status("mnist")) == (["jax-worker-0"], {})
        cluster.server.pruning.clear()
        await controller.advance(10)
    assert cluster.pod_names("mnist") == PODS


async def test_a_crd_that_is_downgraded_under_a_running_job_costs_no_pod(cluster, controller, run):
    await run(pytorch_job(clean_pod_policy="All"))
    cluster.prune_our_status("pytorchjobs")
    cluster.finish_pods()
    await controller.advance(30)
    assert cluster.pod_names() == PODS
    cluster.server.pruning.clear()
    await controller.advance(10)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == ("Succeeded", [])


async def test_an_operator_limited_to_namespaces_neither_reads_nor_writes_elsewhere(cluster):
    for namespace in "abc":
        cluster.create(pytorch_job(namespace=namespace))
    async with running_controller(cluster, namespaces=["a", "b"]) as controller:
        await controller.settle()
    assert {pod["metadata"]["namespace"] for pod in cluster.pods()} == {"a", "b"}
    assert {call.namespace for call in cluster.requests() if call.resource.namespaced} == {"a", "b"}


def election(identity):
    return {"client": identity, "leader_election": LeaderElection("default", "lease", identity=identity)}


def watched(cluster):
    return {watch.resource.plural for watch in cluster.server.watches}


async def test_the_informers_of_a_removed_kind_stop_and_start_again_when_it_returns(cluster, controller, run):
    await run(pytorch_job())
    assert {"pytorchjobs", "horizontalpodautoscalers", "pods"} <= watched(cluster)
    cluster.cut_watches("pytorchjobs")
    cluster.server.resources.remove(PYTORCH_JOBS)
    await controller.advance(10)
    assert [controller.metric("shunter_kind_enabled", kind=kind) for kind in ("PyTorchJob", "TrainJob")] == [0, 1]
    assert {"pytorchjobs", "horizontalpodautoscalers", "pods"} & watched(cluster) == {"pods"}
    assert len(controller.operator.memories) == 0

    cluster.install(PYTORCH_JOBS)
    cluster.finish_pods()
    await controller.advance(10)
    assert cluster.outcome("mnist") == "Succeeded"


@pytest.mark.parametrize("fault", [faults.SERVER_ERROR, faults.Fault(delay=1000)], ids=["fails", "hangs"])
@pytest.mark.parametrize("lists_that_work", [0, 1], ids=["the probe", "the informer"])
async def test_a_kind_whose_list_does_not_come_is_reported_once_and_holds_up_no_other(cluster, fault, lists_that_work):
    def spoil(call):
        is_late = cluster.count_requests("list", "tfjobs") > lists_that_work
        return fault if is_late and call.matches("list", "tfjobs") else None

    cluster.server.fault_sources.append(spoil)
    cluster.create(pytorch_job())
    cluster.create(v1_job("TFJob", "tf", {"Worker": 1}))
    async with running_controller(cluster, wait_ready=False) as controller:
        with capture_logs() as logs:
            await controller.advance(1)
            assert (cluster.pod_names(), controller.metric("shunter_kind_enabled", kind="TFJob")) == (PODS, 0)
            await controller.advance(300)
        reports = [(line["event"], line["kind"]) for line in logs if line["event"].startswith("kind_not")]
        assert reports == [("kind_not_checked", "TFJob"), *[("kind_not_started", "TFJob")] * lists_that_work]
        assert controller.operator.health.readiness_problems() == []
        cluster.server.fault_sources.remove(spoil)
        await controller.advance(200)
    assert cluster.pod_names("tf") == ["tf-worker-0"]


async def test_a_new_leader_runs_each_kind_once_it_has_listed_again_or_after_a_minute(cluster):
    async with running_controller(cluster, **election("first")) as first:
        await first.settle()
        async with running_controller(cluster, **election("second")) as second:
            await second.advance(10)
            with cluster.failing(faults.SERVER_ERROR, "list", "tfjobs"):
                await first.stop()
                cluster.create(pytorch_job())
                cluster.create(v1_job("TFJob", "tf", {"Worker": 1}))
                await second.advance(3)
                assert cluster.pod_names() == PODS
                await second.advance(60)
                assert cluster.pod_names("tf") == ["tf-worker-0"]


@pytest.mark.parametrize("resource", ["tfjobs", "clustertrainingruntimes", "horizontalpodautoscalers"])
@pytest.mark.parametrize(("seconds_before", "seconds_after"), [(10, 3), (0, 8)], ids=["earlier", "at that moment"])
async def test_a_removed_resource_does_not_slow_the_next_hand_over(cluster, resource, seconds_before, seconds_after):
    async with running_controller(cluster, **election("first")) as first:
        await first.settle()
        async with running_controller(cluster, **election("second")) as second:
            await second.advance(10)
            cluster.server.resources[:] = [each for each in cluster.server.resources if each.plural != resource]
            cluster.cut_watches(resource)
            await second.advance(seconds_before)
            await first.stop()
            cluster.create(pytorch_job())
            await second.advance(seconds_after)
            assert cluster.pod_names() == PODS
            off = {kind for kind in KINDS if not second.metric("shunter_kind_enabled", kind=kind)}
            assert off == ({"TFJob"} if resource == "tfjobs" else set())


async def test_no_list_at_the_start_makes_the_server_search_by_a_field(cluster):
    transport, queries = cluster.transport(), []
    send = transport.send
    transport.send = lambda request: queries.append(request.query) or send(request)
    cluster.transport = lambda _client: transport
    async with running_controller(cluster):
        lists = [query for query in queries if "limit" in query]
        assert {"limit": "1"} in lists
        assert not [query for query in lists if "fieldSelector" in query]


async def test_an_owner_of_our_kinds_name_in_another_group_is_not_taken_for_our_job(cluster, controller, run):
    await run(pytorch_job())
    stranger = {"apiVersion": "example.com/v1", "kind": "PyTorchJob", "name": "mnist", "uid": "x", "controller": True}
    pod = cluster.pod(PODS[0])
    before = controller.metric("shunter_sync_duration_seconds_count")
    metadata = {"name": "stranger", "labels": pod["metadata"]["labels"], "ownerReferences": [stranger]}
    cluster.create(pod | {"metadata": metadata})
    await controller.settle()
    assert controller.metric("shunter_sync_duration_seconds_count") == before


async def test_a_replica_that_can_list_nothing_is_not_ready_and_leaves_the_lease_to_another(cluster):
    cluster.server.fault_sources.append(
        lambda call: faults.LOST_REQUEST if (call.client, call.verb) == ("broken", "list") else None
    )
    cluster.create(pytorch_job())
    async with running_controller(cluster, wait_ready=False, **election("broken")) as broken:
        await broken.advance(5)
        async with running_controller(cluster, **election("healthy")) as healthy:
            await healthy.advance(5)
            assert (broken.operator.leading, cluster.pod_names()) == (False, PODS)
            assert broken.operator.health.readiness_problems() == ["caches: not filled yet"]


async def test_a_success_that_a_downgraded_crd_could_not_store_is_not_forgotten(cluster, controller, run):
    await run(pytorch_job(backoff_limit=0))
    cluster.prune_our_status("pytorchjobs")
    cluster.finish_pod(PODS[0])
    cluster.delete("pods", PODS[0])
    await controller.advance(20)
    cluster.server.pruning.clear()
    await controller.advance(10)
    assert cluster.outcome("mnist") == "Succeeded"
