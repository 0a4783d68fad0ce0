"""A TrainJob's PodGroup.

A gang can be placed only if all its pods exist, so it counts the main role and the roles that start with it. A role
that runs before the gang, or after it has completed, stays outside: inside, it would wait for pods that never come.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.gang import (
    COSCHEDULING_POD_GROUPS,
    PRIORITY_CLASSES,
    VOLCANO_POD_GROUPS,
    gang_resources,
    join_pod_group,
    pod_group,
)
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole
from shunter.informers.resources import Resource

_BUILT_IN_PRIORITIES = ("system-cluster-critical", "system-node-critical")
_QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"


@dataclass(frozen=True, slots=True)
class Gang:
    layout: Layout
    resource: Resource
    members: list[RuntimeRole]
    marked: frozenset[str]
    """The members, and the roles that join them while they run."""

    @classmethod
    def of(cls, layout: Layout) -> "Gang | None":
        policy = layout.runtime.spec.pod_group_policy
        if not (policy.volcano or policy.coscheduling):
            return None
        roles = [role for role in layout.roles.values() if role.pod_count]
        if not roles:
            return None
        main = next((role for role in roles if role.name == layout.policy.main_role()), roles[0])
        members = [role for role in roles if role.after == main.after]
        marked = {role.name for role in members}
        for role in roles:
            if {dependency.status for dependency in role.after if dependency.name in marked} == {"Ready"}:
                marked.add(role.name)
        return cls(
            layout, VOLCANO_POD_GROUPS if policy.volcano else COSCHEDULING_POD_GROUPS, members, frozenset(marked)
        )

    def dependent(self) -> DependentObject:
        name = self.layout.ref.name
        return pod_group(self.resource, name, self._spec, lifetime=Lifetime.WITH_JOB, await_admission=False)

    def mark(self, role: RuntimeRole, metadata: JsonObject) -> None:
        if role.name in self.marked:
            join_pod_group(metadata, self.resource, self.layout.ref.name)
        elif queue := self._queue():
            # Volcano makes a PodGroup for such a pod itself, and takes the queue from here.
            metadata["annotations"][_QUEUE_ANNOTATION] = queue

    def problems(self) -> Iterator[Problem]:
        if self._queue() == "":
            yield Problem(
                f"runtime.spec.template.metadata.annotations[{_QUEUE_ANNOTATION}]", "name a queue, or remove it"
            )

    def blocked_reason(self, context: Context) -> Waiting | None:
        name = self._priority_class()
        if not name or name in _BUILT_IN_PRIORITIES or not context.can_see(PRIORITY_CLASSES):
            return None
        if context.lookup(PRIORITY_CLASSES, "", name):
            return None
        return Waiting(reason="PriorityClassNotFound", message=f"waiting for PriorityClass {name} to be created")

    def _queue(self) -> str | None:
        return self.layout.annotations.get(_QUEUE_ANNOTATION) if self.resource == VOLCANO_POD_GROUPS else None

    def _priority_class(self) -> str | None:
        names = (role.template["spec"].get("priorityClassName") for role in reversed(list(self.layout.roles.values())))
        return next(filter(None, names), None) if self.resource == VOLCANO_POD_GROUPS else None

    def _spec(self) -> JsonObject:
        policy = self.layout.runtime.spec.pod_group_policy
        spec: JsonObject = {
            "minMember": sum(role.pod_count for role in self.members),
            "minResources": gang_resources((self._with_resources(role), role.pod_count) for role in self.members),
        }
        if policy.volcano:
            spec |= {"queue": self._queue(), "priorityClassName": self._priority_class()}
            if topology := policy.volcano.network_topology:
                spec["networkTopology"] = {"mode": topology.mode, "highestTierAllowed": topology.highest_tier_allowed}
        elif policy.coscheduling:
            spec["scheduleTimeoutSeconds"] = policy.coscheduling.schedule_timeout_seconds
        return spec

    def _with_resources(self, role: RuntimeRole) -> JsonObject:
        pod_spec: JsonObject = role.template["spec"]
        merged = {"resources": self.layout.policy.resources(role.name)}
        containers = [merged if entry["name"] == NODE else entry for entry in pod_spec.get("containers", ())]
        return pod_spec | {"containers": containers}
