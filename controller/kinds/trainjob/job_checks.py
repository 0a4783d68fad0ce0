"""What can be wrong with a job and its runtime taken together."""

from collections.abc import Iterator

from shunter.controller.api.pod_spec import container_named
from shunter.controller.api.quantity import quantity_error
from shunter.controller.api.values import MAX_LABEL_LENGTH, JsonObject, Problem, counted, is_dns_1035_label
from shunter.controller.frameworks.policies.policy import Resources
from shunter.controller.kinds.trainjob.dependents import mounted_names
from shunter.controller.kinds.trainjob.group_policies import early_success
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole
from shunter.controller.kinds.trainjob.names import SUFFIX_LENGTH
from shunter.controller.kinds.trainjob.runtime import ROLES_PATH, TEMPLATE_PATH

_INITIALIZER_MOUNT = "initializer"


def size_problem(layout: Layout, max_replicas: int) -> Problem | None:
    """Check this first: other work grows with the number of pods and groups."""
    pods = sum(role.spec.replicas * max(role.size, 1) for role in layout.roles.values())
    if pods <= max_replicas:
        return None
    message = f"the job would have {pods} pods, and the operator's --max-replicas is {max_replicas}"
    return Problem(size_path(layout), message)


def size_path(layout: Layout) -> str:
    """Return the field that a problem with the job's size is about."""
    return "spec.trainer.numNodes" if layout.spec.trainer.num_nodes else ROLES_PATH


def job_problems(layout: Layout) -> Iterator[Problem]:
    yield from _name_problems(layout)
    yield from _quantity_problems(layout.spec.trainer.resources_per_node or Resources())
    yield from _initializer_problems(layout)
    yield from layout.policy.problems()
    yield from _coordinator_problems(layout)
    yield from _claim_problems(layout)
    if layout.roles and not layout.success_roles():
        yield Problem(f"{TEMPLATE_PATH}.successPolicy", "the job could never succeed: the roles it needs have no pods")
    for position, role in enumerate(layout.roles.values()):
        yield from _role_problems(layout, role, f"{ROLES_PATH}[{position}].template.spec")


def _name_problems(layout: Layout) -> Iterator[Problem]:
    name = layout.ref.name
    endings = (
        f"-{role.name}-{role.spec.replicas - 1}-{role.size - 1}-{'x' * SUFFIX_LENGTH}"
        for role in layout.roles.values()
        if role.pod_count
    )
    longest = max(endings, key=len, default="")
    if len(name + longest) > MAX_LABEL_LENGTH:
        room = counted(max(MAX_LABEL_LENGTH - len(longest), 0), "character")
        yield Problem("metadata.name", f"shorten it to {room}: pods are named <name>{longest}, in at most 63")
    elif not is_dns_1035_label(name):
        yield Problem("metadata.name", "use lower-case letters, digits and dashes, beginning with a letter")


def _quantity_problems(resources: Resources) -> Iterator[Problem]:
    for key, amounts in (("requests", resources.requests), ("limits", resources.limits)):
        for name, text in amounts.items():
            if error := quantity_error(text):
                yield Problem(f"spec.trainer.resourcesPerNode.{key}[{name}]", error)


def _initializer_problems(layout: Layout) -> Iterator[Problem]:
    for step in layout.spec.initializers():
        path = f"spec.initializer.{step.removesuffix('-initializer')}"
        role = layout.roles.get(step)
        container: JsonObject | None = container_named(role.template["spec"], step) if role else None
        if container is None:
            yield Problem(path, f"the runtime needs a role named {step!r}, with a container of that name")
        elif all(mount["name"] != _INITIALIZER_MOUNT for mount in container.get("volumeMounts", ())):
            yield Problem(path, f"the runtime's container {step!r} needs a volume mount named {_INITIALIZER_MOUNT!r}")


def _coordinator_problems(layout: Layout) -> Iterator[Problem]:
    pod, path = layout.template.coordinator, f"{TEMPLATE_PATH}.coordinator"
    if pod is None or (role := layout.roles.get(pod.replicated_job)) is None:
        return
    if pod.job_index >= role.spec.replicas:
        yield Problem(f"{path}.jobIndex", f"role {role.name!r} has only {counted(role.spec.replicas, 'replica')}")
    if pod.pod_index >= role.size:
        yield Problem(f"{path}.podIndex", f"a group of role {role.name!r} has only {counted(role.size, 'pod')}")
    if len(layout.coordinator or "") > MAX_LABEL_LENGTH:
        yield Problem("metadata.name", f"shorten it: the coordinator's address, {layout.coordinator}, must fit in 63")


def _claim_problems(layout: Layout) -> Iterator[Problem]:
    if not layout.template.volume_claim_policies:
        return
    pod_specs = [role.template["spec"] for role in layout.roles.values()]
    mounted = {name for pod_spec in pod_specs for name in mounted_names(pod_spec)}
    declared = {volume["name"] for pod_spec in pod_specs for volume in pod_spec.get("volumes", ())}
    taken = set()
    for position, policy in enumerate(layout.template.volume_claim_policies):
        for index, claim in enumerate(policy.templates):
            path = f"{TEMPLATE_PATH}.volumeClaimPolicies[{position}].templates[{index}].metadata"
            name = claim.metadata.name
            if claim.metadata.namespace:
                yield Problem(f"{path}.namespace", "remove it: a claim is made in its job's namespace")
            if name in taken:
                yield Problem(f"{path}.name", f"an earlier template is named {name!r} too")
            elif name in declared:
                yield Problem(f"{path}.name", f"a role declares a volume named {name!r} too; remove that volume")
            elif name not in mounted:
                yield Problem(f"{path}.name", f"no container mounts {name!r}")
            elif len(f"{name}-{layout.ref.name}") > MAX_LABEL_LENGTH:
                yield Problem("metadata.name", f"shorten it: the claim's name, {name}-<name>, must fit in 63")
            taken.add(name)


def _role_problems(layout: Layout, role: RuntimeRole, path: str) -> Iterator[Problem]:
    group = role.group_spec
    configured = layout.runtime.policy and role.name in (layout.runtime.trainer_role, layout.policy.main_role())
    if configured and group.completion_mode != "Indexed":
        yield Problem(f"{path}.completionMode", f"must be Indexed: {layout.runtime.policy} finds pods by their index")
    for position, rule in enumerate(group.success_policy.rules if role.pod_count else ()):
        try:
            early_success(rule, role.size)
        except ValueError as error:
            yield Problem(f"{path}.successPolicy.rules[{position}]", str(error))
