"""What the node is called, what it offers, and what it cannot give a pod."""

from collections.abc import Iterator

from shunter.sandbox.admin import Object
from shunter.sandbox.node.volumes import TOKEN_VOLUME_PREFIX, provided_mounts
from shunter.sandbox.processes import LOOPBACK

NODE_NAME = "sandbox"
MANUAL_ANNOTATION = "sandbox.shunter.dev/manual"
"""With "true" on a pod or its namespace, the node runs nothing and writes no status. It still completes deletions."""

# Nothing is reserved or enforced, so requests should not keep a job from being tried. There is no GPU.
CAPACITY = {"cpu": "10000", "memory": "100Ti", "ephemeral-storage": "100Ti", "pods": "100000"}
IGNORED_FIELDS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "volumeDevices", "restartPolicyRules")
IGNORED_POD_FIELDS = ("hostAliases", "dnsConfig", "readinessGates", "runtimeClassName", "resourceClaims")
DEFAULT_MESSAGE_PATH = "/dev/termination-log"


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


def ignored_settings(spec: Object) -> Iterator[str]:
    yield from (field for field in (*IGNORED_POD_FIELDS, "securityContext") if spec.get(field))
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        ignored = [field for field in (*IGNORED_FIELDS, "securityContext") if container.get(field)]
        provided = [mount for mount, _ in provided_mounts(spec, container)]
        ignored += [
            f"mount at {mount['mountPath']}"
            for mount in container.get("volumeMounts", [])
            if mount not in provided and not mount["name"].startswith(TOKEN_VOLUME_PREFIX)
        ]
        if container.get("terminationMessagePath", DEFAULT_MESSAGE_PATH) != DEFAULT_MESSAGE_PATH:
            ignored.append("terminationMessagePath")
        yield from (f"{setting} of container {container['name']}" for setting in ignored)
