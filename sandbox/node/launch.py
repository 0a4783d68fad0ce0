"""From a container's spec to a host process: its command and variables, with the cluster's host names replaced."""

import base64
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import CONFIG_MAPS, SECRETS, Resource
from shunter.informers.store import Store
from shunter.informers.transport import TransportError
from shunter.sandbox.admin import Object
from shunter.sandbox.errors import NotLaunchableError
from shunter.sandbox.node.mounts import can_mount, replace_paths, with_mounts
from shunter.sandbox.node.volumes import Volumes
from shunter.sandbox.processes import LOOPBACK, guarded

# What an image would set. The rest of the user's environment, with its credentials, stays out of pods.
INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "TMPDIR")

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_MAP_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
BY_NAMESPACE = "namespace"

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
# Not inside a word, and not a part of a path, though it may follow a URL's two slashes.
_HOST = re.compile(rf"(?:(?<![-\w./])|(?<=//)){_LABEL}(?:\.{_LABEL})*+(?![-\w])")
_QUALIFIED = re.compile(r"\.svc(\.cluster\.local)?$")
_PORT = re.compile(r":\d")


class Names:
    """Stands in for cluster DNS by putting the loopback address in place of the names that it would resolve."""

    def __init__(self, services: Store[Document], pods: Store[Document]) -> None:
        self._services = services
        self._pods = pods

    def replace(self, text: str, pod: Object) -> str:
        def address(match: re.Match[str]) -> str:
            # A job often shares its name with its pods' subdomain. That bare word is a host only before a port.
            ambiguous = match[0] == pod["spec"].get("subdomain") and not _PORT.match(text, match.end())
            return LOOPBACK if not ambiguous and self.resolves(match[0], pod["metadata"]["namespace"]) else match[0]

        return _HOST.sub(address, text)

    def missing(self, texts: Iterable[str], pod: Object) -> list[str]:
        """Return the names that look like the pod's peers but do not resolve, perhaps only not yet."""
        hosts = {host for text in texts for host in _HOST.findall(text) if _looks_like_peer(host, pod)}
        return sorted(host for host in hosts if not self.resolves(host, pod["metadata"]["namespace"]))

    def resolves(self, host: str, namespace: str) -> bool:
        """Follow a pod's search path: first its own namespace, then any."""
        labels = _QUALIFIED.sub("", host).split(".")
        return (not _QUALIFIED.search(host) and self._has_record(labels, namespace)) or self._has_record(
            labels[:-1], labels[-1]
        )

    def _has_record(self, labels: list[str], namespace: str) -> bool:
        service = self._services.get(namespace, labels[-1]) if 1 <= len(labels) <= 2 else None
        if service is None:
            return False
        spec = service.body["spec"]
        if spec.get("clusterIP") != "None":
            return len(labels) == 1 and "selector" in spec
        # A headless Service has records only for the pods that it selects.
        return "selector" in spec and any(
            spec["selector"].items() <= pod.body["metadata"].get("labels", {}).items()
            and (len(labels) == 1 or labels == [pod.body["spec"].get("hostname"), pod.body["spec"].get("subdomain")])
            for pod in self._pods.by_index(BY_NAMESPACE, namespace)
        )


def _looks_like_peer(host: str, pod: Object) -> bool:
    owners = pod["metadata"].get("ownerReferences", [])
    return bool(
        _QUALIFIED.search(host)
        or host.split(".")[1:2] == [pod["spec"].get("subdomain")]
        or any(re.fullmatch(rf"{re.escape(owner['name'])}-[a-z]+-\d+", host) for owner in owners)
    )


@dataclass(frozen=True, slots=True)
class ProcessSpec:
    command: list[str]
    """It runs under guard.py."""
    env: dict[str, str]
    directory: str | None


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace $(NAME) as the kubelet does: an unknown name stays as written, and $$ is one dollar sign."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def written_texts(pod: Object) -> Iterator[str]:
    """Give every text of the pod in which names are replaced."""
    for container in (*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]):
        yield from (*container.get("command", [])[1:], *container.get("args", []))
        yield from (variable.get("value", "") for variable in container.get("env", []))


