"""Every field of the SDKs' models survives a trip through a real API server with our CRDs."""

import json
import subprocess
from pathlib import Path

import pytest

from shunter.controller.frameworks.registry import FRAMEWORKS
from shunter.sandbox.admin import RefusedError
from tests.crds.cases import ABSENT, JOB, JOBSET, edited, role

# The filled models hold "text" in every string. These fields accept only certain words.
WORDS = {
    "action": "RestartJobSet",
    "apiGroup": "trainer.kubeflow.org",
    "cleanPodPolicy": "All",
    "effect": "NoSchedule",
    "imagePullPolicy": "Always",
    "mode": "soft",
    "mpiImplementation": "OpenMPI",
    "onJobFailureReasons": "PodFailurePolicy",
    "operator": "Any",
    "protocol": "UDP",
    "restartPolicy": "ExitCode",
    "restartStrategy": "BlockingRecreate",
    "startupPolicyOrder": "AnyOrder",
    "status": "Complete",
    "storageUri": "hf://owner/name",
    "successPolicy": "AllWorkers",
    "whenDeleted": "Retain",
}


@pytest.fixture(scope="module")
def sdk_v1(built_in):
    return built_in.venv("sdk-v1")


@pytest.fixture(scope="module")
def sdk_v2(built_in):
    return built_in.venv("sdk-v2")


def run_sdk(venv, *arguments, bodies=None):
    command = [venv / "bin" / "python", Path(__file__).with_name("sdk_models.py"), *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(bodies).encode()))


def with_words(value, field=""):
    if isinstance(value, dict):
        return {key: with_words(inner, key) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_words(item, field) for item in value]
    return WORDS.get(field, value) if value == "text" else value


def filled(cluster, venv, kind):
    """The object's own metadata belongs to the API server, whatever the CRD."""
    (body,) = run_sdk(venv, "fill", kind)
    header = {"apiVersion": cluster.resources[kind].api_version, "kind": kind, "metadata": {"generateName": "trip-"}}
    return with_words(body) | header


def store(namespace, body):
    """Return the object as it is read back. It is nonsense, so it does not stay for other tests to meet."""
    kind, name = body["kind"], namespace.create(body)["metadata"]["name"]
    try:
        if "status" in body:
            namespace.patch(kind, name, {"status": body["status"]}, "status")
        return namespace.get(kind, name)
    finally:
        namespace.delete(kind, name)


def content(body):
    return body["spec"], body.get("status")


def assert_round_trip(namespace, venv, bodies):
    stored = [store(namespace, body) for body in bodies]
    assert [content(body) for body in stored] == [content(body) for body in bodies]
    assert [content(body) for body in run_sdk(venv, "read", bodies=stored)] == [content(body) for body in bodies]


@pytest.mark.parametrize("framework", FRAMEWORKS, ids=lambda framework: framework.kind)
def test_training_sdk_models_survive(cluster, namespace, sdk_v1, framework):
    body = filled(cluster, sdk_v1, framework.kind)
    replicas = edited(
        body["spec"][framework.replica_map]["key"], {"template.spec.containers.0.name": framework.main_container}
    )
    roles = dict.fromkeys([framework.role_names[0], "Worker"], replicas)
    managed_by = "kueue.x-k8s.io/multikueue"
    body = edited(body, {f"spec.{framework.replica_map}": roles, "spec.runPolicy.managedBy": managed_by})
    bodies = [body]
    if "nprocPerNode" in body["spec"]:
        bodies = [edited(body, {twin: ABSENT}) for twin in ("spec.nprocPerNode", "spec.elasticPolicy.nProcPerNode")]
    for body in bodies:
        assert content(store(namespace, body)) == content(body)

    # The SDK can write these two fields, and lacks the classes to read them, from any server.
    unreadable = {"spec.runPolicy.schedulingPolicy.minResources": ABSENT}
    if "elasticPolicy" in body["spec"]:
        unreadable["spec.elasticPolicy.metrics"] = ABSENT
    assert_round_trip(namespace, sdk_v1, [edited(body, unreadable) for body in bodies])


def test_trainjob_model_survives(cluster, namespace, sdk_v2):
    edits = {"spec.runtimeRef.kind": "TrainingRuntime", "spec.managedBy": "kueue.x-k8s.io/multikueue"}
    assert_round_trip(namespace, sdk_v2, [edited(filled(cluster, sdk_v2, "TrainJob"), edits)])


@pytest.mark.parametrize("kind", ["TrainingRuntime", "ClusterTrainingRuntime"])
def test_runtime_model_survives_but_for_flux_which_is_refused(cluster, namespace, sdk_v2, kind):
    body = edited(
        filled(cluster, sdk_v2, kind),
        {
            f"{JOBSET}.managedBy": "jobset.sigs.k8s.io/jobset-controller",
            f"{JOBSET}.replicatedJobs.0.dependsOn.0.name": "earlier",
            f"{JOB}.managedBy": "kubernetes.io/job-controller",
            f"{JOB}.manualSelector": False,
        },
    )
    body["spec"]["template"]["spec"]["replicatedJobs"].insert(0, role("earlier", groupName="default", replicas=1))

    # A runtime may have one framework and one gang scheduler, so each gets a runtime of its own.
    frameworks, schedulers = dict(body["spec"]["mlPolicy"]), body["spec"]["podGroupPolicy"]
    size = {"numNodes": frameworks.pop("numNodes")}
    variants = {
        (framework, scheduler): edited(
            body,
            {"spec.mlPolicy": {**size, framework: settings}, "spec.podGroupPolicy": {scheduler: schedulers[scheduler]}},
        )
        for framework, settings in frameworks.items()
        for scheduler in schedulers
    }
    with pytest.raises(RefusedError, match="Flux is not supported"):
        store(namespace, variants["flux", "volcano"])
    assert_round_trip(namespace, sdk_v2, [body for key, body in variants.items() if "flux" not in key])
