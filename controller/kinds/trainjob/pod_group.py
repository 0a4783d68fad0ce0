"""A TrainJob's PodGroup.

A gang can be placed only if all its pods exist, so it counts the main role and the roles that start with it. A role
that runs before the gang, or after it has completed, stays outside: inside, it would wait for pods that never come.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.gang import GANG_PROVIDERS, PRIORITY_CLASSES, Gang, GangProvider, gang_resources
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole

_BUILT_IN_PRIORITIES = ("system-cluster-critical", "system-node-critical")


@dataclass(frozen=True, slots=True)
class PodGroup:
    layout: Layout
    provider: GangProvider
    members: list[RuntimeRole]
    marked: frozenset[str]
    """The members, and the roles that join them while they run."""

    @classmethod
    def of(cls, layout: Layout) -> "PodGroup | None":
        policy = layout.runtime.spec.pod_group_policy
        provider = next((each for name, each in GANG_PROVIDERS.items() if getattr(policy, name)), None)
        roles = [role for role in layout.roles.values() if role.pod_count]
        if not (provider and roles):
            return None
        main = next((role for role in roles if role.name == layout.policy.main_role()), roles[0])
        members = [role for role in roles if role.after == main.after]
        marked = {role.name for role in members}
        for role in roles:
            if {dependency.status for dependency in role.after if dependency.name in marked} == {"Ready"}:
                marked.add(role.name)
        return cls(layout, provider, members, frozenset(marked))

    def dependent_object(self) -> DependentObject:
        name = self.layout.ref.name
        return self.provider.pod_group(name, self._gang, lifetime=Lifetime.WITH_JOB, await_admission=False)

    def mark(self, role: RuntimeRole, metadata: JsonObject) -> None:
        if role.name in self.marked:
            self.provider.add_member(metadata, self.layout.ref.name)
        elif queue := self._queue():
            # The scheduler makes a PodGroup for such a pod itself, and takes the queue from this annotation.
            metadata["annotations"][self.provider.queue_annotation] = queue

    def problems(self) -> Iterator[Problem]:
        if self._queue() == "":
            path = f"runtime.spec.template.metadata.annotations[{self.provider.queue_annotation}]"
            yield Problem(path, "name a queue, or remove it")

    def blocked_reason(self, context: Context) -> Waiting | None:
        name = self._priority_class()
        if not name or name in _BUILT_IN_PRIORITIES or not context.can_see(PRIORITY_CLASSES):
            return None
        if context.lookup(PRIORITY_CLASSES, "", name):
            return None
        return Waiting(reason="PriorityClassNotFound", message=f"waiting for PriorityClass {name} to be created")

    def _queue(self) -> str | None:
        return self.layout.annotations.get(self.provider.queue_annotation) if self.provider.queue_annotation else None

    def _priority_class(self) -> str | None:
        names = (role.template["spec"].get("priorityClassName") for role in reversed(list(self.layout.roles.values())))
        return next(filter(None, names), None) if self.provider.reads_priority_class else None

    def _gang(self) -> Gang:
        policy = self.layout.runtime.spec.pod_group_policy
        topology = policy.volcano.network_topology if policy.volcano else None
        return Gang(
            min_member=sum(role.pod_count for role in self.members),
            min_resources=gang_resources((self._with_resources(role), role.pod_count) for role in self.members),
            queue=self._queue(),
            priority_class=self._priority_class(),
            timeout_seconds=policy.coscheduling.schedule_timeout_seconds if policy.coscheduling else None,
            network_topology={"mode": topology.mode, "highestTierAllowed": topology.highest_tier_allowed}
            if topology
            else None,
        )

    def _with_resources(self, role: RuntimeRole) -> JsonObject:
        pod_spec: JsonObject = role.template["spec"]
        merged = {"resources": self.layout.policy.resources(role.name)}
        containers = [merged if entry["name"] == NODE else entry for entry in pod_spec.get("containers", ())]
        return pod_spec | {"containers": containers}
