"""Builders for the CRDs: schemas, CEL rules, and the parts that every definition has.

A stored object may break any rule: it can be older than the rule, or another operator's. It must still take status
writes and unrelated edits. The API server sees to that for enums and bounds; `rule`, `on_create` and `frozen` do it
for CEL, which runs over the whole object on every status write and so has to stay cheap.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from shunter.informers.resources import Resource

Schema = dict[str, Any]
Rule = list[dict[str, Any]]  # The entries of x-kubernetes-validations that enforce one rule.

MAX_REPLICAS = 10_000


def _node(kind: str, description: str, keywords: Mapping[str, Any]) -> Schema:
    return {**({"description": description} if description else {}), "type": kind, **keywords}


def string(description: str = "", **keywords: Any) -> Schema:
    return _node("string", description, keywords)


def choice(values: Iterable[str], description: str = "", **keywords: Any) -> Schema:
    return string(description, enum=list(values), **keywords)


def timestamp(description: str = "") -> Schema:
    return string(description, format="date-time")


def boolean(description: str = "", **keywords: Any) -> Schema:
    return _node("boolean", description, keywords)


def integer(description: str = "", **keywords: Any) -> Schema:
    return _node("integer", description, {"format": "int32", **keywords})


def array(items: Schema, description: str = "", **keywords: Any) -> Schema:
    return _node("array", description, {"items": items, **keywords})


def keyed_list(key: str, items: Schema, description: str = "", **keywords: Any) -> Schema:
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return array(items, description, **keyed, **keywords)


def mapping(values: Schema, description: str = "", **keywords: Any) -> Schema:
    return _node("object", description, {"additionalProperties": values, **keywords})


def record(description: str = "", /, *, required: Iterable[str] = (), **fields: Schema) -> Schema:
    """Return an object with fixed fields."""
    keywords = {"properties": fields, "required": list(required)}
    return _node("object", description, {key: value for key, value in keywords.items() if value})


def free_form(description: str = "") -> Schema:
    return _node("object", description, {"x-kubernetes-preserve-unknown-fields": True})


def checked(schema: Schema, *rules: Rule) -> Schema:
    entries = [*schema.get("x-kubernetes-validations", ()), *chain.from_iterable(rules)]
    return {**schema, "x-kubernetes-validations": entries}


def on_update(condition: str, message: str, field: str = "") -> Rule:
    """Check a condition on `self` and `oldSelf`. It must hold when the two are equal."""
    return [{"rule": condition, "message": message, **({"fieldPath": f".{field}"} if field else {})}]


def on_create(condition: str, message: str, field: str = "") -> Rule:
    """Check `condition` when the value first appears, and never again."""
    (entry,) = on_update(f"oldSelf.hasValue() || ({condition})", message, field)
    return [{**entry, "optionalOldSelf": True}]


def rule(condition: str, message: str, field: str = "") -> Rule:
    """Refuse a value that breaks `condition`, unless the stored one already broke it.

    The server's own ratcheting forgives only a value that is wholly unchanged, which a template that Kueue edits is
    not. It takes two entries because the server cannot estimate the cost of iterating over an optional `oldSelf`.
    """
    held_before = re.sub(r"\bself\b", "oldSelf", condition)
    return on_create(condition, message, field) + on_update(f"({condition}) || !({held_before})", message, field)


def refused(schema: Schema, message: str) -> Schema:
    """Keep a field in the schema only to refuse it by name. Left out, it would be dropped without an error."""
    return checked({**schema, "description": message}, on_create("false", message))


def refusal(schema: Schema) -> str | None:
    """Return the message of a field made by `refused`."""
    message: str = schema.get("description", "")
    return message if schema.get("x-kubernetes-validations") == on_create("false", message) else None


def present(path: str) -> str:
    """Return the condition that every field along a dotted path exists. Unlike `?.`, it keeps the cost bounded."""
    steps = path.split(".")
    return "(" + " && ".join(f"has({'.'.join(steps[:end])})" for end in range(2, len(steps) + 1)) + ")"


def unchanged(field: str) -> str:
    """Return the condition that a field was not edited, added or removed."""
    return f"(has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field}))"


def frozen(field: str) -> Rule:
    return on_update(unchanged(field), f"{field} is immutable: delete the job and create it anew to change it", field)


def literal(values: Iterable[str]) -> str:
    """Return a CEL list of strings."""
    return json.dumps(list(values)).replace('"', "'")


DNS_LABEL = "^[a-z]([-a-z0-9]*[a-z0-9])?$"

NOT_A_HOST_NAME = (
    "metadata.name becomes part of host names: use only a-z, 0-9 and '-', start with a letter, and do not end in '-'"
)
NAME_RULE = on_create(f"self.metadata.name.matches('{DNS_LABEL}')", NOT_A_HOST_NAME, "metadata")

STATE_COLUMN = {"name": "State", "type": "string", "jsonPath": ".status.conditions[-1:].type"}
AGE_COLUMN = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
# These follow Kubeflow's two, so that scripts which cut columns by position keep working.
OWN_COLUMNS: list[Schema] = [
    {"name": "Progress", "type": "integer", "jsonPath": ".status.trainerStatus.progressPercentage"},
    {"name": "Seconds-Left", "type": "integer", "jsonPath": ".status.trainerStatus.estimatedRemainingSeconds"},
    {"name": "Waiting", "type": "string", "jsonPath": ".status.shunter.waiting.reason"},
    {"name": "Message", "type": "string", "jsonPath": ".status.shunter.waiting.message", "priority": 1},
]


def job_status(**fields: Schema) -> Schema:
    """Return a job's status: the kind's own fields, and those that every kind has."""
    text = string(minLength=1, maxLength=64)
    metrics = array(record(required=["name", "value"], name=text, value=text), "Such as the loss.", maxItems=256)
    return record(
        "What the operator last saw.",
        **fields,
        trainerStatus=record(
            "The latest report from the training code.",
            required=["lastUpdatedTime"],
            progressPercentage=integer("How much of the training is done.", minimum=0, maximum=100),
            estimatedRemainingSeconds=integer("How long the rest should take.", minimum=0),
            metrics={**metrics, "x-kubernetes-list-type": "atomic"},
            lastUpdatedTime=timestamp("When the report was made."),
        ),
        # Were it not atomic, `managedFields` would list each of its fields, and take more room than it does itself.
        shunter=free_form("The operator's own record: counters, finished replicas, failures, and why the job waits.")
        | {"x-kubernetes-map-type": "atomic"},
    )


def definition(
    resource: Resource,
    description: str,
    *,
    spec: Schema,
    status: Schema | None = None,
    rules: Sequence[Rule] = (),
    columns: Sequence[Schema] = (),
    scale: Schema | None = None,
) -> Schema:
    kind, plural = resource.kind, resource.plural
    group, version_name = resource.api_version.split("/")
    root = record(description, apiVersion=string(), kind=string(), metadata=record(), spec=spec)
    version: Schema = {"name": version_name, "served": True, "storage": True}
    if status:
        root["properties"]["status"] = status
        version["subresources"] = {"status": {}, **({"scale": scale} if scale else {})}
        version["additionalPrinterColumns"] = [*columns, *OWN_COLUMNS]
    # `required` would also refuse every edit to a stored object without a spec, even the removal of a finalizer.
    has_spec = on_create("has(self.spec)", f"a {kind} needs a spec", "spec")
    version["schema"] = {"openAPIV3Schema": checked(root, has_spec, *rules)}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()},
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [version],
        },
    }
    # The builders reuse values. A copy without sharing can be edited, and is written as YAML without anchors.
    unshared: Schema = json.loads(json.dumps(crd))
    return unshared
