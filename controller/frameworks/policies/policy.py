"""What an ML policy is given, and what it decides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
from msgspec import Meta, Struct

from shunter.controller.api.description import DependentObject
from shunter.controller.api.pod_spec import append, container_named
from shunter.controller.api.settings import Restriction
from shunter.controller.api.values import JsonObject, Problem

Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
NODE = "node"
"""The container that trains."""
INDEX_KEY = "batch.kubernetes.io/job-completion-index"
"""A pod's index in its group, as both a label and an annotation."""


class StrictStruct(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """A part of a manifest, all of whose fields we know."""


class EnvVar(StrictStruct, frozen=True):
    name: str
    value: str | None = None
    value_from: JsonObject | None = None


class Resources(StrictStruct, frozen=True):
    requests: dict[str, str | int | float] = {}
    limits: dict[str, str | int | float] = {}
    claims: list[JsonObject] = []


class Trainer(StrictStruct, frozen=True):
    image: str = ""
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[EnvVar] = []
    num_nodes: Positive | None = None
    num_proc_per_node: Positive | None = None
    resources_per_node: Resources | None = None


def plain_env(variables: Sequence[EnvVar]) -> list[JsonObject]:
    entries: list[JsonObject] = msgspec.to_builtins(list(variables))
    return entries


class RoleOutline(NamedTuple):
    replicas: int
    parallelism: int | None
    pod_spec: JsonObject
    """Shared with other jobs: never change it."""


class Overrides(NamedTuple):
    """Which parts of `spec.trainer` reach a role's `node` container."""

    image: bool = False
    command: bool = False
    env: bool = False
    resources: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Training:
    job: str
    runtime: str
    subdomain: str
    named_before_ready: bool
    """Whether DNS knows a pod before it is ready."""
    roles: Mapping[str, RoleOutline]
    trainer_role: str | None
    trainer: Trainer
    runtime_nodes: int | None
    """The runtime's `numNodes`. None if it has no ML policy at all."""

    def address(self, role: str, replica: int = 0, index: int = 0) -> str:
        return f"{self.job}-{role}-{replica}-{index}.{self.subdomain}"

    def node_container(self, role: str | None) -> JsonObject:
        """Return a role's `node` container as the runtime has it; empty if there is none."""
        outline = self.roles.get(role or "")
        return (container_named(outline.pod_spec, NODE) if outline else None) or {}


class Policy:
    """The plain policy, which injects nothing. A framework overrides what it needs."""

    settings_type: ClassVar[type[StrictStruct]] = StrictStruct
    """The shape of its field in `mlPolicy`."""
    reserved: ClassVar[frozenset[str]] = frozenset()
    """Variables that `spec.trainer.env` may not set."""
    ranks_by_index: ClassVar[bool] = True
    restrictions: ClassVar[Sequence[Restriction]] = ()
    """The settings that its jobs cannot have."""

    def __init__(self, training: Training, settings: Any) -> None:
        self.training = training
        self.settings = settings

    def follows_user_env(self) -> bool:
        """Whether its variables come after the job's own, which matters to `$(VAR)`."""
        return False

    def size(self, role: str) -> int:
        """Return how many pods each of the role's groups has."""
        training = self.training
        asked = training.trainer.num_nodes or training.runtime_nodes if role == training.trainer_role else None
        return max(asked or training.roles[role].parallelism or 1, 1)

    def main_role(self) -> str | None:
        """Name the role that holds most of the job's devices."""
        return self.training.trainer_role

    def overrides(self, role: str) -> Overrides:
        return Overrides(True, True, True, True) if role == self.training.trainer_role else Overrides()

    def unused_fields(self) -> list[str]:
        """Name the fields of `spec.trainer` that are set and have no effect, in a runtime with no trainer role."""
        training, trainer = self.training, self.training.trainer
        reached = [self.overrides(role) for role in training.roles if training.node_container(role)]
        unused = {
            "image": trainer.image and not any(each.image for each in reached),
            "command": trainer.command and not any(each.command for each in reached),
            "args": trainer.args and not any(each.command for each in reached),
            "env": trainer.env and not any(each.env for each in reached),
            "numNodes": trainer.num_nodes,
            "numProcPerNode": trainer.num_proc_per_node,
            "resourcesPerNode": trainer.resources_per_node and not any(each.resources for each in reached),
        }
        return [name for name, is_unused in unused.items() if is_unused]

    def command(self) -> list[str] | None:
        """Return what replaces the runtime's command in the trainer role."""
        return self.training.trainer.command

    def configure(self, role: str, pod_spec: JsonObject) -> None:
        """Add the framework's settings to a role's pod."""

    def added_init_containers(self, role: str) -> Sequence[str]:
        """The names of the init containers that `configure` may add. Their failures spend no retry."""
        return ()

    def dependent_objects(self) -> Sequence[DependentObject]:
        return ()

    def problems(self) -> Iterator[Problem]:
        for position, variable in enumerate(self.training.trainer.env):
            if variable.name in self.reserved:
                yield Problem(f"spec.trainer.env[{position}]", f"remove {variable.name}: the runtime's policy sets it")

    def resources(self, role: str | None) -> JsonObject:
        """Return the resources of a role's `node` container, with the job's merged in key by key."""
        merged = dict(self.training.node_container(role).get("resources") or {})
        asked = self.training.trainer.resources_per_node
        if asked and role and self.overrides(role).resources:
            for key, amounts in (("requests", asked.requests), ("limits", asked.limits)):
                if amounts:
                    merged[key] = merged.get(key, {}) | amounts
            claims = [*merged.pop("claims", ()), *asked.claims]
            append(merged, "claims", {str(claim.get("name")): claim for claim in claims}.values())
        return merged
