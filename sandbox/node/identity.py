"""How the cluster knows the node."""

from shunter.sandbox.admin import Object
from shunter.sandbox.processes import LOOPBACK

NODE_NAME = "sandbox"
MANUAL_ANNOTATION = "sandbox.shunter.dev/manual"
"""With "true" on a pod or its namespace, the node runs nothing and writes no status. It still completes deletions."""

# Nothing is reserved or enforced, so requests should not keep a job from being tried. There is no GPU.
CAPACITY = {"cpu": "10000", "memory": "100Ti", "ephemeral-storage": "100Ti", "pods": "100000"}


def node_object(log_port: int) -> Object:
    return {
        "metadata": {"name": NODE_NAME, "labels": {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux"}},
        "status": {
            "capacity": CAPACITY,
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
            "conditions": [{"type": "Ready", "status": "True", "message": "Pods run as host processes"}],
        },
    }
