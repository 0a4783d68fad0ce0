"""Gang schedulers. A kind says what its gang needs, and a provider puts that in its own scheduler's terms."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.api.quantity import add_amounts, format_amounts, pod_requests, scale_amounts
from shunter.controller.api.values import JsonObject, shorten
from shunter.informers.resources import Resource

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


@dataclass(frozen=True, slots=True, kw_only=True)
class GangOwner:
    """The job behind a gang, for a scheduler whose users put its settings in labels and annotations."""

    metadata: JsonObject = field(default_factory=dict)
    templates: Sequence[JsonObject] = ()
    """The pod templates of the gang's roles. Where they disagree, the first wins."""
    lacks_priority_class: Callable[[str], bool] = lambda name: False

    def values(self, section: str, key: str) -> Iterator[str]:
        """Give each value of a label or an annotation: the job's own, and then those of its pods."""
        for metadata in (self.metadata, *(template.get("metadata") or {} for template in self.templates)):
            if value := (metadata.get(section) or {}).get(key):
                yield str(value)

    def label(self, key: str) -> str | None:
        return next(self.values("labels", key), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang:
    """The pods that must be placed together. A provider leaves out what its scheduler does not know."""

    min_member: int
    min_resources: JsonObject
    queue: str | None = None
    priority_class: str | None = None
    timeout_seconds: int | None = None
    network_topology: JsonObject | None = None
    owner: GangOwner = field(default_factory=GangOwner)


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
        """Return the PodGroup's spec. An empty field gets the scheduler's default."""

    @abstractmethod
    def add_member(self, metadata: JsonObject, pod_group: str, role: str = "") -> None:
        """Mark a pod's metadata as a member of the PodGroup."""

    def labels(self, gang: Gang) -> JsonObject:
        """Return the PodGroup's labels."""
        return {}

    def queue(self, owner: GangOwner, asked: str | None) -> str:
        """Return the queue of a new PodGroup. `asked` is the one that the job's spec names."""
        return asked or "default"

    def present_queue(self, owned_objects: Collection[OwnedObject]) -> str | None:
        """An existing PodGroup stays in its queue, because the scheduler or an administrator may have moved it."""
        groups = (each for each in owned_objects if each.resource == self.resource)
        return next(((group.content.get("spec") or {}).get("queue") for group in groups), None)

    def pod_labels(self, queue: str) -> JsonObject:
        """Return the labels that every pod of a job in this queue needs, whether or not it is a member."""
        return {}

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
            spec = {key: value for key, value in self.spec(needs).items() if value not in (None, "", {})}
            sections = {"labels": self.labels(needs), "annotations": dict(annotations or {})}
            metadata = {key: section for key, section in sections.items() if section}
            return {"metadata": metadata, "spec": spec} if metadata else {"spec": spec}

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
        return {
            "minMember": gang.min_member,
            "minResources": gang.min_resources,
            "queue": gang.queue,
            "priorityClassName": gang.priority_class,
            "networkTopology": gang.network_topology,
        }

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
        return {
            "minMember": gang.min_member,
            "minResources": gang.min_resources,
            "scheduleTimeoutSeconds": gang.timeout_seconds,
        }

    def add_member(self, metadata: JsonObject, pod_group: str, role: str = "") -> None:
        metadata["labels"] = (metadata.get("labels") or {}) | {"scheduling.x-k8s.io/pod-group": pod_group}


class Kai(GangProvider):
    """KAI Scheduler. Our PodGroup replaces that of its pod-grouper, so it follows the same labels and annotations."""

    resource = Resource("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
    SCHEDULER = "kai-scheduler"
    GROUP_ANNOTATION = "pod-group-name"
    _QUEUE_LABEL = "kai.scheduler/queue"
    _NODE_POOL_LABEL = "kai.scheduler/node-pool"
    _GO_DURATION = re.compile(r"-?(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h)){1,2})")

    def spec(self, gang: Gang) -> JsonObject:
        owner = gang.owner
        choices = owner.values("labels", "kai.scheduler/preemptibility")
        delays = self._durations(owner, "kai.scheduler/preemption-delay")
        annotations = owner.metadata.get("annotations") or {}
        topology = {
            "topology": annotations.get("kai.scheduler/topology"),
            "requiredTopologyLevel": annotations.get("kai.scheduler/topology-required-placement"),
            "preferredTopologyLevel": annotations.get("kai.scheduler/topology-preferred-placement"),
        }
        return {
            # KAI's CRD refuses an empty gang.
            "minMember": max(gang.min_member, 1),
            "queue": gang.queue,
            "priorityClassName": self._priority_class(gang),
            "preemptibility": next((each for each in choices if each in ("preemptible", "non-preemptible")), None),
            "preemptionDelay": next((each for each in delays if not each.startswith("-")), None),
            "stalenessGracePeriod": next(self._durations(owner, "kai.scheduler/staleness-grace-period"), None),
            "topologyConstraint": {key: value for key, value in topology.items() if value},
        }

    def _durations(self, owner: GangOwner, annotation: str) -> Iterator[str]:
        """KAI's CRD takes any string here, but KAI could not decode a PodGroup with a malformed one."""
        return filter(self._GO_DURATION.fullmatch, owner.values("annotations", annotation))

    def _priority_class(self, gang: Gang) -> str:
        """With no class at all, KAI would use the cluster's default priority, which may rule out preemption."""
        owner = gang.owner
        of_pods = (template["spec"].get("priorityClassName") for template in owner.templates)
        names = (*owner.values("labels", "priorityClassName"), gang.priority_class, *of_pods)
        return next((name for name in names if name and not owner.lacks_priority_class(name)), "train")

    def labels(self, gang: Gang) -> JsonObject:
        # Each shard of the scheduler sees only the PodGroups of its own node pool.
        pool = gang.owner.label(self._NODE_POOL_LABEL)
        return {self._NODE_POOL_LABEL: pool} if pool else {}

    def queue(self, owner: GangOwner, asked: str | None) -> str:
        project, pool = owner.label("project"), owner.label(self._NODE_POOL_LABEL)
        of_project = f"{project}-{pool}" if project and pool else project
        return owner.label(self._QUEUE_LABEL) or asked or of_project or "default-queue"

    def pod_labels(self, queue: str) -> JsonObject:
        return {self._QUEUE_LABEL: queue}

    def add_member(self, metadata: JsonObject, pod_group: str, role: str = "") -> None:
        marks = {self.GROUP_ANNOTATION: pod_group, "kai.scheduler/skip-podgrouper": "true"}
        metadata["annotations"] = (metadata.get("annotations") or {}) | marks

    def scheduler_name(self, given: str) -> str:
        return self.SCHEDULER


VOLCANO, COSCHEDULING, KAI = Volcano(), Coscheduling(), Kai()
GANG_PROVIDERS = {"volcano": VOLCANO, "coscheduling": COSCHEDULING, "kai": KAI}


def provider_for_scheduler(name: str) -> GangProvider | None:
    """A scheduler built from scheduler-plugins may have any name, so every unknown name means that one."""
    if name.lower() == Kai.SCHEDULER:
        return KAI
    return GANG_PROVIDERS.get(name.lower(), COSCHEDULING) if name else None


def lacks_priority_class(context: Context, name: str) -> bool:
    """Whether the class is known not to exist. An install that may not read classes takes each for granted."""
    known = name in _BUILT_IN_PRIORITIES or not context.can_see(PRIORITY_CLASSES)
    return not (known or context.lookup(PRIORITY_CLASSES, "", name))


def priority_of(context: Context, pod_spec: JsonObject) -> int | None:
    """Return the value of a pod's PriorityClass: 0 if it names none, and None if that class cannot be found."""
    if not (name := pod_spec.get("priorityClassName")):
        return 0
    found = context.lookup(PRIORITY_CLASSES, "", name)
    return found.get("value") if found else _BUILT_IN_PRIORITIES.get(name)
