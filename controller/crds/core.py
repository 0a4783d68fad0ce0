"""Kubernetes' own types, such as a pod template, in the form that a CRD needs.

core_schemas.json is written by scripts/generate_core_schemas.py.
"""

import json
from functools import cache
from importlib.resources import files

from shunter.controller.crds.schema import Schema, free_form, mapping, record, string

_NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
QUANTITY_PATTERN = rf"^{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
_INT_OR_STRING: Schema = {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}

# Other enums gain values with Kubernetes releases, and a CRD that listed them would refuse the new ones.
_CLOSED_ENUMS = {("Container", "imagePullPolicy"), ("ContainerPort", "protocol"), ("Toleration", "effect")}


def core(name: str, description: str = "") -> Schema:
    """Return a fresh copy of a type's schema, with all references filled in."""
    return {**({"description": description} if description else {}), **_expand(_types()[name])}


def core_field(name: str, field: str) -> Schema:
    return _expand(_types()[name]["properties"][field])


def _expand(schema: Schema) -> Schema:
    if "$ref" in schema:
        return core(schema["$ref"])
    expanded = dict(schema)
    for key in ("items", "additionalProperties"):
        if key in schema:
            expanded[key] = _expand(schema[key])
    if "properties" in schema:
        expanded["properties"] = {name: _expand(field) for name, field in schema["properties"].items()}
    return expanded


@cache
def _types() -> dict[str, Schema]:
    types: dict[str, Schema] = json.loads(files(__package__).joinpath("core_schemas.json").read_bytes())
    for type_name, schema in types.items():
        for name, field in schema.get("properties", {}).items():
            values = (field.get("items") or field.get("additionalProperties") or field).pop("enum", None)
            if (type_name, name) in _CLOSED_ENUMS:
                field["enum"] = [*values, ""]

    types["IntOrString"] = _INT_OR_STRING
    types["Quantity"] = {**_INT_OR_STRING, "pattern": QUANTITY_PATTERN}
    types["FieldsV1"] = free_form()
    # The key of a keyed list must be required or have a default. Kubeflow's and Kueue's CRDs have these two as well.
    types["ContainerPort"]["properties"]["protocol"]["default"] = "TCP"
    types["LocalObjectReference"]["properties"]["name"]["default"] = ""
    # Later Kubernetes releases make this optional, and all of them default it to "True".
    types["PodFailurePolicyOnPodConditionsPattern"]["required"].remove("status")
    # Kubeflow Trainer 2.3 is built on a later Kubernetes, which has these.
    types["PodSpec"]["properties"]["schedulingGroup"] = record(podGroupName=string())
    types["PodCertificateProjection"]["properties"]["userAnnotations"] = mapping(string())
    return types
