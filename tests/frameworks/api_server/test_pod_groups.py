"""The gang schedulers' PodGroups on a real API server. Their CRDs are minimal, and the test plays the scheduler."""

import pytest

from shunter.controller.api.gang import PRIORITY_CLASSES
from shunter.sandbox.admin import CRDS
from tests.frameworks.rendering import pod_spec
from tests.support.fake.catalog import COSCHEDULING_POD_GROUPS, KAI_POD_GROUPS, VOLCANO_POD_GROUPS
from tests.support.jobs import pytorch_job, train_job, v1_job
from tests.support.waiting import wait_for
from tests.trainjob.manifests import runtime, trainer

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
AMOUNTS = {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}}


def install(cluster, resource, **fields):
    group, version = resource.api_version.split("/")
    name = f"{resource.plural}.{group}"
    properties = {
        "spec": {"type": "object", "properties": {"minMember": INTEGER, **fields}},
        "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    }
    schema = {"openAPIV3Schema": {"type": "object", "properties": properties}}
    crd = {
        "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
    if not cluster.api.find(CRDS, None, name):
        cluster.control_plane.install_crds([crd])


@pytest.fixture(scope="module", autouse=True)
def _pod_groups(cluster):
    install(cluster, VOLCANO_POD_GROUPS, minResources=AMOUNTS, queue=STRING, priorityClassName=STRING)
    install(cluster, COSCHEDULING_POD_GROUPS, minResources=AMOUNTS, scheduleTimeoutSeconds=INTEGER)
    install(cluster, KAI_POD_GROUPS, queue=STRING, priorityClassName=STRING, preemptibility=STRING)


def test_volcano_admits_the_group_before_any_pod_is_created(manual_namespace, start_operator):
    namespace = manual_namespace
    start_operator(namespace, "--gang-scheduler-name=volcano")
    policy = {"queue": "research", "priorityClass": "high"}
    namespace.create(v1_job("MPIJob", "j", {"Launcher": 1, "Worker": 2}, namespace=namespace, scheduling_policy=policy))

    namespace.wait_for_status(
        "MPIJob", "j", lambda now: now["shunter"]["waiting"]["reason"] == "GangNotAdmitted", "wait"
    )
    group = wait_for(lambda: namespace.get(VOLCANO_POD_GROUPS, "j"), "the PodGroup")
    assert group["spec"] == {"minMember": 3, "queue": "research", "priorityClassName": "high"}
    assert namespace.pods() == {}

    namespace.patch(VOLCANO_POD_GROUPS, "j", {"spec": {"queue": "moved"}, "status": {"phase": "Inqueue"}})
    wait_for(lambda: [pod["spec"]["schedulerName"] for pod in namespace.pods().values()] == ["volcano"] * 3, "pods")

    namespace.patch("MPIJob", "j", {"spec": {"runPolicy": {"schedulingPolicy": {"priorityClass": None}}}})
    wait_for(lambda: namespace.get(VOLCANO_POD_GROUPS, "j")["spec"] == {"minMember": 3, "queue": "moved"}, "the edit")

    namespace.patch("MPIJob", "j", {"spec": {"runPolicy": {"suspend": True}}})
    wait_for(lambda: not namespace.get(VOLCANO_POD_GROUPS, "j"), "the PodGroup to go")


def test_scheduler_plugins_gets_a_group_sized_by_priority_and_its_pods_at_once(
    cluster, manual_namespace, start_operator
):
    namespace = manual_namespace
    cluster.api.create(PRIORITY_CLASSES, None, {"metadata": {"name": namespace}, "value": 10})
    start_operator(namespace, "--gang-scheduler-name=coscheduler")
    job = pytorch_job("j", namespace=namespace, scheduling_policy={"minAvailable": 2, "scheduleTimeoutSeconds": 30})
    pod_spec(job, "Worker")["priorityClassName"] = namespace
    pod_spec(job, "Worker")["containers"][0]["resources"] = {"limits": {"memory": "1Gi"}}
    namespace.create(job)

    wait_for(lambda: len(namespace.pods(labelSelector="scheduling.x-k8s.io/pod-group=j")) == 3, "the gang's pods")
    spec = namespace.get(COSCHEDULING_POD_GROUPS, "j")["spec"]
    assert spec == {"minMember": 2, "minResources": {"memory": "2Gi"}, "scheduleTimeoutSeconds": 30}

    namespace.patch("Pod", "j-master-0", {"status": {"phase": "Succeeded"}}, "status")
    wait_for(lambda: not namespace.get(COSCHEDULING_POD_GROUPS, "j"), "the PodGroup to go")
    assert namespace.operator_writes()["patch", "podgroups"] == 0


def test_kai_gets_one_group_for_each_job_until_it_is_suspended(manual_namespace, start_operator):
    namespace = manual_namespace
    start_operator(namespace, "--gang-scheduler-name=kai-scheduler")
    namespace.create(runtime(trainer(pod={"schedulerName": "kai-scheduler"})) | {"metadata": {"name": "torch"}})
    for job in pytorch_job("v1", namespace=namespace), train_job("v2", namespace=namespace, nodes=3):
        job["metadata"]["labels"] = {"kai.scheduler/queue": "team", "kai.scheduler/preemptibility": "preemptible"}
        namespace.create(job)

    wait_for(lambda: len(namespace.pods(labelSelector="kai.scheduler/queue=team")) == 6, "the pods")
    groups = [pod["metadata"]["annotations"]["pod-group-name"] for pod in namespace.pods().values()]
    assert sorted(groups) == ["v1"] * 3 + ["v2"] * 3
    expected = {"minMember": 3, "queue": "team", "priorityClassName": "train", "preemptibility": "preemptible"}
    assert [namespace.get(KAI_POD_GROUPS, name)["spec"] for name in ("v1", "v2")] == [expected] * 2

    namespace.patch("PyTorchJob", "v1", {"spec": {"runPolicy": {"suspend": True}}})
    namespace.patch("TrainJob", "v2", {"spec": {"suspend": True}})
    wait_for(lambda: not any(namespace.get(KAI_POD_GROUPS, name) for name in ("v1", "v2")), "the PodGroups to go")
    assert namespace.operator_writes()["patch", "podgroups"] == 0
