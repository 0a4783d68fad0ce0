"""What a pod asks for that the node cannot give."""

from collections.abc import Iterator

from shunter.sandbox.admin import Object

IGNORED_FIELDS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "volumeDevices", "restartPolicyRules")
IGNORED_POD_FIELDS = ("hostAliases", "dnsConfig", "readinessGates", "runtimeClassName", "resourceClaims")
# The API server adds these to every pod.
TOKEN_VOLUME_PREFIX = "kube-api-access-"
DEFAULT_MESSAGE_PATH = "/dev/termination-log"


def ignored_settings(spec: Object) -> Iterator[str]:
    yield from (field for field in (*IGNORED_POD_FIELDS, "securityContext") if spec.get(field))
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        ignored = [field for field in (*IGNORED_FIELDS, "securityContext") if container.get(field)]
        ignored += [
            f"mount at {mount['mountPath']}"
            for mount in container.get("volumeMounts", [])
            if not mount["name"].startswith(TOKEN_VOLUME_PREFIX)
        ]
        if container.get("terminationMessagePath", DEFAULT_MESSAGE_PATH) != DEFAULT_MESSAGE_PATH:
            ignored.append("terminationMessagePath")
        yield from (f"{setting} of container {container['name']}" for setting in ignored)
