"""Which kinds and namespaces the operator serves."""

from tests.engine.trainings import PODS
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
