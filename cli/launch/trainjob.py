"""The TrainJob that a launch stands for. It uses only fields that any TrainJob has."""

from collections.abc import Iterator, Sequence
from math import ceil

from shunter.cli.jobs.terminal import CommandError
from shunter.cli.launch.entrypoint import Entrypoint
from shunter.cli.launch.request import LaunchRequest
from shunter.cli.unpacking import ARCHIVE_PATH, UNPACK_COMMAND, WORK_PATH
from shunter.controller.api.pod_spec import container_named
from shunter.controller.api.settings import PREFIX, PROFILES, RestartScope
from shunter.controller.api.values import JsonObject
from shunter.controller.api.well_known import QUEUE_LABEL
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.kinds.trainjob.runtime import Runtime
from shunter.controller.kinds.trainjob.runtime_spec import STEP_LABEL
from shunter.controller.kinds.trainjob.spec import TRAIN_JOBS

_SHARED_MEMORY_PATH = "/dev/shm"
_PATCH_MANAGER = "shunter.dev/launch"
_PROFILE = "resilient"
# The agent cannot supervise ranks that mpirun starts, so such a job gets the part of the profile that needs none.
_WITHOUT_AGENT = {"restart-scope": RestartScope.JOB.value, "max-restarts": PROFILES[_PROFILE]["max-restarts"]}


def train_job(
    name: str, request: LaunchRequest, runtime: Runtime, entrypoint: Entrypoint, secrets: Sequence[str]
) -> JsonObject:
    pods = {role.name: template["spec"] for role, template in runtime.roles}
    if runtime.trainer_role is None:
        raise CommandError(f"runtime {request.runtime} has no role labelled {STEP_LABEL}: trainer to run a command in")
    under_mpi = runtime.policy == "mpi"
    # mpirun starts the same words on every host, so each rank unpacks the folder where it runs.
    roles = [role for role, pod in pods.items() if role == runtime.trainer_role or (under_mpi and _node_of(pod))]
    settings = (_WITHOUT_AGENT if under_mpi else {"profile": _PROFILE}) | {
        setting.removeprefix(PREFIX): value for setting, value in request.settings.items()
    }
    trainer = {
        "image": request.image,
        "command": [*(["mpirun"] if under_mpi else []), *UNPACK_COMMAND, *entrypoint.launcher],
        "args": [_as_text(word) for word in entrypoint.words],
        "env": list(_variables(request)),
        "numNodes": request.nodes,
        "numProcPerNode": request.nproc_per_node,
        "resourcesPerNode": _resources(request, _node_of(pods[runtime.trainer_role]).get("resources") or {}),
    }
    patches = [
        {"name": role, "template": {"spec": {"template": {"spec": _pod_patch(request, pods[role], secrets)}}}}
        for role in roles
    ]
    metadata = {
        "name": name,
        "labels": request.queue and {QUEUE_LABEL: request.queue},
        "annotations": {f"{PREFIX}{setting}": value for setting, value in settings.items()},
    }
    spec = {
        "runtimeRef": {"kind": runtime.kind, "name": runtime.metadata.name},
        "activeDeadlineSeconds": ceil(request.time_limit or 0),
        "trainer": _given(trainer),
        "runtimePatches": [
            {"manager": _PATCH_MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": patches}}}}
        ],
    }
    identity = {"apiVersion": TRAIN_JOBS.api_version, "kind": TRAIN_JOBS.kind}
    return identity | {"metadata": _given(metadata), "spec": _given(spec)}


def _node_of(pod_spec: JsonObject) -> JsonObject:
    return container_named(pod_spec, NODE) or {}


def _given(fields: JsonObject) -> JsonObject:
    return {key: value for key, value in fields.items() if value}


def _as_text(word: str) -> str:
    """The kubelet would expand `$(NAME)` and halve `$$`."""
    return word.replace("$", "$$")


def _variables(request: LaunchRequest) -> Iterator[JsonObject]:
    for name, value in request.env.items():
        yield {"name": name, "value": _as_text(value)}
    for name, (secret, key) in request.secrets.items():
        yield {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def _resources(request: LaunchRequest, of_runtime: JsonObject) -> JsonObject:
    """The runtime's own are repeated, since Kueue counts the job's in their place."""
    gpus = None if request.gpus is None else str(request.gpus)
    asked = _given({"cpu": request.cpus, "memory": request.memory, request.gpu_resource: gpus})
    if not asked:
        return {}
    requests, limits = (of_runtime.get(section) or {} for section in ("requests", "limits"))
    # A limit on CPU would only throttle the data loaders, but one that the runtime has must not be below the request.
    limited = {name: amount for name, amount in asked.items() if name != "cpu" or name in limits}
    return _given({"requests": requests | asked, "limits": limits | limited})


def _pod_patch(request: LaunchRequest, pod_spec: JsonObject, secrets: Sequence[str]) -> JsonObject:
    archive = {"projected": {"sources": [{"secret": {"name": name}} for name in secrets]}}
    volumes: list[tuple[str, JsonObject, JsonObject]] = [
        ("shunter-folder", archive, {"mountPath": ARCHIVE_PATH, "readOnly": True}),
        ("shunter-work", {"emptyDir": {}}, {"mountPath": WORK_PATH}),
    ]
    for number, (claim, path, read_only) in enumerate(request.mounts):
        if path in (ARCHIVE_PATH, WORK_PATH):
            raise CommandError(f"{path} holds the folder; mount {claim} somewhere else")
        source = {"persistentVolumeClaim": {"claimName": claim}}
        volumes.append((f"shunter-claim-{number}", source, _given({"mountPath": path, "readOnly": read_only})))
    mounts = [*_node_of(pod_spec).get("volumeMounts", ()), *(mount for _, _, mount in volumes)]
    if all(mount["mountPath"].rstrip("/") != _SHARED_MEMORY_PATH for mount in mounts):
        # A container has 64 MiB of it, which PyTorch's data loaders and NCCL outgrow at once.
        volumes.append(("shunter-shm", {"emptyDir": {"medium": "Memory"}}, {"mountPath": _SHARED_MEMORY_PATH}))

    container: JsonObject = {"name": NODE, "volumeMounts": [{"name": name} | mount for name, _, mount in volumes]}
    patch: JsonObject = {"containers": [container], "volumes": [{"name": name} | source for name, source, _ in volumes]}
    if user := request.run_as_user:
        identity = {"runAsNonRoot": True, "runAsUser": user}
        patch["securityContext"] = identity | {"fsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}}
        container["securityContext"] = identity | {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return patch
