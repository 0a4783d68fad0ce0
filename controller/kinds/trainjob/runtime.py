"""A runtime, read and checked once for all the jobs that use it."""

from collections.abc import Sequence
from dataclasses import dataclass

from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.registry import POLICIES
from shunter.controller.frameworks.policies.trainer import StrictStruct
from shunter.controller.kinds.trainjob.reading import pruned, read
from shunter.controller.kinds.trainjob.runtime_checks import ROLES_PATH, runtime_problems
from shunter.controller.kinds.trainjob.runtime_spec import TRAINER_STEP, NodeCount, RoleSpec, RuntimeSpec
from shunter.controller.kinds.trainjob.shapes import Metadata, PodTemplate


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
