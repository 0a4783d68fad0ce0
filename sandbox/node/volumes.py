"""Projected volumes without mounts: their files go to a folder of the host, whose path replaces the mount's."""

import base64
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.resources import CONFIG_MAPS, SECRETS, Resource
from shunter.informers.transport import Request, TransportError
from shunter.sandbox.admin import SERVICE_ACCOUNTS, Object
from shunter.sandbox.errors import NotLaunchableError

# The API server adds these to every pod.
TOKEN_VOLUME_PREFIX = "kube-api-access-"
_SOURCES = {"configMap", "secret", "serviceAccountToken"}


def provided_mounts(spec: Object, container: Object) -> Iterator[tuple[Object, Object]]:
    """Give each mount that the node can stand in for, with its volume."""
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ()) if _is_provided(volume)}
    for mount in container.get("volumeMounts", ()):
        if mount["name"] in volumes and not (mount.get("subPath") or mount.get("subPathExpr")):
            yield mount, volumes[mount["name"]]


def _is_provided(volume: Object) -> bool:
    if "projected" not in volume or volume["name"].startswith(TOKEN_VOLUME_PREFIX):
        return False
    return all(source.keys() <= _SOURCES for source in volume["projected"].get("sources") or ())


class Volumes:
    def __init__(self, pod: Object, client: ApiClient, folder: Path) -> None:
        self._pod = pod
        self._client = client
        self._folder = folder

    def replace_paths(self, text: str, container: Object) -> str:
        mounts = provided_mounts(self._pod["spec"], container)
        folders = {mount["mountPath"].rstrip("/"): str(self._folder / mount["name"]) for mount, _ in mounts}
        # The longest comes first, since one mount may lie inside another.
        paths = "|".join(map(re.escape, sorted(filter(None, folders), key=len, reverse=True)))
        return re.sub(rf"(?<![-\w./])(?:{paths})(?![-\w.])", lambda match: folders[match[0]], text) if paths else text

    async def write(self, containers: Iterable[Object]) -> None:
        """Write or renew the files that these containers mount."""
        mounts = (each for container in containers for each in provided_mounts(self._pod["spec"], container))
        for name, volume in {volume["name"]: volume for _, volume in mounts}.items():
            (self._folder / name).mkdir(parents=True, exist_ok=True)
            for source in volume["projected"].get("sources") or ():
                try:
                    files = await self._read(source)
                except (ApiError, TransportError) as error:
                    raise NotLaunchableError(f"volume {name}: {error}") from error
                for path, content in files.items():
                    _replace_file(self._folder / name / path, content)

    async def _read(self, source: Object) -> dict[str, bytes]:
        match source:
            case {"serviceAccountToken": wanted}:
                return {wanted["path"]: await self._request_token(wanted)}
            case {"configMap": reference}:
                return await self._read_files(CONFIG_MAPS, reference)
            case {"secret": reference}:
                return await self._read_files(SECRETS, reference)
        return {}

    async def _read_files(self, resource: Resource, reference: Object) -> dict[str, bytes]:
        try:
            body = await self._client.get(resource, self._pod["metadata"]["namespace"], reference["name"])
        except NotFoundError:
            if reference.get("optional"):
                return {}
            raise
        decode = base64.b64decode if resource is SECRETS else str.encode
        data = {key: decode(value) for key, value in body.get("data", {}).items()}
        data |= {key: base64.b64decode(value) for key, value in body.get("binaryData", {}).items()}
        items = reference.get("items") or [{"key": key, "path": key} for key in data]
        if (missing := [item["key"] for item in items if item["key"] not in data]) and not reference.get("optional"):
            raise NotLaunchableError(f"{resource.kind} {reference['name']} has no key {missing[0]}")
        return {item["path"]: data[item["key"]] for item in items if item["key"] in data}

    async def _request_token(self, wanted: Object) -> bytes:
        metadata = self._pod["metadata"]
        spec = {
            "audiences": [wanted["audience"]] if wanted.get("audience") else [],
            "expirationSeconds": wanted["expirationSeconds"],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
        }
        path = SERVICE_ACCOUNTS.path(metadata["namespace"], self._pod["spec"]["serviceAccountName"], "token")
        reply = await self._client.send(Request("POST", path, body=msgspec.json.encode({"spec": spec})))
        return str(msgspec.json.decode(reply)["status"]["token"]).encode()


def _replace_file(file: Path, content: bytes) -> None:
    """A running process may read it at any moment."""
    file.parent.mkdir(parents=True, exist_ok=True)
    # No key may begin with two dots, so this name is free.
    unfinished = file.with_name("..unfinished")
    unfinished.write_bytes(content)
    unfinished.replace(file)
