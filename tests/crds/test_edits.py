"""Which changes to a stored object a real API server allows."""

import json

import pytest

from shunter.sandbox.admin import RefusedError
from tests.crds.cases import JOB, JOBSET, V1_JOBS, WORKER, edited, patch, pytorch, replicas, runtime, trainjob

MULTIKUEUE = "kueue.x-k8s.io/multikueue"
KUEUE = "kueue.x-k8s.io/manager"
PROGRESS = {"progressPercentage": 42, "estimatedRemainingSeconds": 600, "lastUpdatedTime": "2026-01-01T00:00:00Z"}


@pytest.fixture(scope="module")
def store(cluster):
    """`store(body)` creates an object, and returns a function that patches it by dotted paths."""
    namespace = cluster.new_namespace(manual=True)

    def create(body):
        name = namespace.create(edited(body, {"metadata": {"generateName": "job-"}}))["metadata"]["name"]

        def edit(edits, subresource=None):
            return namespace.patch(body["kind"], name, edited({}, edits), subresource)

        edit.kubectl = lambda *arguments: namespace.kubectl(*arguments, f"{body['kind']}/{name}")
        return edit

    yield create
    namespace.clear()


def active(count):
    role = {"name": "node", "active": count, "ready": 0, "succeeded": 0, "failed": 0, "suspended": 0}
    return {"status.jobsStatus": [role]}


@pytest.mark.parametrize("build", V1_JOBS)
def test_managed_by_can_be_neither_added_nor_removed(store, build):
    with pytest.raises(RefusedError, match="managedBy is immutable"):
        store(build())({"spec.runPolicy.managedBy": MULTIKUEUE})
    with pytest.raises(RefusedError, match="managedBy is immutable"):
        store(build({"spec.runPolicy.managedBy": MULTIKUEUE}))({"spec.runPolicy": None})


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"spec.runPolicy.cleanPodPolicy": "none"}, "Unsupported value"),
        ({"spec.runPolicy.schedulingPolicy.queue": "other"}, "queue is immutable"),
        ({"spec.pytorchReplicaSpecs.Master.replicas": 2}, "Master must have replicas: 1"),
        ({"spec.pytorchReplicaSpecs.worker": replicas("pytorch")}, "letter case"),
        ({WORKER: replicas("main")}, "name the training container"),
    ],
)
def test_good_job_cannot_be_edited_into_a_bad_one(store, edits, words):
    edit = store(pytorch({"spec.runPolicy.schedulingPolicy.queue": "first"}))
    with pytest.raises(RefusedError, match=words):
        edit(edits)


def test_kueue_can_admit_and_evict_a_v1_job(store):
    edit = store(pytorch({"spec.runPolicy.suspend": True}))
    admission = {
        f"{WORKER}.template.metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}},
        f"{WORKER}.template.spec.nodeSelector": {"pool": "spot"},
        f"{WORKER}.template.spec.tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
        f"{WORKER}.template.spec.schedulingGates": [{"name": "kueue.x-k8s.io/topology"}],
    }
    admitted = {**admission, "spec.runPolicy.suspend": False}
    assert edit(admitted)["spec"] == pytorch(admitted)["spec"]
    evicted = edit({**dict.fromkeys(admission), "spec.runPolicy.suspend": True})
    assert evicted["spec"] == pytorch({"spec.runPolicy.suspend": True})["spec"]


