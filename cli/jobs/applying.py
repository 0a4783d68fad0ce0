"""Applying files, so that `kubectl apply` and we can take turns."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import anyio
import msgspec

from shunter.cli.jobs.session import Session
from shunter.cli.jobs.shipped_folders import folder_of, is_part_of_any
from shunter.cli.manifests import Manifest, ManifestError
from shunter.controller.api.kind import Kind
from shunter.controller.api.values import JsonObject, deep_copy, shorten, suggestion
from shunter.controller.api.well_known import LAST_APPLIED
from shunter.controller.kinds.registry import KINDS
from shunter.informers.client import PatchType
from shunter.informers.errors import AlreadyExistsError, ApiError, NotFoundError
from shunter.informers.resources import Resource, group_kind
from shunter.informers.transport import Request

_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+")
# Unless the file has changed one of these lists, it is left as it is. kubectl would take Kueue's entries out of it.
_KUEUE_APPENDS_TO = ("tolerations", "schedulingGates", "runtimePatches")
_CACHE_LAG_SECONDS, _RETRY_SECONDS = 5, 0.1


def kind_of(manifest: Manifest) -> Kind | None:
    kind = KINDS.get(manifest.kind)
    return kind if kind and kind.resource.group_kind == group_kind(manifest.api_version, manifest.kind) else None


class Applied(NamedTuple):
    resource: Resource
    body: JsonObject
    verb: str
    before: JsonObject | None = None
    """The object that had this name, if there was one."""

    def __str__(self) -> str:
        group = self.resource.api_version.rpartition("/")[0]
        kind = f"{self.resource.kind.lower()}.{group}".rstrip(".")
        return f"{kind}/{self.body['metadata'].get('name', '')} {self.verb}"


class Applier:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._resources: dict[str, dict[str, Resource]] = {}

    async def dry_run(self, manifests: Sequence[Manifest], *, replace: bool = False) -> list[Applied]:
        """Have the server check every object and store none. Raises ManifestError.

        With `replace`, a job that exists is checked as a new one, and not as an edit.
        """
        results: list[Applied] = []
        for manifest in manifests:
            with as_manifest_error(manifest):
                try:
                    as_new = (replace and kind_of(manifest) is not None) or is_part_of_any(manifest, manifests)
                    results.append(await self._apply(manifest, {"dryRun": "All"}, as_new=as_new))
                except ApiError as error:
                    if not _needs_one_of(error, results):
                        raise
                    results.append(Applied(await self._resource(manifest), manifest.body, "created"))
        return results

    async def apply(
        self, manifest: Manifest, earlier: Sequence[Applied], *, new_spec: JsonObject | None = None
    ) -> Applied:
        """`new_spec` has fields that the object gets if it is created, though they are not the file's."""
        # Admission reads from caches, which may take a moment to show an object that was created just before.
        give_up_at = anyio.current_time() + _CACHE_LAG_SECONDS
        with as_manifest_error(manifest):
            while True:
                try:
                    return await self._apply(manifest, {}, new_spec=new_spec)
                except ApiError as error:
                    if not _needs_one_of(error, earlier) or anyio.current_time() > give_up_at:
                        raise
                await anyio.sleep(_RETRY_SECONDS)

    async def _apply(
        self, manifest: Manifest, query: dict[str, str], *, as_new: bool = False, new_spec: JsonObject | None = None
    ) -> Applied:
        client, resource = self._session.client, await self._resource(manifest)
        wanted = self._wanted(manifest, resource)
        namespace, name = wanted["metadata"].get("namespace"), manifest.name
        query = query | {"fieldValidation": "Strict", "fieldManager": "kubectl-client-side-apply"}
        live = None
        if name:
            with suppress(NotFoundError):
                live = await client.get(resource, namespace, name)
        if live is None or as_new:
            body = wanted | ({"spec": wanted.get("spec", {}) | new_spec} if new_spec else {})
            try:
                reply = await client.send(Request("POST", resource.path(namespace), query, msgspec.json.encode(body)))
            except AlreadyExistsError:
                if live is None:
                    raise
                # The server looks at the name last, so the object has passed all its checks.
                return Applied(resource, wanted, "replaced", live)
            return Applied(resource, msgspec.json.decode(reply), "created")
        if not (patch := three_way_patch(_last_applied(live), wanted, live)):
            return Applied(resource, live, "unchanged", live)
        body = await client.patch(resource, namespace, name, patch, patch_type=PatchType.MERGE, query=query)
        return Applied(resource, body, "unchanged" if body == live else "configured", live)

    def _wanted(self, manifest: Manifest, resource: Resource) -> JsonObject:
        body, flag = deep_copy(manifest.body), self._session.target.namespace
        metadata = body.get("metadata")
        if not isinstance(metadata, dict) or not (manifest.name or metadata.get("generateName")):
            raise _refusal(manifest, "metadata.name is missing, or is not text")
        if manifest.name in (".", "..") or not isinstance(metadata.get("annotations") or {}, dict):
            raise _refusal(manifest, "metadata.name must be a name, and metadata.annotations a mapping")
        if not resource.namespaced:
            metadata.pop("namespace", None)
        elif flag and manifest.namespace not in ("", flag):
            raise _refusal(manifest, f"it names namespace {manifest.namespace}, but -n says {flag}")
        elif not isinstance(metadata.get("namespace") or "", str):
            raise _refusal(manifest, "metadata.namespace is not text; put it in quotes")
        else:
            metadata["namespace"] = manifest.namespace or self._session.namespace
        if folder_of(body):
            return body  # It is never edited, and an annotation could not hold a copy of it.
        annotations = metadata["annotations"] = metadata.get("annotations") or {}
        annotations.pop(LAST_APPLIED, None)
        annotations[LAST_APPLIED] = json.dumps(body, sort_keys=True, separators=(",", ":"), ensure_ascii=False) + "\n"
        return body

    async def _resource(self, manifest: Manifest) -> Resource:
        version = manifest.api_version
        if version not in self._resources:
            self._resources[version] = await self._discover(version) if _API_VERSION.fullmatch(version) else {}
        known = self._resources[version]
        if manifest.kind not in known:
            raise _refusal(manifest, f"the cluster has no such kind in {version}{suggestion(manifest.kind, known)}")
        return known[manifest.kind]

    async def _discover(self, version: str) -> dict[str, Resource]:
        try:
            reply = await self._session.client.send(Request("GET", Resource(version, "", "").group_path))
        except NotFoundError:
            return {}
        return {
            entry["kind"]: Resource(version, entry["kind"], entry["name"], entry["namespaced"])
            for entry in msgspec.json.decode(reply).get("resources") or ()
            if "/" not in entry["name"]
        }


