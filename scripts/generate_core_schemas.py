"""Write controller/crds/core_schemas.json from the OpenAPI of the cluster that kubectl points at.

Usage: start `shunter sandbox`, export the KUBECONFIG and PATH that it prints, and run this script.
"""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

OUTPUT = Path(__file__).resolve().parent.parent / "controller" / "crds" / "core_schemas.json"
GROUP_VERSIONS = ("api/v1", "apis/batch/v1", "apis/autoscaling/v2")
ROOTS = (
    "io.k8s.api.autoscaling.v2.MetricSpec",
    "io.k8s.api.batch.v1.JobTemplateSpec",
    "io.k8s.api.core.v1.PersistentVolumeClaim",
    "io.k8s.apimachinery.pkg.apis.meta.v1.Condition",
)
# Defaults are left out: a CRD would write them into users' templates.
KEPT = ("type", "format", "enum", "required", "x-kubernetes-list-type", "x-kubernetes-list-map-keys")


def short_name(reference: str) -> str:
    return reference.rpartition(".")[2]


def reduce(schema: Schema, follow: Callable[[str], None]) -> Schema:
    """Keep a schema's structure, and call `follow` with each type that it refers to."""
    if reference := schema.get("allOf", [schema])[0].get("$ref"):
        follow(reference.rpartition("/")[2])
        return {"$ref": short_name(reference)}
    reduced = {key: schema[key] for key in KEPT if key in schema}
    if schema.get("x-kubernetes-map-type") == "atomic":
        reduced["x-kubernetes-map-type"] = "atomic"
    for key in ("items", "additionalProperties"):
        if key in schema:
            reduced[key] = reduce(schema[key], follow)
    if "properties" in schema:
        reduced["properties"] = {name: reduce(field, follow) for name, field in schema["properties"].items()}
    return reduced


def extract(get: Callable[[str], bytes]) -> str:
    """Return the file's text, one type a line. `get` fetches a path from an API server."""
    published: dict[str, Schema] = {}
    for group_version in GROUP_VERSIONS:
        published |= json.loads(get(f"/openapi/v3/{group_version}"))["components"]["schemas"]
    wanted, reduced = list(ROOTS), {}
    while wanted:
        name = wanted.pop()
        if short_name(name) not in reduced:
            reduced[short_name(name)] = reduce(published[name], wanted.append)
    lines = (f'"{name}": {json.dumps(reduced[name], sort_keys=True)}' for name in sorted(reduced))
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    OUTPUT.write_text(extract(lambda path: subprocess.check_output(["kubectl", "get", "--raw", path])))
