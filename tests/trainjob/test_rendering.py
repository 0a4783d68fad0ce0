"""The pods and the Service of a TrainJob, whatever its policy."""

import re
from hashlib import sha1

import pytest

from shunter.controller.api.description import Dependency, PodRevision, ReplicaId
from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.api.values import deep_copy
from tests.support.jobs import IMAGE, train_job
from tests.trainjob.manifests import (
    CLAIM,
    WORKSPACE,
    container_of,
    describe,
    initializer,
    patch,
    pod_of,
    role,
    runtime,
    sizes,
    support,
    trainer,
    variables,
)

INDEX = "batch.kubernetes.io/job-completion-index"
INDEX_VARIABLE = {
    "name": "JOB_COMPLETION_INDEX",
    "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{INDEX}']"}},
}


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_a_pod_has_the_identity_that_jobset_and_job_gave_it():
    workers = role("worker", replicas=3, groupName="gpu", group={"parallelism": 2, "completions": 9})
    workers["template"]["metadata"] = {"labels": {"on": "the-job-only"}}
    workers["template"]["spec"]["template"]["metadata"] = {"labels": {"team": "a", "job-name": "forged"}}
    workers["template"]["spec"]["template"]["spec"]["initContainers"] = [{"name": "wait"}]
    roles = role("driver"), role("cache", replicas=2, groupName="gpu"), workers
    job = describe(runtime(*roles, coordinator={"replicatedJob": "driver"}))

    identity = {
        f"jobset.sigs.k8s.io/{key}": value
        for key, value in {
            "jobset-name": "mnist",
            "jobset-uid": "uid-1",
            "replicatedjob-name": "worker",
            "replicatedjob-replicas": "3",
            "job-index": "1",
            "global-replicas": "6",
            "job-global-index": "4",
            "group-name": "gpu",
            "group-replicas": "5",
            "job-group-index": "3",
            "job-key": sha1(b"default/mnist-worker-1").hexdigest(),
            "restart-attempt": "2",
            "coordinator": "mnist-driver-0-0.mnist",
        }.items()
    } | {INDEX: "1"}
    names = {"batch.kubernetes.io/job-name": "mnist-worker-1", "job-name": "mnist-worker-1"}
    pod = job.groups[4].render_pod(1, PodRevision(generation=5, attempt=2))
    assert pod == {
        "metadata": {
            "labels": identity
            | names
            | {"team": "a", "jobset.sigs.k8s.io/priority": "0", "shunter.dev/kind": "TrainJob"},
            "annotations": identity,
        },
        "spec": {
            "hostname": "mnist-worker-1-1",
            "subdomain": "mnist",
            "restartPolicy": "OnFailure",
            "initContainers": [{"name": "wait", "env": [INDEX_VARIABLE]}],
            "containers": [{"name": "node", "image": IMAGE, "env": [INDEX_VARIABLE]}],
        },
    }
    assert job.locate(pod["metadata"]["labels"]) == ReplicaId("worker-1", 1)
    assert sizes(job) == {"driver-0": 1, "cache-0": 1, "cache-1": 1, "worker-0": 2, "worker-1": 2, "worker-2": 2}


def test_a_pods_name_repeats_only_for_the_same_job_and_generation():
    def name(uid, generation):
        body = train_job()
        body["metadata"]["uid"] = uid
        return describe(runtime(), body).groups[0].pod_name(2, PodRevision(generation))

    assert re.fullmatch("mnist-node-0-2-[a-z0-9]{5}", name("a", 0))
    assert name("a", 0) == name("a", 0)
    assert len({name(uid, generation) for uid in "ab" for generation in range(20)}) == 40


def test_pods_of_a_non_indexed_group_have_no_index_but_can_be_told_apart():
    job = describe(runtime(role(group={"completionMode": "NonIndexed", "parallelism": 2})))
    pod = pod_of(job, index=1)
    assert INDEX not in pod["metadata"]["labels"] | pod["metadata"]["annotations"]
    assert pod["spec"] == {
        "containers": [{"name": "node", "image": IMAGE}],
        "restartPolicy": "OnFailure",
        "subdomain": "mnist",
    }
    assert job.locate(pod["metadata"]["labels"]) == ReplicaId("node-0", 1)


