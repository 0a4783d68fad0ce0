"""Our CRDs require no field that the SDKs' models let a user leave out. This needs the SDKs, and no cluster."""

import re

import pytest

from shunter.controller.crds import all_crds
from tests.conformance.test_round_trip import run_sdk
from tests.support.venvs import ensure_venv

SCHEMAS = {
    crd["spec"]["names"]["kind"]: version["schema"]["openAPIV3Schema"]
    for crd in all_crds()
    for version in crd["spec"]["versions"]
    if version["name"] in ("v1", "v1alpha1")
}
# A job cannot run without these, and a report means nothing without its time. To refuse their absence is the point.
NEEDED = re.compile(r"\.spec\.\w+ReplicaSpecs\.\*\.template(\.spec)?|\.status\.trainerStatus\.lastUpdatedTime")


def required_paths(schema, path=""):
    """A field that has a default is filled in before it is missed."""
    fields = schema.get("properties", {})
    yield from (f"{path}.{name}" for name in schema.get("required", ()) if "default" not in fields[name])
    for name, field in fields.items():
        yield from required_paths(field, f"{path}.{name}")
    if inner := schema.get("items") or schema.get("additionalProperties"):
        yield from required_paths(inner, f"{path}.*")


@pytest.mark.parametrize("kind", SCHEMAS)
def test_nothing_optional_in_a_model_is_required(kind):
    (optional,) = run_sdk(ensure_venv("sdk-v2" if "Train" in kind else "sdk-v1"), "optional", kind)
    assert ".metadata.labels" in optional
    required = set(optional) & set(required_paths(SCHEMAS[kind]))
    assert [path for path in sorted(required) if not NEEDED.fullmatch(path)] == []
