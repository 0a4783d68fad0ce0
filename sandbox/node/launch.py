"""Work out a container's command, environment and directory."""

import base64
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.resources import CONFIG_MAPS, SECRETS, Resource
from shunter.informers.transport import TransportError
from shunter.sandbox.admin import Object
from shunter.sandbox.node.names import Names
from shunter.sandbox.processes import LOOPBACK

# What an image would set. The rest of the user's environment, with its credentials, stays out of pods.
INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "TMPDIR")

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_MAP_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


class NotLaunchableError(Exception):
    """The container cannot start as things stand."""


@dataclass(frozen=True, slots=True)
class ProcessSpec:
    command: list[str]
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


async def prepare_launch(pod: Object, container: Object, client: ApiClient, names: Names) -> ProcessSpec:
    if not container.get("command"):
        raise NotLaunchableError(
            f"the sandbox ignores images, so it cannot run the entry point of {container['image']}: set `command`"
        )
    variables = await _variables(pod, container, client, names)
    program, *arguments = container["command"] + container.get("args", [])
    # Names first, so that a variable holding the pod's own name is not taken for its Service.
    command = [expand(text, variables) for text in (program, *(names.replace(text, pod) for text in arguments))]
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env["HOSTNAME"] = pod["spec"].get("hostname") or pod["metadata"]["name"]
    return ProcessSpec(command, env | variables, container.get("workingDir"))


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
