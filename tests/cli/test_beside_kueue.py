"""The commands where Kueue's objects and its webhook's answers are replayed. `make interop` has the real Kueue."""

import pytest

from shunter.cli.jobs.suspending import WORKLOADS
from shunter.cli.manifests.writing import dump_yaml
from shunter.informers.resources import Resource
from tests.cli.commands import Commands, the_error
from tests.support.jobs import pytorch_job, train_job, training_runtime
from tests.support.other_crds import ANYTHING, KUEUE, remove_crd
from tests.support.waiting import wait_for

ADMISSION = "admissionregistration.k8s.io/v1"
POLICIES = Resource(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False)
BINDINGS = Resource(ADMISSION, f"{POLICIES.kind}Binding", "validatingadmissionpolicybindings", namespaced=False)


@pytest.fixture
def workloads(cluster):
    [version] = KUEUE["spec"]["versions"]
    with_status = KUEUE["spec"] | {"versions": [version | {"schema": {"openAPIV3Schema": ANYTHING}}]}
    cluster.control_plane.install_crds([KUEUE | {"spec": with_status}])
    yield
    remove_crd(cluster.api, KUEUE["metadata"]["name"])


def test_resume_leaves_a_job_to_kueue_until_it_is_admitted(manual_namespace, workloads):
    namespace, shunter = manual_namespace, Commands(manual_namespace)
    uid = namespace.create(pytorch_job(namespace=namespace, suspend=True))["metadata"]["uid"]
    namespace.create({"metadata": {"name": "mnist-1", "labels": {"kueue.x-k8s.io/job-uid": uid}}}, WORKLOADS)

    error = the_error(shunter("resume", "mnist"))
    assert "waits for Kueue" in error
    assert "kubectl describe workload mnist-1" in error
    assert namespace.get("PyTorchJob", "mnist")["spec"]["runPolicy"]["suspend"]

    namespace.patch(WORKLOADS, "mnist-1", {"status": {"conditions": [{"type": "Admitted", "status": "True"}]}})
    assert shunter.output("resume", "mnist") == "pytorchjob/mnist resumed\n"


@pytest.fixture
def runtime_check(cluster, manual_namespace):
    """Refuse a TrainJob's dry run as Kueue's webhook does, since the runtime's own dry run has stored nothing."""
    metadata, jobs = {"name": str(manual_namespace)}, cluster.resources["TrainJob"]
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [jobs.plural], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [
            {"expression": "!request.dryRun", "message": "runtime 'torch' not found", "reason": "Forbidden"}
        ],
    }
    binding = {
        "policyName": metadata["name"],
        "validationActions": ["Deny"],
        "matchResources": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": metadata["name"]}}},
    }
    cluster.api.create(POLICIES, None, {"metadata": metadata, "spec": policy})
    cluster.api.create(BINDINGS, None, {"metadata": metadata, "spec": binding})
    yield
    for resource in (BINDINGS, POLICIES):
        cluster.api.delete(resource, None, metadata["name"])


def test_submit_takes_a_runtime_and_its_trainjob_in_one_file(manual_namespace, runtime_check):
    namespace, shunter = str(manual_namespace), Commands(manual_namespace)
    job = train_job(namespace=namespace)
    alone = ("submit", "--dry-run", "-")
    wait_for(lambda: "not found" in shunter(*alone, input=dump_yaml([job])).stderr, "the check to be enforced")

    shunter.output("submit", "-", input=dump_yaml([training_runtime(namespace=namespace), job]))

    assert manual_namespace.get("TrainJob", "mnist")


def test_submitting_a_file_again_keeps_what_kueue_has_added_to_its_lists(manual_namespace):
    namespace, own, kueues = manual_namespace, {"manager": "example.com/team"}, {"manager": "kueue.x-k8s.io/manager"}
    text = dump_yaml([train_job(namespace=str(namespace), suspend=True, runtime_patches=[own])])
    Commands(namespace).output("submit", "-", input=text)
    namespace.patch("TrainJob", "mnist", {"spec": {"runtimePatches": [own, kueues]}})

    assert Commands(namespace).output("submit", "-", input=text).endswith(" unchanged\n")
    assert namespace.get("TrainJob", "mnist")["spec"]["runtimePatches"] == [own, kueues]
