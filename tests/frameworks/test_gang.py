"""The PodGroup of a v1 job, and how its pods join it."""

import pytest

from shunter.controller.api.gang import Volcano
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import OwnedObject
from tests.frameworks.rendering import SMALL, pod_spec, render, warnings
from tests.support.jobs import IMAGE, pytorch_job, v1_job

VOLCANO = Options(gang_scheduler="Volcano")
PLUGINS = Options(gang_scheduler="my-scheduler")
POLICY = {
    "minAvailable": 2,
    "minResources": {"cpu": "7"},
    "queue": "research",
    "priorityClass": "high",
    "scheduleTimeoutSeconds": 30,
}


def group(job, options, **context):
    return render(job, "PodGroup", options=options, **context)["j"]


def test_without_the_flag_a_scheduling_policy_has_no_effect():
    job = pytorch_job("j", scheduling_policy=POLICY)

    assert render(job, "PodGroup") == {}
    assert render(job) == render(pytorch_job("j"))


def test_each_scheduler_gets_the_fields_that_it_knows():
    job = pytorch_job("j", scheduling_policy=POLICY)
    volcano, plugins = group(job, VOLCANO), group(job, PLUGINS)
    common = {"minMember": 2, "minResources": {"cpu": "7"}}

    assert volcano["apiVersion"] == "scheduling.volcano.sh/v1beta1"
    assert volcano["spec"] == common | {"queue": "research", "priorityClassName": "high"}
    assert plugins["apiVersion"] == "scheduling.x-k8s.io/v1alpha1"
    assert plugins["spec"] == common | {"scheduleTimeoutSeconds": 30}


@pytest.mark.parametrize("kind", SMALL)
def test_every_pod_joins_the_gang(kind):
    job = v1_job(kind, "j", SMALL[kind])

    assert group(job, VOLCANO)["spec"] == {"minMember": sum(SMALL[kind].values()), "queue": "default"}
    for name, pod in render(job, options=VOLCANO).items():
        marks = {"scheduling.k8s.io/group-name": "j", "volcano.sh/task-spec": name.split("-")[1]}
        assert (pod["metadata"]["annotations"], pod["spec"]["schedulerName"]) == (marks, "volcano")
    for pod in render(job, options=PLUGINS).values():
        assert pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == "j"
        assert pod["spec"]["schedulerName"] == "my-scheduler"


@pytest.mark.parametrize(
    ("worker_class", "expected"),
    [
        (None, {"cpu": "5", "nvidia.com/gpu": "1"}),
        ("missing", {"cpu": "5", "nvidia.com/gpu": "1"}),
        ("high", {"cpu": "8", "nvidia.com/gpu": "2"}),
    ],
)
def test_resources_are_those_of_the_pods_of_highest_priority(worker_class, expected):
    job = pytorch_job("j", workers=3, scheduling_policy={"minAvailable": 2})
    pod_spec(job, "Master")["containers"][0]["resources"] = {"limits": {"cpu": 1}}
    workers = pod_spec(job, "Worker")
    workers["priorityClassName"] = worker_class
    workers["containers"][0]["resources"] = {"requests": {"cpu": "500m"}, "limits": {"cpu": 9, "nvidia.com/gpu": 1}}
    workers["initContainers"] = [{"name": "unpack", "image": IMAGE, "resources": {"requests": {"cpu": 4}}}]

    spec = group(job, PLUGINS, lookup=lambda resource, namespace, name: {"high": {"value": 10}}.get(name))["spec"]

    assert spec["minResources"] == expected


def test_a_volcano_group_stays_in_its_queue():
    present = OwnedObject(
        resource=Volcano.resource, namespace="default", name="j", uid="1", content={"spec": {"queue": "moved"}}
    )

    assert (
        group(pytorch_job("j", scheduling_policy=POLICY), VOLCANO, owned_objects=[present])["spec"]["queue"] == "moved"
    )


def test_the_group_gets_the_jobs_annotations_but_not_kubectls_record():
    job = pytorch_job("j")
    job["metadata"]["annotations"] = {
        "sla-waiting-time": "1h",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }

    assert set(group(job, VOLCANO)["metadata"]["annotations"]) == {"sla-waiting-time", "shunter.dev/digest"}


def test_a_templates_own_scheduler_is_kept_with_a_warning():
    job = pytorch_job("j")
    pod_spec(job, "Master")["schedulerName"] = "volcano"
    assert warnings(job, options=VOLCANO) == {}

    pod_spec(job, "Worker")["schedulerName"] = "other"
    assert list(warnings(job, options=VOLCANO)) == ["SetPodTemplateSchedulerName"]
    assert render(job, options=VOLCANO)["j-worker-0"]["spec"]["schedulerName"] == "other"


def test_a_gang_larger_than_its_job_draws_a_warning():
    assert list(warnings(pytorch_job("j", scheduling_policy={"minAvailable": 4}), options=VOLCANO)) == ["GangTooLarge"]