async def prepare_launch(
    pod: Object, container: Object, client: ApiClient, names: Names, volumes: Volumes, *, ignore_devices: bool
) -> ProcessSpec:
    if not container.get("command"):
        raise NotLaunchableError(
            f"the sandbox ignores images, so it cannot run the entry point of {container['image']}: set `command`"
        )
    variables = await _variables(pod, container, client, names)
    # torchrun would start one process for each core of the machine, or refuse to start without a GPU.
    if ignore_devices and variables.get("PET_NPROC_PER_NODE") in ("auto", "gpu"):
        variables["PET_NPROC_PER_NODE"] = "1"
    mounts = await volumes.mounts(container, partial(expand, variables=variables))
    program, *arguments = container["command"] + container.get("args", [])
    # Names first, so that a variable holding the pod's own name is not taken for its Service.
    command = [expand(text, variables) for text in (program, *(names.replace(text, pod) for text in arguments))]
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env["HOSTNAME"] = pod["spec"].get("hostname") or pod["metadata"]["name"]
    directory = container.get("workingDir", "")
    if mounts and can_mount():
        return ProcessSpec(with_mounts(guarded(command), mounts, volumes.root, directory), env | variables, None)
    on_host = partial(replace_paths, mounts=mounts)
    env |= {name: on_host(value) for name, value in variables.items()}
    return ProcessSpec(guarded(list(map(on_host, command))), env, on_host(directory) or None)


async def _variables(pod: Object, container: Object, client: ApiClient, names: Names) -> dict[str, str]:
    namespace = pod["metadata"]["namespace"]
    variables: dict[str, str] = {}
    for source in container.get("envFrom", []):
        resource, key = (SECRETS, "secretRef") if "secretRef" in source else (CONFIG_MAPS, "configMapRef")
        data = await _read_data(client, resource, namespace, source[key])
        variables |= {source.get("prefix", "") + name: value for name, value in data.items()}
    for variable in container.get("env", []):
        name = variable["name"]
        match variable.get("valueFrom"):
            case None:
                variables[name] = expand(names.replace(variable.get("value", ""), pod), variables)
            case {"fieldRef": {"fieldPath": path}}:
                variables[name] = _field(pod, path)
            case {"configMapKeyRef": reference} | {"secretKeyRef": reference} as source:
                resource = SECRETS if "secretKeyRef" in source else CONFIG_MAPS
                data = await _read_data(client, resource, namespace, reference)
                if reference["key"] in data:
                    variables[name] = data[reference["key"]]
                elif not reference.get("optional"):
                    raise NotLaunchableError(f"{resource.kind} {reference['name']} has no key {reference['key']}")
            case source:
                raise NotLaunchableError(f"the sandbox does not support {', '.join(source)}, used by variable {name}")
    return variables


def _field(pod: Object, path: str) -> str:
    if entry := _MAP_ENTRY.fullmatch(path):
        return str(pod["metadata"].get(entry[1], {}).get(entry[2], ""))
    section, name = path.split(".")
    # The API server admits no status field but the pod's and the host's addresses.
    return LOOPBACK if section == "status" else str(pod[section].get(name, ""))


async def _read_data(client: ApiClient, resource: Resource, namespace: str, reference: Object) -> dict[str, str]:
    try:
        data: dict[str, str] = (await client.get(resource, namespace, reference["name"])).get("data", {})
    except (ApiError, TransportError) as error:
        if isinstance(error, NotFoundError) and reference.get("optional"):
            return {}
        raise NotLaunchableError(str(error)) from error
    if resource is SECRETS:
        return {key: os.fsdecode(base64.b64decode(value)) for key, value in data.items()}
    return data
