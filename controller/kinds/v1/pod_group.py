"""Gang scheduling of a v1 job, which `--gang-scheduler-name` switches on for all of them."""

from collections.abc import Iterator
from functools import partial

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.events import Event
from shunter.controller.api.fields import Fields
from shunter.controller.api.gang import (
    PRIORITY_CLASSES,
    Gang,
    GangOwner,
    GangProvider,
    gang_resources,
    lacks_priority_class,
    provider_for_scheduler,
)
from shunter.controller.api.quantity import quantity_error
from shunter.controller.api.values import JsonObject
from shunter.controller.api.well_known import without_last_applied
from shunter.controller.frameworks.base import Framework, Role


def add_to_pod_group(framework: Framework, role: Role, metadata: JsonObject, spec: JsonObject) -> None:
    workload = framework.workload
    scheduler = workload.context.options.gang_scheduler
    if provider := provider_for_scheduler(scheduler):
        provider.add_member(metadata, workload.ref.name, role.name.lower())
        metadata["labels"] |= provider.pod_labels(_queue(provider, framework))
        spec["schedulerName"] = spec.get("schedulerName") or provider.scheduler_name(scheduler)


def _owner(framework: Framework) -> GangOwner:
    return GangOwner(
        metadata=framework.workload.metadata,
        templates=[role.template for role in framework.gang_roles()],
        lacks_priority_class=partial(lacks_priority_class, framework.workload.context),
    )


def _queue(provider: GangProvider, framework: Framework) -> str:
    workload = framework.workload
    # SchedulingPolicy has reported what is wrong with these fields, so their problems are dropped here.
    asked = Fields(workload.spec.raw, "", []).section("runPolicy").section("schedulingPolicy").get("queue", str)
    if framework.gang_inherits_settings and not asked:
        asked = (workload.metadata.get("annotations") or {}).get(provider.queue_annotation)
    return provider.present_queue(workload.context.owned_objects) or provider.queue(_owner(framework), asked)


class SchedulingPolicy:
    """`runPolicy.schedulingPolicy`. It is checked even when there is no gang scheduler."""

    def __init__(self, framework: Framework, policy: Fields) -> None:
        self._framework = framework
        self._workload = framework.workload
        self._provider = provider_for_scheduler(self._workload.context.options.gang_scheduler)
        most_members = sum(role.replicas for role in framework.gang_roles())
        min_available = policy.integer("minAvailable")
        self._members = most_members if min_available is None else min_available
        if self._members <= self._workload.total_replicas:
            # A pod that is created only once the gang runs cannot be among those that it waits for.
            self._members = min(self._members, most_members)
        policy.get("queue", str)
        self._priority_class = policy.get("priorityClass", str)
        self._timeout = policy.integer("scheduleTimeoutSeconds")
        self._min_resources = _read_resources(policy.section("minResources"))

    def dependent_objects(self) -> Iterator[DependentObject]:
        if self._provider:
            yield self._provider.pod_group(
                self._workload.ref.name,
                partial(self._gang, self._provider),
                lifetime=Lifetime.WHILE_RUNNING,
                await_admission=True,
                annotations=without_last_applied(self._workload.metadata.get("annotations") or {}),
            )

    def warnings(self) -> Iterator[Event]:
        if self._provider is None:
            return
        scheduler = self._provider.scheduler_name(self._workload.context.options.gang_scheduler)
        for role in self._workload.roles.values():
            if role.template and (other := role.template["spec"].get("schedulerName")) and other != scheduler:
                message = f"{role.name}'s template names the scheduler {other}, so {scheduler} will not place its pods"
                yield Event(f"{self._framework.template_event_prefix}SchedulerName", message, warning=True)
        if self._members > (total := self._workload.total_replicas):
            message = f"minAvailable is {self._members}, but the job has only {total} replicas, so none will start"
            yield Event("GangTooLarge", message, warning=True)

    def _gang(self, provider: GangProvider) -> Gang:
        return Gang(
            min_member=self._members,
            min_resources=self._min_resources or gang_resources(self._first_pods()),
            queue=_queue(provider, self._framework),
            priority_class=self._priority_class or self._inherited_priority_class(),
            timeout_seconds=self._timeout,
            owner=_owner(self._framework),
        )

    def _inherited_priority_class(self) -> str | None:
        roles = self._framework.gang_roles() if self._framework.gang_inherits_settings else ()
        return next(filter(None, (role.template["spec"].get("priorityClassName") for role in roles)), None)

    def _first_pods(self) -> Iterator[tuple[JsonObject, int]]:
        """The smallest gang: the pods of highest priority, and among equals, those that start first."""
        wanted = self._members
        for role in sorted(self._framework.gang_roles(), key=self._priority, reverse=True):
            count = min(role.replicas, wanted)
            wanted -= count
            yield role.template["spec"], count

    def _priority(self, role: Role) -> int:
        name = role.template["spec"].get("priorityClassName")
        priority_class = self._workload.context.lookup(PRIORITY_CLASSES, "", name) if name else None
        return int(priority_class.get("value", 0)) if priority_class else 0


def _read_resources(fields: Fields) -> JsonObject:
    errors = {name: error for name, amount in fields.raw.items() if (error := quantity_error(amount))}
    for name, error in errors.items():
        fields.refuse(name, error)
    return {} if errors else fields.raw
