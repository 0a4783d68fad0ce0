"""Whether a container has a log, and how to ask for it."""

from collections.abc import Mapping

from shunter.controller.api.owned_objects import Container, Pod
from shunter.informers.resources import PODS
from shunter.informers.transport import Request


def container_of(pod: Pod, name: str) -> Container | None:
    return next((each for each in pod.all_containers if each.name == name), None)


def has_log(container: Container | None) -> bool:
    if container is None:
        return False
    ended = container.state.terminated or container.last_state.terminated
    return bool(container.state.running or (ended and ended.reason != "ContainerStatusUnknown"))


def log_request(pod: Pod, container: str, query: Mapping[str, str]) -> Request:
    path = PODS.path(pod.namespace, pod.name, "log")
    return Request("GET", path, {"container": container, "timestamps": "true", **query}, accept="*/*", timeout=None)
