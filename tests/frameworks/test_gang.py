"""The PodGroup of a v1 job, and how its pods join it."""

import pytest

from shunter.controller.api.gang import Volcano
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import OwnedObject
from tests.frameworks.rendering import SMALL, pod_spec, render, warnings
from tests.support.jobs import IMAGE, pytorch_job, role, v1_job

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


KAI = Options(gang_scheduler="kai-scheduler")
KAI_QUEUE = "kai.scheduler/queue"


def under_kai(job, kind, classes=("high", "build")):
    def lookup(resource, namespace, name):
        return job if resource.kind == job["kind"] else {"value": 1} if name in classes else None

    return render(job, kind, options=KAI, lookup=lookup, can_see=lambda resource: True)


@pytest.mark.parametrize("name", ["kai", "kai-scheduler", "KAI"])
@pytest.mark.parametrize("kind", SMALL)
def test_every_pod_joins_a_kai_gang_and_is_kept_from_the_pod_grouper(kind, name):
    job, options = v1_job(kind, "j", SMALL[kind]), Options(gang_scheduler=name)

    pod_group = group(job, options)
    assert pod_group["apiVersion"] == "scheduling.run.ai/v2alpha2"
    size = sum(SMALL[kind].values())
    assert pod_group["spec"] == {"minMember": size, "queue": "default-queue", "priorityClassName": "train"}
    for pod in render(job, options=options).values():
        assert pod["metadata"]["annotations"] == {"pod-group-name": "j", "kai.scheduler/skip-podgrouper": "true"}
        assert (pod["metadata"]["labels"][KAI_QUEUE], pod["spec"]["schedulerName"]) == (
            "default-queue",
            "kai-scheduler",
        )


KAI_SETTINGS = {
    "the scheduling policy": ({}, {}, POLICY, {"minMember": 2, "queue": "research", "priorityClassName": "high"}),
    "the job's queue label first": ({KAI_QUEUE: "a"}, {KAI_QUEUE: "b"}, {"queue": "c"}, {"queue": "a"}),
    "then a template's": ({}, {KAI_QUEUE: "b"}, {"queue": "c"}, {"queue": "b"}),
    "a project in a node pool": ({"project": "p"}, {"kai.scheduler/node-pool": "n"}, {}, {"queue": "p-n"}),
    "a priority label": ({"priorityClassName": "build"}, {}, {"priorityClass": "high"}, {"priorityClassName": "build"}),
    "a class that does not exist": ({"priorityClassName": "typo"}, {}, {}, {}),
    "the first valid preemptibility": (
        {"kai.scheduler/preemptibility": "maybe"},
        {"kai.scheduler/preemptibility": "non-preemptible"},
        {},
        {"preemptibility": "non-preemptible"},
    ),
    "no empty gang": ({}, {}, {"minAvailable": 0}, {"minMember": 1}),
}


@pytest.mark.parametrize(("of_job", "of_workers", "policy", "expected"), KAI_SETTINGS.values(), ids=KAI_SETTINGS)
def test_a_kai_group_follows_the_labels_that_kais_users_set(of_job, of_workers, policy, expected):
    job = pytorch_job("j", scheduling_policy=policy)
    job["metadata"]["labels"] = of_job
    role(job, "Worker")["template"]["metadata"] = {"labels": of_workers}

    spec = under_kai(job, "PodGroup")["j"]["spec"]

    assert spec == {"minMember": 3, "queue": "default-queue", "priorityClassName": "train"} | expected
    assert {pod["metadata"]["labels"][KAI_QUEUE] for pod in under_kai(job, "Pod").values()} == {spec["queue"]}


def test_a_kai_group_gets_its_node_pool_its_topology_and_only_well_formed_durations():
    job = pytorch_job("j")
    job["metadata"]["labels"] = {"kai.scheduler/node-pool": "h100"}
    job["metadata"]["annotations"] = {
        "kai.scheduler/topology": "fabric",
        "kai.scheduler/topology-required-placement": "rack",
        "kai.scheduler/staleness-grace-period": "1m30s",
        "kai.scheduler/preemption-delay": "soon",
    }
    pod_spec(job, "Worker")["priorityClassName"] = "high"

    pod_group = under_kai(job, "PodGroup")["j"]

    assert pod_group["metadata"]["labels"]["kai.scheduler/node-pool"] == "h100"
    assert pod_group["spec"] == {
        "minMember": 3,
        "queue": "default-queue",
        "priorityClassName": "high",
        "stalenessGracePeriod": "1m30s",
        "topologyConstraint": {"topology": "fabric", "requiredTopologyLevel": "rack"},
    }
