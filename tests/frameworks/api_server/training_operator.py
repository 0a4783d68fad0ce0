"""What Training Operator 1.9 leaves in a cluster, written from a reading of its source. It is not run."""

from shunter.controller.crds.v1 import v1_crds
from tests.frameworks.rendering import LABEL, SMALL, owned_by, replica_labels
from tests.support.jobs import IMAGE, V1_KINDS, v1_job

STARTED = "2025-01-01T00:00:00Z"
WEBHOOKS = "validator.training-operator.kubeflow.org"
_RBAC = "rbac.authorization.k8s.io"


def crds():
    """Like ours, but with no rules, no default runPolicy, and no place for our own state."""

    def without_rules(node):
        if isinstance(node, dict):
            return {key: without_rules(value) for key, value in node.items() if key != "x-kubernetes-validations"}
        return [without_rules(item) for item in node] if isinstance(node, list) else node

    for crd in without_rules(v1_crds()):
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        del fields["status"]["properties"]["shunter"], fields["spec"]["properties"]["runPolicy"]["default"]
        yield crd


def webhooks():
    """Its Service went with the operator."""
    rule = {"apiGroups": ["kubeflow.org"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    webhook = {
        "name": "validator.pytorchjob.training-operator.kubeflow.org",
        "clientConfig": {"service": {"namespace": "kubeflow", "name": "training-operator"}},
        "rules": [rule | {"resources": ["pytorchjobs"]}],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return header | {"metadata": {"name": WEBHOOKS}, "webhooks": [webhook]}


def leave_running(namespace, kind):
    """Create a job in mid-run, named after its kind. Return the objects that go with it, for the caller to create."""
    name = kind.lower()
    job = namespace.create(v1_job(kind, name, SMALL[kind], namespace=namespace, clean_pod_policy="All"))
    namespace.patch(kind, name, {"status": _status(kind, name)}, "status")
    objects = [*_replicas(kind, name), *(_mpi_objects(name, namespace) if kind == "MPIJob" else ())]
    for each in objects:
        each["metadata"]["ownerReferences"] = owned_by(kind, name, job["metadata"]["uid"])
    return sorted(objects, key=lambda each: each["kind"] != "ServiceAccount")


def _status(kind, name):
    times = {"lastUpdateTime": STARTED, "lastTransitionTime": STARTED}
    counts = {role: {"active": size} for role, size in SMALL[kind].items()}
    for role in counts if kind in ("PyTorchJob", "PaddleJob", "JAXJob") else ():
        labels = sorted(replica_labels(kind, name, role.lower()).items())
        counts[role]["selector"] = ",".join(map("=".join, labels))
    conditions = [
        {"type": state, "status": "True", "reason": kind + state, "message": "in its own words", **times}
        for state in ("Created", "Running")
    ]
    return {"conditions": conditions, "replicaStatuses": counts, "startTime": STARTED}


def _object(kind, name, labels, api_version="v1", **content):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels}, **content}


def _replicas(kind, job):
    places = [(role.lower(), index) for role, size in SMALL[kind].items() for index in range(size)]
    for role, index in places:
        name = f"{job}-launcher" if role == "launcher" else f"{job}-{role}-{index}"
        labels = replica_labels(kind, job, role, None if role == "launcher" else index)
        master = {f"{LABEL}job-role": "master"} if (role, index) == places[0] else {}
        spec = {"restartPolicy": "Never", "containers": [{"name": V1_KINDS[kind][1], "image": IMAGE}]}
        yield _object("Pod", name, labels | master, spec=spec)
        if kind != "MPIJob":
            spec = {"clusterIP": "None", "selector": labels, "ports": [{"name": "port", "port": 2222}]}
            yield _object("Service", name, labels, spec=spec)


def _mpi_objects(job, namespace):
    launcher, workers, labels = f"{job}-launcher", [f"{job}-worker-0", f"{job}-worker-1"], {"app": job}
    files = {
        "hostfile": "".join(f"{worker} slots=1\n" for worker in workers),
        "kubexec.sh": "#!/bin/sh\n# its own script",
        "discover_hosts.sh": "#!/bin/sh" + "".join(f"\necho {worker}:1" for worker in workers),
    }
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers},
    ]
    binding = {
        "subjects": [{"kind": "ServiceAccount", "name": launcher, "namespace": namespace}],
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": launcher},
    }
    yield _object("ServiceAccount", launcher, labels)
    yield _object("ConfigMap", f"{job}-config", labels, data=files)
    yield _object("Role", launcher, labels, f"{_RBAC}/v1", rules=rules)
    yield _object("RoleBinding", launcher, labels, f"{_RBAC}/v1", **binding)
