"""Applies a job's `runtimePatches`. Every merge builds new objects, since the runtime is shared."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shunter.controller.api.fields import pruned
from shunter.controller.api.pod_spec import upsert
from shunter.controller.api.values import JsonObject, Problem, suggestion
from shunter.controller.kinds.trainjob.runtime import Runtime, placement_problems, unknown_role
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP, PodTemplatePatch
from shunter.controller.kinds.trainjob.spec import RuntimePatch

KUEUE_MANAGER = "kueue.x-k8s.io/manager"
_CONTAINER_LISTS = ("containers", "initContainers")
_MERGE_KEYS = {
    "volumes": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "env": "name",
    "volumeMounts": "mountPath",
}


class Patched(NamedTuple):
    pod_templates: dict[str, JsonObject]
    annotations: dict[str, str]
    """Those of the runtime's `template.metadata`."""


def apply_patches(runtime: Runtime, patches: Sequence[RuntimePatch], problems: list[Problem]) -> Patched:
    """Apply the patches in list order. A part that is refused is left out."""
    templates = {role.name: template for role, template in runtime.roles}
    annotations = runtime.spec.template.metadata.annotations
    for position, patch in enumerate(patches):
        path = f"spec.runtimePatches[{position}].trainingRuntimeSpec.template"
        whole = patch.training_runtime_spec.template
        problems += placement_problems(whole.metadata, f"{path}.metadata")
        annotations = annotations | whole.metadata.annotations
        for index, role in enumerate(whole.spec.replicated_jobs):
            role_path = f"{path}.spec.replicatedJobs[{index}]"
            if role.name not in templates:
                problems.append(unknown_role(f"{role_path}.name", role.name, templates))
                continue
            problems += placement_problems(role.template.metadata, f"{role_path}.template.metadata")
            pod_path = f"{role_path}.template.spec.template"
            changes = pruned(PodTemplatePatch, role.template.spec.template, pod_path, problems)
            old = templates[role.name]
            problems += _container_problems(old["spec"], changes.get("spec", {}), f"{pod_path}.spec")
            templates[role.name] = {
                "metadata": _merge_deep(old["metadata"], changes.get("metadata", {})),
                "spec": _merge_pod(
                    old["spec"], changes.get("spec", {}), adds_tolerations=patch.manager == KUEUE_MANAGER
                ),
            }
    return Patched(templates, annotations)


def _container_problems(pod_spec: JsonObject, changes: JsonObject, path: str) -> Iterator[Problem]:
    for key in _CONTAINER_LISTS:
        for position, container in enumerate(changes.get(key, ())):
            name, present = container["name"], [entry["name"] for entry in pod_spec.get(key, ())]
            if name not in present:
                message = f"the role has no {name!r} among its {key}{suggestion(name, present)}"
                yield Problem(f"{path}.{key}[{position}].name", message)
            elif container.get("env") and _has_own_env(name):
                message = "set this container's variables in spec.trainer.env or under spec.initializer"
                yield Problem(f"{path}.{key}[{position}].env", message)


def _has_own_env(container: str) -> bool:
    return container in CONTAINER_OF_STEP.values()


def _merge_pod(pod_spec: JsonObject, changes: JsonObject, *, adds_tolerations: bool) -> JsonObject:
    special = (*_CONTAINER_LISTS, "tolerations")
    merged = _merge_fields(pod_spec, {key: value for key, value in changes.items() if key not in special})
    for key in _CONTAINER_LISTS:
        for change in changes.get(key, ()) if key in merged else ():
            name = change["name"]
            allowed = {field: value for field, value in change.items() if field != "env" or not _has_own_env(name)}
            merged[key] = [_merge_fields(entry, allowed) if entry["name"] == name else entry for entry in merged[key]]
    if tolerations := changes.get("tolerations"):
        # Kueue lists only its flavor's tolerations, and the pods still need the runtime's.
        kept = pod_spec.get("tolerations", []) if adds_tolerations else []
        merged["tolerations"] = kept + [entry for entry in tolerations if entry not in kept]
    return merged


def _merge_fields(old: JsonObject, changes: JsonObject) -> JsonObject:
    """Merge a pod spec or a container. An entry of a keyed list is replaced whole, so a volume keeps one source."""
    merged = _merge_deep(old, {key: value for key, value in changes.items() if key not in _MERGE_KEYS})
    for key, identity in _MERGE_KEYS.items():
        if changes.get(key):
            upsert(merged, key, changes[key], identity)
    return merged


def _merge_deep(old: JsonObject, changes: JsonObject) -> JsonObject:
    return old | {
        key: _merge_deep(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in changes.items()
    }
