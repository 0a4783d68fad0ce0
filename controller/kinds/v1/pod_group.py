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
from shunter.controller.frameworks.base import Framework, Role, Workload
from shunter.informers.resources import Resource


def add_to_pod_group(workload: Workload, role: Role, metadata: JsonObject, spec: JsonObject) -> None:
    scheduler = workload.context.options.gang_scheduler
    if provider := provider_for_scheduler(scheduler):
        provider.add_member(metadata, workload.ref.name, role.name.lower())
        metadata["labels"] |= provider.pod_labels(_queue(provider, workload))
        spec["schedulerName"] = spec.get("schedulerName") or provider.scheduler_name(scheduler)


def _owner(workload: Workload) -> GangOwner:
    return GangOwner(
        metadata=_job_metadata(workload),
        templates=[role.template for role in workload.roles.values()],
        lacks_priority_class=partial(lacks_priority_class, workload.context),
    )


def _job_metadata(workload: Workload) -> JsonObject:
    """A workload has only the job's spec, so the labels come from the cache that the job itself came from."""
    ref = workload.ref
    resource = Resource(ref.api_version, ref.kind, f"{ref.kind.lower()}s")
    return (workload.context.lookup(resource, ref.namespace, ref.name) or {}).get("metadata") or {}


def _queue(provider: GangProvider, workload: Workload) -> str:
    # SchedulingPolicy has reported what is wrong with these fields, so their problems are dropped here.
    policy = Fields(workload.spec.raw, "", []).section("runPolicy").section("schedulingPolicy")
    present = provider.present_queue(workload.context.owned_objects)
    return present or provider.queue(_owner(workload), policy.get("queue", str))


class SchedulingPolicy:
    """`runPolicy.schedulingPolicy`. It is checked even when there is no gang scheduler."""

    def __init__(self, framework: Framework, policy: Fields, annotations: JsonObject) -> None:
        self._framework = framework
        self._workload = framework.workload
        self._provider = provider_for_scheduler(self._workload.context.options.gang_scheduler)
        self._annotations = annotations
        min_available = policy.integer("minAvailable")
        self._members = self._workload.total_replicas if min_available is None else min_available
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
                annotations=without_last_applied(self._annotations),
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
            queue=_queue(provider, self._workload),
            priority_class=self._priority_class,
            timeout_seconds=self._timeout,
            owner=_owner(self._workload),
        )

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
    errors = {name: error for name, amount in fields.raw.items() if (error := quantity_error(amount))}
    for name, error in errors.items():
        fields.refuse(name, error)
    return {} if errors else fields.raw
