"""A TrainJob under Kueue, whose writes are replayed: it keeps its original spec, and stays within its reservation."""

import pytest

from tests.support.jobs import train_job
from tests.support.virtual_time import on_virtual_time
from tests.trainjob.manifests import container_of, describe, mpi_runtime, patch, role, runtime, trainer
from tests.trainjob.scenario import Scenario, running

KUEUE = "kueue.x-k8s.io/manager"
SNAPSHOT = "mnist-runtime-snapshot"
FAILED = ("Failed", "InvalidSpec")
TWO_GPUS = {"limits": {"nvidia.com/gpu": 2}}
ONE_CPU = {"requests": {"cpu": 1}}


def torch(nodes=2, resources=TWO_GPUS, *others, **pod):
    return runtime(
        trainer(container={"resources": resources}, pod=pod), *others, policy={"numNodes": nodes, "torch": {}}
    )


def in_queue(**asked):
    """A job as Kueue's webhook leaves it."""
    empty = {"manager": KUEUE, "trainingRuntimeSpec": {"template": {"spec": {}}}}
    body = train_job(trainer=asked, suspend=True, runtime_patches=[empty])
    body["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    return body


async def admit(job):
    await job.edit(runtimePatches=[patch(manager=KUEUE, nodeSelector={"flavor": "a"})])
    await job.edit(suspend=False)


async def evict(job):
    await job.edit(suspend=True)
    await job.wait(60)
    await job.edit(runtimePatches=[{"manager": KUEUE}])


async def change_runtime(job, new):
    job.cluster.patch("trainingruntimes", "torch", {"spec": new["spec"]})
    await job.wait()


OWN_FAULTS = {
    "the runtime's gpus": (
        torch(),
        {"resourcesPerNode": ONE_CPU},
        "2 nvidia.com/gpu where Kueue reserves 0; list every",
    ),
    "the runtime's request above the job's limit": (
        torch(2, {"requests": {"memory": "2Gi"}}),
        {"resourcesPerNode": {"limits": {"memory": "1Gi"}}},
        "2Gi memory where Kueue reserves 1Gi",
    ),
    "the gpus of mpi's workers": (
        mpi_runtime(runLauncherAsNode=True, workers=role(container={"resources": TWO_GPUS})),
        {"numNodes": 2, "resourcesPerNode": ONE_CPU},
        "role 'node' requests 2 nvidia.com/gpu",
    ),
    "the number of mpi's workers": (mpi_runtime(nodes=4), {}, "spec.trainer.numNodes: set it to 4"),
}


@pytest.mark.parametrize(("base", "asked", "words"), OWN_FAULTS.values(), ids=OWN_FAULTS)
@on_virtual_time
async def test_a_job_that_kueue_would_undercount_fails_without_waiting_for_its_turn(base, asked, words):
    async with Scenario(base, in_queue(**asked)).operator() as job:
        assert (job.conditions()[-1], job.places()) == (FAILED, [])
        assert words in job.message()
    assert not describe(base, trainer=asked).problems


FITTING = {
    "no resources of its own": (torch(), torch(), {}),
    "empty resources": (torch(), torch(), {"resourcesPerNode": {"limits": {}}}),
    "all resources listed": (torch(), torch(), {"resourcesPerNode": TWO_GPUS | ONE_CPU}),
    "a runtime that has grown": (torch(), torch(4, TWO_GPUS | ONE_CPU), {}),
    "a size of its own": (torch(4), torch(1), {"numNodes": 2}),
    "mpi workers that keep the runtime's resources": (
        *[mpi_runtime(workers=role(container={"resources": TWO_GPUS}))] * 2,
        {"numNodes": 2, "resourcesPerNode": ONE_CPU},
    ),
}


@pytest.mark.parametrize(("base", "later", "asked"), FITTING.values(), ids=FITTING)
@on_virtual_time
async def test_a_job_within_its_reservation_starts(base, later, asked):
    async with Scenario(base, in_queue(**asked)).operator() as job:
        await change_runtime(job, later)
        await admit(job)
        assert (job.conditions(), job.places()) == ([], ["node-0-0", "node-0-1"])


CLAIMS = [{"name": "gpus", "resourceClaimTemplateName": "eight"}]
EDITS = {
    "fewer nodes": (torch(), torch(1), "role 'node' has 2 pods, but Kueue reserves quota for 1"),
    "fewer gpus": (torch(), torch(2, {"limits": {"nvidia.com/gpu": 1}}), "2 nvidia.com/gpu where Kueue reserves 1"),
    "a role less": (
        torch(2, TWO_GPUS, role("extra")),
        torch(),
        "role 'extra' has 1 pod, but Kueue reserves quota for 0",
    ),
    "a claim less": (torch(resourceClaims=CLAIMS), torch(), "a resource claim that Kueue does not count"),
}


@pytest.mark.parametrize("labelled", [True, False], ids=["queue label", "no queue label"])
@pytest.mark.parametrize(("base", "later", "words"), EDITS.values(), ids=EDITS)
@on_virtual_time
async def test_a_job_whose_runtime_shrank_in_the_queue_fails_on_admission(base, later, words, labelled):
    body = in_queue()
    if not labelled:
        del body["metadata"]["labels"]
    async with Scenario(base, body).operator() as job:
        await change_runtime(job, later)
        assert job.conditions() == [("Suspended", "Suspended")]
        await admit(job)
        assert job.conditions()[-1] == FAILED
        assert words in job.message()
        assert job.cluster.count_requests("create", "pods") == 0


@on_virtual_time
async def test_a_running_job_outlives_an_edit_and_after_an_eviction_waits_until_it_fits():
    async with Scenario(torch(), in_queue()).operator() as job:
        await admit(job)
        await job.start()
        await change_runtime(job, torch(1))
        job.cluster.delete("pods", job.pods()["node-0-1"])
        await job.wait(60)
        assert (job.conditions(), job.places()) == ([], ["node-0-0", "node-0-1"])

        await evict(job)
        await admit(job)
    async with job.operator():
        await job.wait(700)
        waiting = job.status()["shunter"]["waiting"]
        assert (job.conditions(), job.places(), waiting["reason"]) == ([], [], "ExceedsReservation")
        assert f"delete ConfigMap {SNAPSHOT}" in waiting["message"]

        job.cluster.delete("configmaps", SNAPSHOT)
        await job.wait(60)
        assert job.places() == ["node-0-0"]


@on_virtual_time
async def test_an_admitted_job_waits_while_its_runtime_is_gone():
    async with Scenario(torch(), in_queue()).operator() as job:
        job.cluster.delete("trainingruntimes", "torch")
        await job.wait()
        await admit(job)
        assert (job.places(), job.status()["shunter"]["waiting"]["reason"]) == ([], "ExceedsReservation")
        job.cluster.create(torch())
        await job.wait()
        assert job.places() == ["node-0-0", "node-0-1"]


@on_virtual_time
async def test_a_queue_label_that_kueue_does_not_act_on_changes_nothing():
    body = train_job(trainer={"resourcesPerNode": ONE_CPU, "args": []})
    body["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    async with Scenario(torch(), body).operator() as job:
        assert job.pod("node-0-1")["spec"]["containers"][0]["args"] == []


def test_empty_args_clear_the_runtimes_only_outside_a_queue():
    base = runtime(trainer(container={"args": ["--default"]}))
    assert container_of(describe(base, in_queue(args=[])))["args"] == ["--default"]
    assert container_of(describe(base, trainer={"args": []}))["args"] == []


def frozen_parts(amount, path):
    variable = {"name": "MEMORY", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": amount}}}
    return {
        "trainer": {"env": [variable], "resourcesPerNode": {"limits": {"ephemeral-storage": amount}}},
        "runtimePatches": [patch(volumes=[{"name": "data", "hostPath": {"path": path}}])],
    }


@on_virtual_time
async def test_an_edit_that_the_crd_cannot_refuse_has_no_effect_and_is_reported():
    async with running(runtime(), **frozen_parts("1024Mi", "/a")) as job:
        before = job.pod("node-0-0")["spec"]
        await job.edit(**frozen_parts("1Gi", "/a"))
        assert not job.status()["shunter"].get("problems")

        await job.edit(suspend=True)
        await job.edit(**frozen_parts("2Gi", "/b"))
        await job.wait(60)
        await job.edit(suspend=False)
        assert job.pod("node-0-0")["spec"] == before
        fields = [problem.partition(":")[0].rpartition(".")[2] for problem in job.status()["shunter"]["problems"]]
        assert fields == ["resourcesPerNode", "env", "volumes"]


@on_virtual_time
async def test_a_job_that_has_not_started_is_not_failed_for_such_an_edit():
    async with running(runtime(), suspend=True, **frozen_parts("1Gi", "/a")) as job:
        await job.edit(suspend=False, **frozen_parts("1Gi", "/b"))
        assert {"name": "data", "hostPath": {"path": "/a"}} in job.pod("node-0-0")["spec"]["volumes"]
        assert "TrainJobFailedValidation" in job.cluster.event_reasons("mnist")


@pytest.mark.parametrize("stored", [None, "[not json"], ids=["of an earlier release", "damaged"])
@on_virtual_time
async def test_a_snapshot_without_the_original_spec_still_serves(stored):
    async with running(torch(), suspend=True, trainer={"resourcesPerNode": ONE_CPU}) as job:
        job.cluster.patch("configmaps", SNAPSHOT, {"data": {"originalSpec": stored}})
        await change_runtime(job, torch(1))
        await job.edit(suspend=False)
        assert job.pod("node-0-1")["spec"]["containers"][0]["resources"] == TWO_GPUS | ONE_CPU
