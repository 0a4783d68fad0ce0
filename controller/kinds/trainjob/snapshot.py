"""A job's own copy of its runtime, which later edits to that runtime do not reach."""

from dataclasses import dataclass
from functools import lru_cache

import msgspec
import yaml

from shunter.controller.api.description import DependentObject, JobRef, Lifetime
from shunter.controller.api.fields import read
from shunter.controller.api.kind import Context, RuntimeSource
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import ObjectKey
from shunter.controller.api.values import JsonObject
from shunter.controller.api.well_known import without_last_applied
from shunter.controller.kinds.trainjob.original_spec import OriginalSpec, original_of
from shunter.controller.kinds.trainjob.runtime import Runtime, read_runtime
from shunter.controller.kinds.trainjob.spec import TRAIN_JOBS, JobSpec
from shunter.informers.resources import CONFIG_MAPS, Resource

_KEY = "runtime"
_SPEC_KEY = "originalSpec"
_MAX_YAML_DEPTH = 64


@dataclass(frozen=True, slots=True)
class RuntimeSnapshot:
    runtime: Runtime
    dependent: DependentObject
    stored: bool
    original: OriginalSpec | None
    """None until it is stored, and in a snapshot that an earlier release or Kubeflow Trainer took."""


def snapshot_key(ref: JobRef) -> ObjectKey:
    return ObjectKey(CONFIG_MAPS, f"{ref.name}-runtime-snapshot")


def runtime_source(body: JsonObject) -> RuntimeSource | None:
    named = read(JobSpec, body.get("spec"), "spec", []).runtime_ref
    if not (named.resource and named.name):
        return None
    return RuntimeSource(snapshot_key(JobRef.of(TRAIN_JOBS, body)), ObjectKey(named.resource, named.name))


def find_snapshot(ref: JobRef, resource: Resource, spec: JobSpec, context: Context) -> RuntimeSnapshot | Waiting:
    """Return the stored copy; else a copy of the live runtime, yet to be stored; else why there is neither."""
    key, name = snapshot_key(ref), spec.runtime_ref.name
    stored = next((each for each in context.owned_objects if each.key == key), None)
    if stored:
        text = (stored.content.get("data") or {}).get(_KEY) or ""
    elif live := context.lookup(resource, ref.namespace, name):
        text = _serialize(resource, name, live)
    else:
        where = f" in namespace {ref.namespace}" if resource.namespaced else ""
        return Waiting(reason="RuntimeNotFound", message=f"waiting for {resource.kind} {name} to be created{where}")

    runtime = _parse(text)
    wanted = (resource.api_version, resource.kind, name)
    if runtime is None or (runtime.api_version, runtime.kind, runtime.metadata.name) != wanted:
        return Waiting(
            reason="RuntimeSnapshotInvalid",
            message=f"key {_KEY!r} of ConfigMap {key.name} does not hold {resource.kind} {name}; "
            "delete the ConfigMap to have the runtime copied again",
        )

    def render() -> JsonObject:
        return {"data": {_KEY: text, _SPEC_KEY: msgspec.json.encode(original_of(spec)).decode()}}

    dependent = DependentObject(resource=CONFIG_MAPS, name=key.name, render=render, lifetime=Lifetime.WITH_JOB)
    original = _parse_original(stored.content["data"].get(_SPEC_KEY) or "") if stored else None
    return RuntimeSnapshot(runtime, dependent, stored is not None, original)


def live_runtime(ref: JobRef, resource: Resource, name: str, context: Context) -> Runtime | None:
    live = context.lookup(resource, ref.namespace, name)
    return _parse(_serialize(resource, name, live)) if live else None


def _parse_original(text: str) -> OriginalSpec | None:
    try:
        return msgspec.json.decode(text, type=OriginalSpec)
    except (msgspec.DecodeError, RecursionError):
        return None


def _serialize(resource: Resource, name: str, live: JsonObject) -> str:
    """Write JSON, which is YAML too and is read a hundred times faster."""
    metadata = {key: value for key, value in (live.get("metadata") or {}).items() if key != "managedFields"}
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = without_last_applied(annotations)
    identity = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata | {"name": name}}
    return msgspec.json.encode(identity | {"spec": live.get("spec")}).decode()


# Jobs that copied the same version of a runtime share an entry.
@lru_cache(maxsize=64)
def _parse(text: str) -> Runtime | None:
    try:
        try:
            body = msgspec.json.decode(text)
        except msgspec.DecodeError:
            body = _load_yaml(text)
    except (yaml.YAMLError, ValueError, TypeError, OverflowError, RecursionError):
        return None
    return read_runtime(body) if isinstance(body, dict) else None


def _load_yaml(text: str) -> object:
    # No serializer writes aliases or such depths, and either could exhaust the operator's memory or stack.
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_YAML_DEPTH or isinstance(event, yaml.AliasEvent):
            raise ValueError("not a serialized object")
    return msgspec.json.decode(msgspec.json.encode(yaml.load(text, yaml.CSafeLoader)))
