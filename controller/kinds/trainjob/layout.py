"""A job joined with its runtime: which roles it has, how large they are, and what each waits for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shunter.controller.api.description import JobRef
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.policy import NODE, Policy, RoleOutline, Training
from shunter.controller.frameworks.policies.registry import policy_for
from shunter.controller.kinds.trainjob.names import group_name
from shunter.controller.kinds.trainjob.patches import apply_patches
from shunter.controller.kinds.trainjob.runtime import Runtime
from shunter.controller.kinds.trainjob.runtime_spec import DependsOn, GroupSpec, RoleSpec, TemplateSpec
from shunter.controller.kinds.trainjob.spec import JobSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeRole:
    spec: RoleSpec
    size: int
    """Pods in each group. Zero for the workers of an MPI job that its launcher runs alone."""
    template: JsonObject
    """The pod template after the job's patches. Parts of it are the runtime's: copy it before a change."""
    after: frozenset[DependsOn]
    """Names only roles that have pods."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def group_spec(self) -> GroupSpec:
        return self.spec.template.spec

    @property
    def pod_count(self) -> int:
        return self.spec.replicas * self.size

    def group_names(self) -> list[str]:
        return [group_name(self.name, replica) for replica in range(self.spec.replicas)] if self.size else []


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    ref: JobRef
    spec: JobSpec
    runtime: Runtime
    policy: Policy
    roles: Mapping[str, RuntimeRole]
    annotations: Mapping[str, str]
    """Those of the patched `template.metadata`."""

    @property
    def template(self) -> TemplateSpec:
        return self.runtime.spec.template.spec

    @property
    def subdomain(self) -> str:
        return self.policy.training.subdomain

    @property
    def coordinator(self) -> str | None:
        pod = self.template.coordinator
        return self.policy.training.address(pod.replicated_job, pod.job_index, pod.pod_index) if pod else None

    def with_resources(self, role: RuntimeRole) -> JsonObject:
        """Return as much of a role's pod spec as decides what the pod asks of its node."""
        return replace_node_resources(role.template["spec"], self.policy.resources(role.name))

    def success_roles(self) -> list[RuntimeRole]:
        targets = self.template.success_policy.target_replicated_jobs
        return [role for role in self.roles.values() if role.pod_count and (not targets or role.name in targets)]


def replace_node_resources(pod_spec: JsonObject, resources: JsonObject) -> JsonObject:
    containers = pod_spec.get("containers", ())
    return pod_spec | {
        "containers": [each | {"resources": resources} if each["name"] == NODE else each for each in containers]
    }


def lay_out(ref: JobRef, spec: JobSpec, runtime: Runtime, problems: list[Problem]) -> Layout:
    template = runtime.spec.template.spec
    pod_templates, annotations = apply_patches(runtime, spec.runtime_patches, problems)
    training = Training(
        job=ref.name,
        runtime=runtime.metadata.name,
        subdomain=template.network.subdomain or ref.name,
        named_before_ready=template.network.enable_dns_hostnames and template.network.publish_not_ready_addresses,
        roles={
            role.name: RoleOutline(role.replicas, role.template.spec.parallelism, pod_templates[role.name]["spec"])
            for role, _ in runtime.roles
        },
        trainer_role=runtime.trainer_role,
        trainer=spec.trainer,
        runtime_nodes=runtime.num_nodes,
    )
    policy = policy_for(runtime.policy, runtime.policy_settings, training)
    in_order = template.startup_policy.startup_policy_order == "InOrder"
    roles: dict[str, RuntimeRole] = {}
    for role, _ in runtime.roles:
        wanted = [DependsOn(name=next(reversed(roles)), status="Ready")] if in_order and roles else role.depends_on
        after = frozenset(_on_roles_with_pods(wanted, roles))
        roles[role.name] = RuntimeRole(
            spec=role, size=policy.size(role.name), template=pod_templates[role.name], after=after
        )
    return Layout(ref=ref, spec=spec, runtime=runtime, policy=policy, roles=roles, annotations=annotations)


def _on_roles_with_pods(wanted: Sequence[DependsOn], earlier: Mapping[str, RuntimeRole]) -> Iterator[DependsOn]:
    for dependency in wanted:
        if role := earlier.get(dependency.name):
            # An empty role is ready as soon as it could have started.
            yield from [dependency] if role.pod_count else role.after
