"""Gang scheduling of a TrainJob, which its runtime asks for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.events import Event
from shunter.controller.api.gang import (
    COSCHEDULING,
    GANG_PROVIDERS,
    KAI,
    VOLCANO,
    Gang,
    GangOwner,
    GangProvider,
    gang_resources,
    lacks_priority_class,
)
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import ObjectKey
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole
from shunter.controller.kinds.trainjob.names import locate, role_of
from shunter.informers.resources import CONFIG_MAPS

POD_GROUPS = tuple(provider.resource for provider in GANG_PROVIDERS.values())
_MEMBER_LABEL = "shunter.dev/pod-group"
"""Marks the members of a KAI PodGroup. KAI's own mark is an annotation, which the cache of pods does not keep."""


@dataclass(frozen=True, slots=True)
class PodGroup:
    """A gang can be placed only if all its pods exist, so it counts the main role and the roles that start with it.

    A role that runs before the gang, or after it has completed, stays outside. Inside, it would wait for pods that
    never come.
    """

    layout: Layout
    context: Context
    provider: GangProvider
    owner: GangOwner
    members: list[RuntimeRole]
    marked: frozenset[str]
    """The members, and the roles that join them while they run."""

    @classmethod
    def of(cls, layout: Layout, metadata: JsonObject, context: Context) -> "PodGroup | None":
        """`metadata` is the job's."""
        roles = [role for role in layout.roles.values() if role.pod_count]
        main = next((role for role in roles if role.name == layout.policy.main_role()), roles[0] if roles else None)
        if main is None or (provider := _provider(layout, main)) is None:
            return None
        if provider is KAI and _kai_is_out_of_reach(context):
            return None
        if provider is KAI:
            roles = list(filter(_is_left_to_kai, roles))
        members = [role for role in roles if role.after == main.after]
        marked = {role.name for role in members}
        for role in roles:
            if {dependency.status for dependency in role.after if dependency.name in marked} == {"Ready"}:
                marked.add(role.name)
        if provider is KAI and _runs_outside_the_gang(marked, context):
            return None
        owner = GangOwner(
            metadata=metadata | {"annotations": dict(layout.annotations) | (metadata.get("annotations") or {})},
            templates=[main.template, *(role.template for role in roles if role.name in marked)],
            lacks_priority_class=partial(lacks_priority_class, context),
        )
        return cls(layout, context, provider, owner, members, frozenset(marked))

    def dependent_object(self) -> DependentObject:
        # A PodGroup that outlived its pods would go on counting against its queue.
        name = self.layout.ref.name
        return self.provider.pod_group(name, self._gang, lifetime=Lifetime.WHILE_RUNNING, await_admission=False)

    def mark(self, role: RuntimeRole, metadata: JsonObject) -> None:
        name, queue = self.layout.ref.name, self._queue()
        labels = self.provider.pod_labels(queue) if queue else {}
        if role.name in self.marked:
            self.provider.add_member(metadata, name)
            metadata["labels"] |= labels | ({_MEMBER_LABEL: name} if self.provider is KAI else {})
            return
        # The scheduler makes a PodGroup for such a pod itself, and takes the queue from the pod.
        metadata["labels"] = labels | metadata["labels"]
        if queue and self.provider.queue_annotation:
            metadata["annotations"][self.provider.queue_annotation] = queue

    def problems(self) -> Iterator[Problem]:
        if self._queue() == "":
            path = f"runtime.spec.template.metadata.annotations[{self.provider.queue_annotation}]"
            yield Problem(path, "name a queue, or remove it")

    def blocked_reason(self) -> Waiting | None:
        name = self._priority_class()
        if not (name and lacks_priority_class(self.context, name)):
            return None
        return Waiting(reason="PriorityClassNotFound", message=f"waiting for PriorityClass {name} to be created")

    def _queue(self) -> str | None:
        if self.provider is KAI:
            return KAI.present_queue(self.context.owned_objects) or KAI.queue(self.owner, None)
        return self.layout.annotations.get(self.provider.queue_annotation) if self.provider.queue_annotation else None

    def _priority_class(self) -> str | None:
        names = (role.template["spec"].get("priorityClassName") for role in reversed(list(self.layout.roles.values())))
        return next(filter(None, names), None) if self.provider.reads_priority_class else None

    def _gang(self) -> Gang:
        policy = self.layout.runtime.spec.pod_group_policy
        topology = policy.volcano.network_topology if policy.volcano else None
        return Gang(
            min_member=sum(role.pod_count for role in self.members),
            min_resources=gang_resources((self.layout.with_resources(role), role.pod_count) for role in self.members),
            queue=self._queue(),
            priority_class=self._priority_class(),
            timeout_seconds=policy.coscheduling.schedule_timeout_seconds if policy.coscheduling else None,
            network_topology={"mode": topology.mode, "highestTierAllowed": topology.highest_tier_allowed}
            if topology
            else None,
            owner=self.owner,
        )


def _provider(layout: Layout, main: RuntimeRole) -> GangProvider | None:
    policy = layout.runtime.spec.pod_group_policy
    if policy.volcano or policy.coscheduling:
        return VOLCANO if policy.volcano else COSCHEDULING
    # `podGroupPolicy` has no field for KAI. Its users only name it as the scheduler, and expect a gang.
    return KAI if _is_left_to_kai(main) else None


def _kai_is_out_of_reach(context: Context) -> bool:
    """A job has not asked for KAI's gang, so it does not wait for one. With no cluster at all, the gang is rendered."""
    return context.can_see(CONFIG_MAPS) and not context.can_see(KAI.resource)


def missing_gang_warnings(layout: Layout, context: Context) -> Iterator[Event]:
    if _kai_is_out_of_reach(context) and any(map(_is_left_to_kai, layout.roles.values())):
        message = f"The pods form no gang: the cluster has no podgroups of {KAI.resource.api_version} that we may list"
        yield Event("NoPodGroup", message, warning=True)


def _is_left_to_kai(role: RuntimeRole) -> bool:
    """Whether KAI places the role's pods, and the user has not put them in a PodGroup of their own."""
    annotations = role.template["metadata"].get("annotations", {})
    return role.template["spec"].get("schedulerName") == KAI.SCHEDULER and KAI.GROUP_ANNOTATION not in annotations


def _runs_outside_the_gang(roles: Collection[str], context: Context) -> bool:
    """An earlier release made no KAI PodGroup. Beside its pods, a replacement would wait for ever for a full gang."""
    outside = (pod for pod in context.pods if _MEMBER_LABEL not in pod.labels and not (pod.ended or pod.terminating))
    return any(role_of(place.group) in roles for pod in outside if (place := locate(pod.labels)))


def remaining_pod_groups(context: Context, described: Collection[ObjectKey] = ()) -> Iterator[DependentObject]:
    """Give the PodGroups that exist but that the runtime no longer tells of, so that they too go when the job stops."""
    for each in context.owned_objects:
        if each.resource in POD_GROUPS and each.key not in described:
            yield DependentObject(
                resource=each.resource, name=each.name, render=each.content.copy, lifetime=Lifetime.WHILE_RUNNING
            )
