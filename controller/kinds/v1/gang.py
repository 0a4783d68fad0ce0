"""Gang scheduling of a v1 job, which `--gang-scheduler-name` switches on for all of them."""

from collections.abc import Iterator

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.events import Event
from shunter.controller.api.fields import Fields
from shunter.controller.api.gang import (
    COSCHEDULING_POD_GROUPS,
    PRIORITY_CLASSES,
    VOLCANO_POD_GROUPS,
    gang_resources,
    join_pod_group,
    pod_group,
)
from shunter.controller.api.options import Options
from shunter.controller.api.quantity import parse_quantity
from shunter.controller.api.values import JsonObject
from shunter.controller.api.well_known import without_last_applied
from shunter.controller.frameworks.base import Framework, Role, Workload
from shunter.informers.resources import Resource

_VOLCANO = "volcano"


def _scheduler(options: Options) -> str:
    return _VOLCANO if options.gang_scheduler.lower() == _VOLCANO else options.gang_scheduler


def pod_groups(options: Options) -> Resource | None:
    if not options.gang_scheduler:
        return None
    return VOLCANO_POD_GROUPS if _scheduler(options) == _VOLCANO else COSCHEDULING_POD_GROUPS


def enlist(workload: Workload, role: Role, metadata: JsonObject, spec: JsonObject) -> None:
    """Make a pod a member of its job's gang."""
    options = workload.context.options
    if resource := pod_groups(options):
        join_pod_group(metadata, resource, workload.ref.name, role.name.lower())
        spec["schedulerName"] = spec.get("schedulerName") or _scheduler(options)


class Gang:
    """`runPolicy.schedulingPolicy`. It is checked even when there is no gang scheduler."""

    def __init__(self, framework: Framework, policy: Fields, annotations: JsonObject) -> None:
        self._framework = framework
        self._workload = framework.workload
        self._resource = pod_groups(self._workload.context.options)
        self._annotations = annotations
        min_available = policy.integer("minAvailable")
        self._members = self._workload.total_replicas if min_available is None else min_available
        self._queue = policy.get("queue", str)
        self._priority_class = policy.get("priorityClass", str)
        self._timeout = policy.integer("scheduleTimeoutSeconds")
        self._min_resources = _read_resources(policy.section("minResources"))

    def dependent_objects(self) -> list[DependentObject]:
        if self._resource is None:
            return []
        annotations = without_last_applied(self._annotations)
        name = self._workload.ref.name
        return [pod_group(self._resource, name, self._spec, lifetime=Lifetime.WHILE_RUNNING, annotations=annotations)]

    def warnings(self) -> Iterator[Event]:
        if self._resource is None:
            return
        scheduler = _scheduler(self._workload.context.options)
        for role in self._workload.roles.values():
            if role.template and (other := role.template["spec"].get("schedulerName")) and other != scheduler:
                message = f"{role.name}'s template names the scheduler {other}, so {scheduler} will not place its pods"
                yield Event(f"{self._framework.template_event_prefix}SchedulerName", message, warning=True)
        if self._members > (total := self._workload.total_replicas):
            message = f"minAvailable is {self._members}, but the job has only {total} replicas, so none will start"
            yield Event("GangTooLarge", message, warning=True)

    def _spec(self) -> JsonObject:
        spec = {"minMember": self._members, "minResources": self._min_resources or gang_resources(self._first_pods())}
        if self._resource != VOLCANO_POD_GROUPS:
            return spec | {"scheduleTimeoutSeconds": self._timeout}
        queue = self._present_queue() or self._queue or "default"
        return spec | {"queue": queue, "priorityClassName": self._priority_class}

    def _present_queue(self) -> str | None:
        """A group stays in its queue, which Volcano or an administrator may have chosen."""
        groups = (child for child in self._workload.context.owned_objects if child.kind == VOLCANO_POD_GROUPS.kind)
        return next(((group.content.get("spec") or {}).get("queue") for group in groups), None)

    def _first_pods(self) -> Iterator[tuple[JsonObject, int]]:
        """The smallest gang: the pods of highest priority, and among equals, those that start first."""
        wanted = self._members
        for role in sorted(self._workload.roles.values(), key=self._priority, reverse=True):
            count = min(role.replicas, wanted)
            wanted -= count
            yield role.template["spec"], count

    def _priority(self, role: Role) -> int:
        name = role.template["spec"].get("priorityClassName")
        priority_class = self._workload.context.lookup(PRIORITY_CLASSES, "", name) if name else None
        return int(priority_class.get("value", 0)) if priority_class else 0


def _read_resources(fields: Fields) -> JsonObject:
    found = len(fields.problems)
    for name, amount in fields.raw.items():
        try:
            if parse_quantity(amount) < 0:
                fields.refuse(name, "must not be negative")
        except ValueError as error:
            fields.refuse(name, str(error))
    return fields.raw if len(fields.problems) == found else {}
