"""A TrainJob's PodGroup under KAI, and how long any PodGroup lives."""

import pytest

from shunter.controller.api.options import Options
from tests.support.fake import catalog
from tests.support.jobs import train_job
from tests.support.virtual_time import on_virtual_time
from tests.trainjob.manifests import describe, initializer, pod_of, role, runtime, trainer
from tests.trainjob.scenario import running

KAI = {"schedulerName": "kai-scheduler"}
GANGS = {
    "volcano": (runtime(gang={"volcano": {}}), catalog.VOLCANO_POD_GROUPS),
    "coscheduling": (runtime(gang={"coscheduling": {}}), catalog.COSCHEDULING_POD_GROUPS),
    "kai": (runtime(trainer(pod=KAI)), catalog.KAI_POD_GROUPS),
}


def pod_groups(job):
    return {each.resource: each.render() for each in job.dependent_objects if each.resource.kind == "PodGroup"}


def test_a_kai_gang_holds_the_roles_that_kai_places_together_and_the_others_get_its_queue():
    roles = (
        initializer("dataset-initializer", pod=KAI),
        trainer(after={"dataset-initializer": "Complete"}, pod=KAI | {"priorityClassName": "high"}),
        role("elsewhere", after={"dataset-initializer": "Complete"}),
        role("monitor", after={"node": "Ready"}, pod=KAI),
    )
    body = train_job(nodes=4)
    body["metadata"]["labels"] = {"kai.scheduler/queue": "team"}
    job = describe(runtime(*roles), body)

    spec = {"minMember": 4, "queue": "team", "priorityClassName": "high"}
    assert pod_groups(job) == {catalog.KAI_POD_GROUPS: {"spec": spec}}
    pods = [pod_of(job, group.name)["metadata"] for group in job.groups]
    assert [pod["annotations"].get("pod-group-name") for pod in pods] == [None, "mnist", None, "mnist"]
    assert [pod["annotations"].get("kai.scheduler/skip-podgrouper") for pod in pods] == [None, "true", None, "true"]
    assert {pod["labels"]["kai.scheduler/queue"] for pod in pods} == {"team"}


def test_only_a_runtime_that_leaves_its_gang_to_kai_gets_a_kai_group():
    assert pod_groups(describe(runtime(), context={"options": Options(gang_scheduler="kai")})) == {}
    assert list(pod_groups(describe(runtime(trainer(pod=KAI), gang={"volcano": {}})))) == [catalog.VOLCANO_POD_GROUPS]
    own = trainer(pod=KAI)
    own["template"]["spec"]["template"]["metadata"] = {"annotations": {"pod-group-name": "mine"}}
    assert pod_groups(describe(runtime(own))) == {}


@on_virtual_time
async def test_a_job_that_an_earlier_release_started_joins_a_kai_gang_only_with_all_its_pods():
    base, resource = GANGS["kai"]
    async with running(base, resources=[resource]) as job:
        await job.start()
    for name in job.pods().values():
        job.cluster.patch("pods", name, {"metadata": {"labels": {"shunter.dev/pod-group": None}}})
    job.cluster.delete("podgroups", "mnist")

    async with job.operator():
        job.cluster.delete("pods", job.pods()["node-0-1"])
        await job.wait(60)
        assert "pod-group-name" not in job.pod("node-0-1")["metadata"]["annotations"]
        assert job.cluster.names("podgroups") == []

        await job.edit(suspend=True)
        await job.wait(60)
        await job.edit(suspend=False)
        assert [job.pod(place)["metadata"]["annotations"]["pod-group-name"] for place in job.places()] == ["mnist"] * 2


@pytest.mark.parametrize(("base", "resource"), GANGS.values(), ids=GANGS)
@on_virtual_time
async def test_a_suspended_job_has_no_pod_group_and_a_resumed_one_has(base, resource):
    async with running(base, resources=[resource], suspend=True) as job:
        for suspend in (True, False, True, False):
            await job.edit(suspend=suspend)
            await job.wait(60)
            assert (job.cluster.names("podgroups"), len(job.places())) == (([], 0) if suspend else (["mnist"], 2))


@pytest.mark.parametrize("stop", ["success", "failure", "suspension"])
@pytest.mark.parametrize("source", ["snapshot", "nothing", "runtime without a gang"])
@on_virtual_time
async def test_the_pod_group_goes_when_the_job_stops_whatever_is_left_of_its_runtime(source, stop):
    base, resource = GANGS["volcano"]
    async with running(base, resources=[resource], active_deadline_seconds=600) as job:
        await job.start()
        if source != "snapshot":
            job.cluster.delete("trainingruntimes", "torch")
            await job.wait()
            job.cluster.delete("configmaps", "mnist-runtime-snapshot")
        if source == "runtime without a gang":
            job.cluster.create(runtime())
        await job.wait()
        assert job.cluster.names("podgroups") == ["mnist"]

        if stop == "suspension":
            await job.edit(suspend=True)
        elif stop == "success":
            await job.finish("node-0-0", "node-0-1")
        if stop == "failure" or (stop == "success" and source == "nothing"):
            # Without a runtime nothing says which roles must succeed, so only the deadline can end the job.
            await job.wait(600)
        assert job.conditions()
        assert job.cluster.names("podgroups") == []


@on_virtual_time
async def test_a_job_for_kai_runs_with_a_warning_where_its_pod_groups_cannot_be_listed():
    async with running(runtime(trainer(pod={"schedulerName": "kai-scheduler"}))) as job:
        assert "pod-group-name" not in job.pod("node-0-0")["metadata"]["annotations"]
        assert "NoPodGroup" in job.cluster.event_reasons("mnist")
