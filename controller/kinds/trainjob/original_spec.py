"""The frozen parts of a TrainJob's spec that its CRD cannot guard, kept as they were when the job was first seen.

The CRD must let Kueue write a job back with values dropped or respelt, and cannot tell that from every real edit.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shunter.controller.api.quantity import parse_quantity
from shunter.controller.api.values import JsonObject, Problem, deep_copy
from shunter.controller.frameworks.policies.policy import EnvVar, Resources, plain_env
from shunter.controller.kinds.trainjob.patches import KUEUE_MANAGER
from shunter.controller.kinds.trainjob.spec import JobSpec

_PATCH_LISTS = ("volumes", "containers", "initContainers")
_PATCH_VALUES = ("securityContext", "terminationGracePeriodSeconds")
_IMMUTABLE = "is immutable, so the edit has no effect; delete the job and create it anew to change it"


class OriginalSpec(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """It is stored with the runtime snapshot. What the CRD does guard is left out, since a command may be huge."""

    resources_per_node: Resources | None = None
    empty: list[str] = []
    """Which of `command` and `args` were given as empty lists."""
    env: dict[str, list[EnvVar]] = {}
    """The variables that hold a quantity, by the section of the spec."""
    pod_patches: dict[str, dict[str, JsonObject]] = {}
    """By manager and role."""


def original_of(spec: JobSpec) -> OriginalSpec:
    trainer = spec.trainer
    env = {
        path: [each for each in found if "resourceFieldRef" in (each.value_from or {})] for path, found in _env(spec)
    }
    pod_patches: dict[str, dict[str, JsonObject]] = {}
    for _, manager, role, pod in _pod_patches(spec):
        if frozen := {key: pod[key] for key in (*_PATCH_LISTS, *_PATCH_VALUES) if key in pod}:
            pod_patches.setdefault(manager, {})[role] = frozen
    return OriginalSpec(
        resources_per_node=trainer.resources_per_node,
        empty=[name for name, words in (("command", trainer.command), ("args", trainer.args)) if words == []],
        env={path: variables for path, variables in env.items() if variables},
        pod_patches=pod_patches,
    )


def restore(spec: JobSpec, original: OriginalSpec) -> tuple[JobSpec, list[Problem]]:
    """Return the spec with its original parts, and the real edits that this undoes."""
    trainer, edited = spec.trainer, []
    if _meaning(_plain(trainer.resources_per_node)) != _meaning(_plain(original.resources_per_node)):
        edited.append("spec.trainer.resourcesPerNode")
    trainer = replace(
        trainer,
        resources_per_node=original.resources_per_node,
        command=trainer.command or ([] if "command" in original.empty else None),
        args=trainer.args or ([] if "args" in original.empty else None),
    )
    restored = replace(spec, trainer=trainer)
    if original.env or original.pod_patches:
        # The parts below are changed in place, and the spec shares them with the cached job.
        restored = msgspec.convert(deep_copy(msgspec.to_builtins(restored)), JobSpec)
        edited += [*_restore_env(restored, original), *_restore_patches(restored, original)]
    return restored, [Problem(path, _IMMUTABLE) for path in edited]


def _restore_env(spec: JobSpec, original: OriginalSpec) -> Iterator[str]:
    for path, variables in _env(spec):
        kept = {each.name: each for each in original.env.get(path, ())}
        before, variables[:] = plain_env(variables), [kept.get(each.name, each) for each in variables]
        if _meaning(before) != _meaning(plain_env(variables)):
            yield path


def _restore_patches(spec: JobSpec, original: OriginalSpec) -> Iterator[str]:
    """A patch may be removed and others added while the job is suspended, so only what is still there is restored."""
    for path, manager, role, pod in _pod_patches(spec):
        for key, kept in original.pod_patches.get(manager, {}).get(role, {}).items():
            value = _by_name(pod.get(key), kept) if key in _PATCH_LISTS else kept
            if key in pod and _meaning(pod[key]) != _meaning(value):
                yield f"{path}.{key}"
            # Kueue's types lack the grace period, so its writes drop that field whatever its value.
            if key in pod or key == "terminationGracePeriodSeconds":
                pod[key] = value


def _by_name(items: object, kept: object) -> object:
    if not (isinstance(items, list) and isinstance(kept, list)):
        return items
    return [next((each for each in kept if _name(each) == _name(item)), item) for item in items]


def _name(item: object) -> object:
    return item.get("name") if isinstance(item, dict) else None


def _env(spec: JobSpec) -> Iterator[tuple[str, list[EnvVar]]]:
    yield "spec.trainer.env", spec.trainer.env
    for step, initializer in spec.initializers().items():
        yield f"spec.initializer.{step.removesuffix('-initializer')}.env", initializer.env


def _pod_patches(spec: JobSpec) -> Iterator[tuple[str, str, str, JsonObject]]:
    """Give the path, the manager, the role and the patch to its pod spec."""
    for position, patch in enumerate(spec.runtime_patches):
        for index, role in enumerate(patch.training_runtime_spec.template.spec.replicated_jobs):
            pod = role.template.spec.template.get("spec")
            if isinstance(pod, dict) and patch.manager != KUEUE_MANAGER:
                path = f"spec.runtimePatches[{position}].trainingRuntimeSpec.template.spec.replicatedJobs[{index}]"
                yield f"{path}.template.spec.template.spec", patch.manager, role.name, pod


def _plain(resources: Resources | None) -> object:
    return msgspec.to_builtins(resources)


def _meaning(value: object) -> object:
    """Return a value that is the same before and after a trip through Go's types."""
    if isinstance(value, dict):
        return {key: inner for key, item in value.items() if (inner := _meaning(item))} or None
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    try:
        return parse_quantity(value)
    except ValueError:
        return value
