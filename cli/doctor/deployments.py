"""Telling from a Deployment which operator it runs, and for which kinds and namespaces."""

import re
from dataclasses import dataclass
from itertools import pairwise

from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.registry import KINDS

NAME_LABEL = "app.kubernetes.io/name"
_SHUNTER = "Shunter"


@dataclass(frozen=True, slots=True)
class Deployment:
    body: JsonObject

    def __str__(self) -> str:
        return f"Deployment {self.namespace}/{self.name}"

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])

    @property
    def replicas(self) -> int:
        return int(self.body["spec"]["replicas"])

    @property
    def ready_replicas(self) -> int:
        return int(self.body.get("status", {}).get("readyReplicas", 0))

    @property
    def is_stopped(self) -> bool:
        return not (self.replicas or self.body.get("status", {}).get("replicas"))

    @property
    def pod_spec(self) -> JsonObject:
        spec: JsonObject = self.body["spec"]["template"]["spec"]
        return spec

    def has_labels(self, labels: dict[str, str]) -> bool:
        of_pods: dict[str, str] = self.body["spec"]["template"].get("metadata", {}).get("labels", {})
        return labels.items() <= of_pods.items()

    def has_image(self, pattern: str) -> bool:
        """Match the end of an image's name, so that a mirror in another registry is recognised too."""
        images = (container.get("image", "") for container in self.pod_spec["containers"])
        return any(re.search(rf"(^|/)({pattern})(:[^/]*|@.*)?$", image) for image in images)

    def flag(self, name: str) -> list[str]:
        """Return each value of a flag, however Go lets it be written. A bare switch gives `true`."""
        values = []
        for container in self.pod_spec["containers"]:
            for word, following in pairwise([*container.get("command", ()), *container.get("args", ()), "-"]):
                flag, equals, value = word.partition("=")
                if flag in (f"-{name}", f"--{name}"):
                    values.append(value if equals else "true" if following.startswith("-") else following)
        return values

    def last_flag(self, name: str, default: str = "") -> str:
        return [default, *self.flag(name)][-1]

    def variable(self, name: str) -> str:
        """Return a literal value, or the namespace if the variable refers to that."""
        for container in self.pod_spec["containers"]:
            for entry in container.get("env", ()):
                if entry["name"] == name:
                    path = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
                    return self.namespace if path == "metadata.namespace" else str(entry.get("value", ""))
        return ""


@dataclass(frozen=True, slots=True)
class Operator:
    product: str
    deployment: Deployment
    kinds: frozenset[str]
    namespaces: frozenset[str]
    """Empty means all."""

    def __str__(self) -> str:
        return f"{self.product} ({self.deployment})"

    @property
    def is_shunter(self) -> bool:
        return self.product == _SHUNTER

    def shares_a_namespace_with(self, other: "Operator") -> bool:
        return not self.namespaces or not other.namespaces or bool(self.namespaces & other.namespaces)


# The product, its image, its pods' labels and its kinds. Shunter comes first, because its image may have been put into
# Training Operator's Deployment.
_PRODUCTS = (
    (_SHUNTER, "shunter", {NAME_LABEL: "shunter"}, set(KINDS)),
    (
        "Training Operator",
        "training-operator",
        {"control-plane": "kubeflow-training-operator"},
        {*KINDS} - {"TrainJob"},
    ),
    (
        "Kubeflow Trainer",
        "trainer-controller-manager",
        {NAME_LABEL: "trainer", "app.kubernetes.io/part-of": "kubeflow"},
        {"TrainJob"},
    ),
    ("MPI Operator", "mpi-operator", {NAME_LABEL: "mpi-operator"}, {"MPIJob"}),
)


def operator_in(deployment: Deployment) -> Operator | None:
    for product, image, labels, kinds in _PRODUCTS:
        if deployment.has_image(image) or deployment.has_labels(labels):
            enabled = {name.lower() for name in _split(deployment.flag("enable-scheme"))}
            running = frozenset(kind for kind in kinds if not enabled or kind.lower() in enabled)
            namespaces = _split(deployment.flag("namespace") or [deployment.variable("KUBEFLOW_NAMESPACE")])
            return Operator(product, deployment, running, namespaces)
    return None


def _split(values: list[str]) -> frozenset[str]:
    return frozenset(filter(None, (part.strip() for value in values for part in value.split(","))))
