"""Jobs that are valid, and probably do not do what their author wants."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from difflib import get_close_matches

from shunter.cli.checks.collisions import replacement_warnings, template_refusals
from shunter.cli.checks.pods import RolePod, containers_by_path, written_roles
from shunter.cli.checks.processes import process_warnings
from shunter.controller.api.description import JOB_BUDGET, CleanPodPolicy, Group, Job, PodFailureAction
from shunter.controller.api.ledger import Cause, Failure
from shunter.controller.api.options import Options
from shunter.controller.api.quantity import gpu_count, read_amounts
from shunter.controller.api.settings import NONE, RestartScope, annotation_path
from shunter.controller.api.values import JsonObject, Problem

_ENOUGH_SHARED_MEMORY = 1 << 30
_COMMON_DEVICES = ("nvidia.com/gpu", "amd.com/gpu", "google.com/tpu", "habana.ai/gaudi", "gpu.intel.com/i915")


def job_warnings(body: JsonObject, job: Job, pods: Sequence[RolePod], options: Options) -> Iterator[Problem]:
    """`body` conforms to its schema, and `job` has no problems."""
    yield from (Problem("", event.message) for event in job.warnings if event.warning)
    yield from _spec_warnings(body["spec"], job, options)
    yield from _setting_warnings(job)
    for name, (replica_map, key) in written_roles(body).items():
        if key != name:
            message = f"write it as {name}: Kueue and `kubectl scale` know no other spelling"
            yield Problem(f"spec.{replica_map}[{key}]", message)
    yield from process_warnings(body, job, pods)
    for pod in pods:
        yield from _restart_policy_warnings(job, pod)
        yield from template_refusals(pod)
        yield from replacement_warnings(pod)
        yield from map(pod.locate, _pod_warnings(pod.rendered["spec"]))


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
    if settings.restart_scope is RestartScope.POD or settings.max_restarts is not None:
        return
    path, budget = annotation_path("restart-scope"), job.budgets.get(JOB_BUDGET)
    if budget == 0:
        yield Problem(path, "the job may not restart after a crash; set shunter.dev/max-restarts")
    elif budget is None and not all(map(_crash_is_final, job.groups)):
        yield Problem(path, "nothing limits the restarts, so a bug would repeat for ever; set shunter.dev/max-restarts")


def _crash_is_final(group: Group) -> bool:
    return group.pod_failure_policy(Failure(cause=Cause.CRASH), None).action is PodFailureAction.FAIL_GROUP


def _restart_policy_warnings(job: Job, pod: RolePod) -> Iterator[Problem]:
    if not pod.role_path:
        return
    path = f"{pod.role_path}.restartPolicy"
    wants_restarts = job.settings.max_restarts or job.settings.restart_scope is not RestartScope.POD
    if wants_restarts and job.settings.max_restarts != 0 and _crash_is_final(pod.group):
        yield Problem(path, "under Never a crash fails the job, whatever its other settings allow; use OnFailure")
    if pod.group.name in job.success_groups and pod.rendered["spec"]["restartPolicy"] == "Always":
        yield Problem(path, "Always reruns training that has ended, so the job never succeeds")


def _pod_warnings(spec: JsonObject) -> Iterator[Problem]:
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    for path, container in containers_by_path(spec).items():
        resources = container.get("resources", {})
        yield from _resource_warnings(resources, f"{path}.resources")
        yield from _variable_warnings(container, path)
        if path.startswith("spec.containers") and not spec.get("hostIPC") and gpu_count(resources):
            yield from _shared_memory_warnings(container, volumes, path)


def _variable_warnings(container: JsonObject, path: str) -> Iterator[Problem]:
    names = [variable["name"] for variable in container.get("env", ())]
    for name, count in Counter(names).items():
        if count > 1:
            yield Problem(f"{path}.env[{names.index(name)}]", f"the operator sets {name} too, and the later one wins")


def _resource_warnings(resources: JsonObject, path: str) -> Iterator[Problem]:
    for side in ("requests", "limits"):
        if (memory := str(resources.get(side, {}).get("memory"))).endswith("m"):
            yield Problem(f"{path}.{side}[memory]", f"'m' means thousandths of a byte; did you mean {memory[:-1]}Mi?")
    for name in resources.get("limits", ()):
        if meant := _device_meant_by(name):
            message = f"the pod waits for ever unless a node has a device of this name; did you mean {meant}?"
            yield Problem(f"{path}.limits[{name}]", message)


def _device_meant_by(name: str) -> str | None:
    """A cluster may name its devices as it likes, so only a near miss of a well-known name is a mistake."""
    if name in _COMMON_DEVICES:
        return None
    domain, _, device = name[:100].lower().partition("/")
    for known in _COMMON_DEVICES:
        known_domain, _, known_device = known.partition("/")
        vendor, known_vendor = domain.rsplit(".", 1)[0], known_domain.rsplit(".", 1)[0]
        # Only case, a plural or swapped letters count here, since such names as nvidia.com/vgpu are real.
        same_device = sorted(device.removesuffix("s")) == sorted(known_device)
        if same_device and get_close_matches(vendor, [known_vendor], cutoff=0.8):
            return known
    return None


def _shared_memory_warnings(container: JsonObject, volumes: dict[str, JsonObject], path: str) -> Iterator[Problem]:
    mounts = (mount for mount in container.get("volumeMounts", ()) if mount["mountPath"].rstrip("/") == "/dev/shm")
    why = "too little for NCCL and for data loaders"
    if (mount := next(mounts, None)) is None:
        yield Problem(path, f"has GPUs and 64 MiB of /dev/shm, {why}; mount an emptyDir with medium: Memory there")
    elif limit := volumes.get(mount["name"], {}).get("emptyDir", {}).get("sizeLimit"):
        size = read_amounts({"size": limit}).get("size", Decimal(_ENOUGH_SHARED_MEMORY))
        if size < _ENOUGH_SHARED_MEMORY:
            yield Problem(path, f"has GPUs and {limit} of /dev/shm, often {why}; raise the sizeLimit to 1Gi or more")
