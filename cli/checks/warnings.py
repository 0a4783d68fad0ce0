"""Jobs that are valid, and probably do not do what their author wants."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from shunter.cli.checks.admission import label_problems
from shunter.controller.api.description import JOB_BUDGET, CleanPodPolicy, Group, Job, PodFailureAction, ReplicaId
from shunter.controller.api.ledger import Cause, Failure
from shunter.controller.api.options import Options
from shunter.controller.api.quantity import gpu_count, read_amounts
from shunter.controller.api.settings import NONE, RestartScope, annotation_path
from shunter.controller.api.values import JsonObject, Problem, suggestion
from shunter.controller.frameworks.registry import FRAMEWORKS
from shunter.controller.planning.rendering import CreatePod, Renderer

_ENOUGH_SHARED_MEMORY = 1 << 30
_REFUSED = "the API server will refuse the pod"


def job_warnings(body: JsonObject, job: Job, options: Options) -> Iterator[Problem]:
    """`body` conforms to its schema, and `job` has no problems. Pods are checked as the operator would create them."""
    roles = _written_roles(body)
    yield from (Problem("", event.message) for event in job.warnings if event.warning)
    yield from _spec_warnings(body["spec"], job, options)
    yield from _setting_warnings(job)
    for name, (key, path) in roles.items():
        if key != name:
            yield Problem(path, f"write it as {name}: Kueue and `kubectl scale` know no other spelling")
    for group in job.groups:
        if group.size:
            pod = Renderer(job, options).render(CreatePod(ReplicaId(group.name, 0)))[1]
            yield from _group_warnings(job, group, pod, roles[group.name][1] if group.name in roles else None)


def _written_roles(body: JsonObject) -> dict[str, tuple[str, str]]:
    """Return the key and the path of each of a v1 job's roles, by its proper name."""
    roles = {}
    for framework in FRAMEWORKS:
        proper = {name.lower(): name for name in framework.role_names}
        for key in body["spec"].get(framework.replica_map, ()):
            roles[proper.get(key.lower(), key)] = (key, f"spec.{framework.replica_map}[{key}]")
    return roles


def _spec_warnings(spec: JsonObject, job: Job, options: Options) -> Iterator[Problem]:
    stopped = options.stop_failed_pods or job.stops_pods_on_failure
    if job.deadline is not None and job.clean_pod_policy is CleanPodPolicy.NONE and not stopped:
        yield Problem(
            "spec.runPolicy.activeDeadlineSeconds",
            "at the deadline the job fails, but its pods run on and keep their GPUs; set cleanPodPolicy: Running",
        )
    sizes = {group.name: group.size for group in job.groups}
    if "pytorchReplicaSpecs" in spec and "elasticPolicy" not in spec and "Master" not in sizes and sizes["Worker"] > 1:
        yield Problem(
            "spec.pytorchReplicaSpecs",
            "without a Master or an elasticPolicy, the workers get no rank and no address to meet at; add one of them",
        )


def _setting_warnings(job: Job) -> Iterator[Problem]:
    settings, own = job.settings, job.settings.in_effect
    if own.get("checkpoint-notice", NONE) != NONE and not settings.checkpoint_signal:
        yield Problem(annotation_path("checkpoint-notice"), "has no effect without shunter.dev/checkpoint-signal")
    no_budget = settings.max_restarts is None and job.budgets.get(JOB_BUDGET) == 0
    if "restart-scope" in own and settings.restart_scope is RestartScope.IN_PLACE and no_budget:
        yield Problem(annotation_path("restart-scope"), "the job may not restart at all; set shunter.dev/max-restarts")


def _group_warnings(job: Job, group: Group, pod: JsonObject, role_path: str | None) -> Iterator[Problem]:
    wants_restarts = job.settings.max_restarts or job.settings.restart_scope is RestartScope.IN_PLACE
    after_crash = group.pod_failure_policy(Failure(cause=Cause.CRASH), None).action
    if role_path and wants_restarts and after_crash is PodFailureAction.FAIL_GROUP:
        message = "under Never a crash fails the job, whatever its other settings allow; use OnFailure"
        yield Problem(f"{role_path}.restartPolicy", message)
    if role_path and group.name in job.success_groups and pod["spec"]["restartPolicy"] == "Always":
        yield Problem(f"{role_path}.restartPolicy", "Always reruns training that has ended, so the job never succeeds")
    for problem in _pod_warnings(pod):
        if role_path:
            yield Problem(f"{role_path}.template.{problem.path}", problem.message)
        else:
            # A TrainJob's pod is merged from the runtime, the job and its patches, so the field has no one path.
            yield Problem("", f"in the pods of {group.name}, {problem}")


def _pod_warnings(pod: JsonObject) -> Iterator[Problem]:
    spec = pod["spec"]
    for problem in label_problems(pod["metadata"], "metadata"):
        yield Problem(problem.path, f"{_REFUSED}: {problem.message}")
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    for section in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(section, ())):
            path = f"spec.{section}[{index}]"
            yield from _resource_warnings(container.get("resources", {}), f"{path}.resources")
            yield from _container_warnings(container, volumes, path)
            if section == "containers" and not spec.get("hostIPC") and gpu_count(container.get("resources", {})):
                yield from _shared_memory_warnings(container, volumes, path)


def _container_warnings(container: JsonObject, volumes: dict[str, JsonObject], path: str) -> Iterator[Problem]:
    for index, mount in enumerate(container.get("volumeMounts", ())):
        if (name := mount["name"]) not in volumes:
            message = f"{_REFUSED}: it has no volume named {name!r}{suggestion(name, volumes)}"
            yield Problem(f"{path}.volumeMounts[{index}].name", message)
    names = [variable["name"] for variable in container.get("env", ())]
    for name, count in Counter(names).items():
        if count > 1:
            yield Problem(f"{path}.env[{names.index(name)}]", f"the operator sets {name} too, and the later one wins")


def _resource_warnings(resources: JsonObject, path: str) -> Iterator[Problem]:
    requests, limits = (read_amounts(resources.get(side, {})) for side in ("requests", "limits"))
    for name, amount in requests.items():
        if "/" in name and "kubernetes.io/" not in name and limits.get(name) != amount:
            yield Problem(f"{path}.requests[{name}]", f"{_REFUSED}: a device needs an equal entry under limits")
        elif amount > limits.get(name, amount):
            yield Problem(f"{path}.requests[{name}]", f"{_REFUSED}: the request is above the limit")
    for side in ("requests", "limits"):
        if (memory := str(resources.get(side, {}).get("memory"))).endswith("m"):
            yield Problem(f"{path}.{side}[memory]", f"'m' means thousandths of a byte; did you mean {memory[:-1]}Mi?")


def _shared_memory_warnings(container: JsonObject, volumes: dict[str, JsonObject], path: str) -> Iterator[Problem]:
    mounts = (mount for mount in container.get("volumeMounts", ()) if mount["mountPath"].rstrip("/") == "/dev/shm")
    why = "too little for NCCL and for data loaders"
    if (mount := next(mounts, None)) is None:
        yield Problem(path, f"has GPUs and 64 MiB of /dev/shm, {why}; mount an emptyDir with medium: Memory there")
    elif limit := volumes.get(mount["name"], {}).get("emptyDir", {}).get("sizeLimit"):
        size = read_amounts({"size": limit}).get("size", Decimal(_ENOUGH_SHARED_MEMORY))
        if size < _ENOUGH_SHARED_MEMORY:
            yield Problem(path, f"has GPUs and {limit} of /dev/shm, often {why}; raise the sizeLimit to 1Gi or more")
