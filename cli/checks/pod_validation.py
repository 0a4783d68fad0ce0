"""Why the API server would refuse a pod. These are its common rules, and those that our additions can break."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shunter.cli.checks.admission import label_problems
from shunter.cli.checks.pods import containers_by_path
from shunter.controller.api.quantity import pod_requests, read_amounts
from shunter.controller.api.values import JsonObject, suggestion

_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_MAX_SEARCH_DOMAINS, _MAX_SEARCH_CHARACTERS = 32, 2048
_MOST_CANDIDATES = 30
"""For a suggestion, whose cost grows with the mounts times the volumes."""
_LINUX_ONLY = {"allowPrivilegeEscalation", "capabilities", "readOnlyRootFilesystem", "runAsUser", "seccompProfile"}


class Refusal(NamedTuple):
    paths: tuple[str, ...]
    """The fields that break the rule, alone or together."""
    message: str


def pod_refusals(pod: JsonObject) -> Iterator[Refusal]:
    """`pod` conforms to its schema."""
    spec = pod["spec"]
    containers, volumes = containers_by_path(spec), _items(spec, "volumes", "spec")
    volume_names = {volume["name"] for volume in volumes.values()}
    yield from (Refusal((each.path,), each.message) for each in label_problems(pod.get("metadata", {}), "metadata"))
    yield from _repeats(_values(containers, "name"), "two containers are named {}; rename yours")
    yield from _repeats(_values(volumes, "name"), "two volumes are named {}; rename yours")
    yield from _host_port_refusals(spec, containers)
    yield from _pod_resource_refusals(spec)
    yield from _search_domain_refusals(spec.get("dnsConfig", {}).get("searches", []))
    for path, container in containers.items():
        yield from _mount_refusals(container, volume_names, path)
        yield from _resource_refusals(container.get("resources", {}), f"{path}.resources")
        if spec.get("os", {}).get("name") == "windows" and _LINUX_ONLY & container.get("securityContext", {}).keys():
            message = f"container {container['name']} has a securityContext that only Linux allows"
            yield Refusal((f"{path}.securityContext", "spec.os"), message)
        for rule_path, rule in _items(container, "resizePolicy", path).items():
            if spec.get("restartPolicy") == "Never" and rule["restartPolicy"] == "RestartContainer":
                yield Refusal((rule_path,), "the pod's restartPolicy is Never, so a resize cannot restart a container")


def _items(parent: JsonObject, key: str, path: str) -> dict[str, JsonObject]:
    return {f"{path}.{key}[{index}]": item for index, item in enumerate(parent.get(key, ()))}


def _values(items: dict[str, JsonObject], key: str) -> list[tuple[str, str]]:
    return [(path, item[key]) for path, item in items.items()]


def _repeats(values: Iterable[tuple[str, str]], message: str) -> Iterator[Refusal]:
    paths = defaultdict(list)
    for path, value in values:
        paths[value].append(path)
    yield from (Refusal(tuple(each), message.format(value)) for value, each in paths.items() if len(each) > 1)


def _host_port_refusals(spec: JsonObject, containers: dict[str, JsonObject]) -> Iterator[Refusal]:
    """On the host's network every port is a host port. Init containers run one at a time, so theirs do not count."""
    ports = {
        port_path: port
        for path, container in containers.items()
        if path.startswith("spec.containers")
        for port_path, port in _items(container, "ports", path).items()
    }
    taken: dict[tuple[int, str, str], dict[str, str]] = defaultdict(dict)
    for path, port in ports.items():
        if number := port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"]):
            taken[number, port.get("protocol") or "TCP", port.get("hostIP", "")][path] = port.get("name") or "unnamed"
    for (number, _, _), names in taken.items():
        if len(names) > 1:
            message = (
                f"two ports ({' and '.join(names.values())}) take port {number} of the host; keep one, or change yours"
            )
            yield Refusal(tuple(names), message)


def _mount_refusals(container: JsonObject, volume_names: set[str], path: str) -> Iterator[Refusal]:
    mounts, devices = _items(container, "volumeMounts", path), _items(container, "volumeDevices", path)
    places = [*_values(devices, "devicePath"), *_values(mounts, "mountPath")]
    yield from _repeats(places, "two volumes are mounted at {}; move yours")
    for mount_path, name in _values(mounts, "name"):
        if name not in volume_names:
            hint = suggestion(name, volume_names) if len(volume_names) <= _MOST_CANDIDATES else ""
            yield Refusal((f"{mount_path}.name",), f"it has no volume named {name!r}{hint}")


def _resource_refusals(resources: JsonObject, path: str) -> Iterator[Refusal]:
    requests, limits = (read_amounts(resources.get(side, {})) for side in ("requests", "limits"))
    for side, amounts in (("requests", requests), ("limits", limits)):
        for name, amount in amounts.items():
            is_device = "/" in name and "kubernetes.io/" not in name
            if "/" not in name and name not in _STANDARD_RESOURCES and not name.startswith("hugepages-"):
                hint = suggestion(name.lower(), _STANDARD_RESOURCES) if "gpu" not in name.lower() else ""
                message = f"no such resource{hint or '; a device has a name like nvidia.com/gpu'}"
            elif is_device and amount % 1:
                message = "a device is asked for in whole numbers"
            elif is_device and limits.get(name) != amount:
                message = "a device needs an equal entry under limits"
            elif amount > limits.get(name, amount):
                message = "the request is above the limit"
            else:
                continue
            yield Refusal((f"{path}.{side}[{name}]",), message)


def _pod_resource_refusals(spec: JsonObject) -> Iterator[Refusal]:
    if "resources" not in spec:
        return
    needed = pod_requests({section: spec.get(section) for section in ("containers", "initContainers")})
    for side in ("requests", "limits"):
        for name, amount in read_amounts(spec["resources"].get(side)).items():
            if needed.get(name, 0) > amount:
                message = f"its containers and init containers request more {name} than the whole pod has; raise this"
                yield Refusal((f"spec.resources.{side}[{name}]",), message)


def _search_domain_refusals(domains: list[str]) -> Iterator[Refusal]:
    if len(domains) > _MAX_SEARCH_DOMAINS or len(" ".join(domains)) > _MAX_SEARCH_CHARACTERS:
        message = (
            f"a pod has at most {_MAX_SEARCH_DOMAINS} search domains, of {_MAX_SEARCH_CHARACTERS} characters in all"
        )
        yield Refusal(("spec.dnsConfig.searches",), message)