def test_scale_sets_the_workers(store):
    edit = store(pytorch())
    edit({"status.replicaStatuses.Worker": {"active": 2, "selector": "a=b"}}, "status")
    assert edit({"spec.replicas": 5}, "scale")["status"] == {"replicas": 2, "selector": "a=b"}
    assert edit({})["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] == 5


def test_scale_cannot_give_a_lower_case_worker_a_twin(store):
    with pytest.raises(RefusedError, match=r"Worker\.template: Required"):
        store(pytorch(worker=2))({"spec.replicas": 5}, "scale")


@pytest.mark.parametrize("build", [*V1_JOBS, trainjob])
def test_status_keeps_the_operators_record_and_the_progress(store, build):
    edit = store(build())
    record = {"groups": {"Worker": {"anything": [1, "2"]}}}
    assert edit({"status.shunter": record}, "status")["status"] == {"shunter": record}
    assert edit({"status.trainerStatus": PROGRESS}, "status")["status"]["trainerStatus"] == PROGRESS


def test_kubectl_get_shows_progress_and_why_a_job_waits(store):
    edit = store(pytorch())
    status = {
        "conditions": [{"type": "Created", "status": "True"}, {"type": "Running", "status": "True"}],
        "trainerStatus": PROGRESS,
        "shunter": {"waiting": {"reason": "Unschedulable", "message": "no-gpu"}},
    }
    edit({"status": status}, "status")
    header, row = (line.split() for line in edit.kubectl("get", "-o", "wide").splitlines())
    assert header == ["NAME", "STATE", "AGE", "PROGRESS", "SECONDS-LEFT", "WAITING", "MESSAGE"]
    assert [row[1], *row[3:]] == ["Running", "42", "600", "Unschedulable", "no-gpu"]


@pytest.mark.parametrize(
    ("field", "value", "other"),
    [
        ("trainer", {"numNodes": 2}, {"numNodes": 3}),
        ("initializer", {"model": {"storageUri": "hf://a/b"}}, {"model": {"storageUri": "hf://a/c"}}),
        ("activeDeadlineSeconds", 60, 61),
    ],
)
def test_frozen_trainjob_field_cannot_be_changed_added_or_removed(store, field, value, other):
    with_field, without = store(trainjob({f"spec.{field}": value})), store(trainjob())
    for edit, new in ((with_field, other), (with_field, None), (without, value)):
        with pytest.raises(RefusedError, match=f"{field} is immutable"):
            edit({f"spec.{field}": new})


def test_patches_change_only_while_a_trainjob_is_at_rest(store):
    first, second = patch(nodeSelector={"pool": "a"}), patch("example.com/other")
    edit = store(trainjob({"spec.runtimePatches": [first, second]}))
    edit(active(1), "status")
    for patches in ([patch(nodeSelector={"pool": "b"}), second], [second, first], [first], None):
        with pytest.raises(RefusedError, match=r"set spec\.suspend to true"):
            edit({"spec.runtimePatches": patches})
    with pytest.raises(RefusedError, match="until no pod is active"):
        edit({"spec.runtimePatches": [first], "spec.suspend": True})
    edit({"spec.suspend": True})
    edit(active(0), "status")
    assert edit({"spec.runtimePatches": [first], "spec.suspend": False})["spec"]["runtimePatches"] == [first]


def test_running_trainjob_can_be_applied_again_without_its_patch_times(store):
    edit = store(trainjob({"spec.runtimePatches": [patch() | {"time": "2026-01-01T00:00:00Z"}]}))
    edit(active(1), "status")
    assert edit({"spec.runtimePatches": [patch()]})["spec"]["runtimePatches"] == [patch()]


def test_frozen_patch_field_cannot_be_changed_added_or_removed(store):
    edit = store(trainjob({"spec.suspend": True, "spec.runtimePatches": [patch(serviceAccountName="a")]}))
    for changed in (patch(serviceAccountName="b"), patch(), patch(serviceAccountName="a", volumes=[{"name": "v"}])):
        with pytest.raises(RefusedError, match="only nodeSelector, affinity, tolerations and schedulingGates"):
            edit({"spec.runtimePatches": [changed]})


def test_kueue_can_admit_and_evict_a_trainjob(store):
    own, empty = patch(serviceAccountName="trainer"), {"manager": KUEUE, "trainingRuntimeSpec": {}}
    filled = patch(KUEUE, nodeSelector={"pool": "spot"}, tolerations=[{"key": "spot"}], schedulingGates=[{"name": "g"}])
    edit = store(trainjob({"spec.suspend": True, "spec.runtimePatches": [own, empty]}))
    assert edit({"spec.runtimePatches": [own, filled]})["spec"]["runtimePatches"] == [own, filled]
    edit({"spec.suspend": False})
    edit(active(1), "status")
    edit({"spec.suspend": True})
    edit(active(0), "status")
    assert edit({"spec.runtimePatches": [own, empty]})["spec"]["runtimePatches"] == [own, empty]


def test_runtime_is_editable_but_for_its_policies(store):
    edit = store(runtime({f"{JOBSET}.failurePolicy.maxRestarts": 1}))
    assert edit({"spec.mlPolicy.numNodes": 8})["spec"]["mlPolicy"]["numNodes"] == 8
    with pytest.raises(RefusedError, match="immutable once set"):
        edit({f"{JOBSET}.failurePolicy.maxRestarts": 2})
    with pytest.raises(RefusedError, match="keep only one of"):
        edit({"spec.mlPolicy.jax": {}})


def test_a_pod_failure_rule_needs_no_status_in_its_condition(store):
    rules = [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
    stored = store(runtime({f"{JOB}.podFailurePolicy.rules": rules}))({})
    (only,) = stored["spec"]["template"]["spec"]["replicatedJobs"]
    assert only["template"]["spec"]["podFailurePolicy"]["rules"] == rules


def cpu_variable(**more):
    return {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", **more}}}


def sidecar(*, value=None, **mount):
    variable = {"name": "A"} | ({} if value is None else {"value": value})
    return {"name": "side", "env": [variable], "volumeMounts": [{"name": "v", "mountPath": "/v", **mount}]}


# A field as a user may write it, and as Go's types write it back.
REWRITES = {
    "empty values": (
        "trainer",
        {
            "args": [],
            "command": [],
            "env": [{"name": "A", "value": ""}],
            "resourcesPerNode": {"limits": {}, "claims": []},
        },
        {"env": [{"name": "A"}], "resourcesPerNode": {}},
    ),
    "no variables": ("trainer", {"env": [], "numNodes": 2}, {"numNodes": 2}),
    "a divisor": ("trainer", {"env": [cpu_variable(containerName="")]}, {"env": [cpu_variable(divisor="0")]}),
    "quantities": (
        "trainer",
        {
            "resourcesPerNode": {
                "requests": {"cpu": "0.5", "memory": 1000, "example.com/nic": 1},
                "limits": {"cpu": "1000m", "memory": "1024Mi", "nvidia.com/gpu": 1},
            }
        },
        {
            "resourcesPerNode": {
                "requests": {"cpu": "500m", "memory": "1k", "example.com/nic": "1"},
                "limits": {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"},
            }
        },
    ),
    "initializers": (
        "initializer",
        {"dataset": {"env": []}, "model": {"storageUri": "hf://a/b", "env": [{"name": "A", "value": ""}]}},
        {"dataset": {}, "model": {"storageUri": "hf://a/b", "env": [{"name": "A"}]}},
    ),
    "a patch": (
        "runtimePatches",
        [
            patch(
                containers=[sidecar(value="", readOnly=False), {"name": "node", "volumeMounts": []}],
                volumes=[{"name": "v", "emptyDir": {"medium": "", "sizeLimit": "1024Mi"}}],
                securityContext={"runAsUser": 0, "supplementalGroups": []},
                initContainers=[],
                imagePullSecrets=[],
                nodeSelector={},
                terminationGracePeriodSeconds=90,
            )
        ],
        [
            patch(
                containers=[sidecar(), {"name": "node"}],
                volumes=[{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}],
                securityContext={"runAsUser": 0},
            )
        ],
    ),
}


def replaced(edit, field, value, **more):
    operations = [
        {"op": "add", "path": f"/spec/{name}", "value": each} for name, each in {field: value, **more}.items()
    ]
    return json.loads(edit.kubectl("patch", "--type=json", "--output=json", "--patch", json.dumps(operations)))["spec"][
        field
    ]


@pytest.mark.parametrize(("field", "written", "rewritten"), REWRITES.values(), ids=REWRITES)
def test_kueue_can_write_a_trainjob_back_through_its_types_to_admit_it_or_to_stop_it(store, field, written, rewritten):
    queued = store(trainjob({f"spec.{field}": written, "spec.suspend": True}))
    assert replaced(queued, field, rewritten) == rewritten
    started = store(trainjob({f"spec.{field}": written}))
    started(active(1), "status")
    assert replaced(started, field, rewritten, suspend=True) == rewritten


@pytest.mark.parametrize(
    "change",
    [
        {"image": "other"},
        {"args": []},
        {"args": ["b"]},
        {"command": ["run"]},
        {"env": [{"name": "A", "value": "1"}]},
        {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]},
        {"env": None},
        {"resourcesPerNode": {"limits": {"cpu": "1001m"}}},
        {"resourcesPerNode": {"limits": {"nvidia.com/gpu": 2}}},
        {"resourcesPerNode": {"limits": {"example.com/nic": 1}}},
        {"resourcesPerNode": {"limits": {"cpu": None}}},
        {"resourcesPerNode": {"claims": [{"name": "gpus"}]}},
    ],
    ids=str,
)
def test_a_real_edit_to_the_trainer_is_still_refused(store, change):
    trainer = {
        "args": ["a"],
        "env": [{"name": "A", "value": ""}],
        "resourcesPerNode": {"limits": {"cpu": 1, "nvidia.com/gpu": "1"}},
    }
    with pytest.raises(RefusedError, match="trainer is immutable"):
        store(trainjob({"spec.trainer": trainer}))({"spec.trainer": change})


@pytest.mark.parametrize(
    "change",
    [
        {"terminationGracePeriodSeconds": 1},
        {"securityContext": {"runAsUser": 0}},
        {"volumes": [{"name": "other"}]},
        {"containers": [{"name": "side"}]},
        {"imagePullSecrets": [{"name": "registry"}]},
    ],
    ids=str,
)
def test_a_real_edit_to_a_frozen_part_of_a_patch_is_still_refused(store, change):
    pod = {"terminationGracePeriodSeconds": 90, "volumes": [{"name": "v"}], "containers": [sidecar()]}
    edit = store(trainjob({"spec.suspend": True, "spec.runtimePatches": [patch(**pod)]}))
    with pytest.raises(RefusedError, match="only nodeSelector, affinity, tolerations and schedulingGates"):
        edit({"spec.runtimePatches": [patch(**pod | change)]})
