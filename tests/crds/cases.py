"""Good and bad objects, for the API server and for `shunter lint` to judge."""

import copy
from typing import NamedTuple

ABSENT = object()
TRAINER_API = "trainer.kubeflow.org/v1alpha1"


class Bad(NamedTuple):
    body: dict
    field: str
    """The API server's refusal names this field, and says `words`."""
    words: str


def edited(body, edits):
    """Return a copy with values set by dotted path. ABSENT removes one."""
    body = copy.deepcopy(body)
    for path, value in edits.items():
        *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
        node = body
        for step in parents:
            node = node[step] if isinstance(step, int) else node.setdefault(step, {})
        if value is ABSENT:
            del node[last]
        else:
            node[last] = copy.deepcopy(value)
    return body


def _pod(container):
    return {"spec": {"containers": [{"name": container, "image": "example.com/train:1"}]}}


def replicas(container, count=1):
    return {"replicas": count, "template": _pod(container)}


def _v1(kind, replica_map, container, usual_roles):
    def build(edits=None, **roles):
        spec = {replica_map: {role: replicas(container, count) for role, count in (roles or usual_roles).items()}}
        body = {"apiVersion": "kubeflow.org/v1", "kind": kind, "metadata": {"name": "job"}, "spec": spec}
        return edited(body, edits or {})

    return build


pytorch = _v1("PyTorchJob", "pytorchReplicaSpecs", "pytorch", {"Master": 1, "Worker": 2})
tf = _v1("TFJob", "tfReplicaSpecs", "tensorflow", {"Chief": 1, "Worker": 2})
xgboost = _v1("XGBoostJob", "xgbReplicaSpecs", "xgboost", {"Master": 1, "Worker": 2})
paddle = _v1("PaddleJob", "paddleReplicaSpecs", "paddle", {"Worker": 2})
jax = _v1("JAXJob", "jaxReplicaSpecs", "jax", {"Worker": 2})
mpi = _v1("MPIJob", "mpiReplicaSpecs", "mpi", {"Launcher": 1, "Worker": 2})
V1_JOBS = (pytorch, tf, xgboost, paddle, jax, mpi)


def role(name, step=None, container="node", **fields):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": _pod(container)}}, **fields}


def runtime(edits=None, roles=None):
    template = {"spec": {"replicatedJobs": roles or [role("node", "trainer")]}}
    spec = {"mlPolicy": {"numNodes": 2, "torch": {}}, "template": template}
    body = {"apiVersion": TRAINER_API, "kind": "TrainingRuntime", "metadata": {"name": "runtime"}, "spec": spec}
    return edited(body, edits or {})


def trainjob(edits=None):
    spec = {"runtimeRef": {"name": "runtime", "kind": "TrainingRuntime"}}
    return edited(
        {"apiVersion": TRAINER_API, "kind": "TrainJob", "metadata": {"name": "job"}, "spec": spec}, edits or {}
    )


