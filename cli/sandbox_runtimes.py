"""The runtimes that a sandbox has by itself: those of charts/shunter-runtimes that need nothing from their image."""

from shunter.controller.api.values import JsonObject

_IMAGES = {
    "torch": "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime",
    "jax": "nvcr.io/nvidia/jax:25.10-py3",
    "xgboost": "ghcr.io/kubeflow/trainer/xgboost-runtime:v2.3.0",
}


def default_runtimes() -> dict[str, JsonObject]:
    """Return ClusterTrainingRuntimes by name."""
    runtimes = (_runtime(framework, image) for framework, image in _IMAGES.items())
    return {runtime["metadata"]["name"]: runtime for runtime in runtimes}


def _runtime(framework: str, image: str) -> JsonObject:
    role = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"template": {"spec": {"containers": [{"name": "node", "image": image}]}}},
    }
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": f"{framework}-distributed", "labels": {"trainer.kubeflow.org/framework": framework}},
        "spec": {
            "mlPolicy": {"numNodes": 1, framework: {}},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": role}]}},
        },
    }
