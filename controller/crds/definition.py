"""What the definitions share: the wrapping around a schema, and the columns and status fields of every job."""

import json
from collections.abc import Sequence

from shunter.controller.crds.schema import (
    Rule,
    Schema,
    array,
    checked,
    free_form,
    integer,
    on_create,
    record,
    string,
    timestamp,
)
from shunter.informers.resources import Resource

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
        shunter=free_form("The operator's own record: counters, finished replicas, failures, and why the job waits."),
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
