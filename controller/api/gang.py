"""Gang schedulers. A kind says what its gang needs, and a provider puts that in its own scheduler's terms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.api.quantity import add_amounts, format_amounts, pod_requests, scale_amounts
from shunter.controller.api.values import JsonObject, shorten
from shunter.informers.resources import Resource

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang:
    """The pods that must be placed together. A provider leaves out what its scheduler does not know."""

    min_member: int
    min_resources: JsonObject
    queue: str | None = None
    priority_class: str | None = None
    timeout_seconds: int | None = None
    network_topology: JsonObject | None = None


def gang_resources(members: Iterable[tuple[JsonObject, int]]) -> dict[str, str]:
    """Return `minResources` for pod specs, each with its number of pods."""
    return format_amounts(add_amounts(scale_amounts(pod_requests(spec), count) for spec, count in members))


class GangProvider(ABC):
    resource: Resource
    queue_annotation: str | None = None
    """The annotation by which a pod outside any of our PodGroups names its queue, if the scheduler has queues."""
    reads_priority_class = False
    """Whether a PodGroup names a PriorityClass, which must then exist."""
    why_not_admitted: Callable[[OwnedObject], Waiting | None] | None = None
    """For a scheduler that admits a PodGroup before its pods exist."""

    @abstractmethod
    def spec(self, gang: Gang) -> JsonObject:
        """Return the spec besides `minMember` and `minResources`. An empty field gets the scheduler's default."""

    @abstractmethod
    def add_member(self, metadata: JsonObject, pod_group: str, role: str = "") -> None:
        """Mark a pod's metadata as a member of the PodGroup."""

    def scheduler_name(self, given: str) -> str:
        """Return the `schedulerName` of the pods, for this value of `--gang-scheduler-name`."""
        return given

    def pod_group(
        self,
        name: str,
        gang: Callable[[], Gang],
        *,
        lifetime: Lifetime,
        await_admission: bool,
        annotations: JsonObject | None = None,
    ) -> DependentObject:
        def render() -> JsonObject:
            needs = gang()
            spec = {"minMember": needs.min_member, "minResources": needs.min_resources} | self.spec(needs)
            content = {"spec": {key: value for key, value in spec.items() if value not in (None, "", {})}}
            return {"metadata": {"annotations": dict(annotations)}, **content} if annotations else content

        return DependentObject(
            resource=self.resource,
            name=name,
            render=render,
            lifetime=lifetime,
            updated=True,
            blocks_pods=self.why_not_admitted if await_admission else None,
        )


class Volcano(GangProvider):
    resource = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
    queue_annotation = "scheduling.volcano.sh/queue-name"
    reads_priority_class = True

    def spec(self, gang: Gang) -> JsonObject:
        return {"queue": gang.queue, "priorityClassName": gang.priority_class, "networkTopology": gang.network_topology}

    def add_member(self, metadata: JsonObject, pod_group: str, role: str = "") -> None:
        marks = {"scheduling.k8s.io/group-name": pod_group} | ({"volcano.sh/task-spec": role} if role else {})
        metadata["annotations"] = (metadata.get("annotations") or {}) | marks

    def scheduler_name(self, given: str) -> str:
        return given.lower()

    @staticmethod
    def why_not_admitted(pod_group: OwnedObject) -> Waiting | None:
        status = pod_group.content.get("status") or {}
        if status.get("phase") not in (None, "", "Pending"):
            return None
        queue = (pod_group.content.get("spec") or {}).get("queue") or "default"
        message = f"Volcano has not admitted PodGroup {pod_group.name} to queue {queue}"
        for entry in status.get("conditions") or ():
            if entry.get("type") == "Unschedulable" and entry.get("status") == "True" and entry.get("message"):
                message = f"{message}: {shorten(entry['message'], 300)}"
                break
        return Waiting(reason="GangNotAdmitted", message=message)


class Coscheduling(GangProvider):
    """The plugin of that name in scheduler-plugins."""

    resource = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")

    def spec(self, gang: Gang) -> JsonObject:
        return {"scheduleTimeoutSeconds": gang.timeout_seconds}

    def add_member(self, metadata: JsonObject, pod_group: str, role: str = "") -> None:
        metadata["labels"] = (metadata.get("labels") or {}) | {"scheduling.x-k8s.io/pod-group": pod_group}


GANG_PROVIDERS = {"volcano": Volcano(), "coscheduling": Coscheduling()}
"""By their names in a runtime's `podGroupPolicy`."""


def provider_for_scheduler(name: str) -> GangProvider | None:
    """A scheduler built from scheduler-plugins may have any name, so every unknown name means that one."""
    return GANG_PROVIDERS.get(name.lower(), GANG_PROVIDERS["coscheduling"]) if name else None