def _last_applied(live: JsonObject) -> object:
    with suppress(KeyError, ValueError):
        return json.loads(live["metadata"]["annotations"][LAST_APPLIED])
    return None


def _needs_one_of(error: ApiError, earlier: Sequence[Applied]) -> bool:
    """A dry run stores nothing, so it misses a namespace, service account or runtime that the same files create."""
    names = (each.body["metadata"].get("name") for each in earlier if each.verb == "created")
    # Kubernetes puts the name in double quotes, and Kueue's webhook in single ones.
    message = error.message.replace("'", '"')
    return error.status in (403, 404) and any(f'"{name}" not found' in message for name in names)


def _refusal(manifest: Manifest, cause: str, path: str = "") -> ManifestError:
    subject = shorten(f"{manifest.kind}/{manifest.name}".removesuffix("/"), 100)
    return ManifestError(manifest.file, manifest.line_of(path), f"{subject}: {shorten(' '.join(cause.split()), 2000)}")


@contextmanager
def as_manifest_error(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == 401:
            raise
        unknown = re.search(r'unknown field "([^"]+)"', error.message)
        causes = error.details.get("causes") or [{}]
        field = unknown[1] if unknown else causes[0].get("field", "")
        raise _refusal(manifest, error.message or str(error), field) from None


def three_way_patch(applied: object, wanted: JsonObject, live: JsonObject) -> JsonObject:
    """Return the merge patch that `kubectl apply` would send. It removes only the fields that the last file had."""
    before = applied if isinstance(applied, dict) else {}
    patch: JsonObject = {key: None for key in before if key not in wanted and key in live}
    for key, value in wanted.items():
        current = live.get(key)
        if isinstance(value, dict) and isinstance(current, dict):
            if within := three_way_patch(before.get(key), value, current):
                patch[key] = within
        elif key in _KUEUE_APPENDS_TO and current and value == before.get(key):
            continue
        # A list is replaced whole, which would undo the server's defaults in one that has not changed.
        elif value != current and not (value == before.get(key) and _is_within(value, current)):
            patch[key] = value
    return patch


def _is_within(wanted: object, live: object) -> bool:
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_is_within(value, live.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(map(_is_within, wanted, live))
    return wanted == live
