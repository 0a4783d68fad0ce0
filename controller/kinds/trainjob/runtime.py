"""A runtime, read and checked once for all the jobs that use it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from shunter.controller.api.fields import pruned, read
from shunter.controller.api.pod_spec import all_containers, container_named
from shunter.controller.api.values import JsonObject, Problem, is_dns_1035_label, is_dns_label, suggestion
from shunter.controller.frameworks.policies.policy import StrictStruct
from shunter.controller.frameworks.policies.registry import POLICIES
from shunter.controller.kinds.trainjob.group_policies import pattern_error
from shunter.controller.kinds.trainjob.runtime_spec import (
    CONTAINER_OF_STEP,
    TRAINER_STEP,
    FailurePolicy,
    GroupSpec,
    Metadata,
    NodeCount,
    PodTemplate,
    RoleSpec,
    RuntimeSpec,
    TemplateSpec,
)

TEMPLATE_PATH = "runtime.spec.template.spec"
ROLES_PATH = f"{TEMPLATE_PATH}.replicatedJobs"
_RULE_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,126}[A-Za-z0-9_])?")
_NOT_A_LABEL = "use at most 63 lower-case letters, digits and dashes, beginning with a letter"
_NO_IN_PLACE_RESTART = "InPlaceRestart is not supported; use the annotation shunter.dev/restart-scope: in-place"
_FOREIGN_MANAGER = "handing the pods to another controller is not supported; remove it"


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    """Shared between jobs and syncs, so nothing in it may be changed."""

    api_version: str
    kind: str
    metadata: Metadata
    spec: RuntimeSpec
    roles: Sequence[tuple[RoleSpec, JsonObject]]
    """Each with its pod template."""
    trainer_role: str | None
    num_nodes: int | None
    policy: str
    policy_settings: StrictStruct
    problems: Sequence[Problem]
    """Their paths begin with `runtime.`."""


def read_runtime(body: JsonObject) -> Runtime:
    problems: list[Problem] = []
    spec = read(RuntimeSpec, body.get("spec"), "runtime.spec", problems)
    roles: dict[str, tuple[RoleSpec, JsonObject]] = {}
    for position, role in enumerate(spec.template.spec.replicated_jobs):
        path = f"{ROLES_PATH}[{position}]"
        if role.name in roles:
            problems.append(Problem(f"{path}.name", f"an earlier role is named {role.name!r} too"))
            continue
        template = pruned(PodTemplate, role.template.spec.template, f"{path}.template.spec.template", problems)
        roles[role.name] = (role, {"metadata": {}, "spec": {}} | template)
    num_nodes, policy, settings = _read_ml_policy(spec.ml_policy, problems)
    problems += runtime_problems(spec, list(roles.values()))
    return Runtime(
        api_version=str(body.get("apiVersion")),
        kind=str(body.get("kind")),
        metadata=read(Metadata, body.get("metadata"), "runtime.metadata", problems),
        spec=spec,
        roles=list(roles.values()),
        trainer_role=next((role.name for role, _ in roles.values() if role.step == TRAINER_STEP), None),
        num_nodes=num_nodes,
        policy=policy,
        policy_settings=settings,
        problems=problems,
    )


def _read_ml_policy(written: JsonObject | None, problems: list[Problem]) -> tuple[int | None, str, StrictStruct]:
    if written is None:
        return None, "", StrictStruct()
    path = "runtime.spec.mlPolicy"
    names = [name for name in POLICIES if written.get(name) is not None]
    if written.get("flux") is not None:
        problems.append(Problem(f"{path}.flux", f"Flux is not supported; use one of {', '.join(POLICIES)}"))
    if len(names) > 1:
        problems.append(Problem(path, f"keep only one of {' and '.join(names)}"))
    rest = {key: value for key, value in written.items() if key not in (*POLICIES, "flux")}
    num_nodes = read(NodeCount, rest, path, problems).num_nodes
    if not names:
        return num_nodes, "", StrictStruct()
    name = names[0]
    return num_nodes, name, read(POLICIES[name].settings_type, written[name], f"{path}.{name}", problems)


def runtime_problems(spec: RuntimeSpec, roles: Sequence[tuple[RoleSpec, JsonObject]]) -> Iterator[Problem]:
    template, names = spec.template.spec, [role.name for role, _ in roles]
    if spec.pod_group_policy.coscheduling and spec.pod_group_policy.volcano:
        yield Problem("runtime.spec.podGroupPolicy", "keep only one of coscheduling and volcano")
    if not roles:
        yield Problem(ROLES_PATH, "add at least one role")
    yield from placement_problems(spec.template.metadata, "runtime.spec.template.metadata")
    yield from _template_problems(template, names)
    if template.failure_policy:
        yield from _failure_policy_problems(template.failure_policy, names)
    for position, (role, pod_template) in enumerate(roles):
        path = f"{ROLES_PATH}[{position}]"
        yield from _role_problems(role, pod_template["spec"], names[:position], path)
        yield from _group_problems(role.template.spec, pod_template["spec"], f"{path}.template.spec")


def placement_problems(metadata: Metadata, path: str) -> Iterator[Problem]:
    for key in metadata.annotations:
        if key.startswith("alpha.jobset.sigs.k8s.io/"):
            yield Problem(f"{path}.annotations[{key}]", "JobSet's exclusive placement is not supported; use affinity")


def unknown_role(path: str, name: str, roles: Collection[str]) -> Problem:
    return Problem(path, f"the runtime has no role {name!r}{suggestion(name, roles)}")


def _unknown_targets(targets: Sequence[str], roles: Sequence[str], path: str) -> Iterator[Problem]:
    if unknown := [name for name in targets if name not in roles]:
        yield unknown_role(f"{path}.targetReplicatedJobs", unknown[0], roles)


def _template_problems(template: TemplateSpec, roles: Sequence[str]) -> Iterator[Problem]:
    if template.managed_by != TemplateSpec().managed_by:
        yield Problem(f"{TEMPLATE_PATH}.managedBy", _FOREIGN_MANAGER)
    if template.network.subdomain and not is_dns_1035_label(template.network.subdomain):
        yield Problem(f"{TEMPLATE_PATH}.network.subdomain", _NOT_A_LABEL)
    yield from _unknown_targets(template.success_policy.target_replicated_jobs, roles, f"{TEMPLATE_PATH}.successPolicy")
    if template.coordinator and template.coordinator.replicated_job not in roles:
        yield unknown_role(f"{TEMPLATE_PATH}.coordinator.replicatedJob", template.coordinator.replicated_job, roles)
    in_order = template.startup_policy.startup_policy_order == "InOrder"
    if in_order and any(role.depends_on for role in template.replicated_jobs):
        yield Problem(f"{TEMPLATE_PATH}.startupPolicy", "InOrder cannot be combined with dependsOn; remove it")


def _failure_policy_problems(policy: FailurePolicy, roles: Sequence[str]) -> Iterator[Problem]:
    path = f"{TEMPLATE_PATH}.failurePolicy"
    if policy.restart_strategy == "InPlaceRestart":
        yield Problem(f"{path}.restartStrategy", _NO_IN_PLACE_RESTART)
    taken = set()
    for position, rule in enumerate(policy.rules):
        rule_path, name = f"{path}.rules[{position}]", rule.name or f"failurePolicyRule{position}"
        if not _RULE_NAME.fullmatch(name):
            yield Problem(f"{rule_path}.name", "use at most 128 letters, digits and _,: beginning with a letter")
        elif name in taken:
            yield Problem(f"{rule_path}.name", f"an earlier rule is named {name!r} too")
        taken.add(name)
        yield from _unknown_targets(rule.target_replicated_jobs, roles, rule_path)
        for index, pattern in enumerate(rule.on_job_failure_message_patterns):
            if error := pattern_error(pattern):
                yield Problem(f"{rule_path}.onJobFailureMessagePatterns[{index}]", f"is not valid RE2: {error}")


def _role_problems(role: RoleSpec, pod_spec: JsonObject, earlier: Sequence[str], path: str) -> Iterator[Problem]:
    if not is_dns_label(role.name):
        yield Problem(f"{path}.name", "use lower-case letters, digits and dashes")
    if not is_dns_1035_label(role.group_name):
        yield Problem(f"{path}.groupName", _NOT_A_LABEL)
    for position, dependency in enumerate(role.depends_on):
        if dependency.name not in earlier:
            yield Problem(f"{path}.dependsOn[{position}]", f"{dependency.name!r} is not an earlier role in the list")
    yield from placement_problems(role.template.metadata, f"{path}.template.metadata")

    containers_path = f"{path}.template.spec.template.spec.containers"
    if needed := CONTAINER_OF_STEP.get(role.step):
        if role.replicas != 1:
            yield Problem(f"{path}.replicas", f"must be 1 in the {role.step} role; numNodes sets the number of pods")
        if not container_named(pod_spec, needed):
            yield Problem(containers_path, f"the {role.step} role needs a container named {needed!r}")
    elif not pod_spec.get("containers"):
        yield Problem(containers_path, "add at least one container")


def _group_problems(group: GroupSpec, pod_spec: JsonObject, path: str) -> Iterator[Problem]:
    if group.managed_by != GroupSpec().managed_by:
        yield Problem(f"{path}.managedBy", _FOREIGN_MANAGER)
    if group.manual_selector:
        yield Problem(f"{path}.manualSelector", "is not supported; remove it")

    restart_policy = pod_spec.get("restartPolicy") or "OnFailure"
    restart_path = f"{path}.template.spec.restartPolicy"
    per_index = group.backoff_limit_per_index is not None
    if restart_policy not in ("OnFailure", "Never"):
        yield Problem(restart_path, "use OnFailure or Never")
    elif restart_policy != "Never" and (group.pod_failure_policy.rules or per_index):
        yield Problem(restart_path, f"must be Never with {'backoffLimitPerIndex' if per_index else 'podFailurePolicy'}")
    if group.max_failed_indexes is not None and not per_index:
        yield Problem(f"{path}.maxFailedIndexes", "needs backoffLimitPerIndex")
    if group.completion_mode != "Indexed" and (per_index or group.success_policy.rules):
        yield Problem(f"{path}.completionMode", "must be Indexed with backoffLimitPerIndex or successPolicy")

    containers = [entry["name"] for entry in all_containers(pod_spec)]
    for position, rule in enumerate(group.pod_failure_policy.rules):
        rule_path, codes = f"{path}.podFailurePolicy.rules[{position}]", rule.on_exit_codes
        if bool(codes) == bool(rule.on_pod_conditions):
            yield Problem(rule_path, "give either onExitCodes or onPodConditions")
        if rule.action == "FailIndex" and not per_index:
            yield Problem(f"{rule_path}.action", "FailIndex needs backoffLimitPerIndex")
        if codes and codes.container_name is not None and codes.container_name not in containers:
            yield Problem(
                f"{rule_path}.onExitCodes.containerName", f"the role has no container {codes.container_name!r}"
            )
        if codes and (not codes.values or (codes.operator == "In" and 0 in codes.values)):
            yield Problem(f"{rule_path}.onExitCodes.values", "list at least one exit code; with In, not 0")
