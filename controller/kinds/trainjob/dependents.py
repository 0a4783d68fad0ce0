"""A TrainJob's dependent objects: its headless Service, its volume claims and its PodGroup."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from shunter.controller.api.description import DependentObject, Lifetime
from shunter.controller.api.gang import GANG_PROVIDERS, PRIORITY_CLASSES, Gang, GangProvider, gang_resources
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.pod_spec import all_containers
from shunter.controller.api.quantity import read_amounts
from shunter.controller.api.values import JsonObject, Problem, deep_copy
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole
from shunter.controller.kinds.trainjob.names import NAME_LABEL
from shunter.controller.kinds.trainjob.runtime_spec import ClaimTemplate
from shunter.informers.resources import SERVICES, Resource

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_BUILT_IN_PRIORITIES = ("system-cluster-critical", "system-node-critical")


def services(layout: Layout) -> Iterator[DependentObject]:
    network = layout.template.network
    if not network.enable_dns_hostnames:
        return

    def render() -> JsonObject:
        selector, publish = {NAME_LABEL: layout.ref.name}, network.publish_not_ready_addresses
        return {"spec": {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": publish}}

    reuse = partial(_why_service_cannot_serve, layout)
    yield DependentObject(
        resource=SERVICES,
        name=layout.subdomain,
        render=render,
        lifetime=Lifetime.UNTIL_TTL,
        independent=True,
        reuse=reuse,
    )


def _why_service_cannot_serve(layout: Layout, service: JsonObject) -> str | None:
    spec = service.get("spec") or {}
    if reason := _why_it_may_vanish(service):
        return reason
    if spec.get("clusterIP") != "None":
        return "it is not headless, so the pods would get no DNS names"
    selector = (spec.get("selector") or {}).items()
    labels = (role.template["metadata"].get("labels", {}) for role in layout.roles.values())
    if not selector or not all(selector <= (own | {NAME_LABEL: layout.ref.name}).items() for own in labels):
        return "it does not select this job's pods, so they would get no DNS names"
    return None


def _why_it_may_vanish(existing: JsonObject) -> str | None:
    metadata = existing.get("metadata") or {}
    if metadata.get("deletionTimestamp"):
        return "it is being deleted"
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("kind") in ("TrainJob", "JobSet"):
            return f"it belongs to another {owner['kind']}, {owner.get('name')}"
    return None


def claims(layout: Layout) -> Iterator[DependentObject]:
    for policy in layout.template.volume_claim_policies:
        retained = policy.retention_policy.when_deleted == "Retain"
        for claim in policy.templates:
            yield DependentObject(
                resource=CLAIMS,
                name=_claim_name(layout, claim.metadata.name),
                render=partial(_render_claim, layout, claim),
                lifetime=Lifetime.WITH_JOB if retained else Lifetime.UNTIL_TTL,
                owned=not retained,
                reuse=partial(_why_claim_cannot_serve, claim) if retained else None,
            )


def _claim_name(layout: Layout, template: str) -> str:
    return f"{template}-{layout.ref.name}"


def _render_claim(layout: Layout, claim: ClaimTemplate) -> JsonObject:
    metadata = {"labels": claim.metadata.labels | {NAME_LABEL: layout.ref.name}}
    if claim.metadata.annotations:
        metadata["annotations"] = dict(claim.metadata.annotations)
    return {"metadata": metadata, "spec": deep_copy(claim.spec)}


def _why_claim_cannot_serve(claim: ClaimTemplate, existing: JsonObject) -> str | None:
    """Compare only what the template sets: binding and defaulting add fields, and a volume may have been grown."""
    spec = existing.get("spec") or {}
    for key, wanted in claim.spec.items():
        if key == "resources":
            has, needs = _storage(spec.get(key)), _storage(wanted)
            if has < needs:
                return "it is smaller than the runtime's template asks"
        elif wanted not in (None, {}, []) and spec.get(key) != wanted:
            return f"its spec.{key} differs from the runtime's template"
    return _why_it_may_vanish(existing)


def _storage(resources: object) -> int:
    return int(read_amounts(resources.get("requests")).get("storage", 0)) if isinstance(resources, dict) else 0


def mounted_names(pod_spec: JsonObject) -> set[str]:
    return {mount["name"] for container in all_containers(pod_spec) for mount in container.get("volumeMounts", ())}


def claim_volumes(layout: Layout, pod_spec: JsonObject) -> list[JsonObject]:
    """Return a volume for each claim that the pod mounts."""
    missing = mounted_names(pod_spec) - {volume["name"] for volume in pod_spec.get("volumes", ())}
    return [
        {"name": name, "persistentVolumeClaim": {"claimName": _claim_name(layout, name)}}
        for name in dict.fromkeys(layout.template.claim_names())
        if name in missing
    ]


@dataclass(frozen=True, slots=True)
class PodGroup:
    """A gang can be placed only if all its pods exist, so it counts the main role and the roles that start with it.

    A role that runs before the gang, or after it has completed, stays outside. Inside, it would wait for pods that
    never come.
    """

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
