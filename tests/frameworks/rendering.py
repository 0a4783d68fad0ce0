"""What a v1 job turns into, without a cluster."""

from shunter.controller.api.kind import Context
from shunter.controller.api.options import FailureLog, Options
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning.rendering import objects_of
from tests.support.jobs import role, without_pod_digest

LABEL = "training.kubeflow.org/"
# The roles of a small, valid job of each kind. The first one leads.
SMALL = {
    "PyTorchJob": {"Master": 1, "Worker": 2},
    "TFJob": {"Chief": 1, "Worker": 2},
    "XGBoostJob": {"Master": 1, "Worker": 2},
    "PaddleJob": {"Master": 1, "Worker": 2},
    "JAXJob": {"Worker": 2},
    "MPIJob": {"Launcher": 1, "Worker": 2},
}


def describe(job, *, options=None, **context):
    return KINDS[job["kind"]].describe(job, Context(options=options or Options(), **context))


def problems(job):
    return {problem.path: problem.message for problem in describe(job).problems}


def warnings(job, **context):
    return {event.reason: event.message for event in describe(job, **context).warnings}


def render(job, kind="Pod", **context):
    """The job's objects of one kind, by name."""
    described = describe(job, **context)
    assert not described.problems
    objects = objects_of(described, Options(failure_log=FailureLog.OFF))
    return {each["metadata"]["name"]: without_pod_digest(each) for each in objects if each["kind"] == kind}


def pod_spec(job, name):
    return role(job, name)["template"]["spec"]


def variables(pod, container=0):
    """In order, and with any repeats."""
    entries = pod["spec"]["containers"][container].get("env", ())
    return [(entry["name"], entry.get("value", entry.get("valueFrom"))) for entry in entries]


def masters(pods):
    return [name for name, pod in pods.items() if pod["metadata"]["labels"].get(f"{LABEL}job-role") == "master"]


def replica_labels(kind, job, role_name, index=None):
    labels = {"operator-name": f"{kind.lower()}-controller", "job-name": job, "replica-type": role_name}
    labels |= {} if index is None else {"replica-index": str(index)}
    return {LABEL + key: value for key, value in labels.items()}


def owned_by(kind, name, uid=""):
    reference = {"apiVersion": "kubeflow.org/v1", "kind": kind, "name": name, "uid": uid}
    return [reference | {"controller": True, "blockOwnerDeletion": True}]