@pytest.mark.parametrize(
    ("policy", "asked", "size"),
    [(None, {}, 5), ({}, {}, 1), ({"numNodes": 3}, {}, 3), ({"numNodes": 3}, {"numNodes": 2}, 2)],
)
def test_the_jobs_size_beats_the_policys_which_beats_parallelism(policy, asked, size):
    assert sizes(describe(runtime(trainer(group={"parallelism": 5}), policy=policy), trainer=asked)) == {"node-0": size}


def test_the_trainer_section_overrides_only_what_it_names():
    resources = {
        "requests": {"cpu": "1", "memory": "1Gi"},
        "limits": {"nvidia.com/gpu": 2},
        "claims": [{"name": "nic"}],
    }
    base = {"command": ["old"], "args": ["kept"], "env": env(A="1", B="2"), "resources": resources}
    from_file = {"fileKeyRef": {"volumeName": "v", "path": "p", "key": "k"}}
    overrides = {
        "image": "mine",
        "command": ["new"],
        "env": [{"name": "C", "valueFrom": from_file}, *env(A="")],
        "resourcesPerNode": {"requests": {"cpu": "4"}, "claims": [{"name": "gpu"}]},
    }
    assert container_of(describe(runtime(trainer(container=base)), trainer=overrides)) == {
        "name": "node",
        "image": "mine",
        "command": ["new"],
        "args": ["kept"],
        "env": [*env(A="", B="2"), {"name": "C", "valueFrom": from_file}, INDEX_VARIABLE],
        "resources": resources
        | {"requests": {"cpu": "4", "memory": "1Gi"}, "claims": [{"name": "nic"}, {"name": "gpu"}]},
    }


def test_each_initializer_gets_its_own_section_and_the_shared_claim():
    staged = runtime(
        initializer("dataset-initializer"),
        initializer("model-initializer"),
        trainer(after={"dataset-initializer": "Complete", "model-initializer": "Ready"}),
        volumeClaimPolicies=[{"templates": [CLAIM]}],
    )
    sections = {
        "dataset": {"storageUri": "hf://a/b", "secretRef": {"name": "token"}},
        "model": {"storageUri": "hf://c/d", "env": env(STORAGE_URI="s3://wins")},
    }
    job = describe(staged, initializer=sections)

    assert container_of(job, "dataset-initializer-0") == {
        "name": "dataset-initializer",
        "image": IMAGE,
        "volumeMounts": WORKSPACE,
        "env": [*env(STORAGE_URI="hf://a/b"), INDEX_VARIABLE],
        "envFrom": [{"secretRef": {"name": "token"}}],
    }
    assert variables(container_of(job, "model-initializer-0")) == [("STORAGE_URI", "s3://wins")]
    volume = {"name": "initializer", "persistentVolumeClaim": {"claimName": "initializer-mnist"}}
    assert [pod_of(job, group.name)["spec"].get("volumes") for group in job.groups] == [[volume], [volume], None]
    assert support(job, "initializer-mnist").render() == {
        "metadata": {"labels": {"jobset.sigs.k8s.io/jobset-name": "mnist"}},
        "spec": CLAIM["spec"],
    }
    assert job.groups[2].after == [Dependency("dataset-initializer-0", True), Dependency("model-initializer-0", False)]


def test_starting_in_order_waits_for_the_previous_role_that_has_pods():
    roles = role("a", replicas=2), role("empty", replicas=0), role("c")
    job = describe(runtime(*roles, startupPolicy={"startupPolicyOrder": "InOrder"}))
    assert [group.after for group in job.groups] == [[], [], [Dependency("a-0", False), Dependency("a-1", False)]]


