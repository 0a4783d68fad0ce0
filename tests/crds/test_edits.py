"""Which changes to a stored object a real API server allows."""

import pytest

from shunter.sandbox.admin import RefusedError
from tests.crds.cases import JOBSET, V1_JOBS, WORKER, edited, patch, pytorch, replicas, runtime, trainjob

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
