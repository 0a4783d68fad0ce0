"""The same training pod, as each subject takes it."""

from datetime import UTC, datetime

from shunter.controller.api.kind import Context, StatusEndpoint
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning.rendering import objects_of
from shunter.controller.progress.certificates import renew
from shunter.informers.resources import CONFIG_MAPS, PODS, SERVICES, Resource

BATCH_JOBS = Resource("batch/v1", "Job", "jobs")
RUNTIMES = Resource("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", False)
RUNTIME = "torch"
STATUS_ENDPOINT = StatusEndpoint(
    base_url="https://shunter.kubeflow-system.svc:10443",
    ca=renew({}, ["shunter"], datetime.now(UTC))["ca.crt"].decode(),
)


def pod_template(container):
    resources = {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "1"}
    variables = {"NCCL_DEBUG": "WARN", "NCCL_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "8", "HF_HOME": "/data/cache"}
    secret = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    trainer = {
        "name": container,
        "image": "registry.example.com/research/finetune:2.4.1",
        "command": ["torchrun", "train.py"],
        "args": ["--config=configs/7b.yaml", "--batch-size=16", "--epochs=3", "--output=/data/checkpoints"],
        "env": [*({"name": name, "value": value} for name, value in variables.items()), secret],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    spec = {
        "containers": [trainer],
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "datasets"}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
        "nodeSelector": {"accelerator": "h100"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    return {"metadata": {"labels": {"team": "research", "project": "finetune"}}, "spec": spec}


def _manifest(resource, name, spec, annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    return resource, {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}


def _job_spec(container):
    template = pod_template(container)
    template["spec"]["restartPolicy"] = "OnFailure"
    return {"template": template}


def pytorch_job(name, pods, annotations=None):
    roles = {
        role: {"replicas": size, "template": pod_template("pytorch")}
        for role, size in (("Master", 1), ("Worker", pods - 1))
    }
    spec = {"runPolicy": {"cleanPodPolicy": "All"}, "pytorchReplicaSpecs": roles}
    return [_manifest(KINDS["PyTorchJob"].resource, name, spec, annotations)]


def train_job(name, pods, annotations=None):
    spec = {"runtimeRef": {"name": RUNTIME}, "trainer": {"numNodes": pods}}
    return [_manifest(KINDS["TrainJob"].resource, name, spec, annotations)]


def runtime():
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    role = {"name": "node", "template": {"metadata": {"labels": labels}, "spec": _job_spec("node")}}
    job_set = {"replicatedJobs": [role], "ttlSecondsAfterFinished": 0, "failurePolicy": {"maxRestarts": 1}}
    return _manifest(RUNTIMES, RUNTIME, {"mlPolicy": {"torch": {}}, "template": {"spec": job_set}})


def indexed_job(name, pods, annotations=None):
    spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, **_job_spec("pytorch")}
    return [_manifest(BATCH_JOBS, name, spec, annotations)]


def bare_objects(name, pods, job_of=pytorch_job):
    """The job and what Shunter makes for it, but with no owner, no annotation, and no label that it watches."""
    [(resource, job)] = job_of(name, pods)
    _, its_runtime = runtime()
    context = Context(
        lookup=lambda wanted, *_: its_runtime if wanted == RUNTIMES else None,
        status_endpoint=STATUS_ENDPOINT,
    )
    rendered = list(objects_of(KINDS[resource.kind].describe(job, context)))
    for each in rendered:
        labels = {f"bare.{key}": value for key, value in each["metadata"]["labels"].items()}
        each["metadata"] = {"name": each["metadata"]["name"], "labels": labels}
    resources = {each.kind: each for each in (PODS, SERVICES, CONFIG_MAPS)}
    return [(resource, job), *((resources[each["kind"]], each) for each in rendered)]


def bare_pods(name, pods):
    return [(resource, body) for resource, body in bare_objects(name, pods) if resource == PODS]