def test_the_service_is_named_after_the_subdomain():
    job = describe(runtime(network={"subdomain": "mesh", "publishNotReadyAddresses": False}))
    selector = {"jobset.sigs.k8s.io/jobset-name": "mnist"}
    assert support(job, "mesh").render() == {
        "spec": {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": False}
    }
    assert pod_of(job)["spec"]["subdomain"] == "mesh"


def test_without_dns_hostnames_there_is_no_service():
    job = describe(runtime(network={"enableDNSHostnames": False}))
    assert [entry.name for entry in job.dependent_objects] == ["mnist-runtime-snapshot"]
    assert "subdomain" not in pod_of(job)["spec"]


def test_only_the_trainer_roles_containers_can_report_progress():
    with_sidecar = trainer()
    with_sidecar["template"]["spec"]["template"]["spec"]["containers"].append({"name": "uploader"})
    context = {"status_endpoint": StatusEndpoint(base_url="https://operator", ca="PEM")}
    job = describe(runtime(role("other"), with_sidecar), context=context)

    containers = [container for group in job.groups for container in pod_of(job, group.name)["spec"]["containers"]]
    assert ["KUBEFLOW_TRAINER_SERVER_URL" in dict(variables(entry)) for entry in containers] == [False, True, True]
    assert support(job, "mnist-tls-config").render() == {"data": {"ca.crt": "PEM"}}


def test_without_a_trainer_role_the_status_server_leaves_the_pods_untouched():
    context = {"status_endpoint": StatusEndpoint(base_url="https://operator", ca="PEM")}
    assert pod_of(describe(runtime(role()), context=context)) == pod_of(describe(runtime(role())))


def test_a_missing_ca_holds_the_job_and_leaves_its_config_map_alone():
    job = describe(runtime(), context={"status_endpoint": StatusEndpoint(base_url="https://operator", error="no CA")})
    assert job.blocked_reason.message == "no CA"
    assert "mnist-tls-config" not in [entry.name for entry in job.dependent_objects]


def toleration(key):
    return {"key": key, "operator": "Exists"}


def terms(*names):
    return {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": name} for name in names]}


KUEUE = "kueue.x-k8s.io/manager"
PATCHED_POD = {
    "nodeSelector": {"zone": "a", "disk": "ssd"},
    "tolerations": [toleration("gpu")],
    "volumes": [{"name": "data", "emptyDir": {}}],
    "affinity": {"podAffinity": terms("rack"), "podAntiAffinity": terms("host")},
    "securityContext": {"runAsUser": 1, "supplementalGroups": [1]},
    "schedulingGates": [{"name": "a"}],
}
PATCHES = {
    "maps merge by key, later patches last": (
        [patch(nodeSelector={"zone": "b"}), patch(manager="example.com/z", nodeSelector={"zone": "c"})],
        {"nodeSelector": {"zone": "c", "disk": "ssd"}},
    ),
    "tolerations are replaced": ([patch(tolerations=[toleration("spot")])], {"tolerations": [toleration("spot")]}),
    "no tolerations change nothing": ([patch(tolerations=[])], {}),
    "kueue's tolerations are added": (
        [patch(manager=KUEUE, tolerations=[toleration("spot"), toleration("gpu")])],
        {"tolerations": [toleration("gpu"), toleration("spot")]},
    ),
    "a volume keeps one source": (
        [patch(volumes=[{"name": "new", "emptyDir": {}}, {"name": "data", "nfs": {"server": "s"}}])],
        {"volumes": [{"name": "data", "nfs": {"server": "s"}}, {"name": "new", "emptyDir": {}}]},
    ),
    "inner lists are replaced": (
        [patch(affinity={"podAffinity": terms("zone")}, securityContext={"supplementalGroups": [2]})],
        {
            "affinity": {"podAffinity": terms("zone"), "podAntiAffinity": terms("host")},
            "securityContext": {"runAsUser": 1, "supplementalGroups": [2]},
        },
    ),
    "gates are added": ([patch(schedulingGates=[{"name": "b"}])], {"schedulingGates": [{"name": "a"}, {"name": "b"}]}),
    "scalars are set": ([patch(serviceAccountName="me")], {"serviceAccountName": "me"}),
    "kueue's empty patch changes nothing": ([{"manager": KUEUE}], {}),
}


@pytest.mark.parametrize(("patches", "changed"), PATCHES.values(), ids=PATCHES)
def test_patches_merge_into_the_pod_and_leave_the_runtime_as_it_was(patches, changed):
    shared = runtime(trainer(pod=PATCHED_POD))
    before = deep_copy(pod_of(describe(shared)))
    assert pod_of(describe(shared, runtime_patches=patches))["spec"] == before["spec"] | changed
    assert pod_of(describe(shared)) == before


def test_a_patch_merges_into_a_container_by_name():
    proxy = {"name": "proxy", "env": env(A="1"), "volumeMounts": [{"name": "old", "mountPath": "/data"}]}
    change = {"name": "proxy", "env": env(B="2"), "volumeMounts": [{"name": "new", "mountPath": "/data"}]}
    patches = [patch(initContainers=[change], metadata={"labels": {"team": "a"}})]
    pod = pod_of(describe(runtime(trainer(pod={"initContainers": [proxy]})), runtime_patches=patches))
    assert pod["spec"]["initContainers"] == [change | {"env": [*env(A="1", B="2"), INDEX_VARIABLE]}]
    assert pod["metadata"]["labels"]["team"] == "a"
