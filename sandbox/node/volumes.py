"""A pod's volumes, each as a folder of the host."""

import base64
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.resources import CONFIG_MAPS, SECRETS, Resource
from shunter.informers.transport import Request, TransportError
from shunter.sandbox.admin import SERVICE_ACCOUNTS, Object
from shunter.sandbox.errors import NotLaunchableError
from shunter.sandbox.node.claims import CLAIMS, claim_folder
from shunter.sandbox.node.mounts import Mount

# The API server adds these to every pod.
TOKEN_VOLUME_PREFIX = "kube-api-access-"
_TYPES = {"configMap", "secret", "projected", "emptyDir", "persistentVolumeClaim", "ephemeral"}
_SOURCES = {"configMap", "secret", "serviceAccountToken"}


def provided_mounts(spec: Object, container: Object) -> Iterator[tuple[Object, Object]]:
    """Give each mount that the node can provide, with its volume."""
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ()) if _is_provided(volume)}
    for mount in container.get("volumeMounts", ()):
        if mount["name"] in volumes:
            yield mount, volumes[mount["name"]]


def _is_provided(volume: Object) -> bool:
    if not volume.keys() - {"name"} <= _TYPES or volume["name"].startswith(TOKEN_VOLUME_PREFIX):
        return False
    return all(source.keys() <= _SOURCES for source in (volume.get("projected") or {}).get("sources") or ())


def _as_projection(volume: Object) -> Object | None:
    """A ConfigMap's or a Secret's volume is a projected one with a single source."""
    match volume:
        case {"configMap": reference}:
            return {**reference, "sources": [{"configMap": reference}]}
        case {"secret": reference}:
            return {**reference, "sources": [{"secret": reference | {"name": reference["secretName"]}}]}
    return volume.get("projected")


class _File(NamedTuple):
    content: bytes
    mode: int | None = None


class Volumes:
    """`pod_folder` goes with the pod. Claims are kept in `node_folder`, which lasts as long as the sandbox."""

    def __init__(self, pod: Object, client: ApiClient, pod_folder: Path, node_folder: Path) -> None:
        self._pod = pod
        self._client = client
        self._folder = pod_folder / "volumes"
        self._node_folder = node_folder
        self.root = pod_folder / "root"
        """Each container builds its own view of the files on this empty folder."""
        self.root.mkdir()

    async def mounts(self, container: Object, expand: Callable[[str], str]) -> list[Mount]:
        """Fill the container's volumes, and return where it wants them."""
        mounts = []
        for mount, volume in provided_mounts(self._pod["spec"], container):
            sub_path = Path(mount.get("subPath") or expand(mount.get("subPathExpr", "")))
            if sub_path.is_absolute() or ".." in sub_path.parts:
                raise NotLaunchableError(f"volume {volume['name']}: the subPath {sub_path} leads out of it")
            source = await self._fill(volume, sub_path)
            read_only = mount.get("readOnly") or volume.get("persistentVolumeClaim", {}).get("readOnly")
            mounts.append(Mount(source, Path("/", mount["mountPath"]), bool(read_only or _as_projection(volume))))
        return mounts

    async def renew(self, containers: Iterable[Object]) -> None:
        for container in containers:
            for _, volume in provided_mounts(self._pod["spec"], container):
                await self._fill(volume, Path())

    async def _fill(self, volume: Object, sub_path: Path) -> Path:
        try:
            folder = await self._folder_of(volume)
            projection = _as_projection(volume) or {}
            for source in projection.get("sources") or ():
                for path, (content, mode) in (await self._read(source)).items():
                    _replace_file(folder / path, content, projection["defaultMode"] if mode is None else mode)
            if not (folder / sub_path).exists():
                (folder / sub_path).mkdir(parents=True)
        except (ApiError, TransportError, OSError) as error:
            raise NotLaunchableError(f"volume {volume['name']}: {error}") from error
        return folder / sub_path

    async def _folder_of(self, volume: Object) -> Path:
        if "persistentVolumeClaim" not in volume:
            return self._folder / str(volume["name"])
        name = volume["persistentVolumeClaim"]["claimName"]
        return claim_folder(self._node_folder, await self._client.get(CLAIMS, self._pod["metadata"]["namespace"], name))

    async def _read(self, source: Object) -> dict[str, _File]:
        match source:
            case {"serviceAccountToken": wanted}:
                return {wanted["path"]: _File(await self._request_token(wanted))}
            case {"configMap": reference}:
                return await self._read_files(CONFIG_MAPS, reference)
            case {"secret": reference}:
                return await self._read_files(SECRETS, reference)
        return {}

    async def _read_files(self, resource: Resource, reference: Object) -> dict[str, _File]:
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
        return {item["path"]: _File(data[item["key"]], item.get("mode")) for item in items if item["key"] in data}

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


def _replace_file(file: Path, content: bytes, mode: int) -> None:
    """A running process may read it at any moment."""
    file.parent.mkdir(parents=True, exist_ok=True)
    # No key may begin with two dots, so this name is free.
    unfinished = file.with_name("..unfinished")
    unfinished.write_bytes(content)
    unfinished.chmod(mode)
    unfinished.replace(file)
