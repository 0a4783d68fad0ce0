"""Labels and annotations of other tools that we read."""

from shunter.controller.api.values import JsonObject

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def queue_of(body: JsonObject) -> str:
    """Return the Kueue queue that a job names, or nothing."""
    return str(((body.get("metadata") or {}).get("labels") or {}).get(QUEUE_LABEL, ""))


def without_last_applied(annotations: JsonObject) -> JsonObject:
    """On a copy, that annotation would make `kubectl apply --prune` take the copy for its own."""
    return {key: value for key, value in annotations.items() if key != LAST_APPLIED}