def patch(manager="example.com/team", **pod_spec):
    roles = [{"name": "node", "template": {"spec": {"template": {"spec": pod_spec}}}}]
    return {"manager": manager, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": roles}}}}


def _named(length):
    return {"metadata.name": "a" * length}


ROLES = "spec.pytorchReplicaSpecs"
WORKER = f"{ROLES}.Worker"
CONTAINER = f"{WORKER}.template.spec.containers.0"
JOBSET = "spec.template.spec"
JOB = f"{JOBSET}.replicatedJobs.0.template.spec"
_AFTER_NODE = [{"name": "node", "status": "Ready"}]

GOOD = {
    **{build()["kind"]: build() for build in V1_JOBS},
    "roles in any letter case": pytorch(master=1, WORKER=2),
    "no workers": pytorch(Master=1, Worker=0),
    "master without replicas": pytorch({f"{ROLES}.Master.replicas": ABSENT}),
    "the most replicas": pytorch(Master=1, Worker=9_999),
    "the longest name": pytorch(_named(54), Worker=10),
    "the longest name of a lone launcher": mpi(_named(54), Launcher=1),
    "elastic": pytorch({"spec.elasticPolicy": {"minReplicas": 1, "maxReplicas": 4, "rdzvConf": []}}, Worker=2),
    "a role of its own in a TFJob": tf(Worker=1, Reader=1),
    "any container name in an MPIJob": mpi({"spec.mpiReplicaSpecs.Worker": replicas("sshd")}),
    "the old place of cleanPodPolicy in an MPIJob": mpi({"spec.cleanPodPolicy": "Running"}),
    "left to MultiKueue": jax({"spec.runPolicy.managedBy": "kueue.x-k8s.io/multikueue"}),
    "nulls, as Go programs write them": pytorch(
        {f"{WORKER}.template.metadata.creationTimestamp": None, f"{CONTAINER}.env": None, "spec.runPolicy": None}
    ),
    "an empty restartPolicy": pytorch({f"{WORKER}.restartPolicy": ""}),
    "quantities": pytorch({f"{CONTAINER}.resources.limits": {"cpu": "0.5", "memory": "1e9", "example.com/npu": 2}}),
    "a runtime": runtime(),
    "a runtime with ordered roles": runtime(
        roles=[role("node", "trainer"), role("report", dependsOn=[{"name": "node", "status": "Complete"}])]
    ),
    "a TrainJob": trainjob({"spec.trainer": {"numNodes": 2, "numProcPerNode": 4}}),
    "a TrainJob with patches": trainjob({"spec.runtimePatches": [patch(nodeSelector={"pool": "a"})]}),
}

# These have the right shape, so an older CRD may have let them into a cluster.
BAD = {
    "no spec": Bad(pytorch({"spec": ABSENT}), "spec", "needs a spec"),
    "no replica map": Bad(pytorch({ROLES: ABSENT}), ROLES, "add at least one role: Master, Worker"),
    "empty replica map": Bad(pytorch({ROLES: {}}), ROLES, "add at least one role"),
    "unknown role": Bad(pytorch(Master=1, Wroker=1), ROLES, "a PyTorchJob has Master, Worker"),
    "twin roles": Bad(tf(Worker=1, worker=1), "spec.tfReplicaSpecs", "differ only in letter case"),
    "chief and master": Bad(tf(chief=1, Master=1), "spec.tfReplicaSpecs", "keep one"),
    "a role that is no host name": Bad(tf(Worker=1, data_reader=1), "spec.tfReplicaSpecs", "letters, digits and '-'"),
    "two masters": Bad(pytorch(master=2), ROLES, "Master must have replicas: 1"),
    "zero masters": Bad(xgboost(Master=0, Worker=1), "spec.xgbReplicaSpecs", "Master must have replicas: 1"),
    "no master": Bad(xgboost(Worker=2), "spec.xgbReplicaSpecs", "add a Master"),
    "no launcher": Bad(mpi(Worker=2), "spec.mpiReplicaSpecs", "add a Launcher"),
    "two launchers": Bad(mpi(Launcher=2), "spec.mpiReplicaSpecs", "Launcher must have replicas: 1"),
    "negative replicas": Bad(tf(Worker=-1), "Worker.replicas", "greater than or equal to 0"),
    "too many replicas in all": Bad(pytorch(Master=1, Worker=10_000), ROLES, "at most 10000 replicas"),
    "no template": Bad(pytorch({f"{WORKER}.template": ABSENT}), "Worker.template", "Required"),
    "no main container": Bad(pytorch({f"{CONTAINER}.name": "main"}), "containers", "training container 'pytorch'"),
    "no container": Bad(mpi({"spec.mpiReplicaSpecs.Worker.template.spec.containers": []}), "containers", "add a"),
    "no image": Bad(pytorch({f"{CONTAINER}.image": ABSENT}), "containers", "give every container an image"),
    "restartPolicy": Bad(pytorch({f"{WORKER}.restartPolicy": "never"}), "restartPolicy", '"Never"'),
    "imagePullPolicy": Bad(pytorch({f"{CONTAINER}.imagePullPolicy": "always"}), "imagePullPolicy", '"Always"'),
    "cleanPodPolicy": Bad(tf({"spec.runPolicy.cleanPodPolicy": "none"}), "cleanPodPolicy", '"None"'),
    "old cleanPodPolicy": Bad(mpi({"spec.cleanPodPolicy": "all"}), "spec.cleanPodPolicy", '"All"'),
    "successPolicy": Bad(tf({"spec.successPolicy": "All"}), "spec.successPolicy", '"AllWorkers"'),
    "managedBy": Bad(jax({"spec.runPolicy.managedBy": "kueue"}), "managedBy", "kueue.x-k8s.io/multikueue"),
    **{
        f"negative {field}": Bad(pytorch({f"spec.runPolicy.{field}": -1}), field, "greater than or equal to 0")
        for field in ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished")
    },
    "no slots": Bad(mpi({"spec.slotsPerWorker": 0}), "spec.slotsPerWorker", "greater than or equal to 1"),
    "a name that starts with a digit": Bad(mpi({"metadata.name": "1job"}), "metadata", "start with a letter"),
    "a name with a dot": Bad(pytorch({"metadata.name": "llama3.2"}), "metadata", "use only a-z"),
    "a name too long for index 10": Bad(pytorch(_named(54), Worker=11), "metadata", "shorten metadata.name"),
    "a name too long for maxReplicas": Bad(
        pytorch({**_named(54), "spec.elasticPolicy.maxReplicas": 11}, Worker=2), "metadata", "shorten metadata.name"
    ),
    "a name too long for the launcher": Bad(mpi(_named(55), Launcher=1), "metadata", "shorten metadata.name"),
    "elastic bounds crossed": Bad(
        pytorch({"spec.elasticPolicy": {"minReplicas": 3, "maxReplicas": 2}}), "minReplicas", "not be above maxReplicas"
    ),
    "elastic without workers": Bad(pytorch({"spec.elasticPolicy": {}}, Master=1), ROLES, "add a Worker"),
    "elastic Paddle without workers": Bad(paddle({"spec.elasticPolicy": {}}, Master=1), "paddleRepl", "add a Worker"),
    "both process counts": Bad(
        pytorch({"spec.nprocPerNode": "2", "spec.elasticPolicy.nProcPerNode": 2}), "nProcPerNode", "remove it"
    ),
    "TrainJob name": Bad(trainjob({"metadata.name": "1job"}), "metadata", "start with a letter"),
    "TrainJob name too long": Bad(trainjob(_named(52)), "metadata", "shorten metadata.name"),
    "no nodes": Bad(trainjob({"spec.trainer.numNodes": 0}), "numNodes", "greater than or equal to 1"),
    "too many nodes": Bad(trainjob({"spec.trainer.numNodes": 10_001}), "numNodes", "less than or equal to 10000"),
    "no processes": Bad(trainjob({"spec.trainer.numProcPerNode": 0}), "numProcPerNode", "greater than or equal to 1"),
    "runtime kind": Bad(trainjob({"spec.runtimeRef.kind": "Runtime"}), "runtimeRef.kind", '"TrainingRuntime"'),
    "TrainJob managedBy": Bad(trainjob({"spec.managedBy": "me"}), "managedBy", "trainjob-controller"),
    "storageUri": Bad(trainjob({"spec.initializer.model.storageUri": "meta/llama"}), "storageUri", "hf://"),
    "env patched into the trainer": Bad(
        trainjob({"spec.runtimePatches": [patch(containers=[{"name": "node", "env": [{"name": "A"}]}])]}),
        "containers[0].env",
        "spec.trainer.env",
    ),
    "podTemplateOverrides": Bad(
        trainjob({"spec.podTemplateOverrides": [{"targetJobs": []}]}), "podTemplateOverrides", "use spec.runtimePatches"
    ),
    "flux": Bad(runtime({"spec.mlPolicy": {"flux": {}}}), "mlPolicy.flux", "Flux is not supported"),
    "torch.numProcPerNode": Bad(runtime({"spec.mlPolicy.torch.numProcPerNode": "auto"}), "numProc", "on the TrainJob"),
    "two frameworks": Bad(runtime({"spec.mlPolicy.jax": {}}), "spec.mlPolicy", "keep only one of"),
    "two gang policies": Bad(
        runtime({"spec.podGroupPolicy": {"volcano": {}, "coscheduling": {}}}), "podGroupPolicy", "keep only"
    ),
    "empty mpiImplementation": Bad(
        runtime({"spec.mlPolicy": {"mpi": {"mpiImplementation": ""}}}), "mpiImpl", "OpenMPI"
    ),
    "injection into node": Bad(
        runtime({"spec.mlPolicy.torch.envInjection.targets": [{"jobName": "node", "containerNames": ["node"]}]}),
        "containerNames",
        "remove 'node'",
    ),
    "replicated trainer": Bad(runtime(roles=[role("node", "trainer", replicas=2)]), "replicas", "numNodes sets"),
    "trainer without node": Bad(runtime(roles=[role("node", "trainer", "main")]), "containers", "named 'node'"),
    "dependsOn a later role": Bad(
        runtime(roles=[role("first", dependsOn=_AFTER_NODE), role("node", "trainer")]), "replicatedJobs", "earlier"
    ),
    "InOrder with dependsOn": Bad(
        runtime(
            {f"{JOBSET}.startupPolicy.startupPolicyOrder": "InOrder"},
            [role("node", "trainer"), role("report", dependsOn=_AFTER_NODE)],
        ),
        "startupPolicy",
        "remove startupPolicy",
    ),
    "unknown success target": Bad(
        runtime({f"{JOBSET}.successPolicy.targetReplicatedJobs": ["launcher"]}), "targetReplicatedJobs", "only roles"
    ),
    "unknown coordinator": Bad(runtime({f"{JOBSET}.coordinator.replicatedJob": "head"}), "coordinator", "name a role"),
    "InPlaceRestart": Bad(
        runtime({f"{JOBSET}.failurePolicy.restartStrategy": "InPlaceRestart"}), "restartStrategy", "not supported"
    ),
    "foreign manager of a runtime": Bad(
        runtime({f"{JOBSET}.managedBy": "example.com/x"}), "managedBy", "not supported"
    ),
    "manualSelector": Bad(runtime({f"{JOB}.manualSelector": True}), "manualSelector", "not supported"),
}

MALFORMED = {
    "typo in the spec": Bad(pytorch({"spec.runPolicy.backofLimit": 1}), "backofLimit", "unknown field"),
    "typo in the pod": Bad(pytorch({f"{CONTAINER}.comand": ["true"]}), "comand", "unknown field"),
    "typo in the metadata": Bad(pytorch({"metadata.label": {"a": "b"}}), "label", "unknown field"),
    "typo in a runtime's pod": Bad(runtime({f"{JOB}.template.spec.volume": []}), "volume", "unknown field"),
    "field from before 1.3": Bad(tf({"spec.cleanPodPolicy": "None"}), "spec.cleanPodPolicy", "unknown field"),
    "replicas as text": Bad(pytorch(Worker="2"), "replicas", "type integer"),
    "nprocPerNode as a number": Bad(pytorch({"spec.nprocPerNode": 2}), "nprocPerNode", "type string"),
    "variable as a number": Bad(pytorch({f"{CONTAINER}.env": [{"name": "A", "value": 1}]}), "value", "type string"),
    "variable twice": Bad(pytorch({f"{CONTAINER}.env": [{"name": "A"}, {"name": "A"}]}), "env[1]", "Duplicate"),
    "null in a list": Bad(pytorch({f"{CONTAINER}.args": [None]}), "args[0]", "type string"),
    "fraction of a CPU": Bad(pytorch({f"{CONTAINER}.resources.limits.cpu": 0.5}), "cpu", "integer,string"),
    "not a quantity": Bad(pytorch({f"{CONTAINER}.resources.limits.memory": "4GB"}), "memory", "should match"),
    "nameless container": Bad(pytorch({f"{CONTAINER}.name": ABSENT}), "containers[0].name", "Required"),
    "label with a space": Bad(pytorch({"metadata.labels": {"team": "a b"}}), "metadata.labels", "a valid label"),
    "label as a boolean": Bad(pytorch({"metadata.labels": {"team": True}}), "labels", "cannot unmarshal bool"),
    "no name": Bad(pytorch({"metadata.name": ABSENT}), "metadata.name", "Required"),
    "runtime name in capitals": Bad(runtime({"metadata.name": "Torch"}), "metadata.name", "lowercase"),
    "no runtimeRef": Bad(trainjob({"spec.runtimeRef": ABSENT}), "runtimeRef", "Required"),
}
