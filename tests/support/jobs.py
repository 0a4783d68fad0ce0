"""Job manifests for tests, and readers of what comes back."""

import re

from shunter.controller.api.owned_objects import DIGEST_ANNOTATION
from shunter.informers.resources import Resource

MPI_JOBS_V2BETA1 = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
V1_KINDS = {
    "PyTorchJob": ("pytorchReplicaSpecs", "pytorch"),
    "TFJob": ("tfReplicaSpecs", "tensorflow"),
    "XGBoostJob": ("xgbReplicaSpecs", "xgboost"),
    "PaddleJob": ("paddleReplicaSpecs", "paddle"),
    "JAXJob": ("jaxReplicaSpecs", "jax"),
    "MPIJob": ("mpiReplicaSpecs", "mpi"),
}
LEADING_ROLES = {
    "PyTorchJob": "Master",
    "TFJob": "Chief",
    "XGBoostJob": "Master",
    "PaddleJob": "Master",
    "JAXJob": None,
    "MPIJob": "Launcher",
}
IMAGE = "example.com/training:1"
FIRST_ATTEMPT = {"shunter.dev/attempt": "0"}


def _camel(fields):
    return {
        re.sub(r"_(.)", lambda match: match[1].upper(), key): value
        for key, value in fields.items()
        if value is not None
    }


def _metadata(name, namespace, settings):
    annotations = {f"shunter.dev/{key}": str(value) for key, value in (settings or {}).items()}
    return {"name": name, "namespace": namespace} | ({"annotations": annotations} if annotations else {})


def v1_job(kind, name, replicas, *, namespace="default", restart_policy=None, settings=None, spec=None, **run_policy):
    """`replicas` maps roles to counts, `settings` holds the shunter.dev/ annotations, and the rest is runPolicy."""
    field, container = V1_KINDS[kind]
    roles = {
        role: _camel({"replicas": count, "restart_policy": restart_policy})
        | {"template": {"spec": {"containers": [{"name": container, "image": IMAGE}]}}}
        for role, count in replicas.items()
    }
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": kind,
        "metadata": _metadata(name, namespace, settings),
        "spec": {field: roles, "runPolicy": _camel(run_policy), **(spec or {})},
    }


def pytorch_job(name="mnist", *, workers=2, master=True, **fields):
    """Pass `workers=None` to leave that role out."""
    replicas = ({"Master": 1} if master else {}) | ({} if workers is None else {"Worker": workers})
    return v1_job("PyTorchJob", name, replicas, **fields)


def mpi_job(name="pi", *, workers=2, **fields):
    """An MPIJob of v2beta1. Pass `workers=None` to leave that role out."""
    replicas = {"Launcher": 1} | ({} if workers is None else {"Worker": workers})
    return v1_job("MPIJob", name, replicas, **fields) | {"apiVersion": MPI_JOBS_V2BETA1.api_version}


def role(job, name):
    """A v1 job's replica spec, to edit in place."""
    return job["spec"][V1_KINDS[job["kind"]][0]][name]


def training_runtime(name="torch", *, namespace="default", max_restarts=None, backoff_limit=None):
    pod = {
        "spec": {"restartPolicy": "Never", "containers": [{"name": "node", "image": IMAGE, "command": ["torchrun"]}]}
    }
    node = {
        "name": "node",
        "template": {
            "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
            "spec": _camel({"backoff_limit": backoff_limit, "template": pod}),
        },
    }
    policy = {} if max_restarts is None else {"failurePolicy": {"maxRestarts": max_restarts}}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainingRuntime",
        "metadata": {"name": name, "namespace": namespace, "labels": {"trainer.kubeflow.org/framework": "torch"}},
        "spec": {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": [node], **policy}}},
    }


def train_job(name="mnist", *, nodes=3, runtime="torch", namespace="default", settings=None, **spec):
    """It refers to a namespaced runtime, such as `training_runtime` makes."""
    reference = {"name": runtime, "apiGroup": "trainer.kubeflow.org", "kind": "TrainingRuntime"}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": _metadata(name, namespace, settings),
        "spec": {"runtimeRef": reference, "trainer": {"numNodes": nodes}, **_camel(spec)},
    }


def pod_specs(body):
    """The pod specs of a v1 job or of a runtime, to edit in place."""
    if body["kind"] in V1_KINDS:
        return [each["template"]["spec"] for each in body["spec"][V1_KINDS[body["kind"]][0]].values()]
    return [each["template"]["spec"]["template"]["spec"] for each in body["spec"]["template"]["spec"]["replicatedJobs"]]


def without_pod_digest(body):
    """A pod's digest of its spec differs with every field of the job, and has tests of its own."""
    metadata = dict(body["metadata"])
    annotations = {key: text for key, text in metadata.pop("annotations", {}).items() if key != DIGEST_ANNOTATION}
    stripped = body | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}
    return stripped if body["kind"] == "Pod" else body


def condition(job, type_):
    return next((entry for entry in job.get("status", {}).get("conditions", ()) if entry["type"] == type_), None)


def outcome(job):
    """`Succeeded`, `Failed` or None, for a job of any kind."""
    for type_, result in (("Failed", "Failed"), ("Succeeded", "Succeeded"), ("Complete", "Succeeded")):
        if (condition(job, type_) or {}).get("status") == "True":
            return result
    return None


def owner(child):
    return next((entry for entry in child["metadata"].get("ownerReferences", ()) if entry.get("controller")), None)


def owner_name(child):
    return (owner(child) or {}).get("name")


def env(pod, container=0):
    """A container's literal variables; as in a real pod, the later of two with one name wins."""
    return {entry.get("name"): entry.get("value") for entry in pod["spec"]["containers"][container].get("env") or ()}
