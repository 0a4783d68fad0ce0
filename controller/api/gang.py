"""The PodGroups of the two gang schedulers, and the marks that put a pod in one."""

from collections.abc import Callable, Iterable

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.api.quantity import add_amounts, format_amounts, pod_requests, scale_amounts
from shunter.controller.api.values import JsonObject, shorten
from shunter.informers.resources import Resource

VOLCANO_POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
COSCHEDULING_POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)


def gang_resources(members: Iterable[tuple[JsonObject, int]]) -> dict[str, str]:
    """Return `minResources` for pod specs, each with its number of pods."""
    return format_amounts(add_amounts(scale_amounts(pod_requests(spec), count) for spec, count in members))


def pod_group(
    resource: Resource,
    name: str,
    spec: Callable[[], JsonObject],
    *,
    lifetime: Lifetime,
    updated: bool = True,
    await_admission: bool = True,
    annotations: JsonObject | None = None,
) -> DependentObject:
    """Describe a PodGroup. Fields of `spec()` that are None or empty are left to the scheduler's defaults.

    With `await_admission`, no pod is created until Volcano has let the group into its queue.
    """

    def render() -> JsonObject:
        content = {"spec": {key: value for key, value in spec().items() if value not in (None, "", {})}}
        return {"metadata": {"annotations": dict(annotations)}, **content} if annotations else content

    return DependentObject(
        resource=resource,
        name=name,
        render=render,
        lifetime=lifetime,
        updated=updated,
        blocks_pods=volcano_admission if await_admission and resource == VOLCANO_POD_GROUPS else None,
    )


def volcano_admission(group: OwnedObject) -> Waiting | None:
    """Say why Volcano has not admitted a PodGroup yet."""
    status = group.content.get("status") or {}
    if status.get("phase") not in (None, "", "Pending"):
        return None
    queue = (group.content.get("spec") or {}).get("queue") or "default"
    message = f"Volcano has not admitted PodGroup {group.name} to queue {queue}"
    for condition in status.get("conditions") or ():
        if condition.get("type") == "Unschedulable" and condition.get("status") == "True" and condition.get("message"):
            message = f"{message}: {shorten(condition['message'], 300)}"
            break
    return Waiting(reason="GangNotAdmitted", message=message)


def join_pod_group(metadata: JsonObject, resource: Resource, name: str, task: str = "") -> None:
    """Mark a pod's metadata as a member of the PodGroup. `task` is its role, which only Volcano reads."""
    if resource == VOLCANO_POD_GROUPS:
        marks = {"scheduling.k8s.io/group-name": name} | ({"volcano.sh/task-spec": task} if task else {})
        metadata["annotations"] = (metadata.get("annotations") or {}) | marks
    else:
        metadata["labels"] = (metadata.get("labels") or {}) | {"scheduling.x-k8s.io/pod-group": name}
