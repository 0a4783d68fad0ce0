"""Applying files, so that `kubectl apply` and we can take turns."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import anyio
import msgspec

from shunter.cli.checks.review import Review, review
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.terminal import CommandError, remark, say, warn
from shunter.cli.manifests import Manifest, ManifestError, read_manifests
from shunter.controller.api.kind import Kind
from shunter.controller.api.options import Options
from shunter.controller.api.values import JsonObject, deep_copy, shorten, suggestion
from shunter.controller.api.well_known import LAST_APPLIED
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view.job import FoundJob, read_state
from shunter.informers.client import PatchType
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.resources import Resource, group_kind
from shunter.informers.transport import Request

# These warn of what only `lint` cannot know, or of what only `kubectl apply` cannot do.
_NO_CONCERN_HERE = ("spec.runtimeRef", "metadata.generateName")
_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+")
# Unless the file has changed one of these lists, it is left as it is. kubectl would take Kueue's entries out of it.
_KUEUE_APPENDS_TO = ("tolerations", "schedulingGates", "runtimePatches")
_CACHE_LAG_SECONDS, _RETRY_SECONDS = 5, 0.1


def kind_of(manifest: Manifest) -> Kind | None:
    kind = KINDS.get(manifest.kind)
    return kind if kind and kind.resource.group_kind == group_kind(manifest.api_version, manifest.kind) else None


def read_files(
    paths: Sequence[str], *, recursive: bool, need_job: bool, read: Callable[..., list[Manifest]] = read_manifests
) -> list[Manifest]:
    manifests = read(paths, recursive=recursive)
    if not manifests:
        raise CommandError("the files hold no objects")
    if need_job and not any(map(kind_of, manifests)):
        lint(manifests)  # A misspelt kind is the likely cause.
        raise CommandError("the files hold no job")
    return manifests


def lint(manifests: Sequence[Manifest], options: Options | None = None, namespace: str = "default") -> list[Review]:
    """Print what `shunter lint` finds, and stop if any of it is an error."""
    reviews = review(manifests, options, namespace)
    for finding in (finding for each in reviews for finding in each.findings):
        if finding.severity == "error" or finding.path not in _NO_CONCERN_HERE:
            remark(str(finding), "red" if finding.severity == "error" else "yellow")
    if any(each.failed for each in reviews):
        raise CommandError("nothing was applied")
    return reviews


async def submit(
    session: Session, manifests: Sequence[Manifest], *, dry_run: bool = False, aside: bool = False
) -> list[FoundJob]:
    """Apply all, or if the server objects to any, none. `aside` leaves standard output to the logs."""
    applier, tell = Applier(session), remark if aside else say
    checked = await applier.dry_run(manifests)
    if dry_run:
        for result in checked:
            tell(f"{result} (server dry run)")
        return []
    jobs, applied = {}, list[Applied]()
    for manifest in manifests:
        result = await applier.apply(manifest, applied)
        applied.append(result)
        tell(str(result))
        if kind := kind_of(manifest):
            found = FoundJob(kind, result.body)
            jobs[found.uid] = found
            if read_state(found)[0].terminal:
                warn(f"{found.reference} has already ended and will not run again; delete it first, or rename it")
    return list(jobs.values())


class Applied(NamedTuple):
    resource: Resource
    body: JsonObject
    verb: str

    def __str__(self) -> str:
        group = self.resource.api_version.rpartition("/")[0]
        kind = f"{self.resource.kind.lower()}.{group}".rstrip(".")
        return f"{kind}/{self.body['metadata'].get('name', '')} {self.verb}"


class Applier:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._resources: dict[str, dict[str, Resource]] = {}

    async def dry_run(self, manifests: Sequence[Manifest]) -> list[Applied]:
        """Have the server check every object and store none. Raises ManifestError."""
        results: list[Applied] = []
        for manifest in manifests:
            with _as_manifest_error(manifest):
                try:
                    results.append(await self._apply(manifest, {"dryRun": "All"}))
                except ApiError as error:
                    if not _needs_one_of(error, results):
                        raise
                    results.append(Applied(await self._resource(manifest), manifest.body, "created"))
        return results

    async def apply(self, manifest: Manifest, earlier: Sequence[Applied]) -> Applied:
        """Admission reads from caches, which may take a moment to show an object that was created just before."""
        give_up_at = anyio.current_time() + _CACHE_LAG_SECONDS
        with _as_manifest_error(manifest):
            while True:
                try:
                    return await self._apply(manifest, {})
                except ApiError as error:
                    if not _needs_one_of(error, earlier) or anyio.current_time() > give_up_at:
                        raise
                await anyio.sleep(_RETRY_SECONDS)

    async def _apply(self, manifest: Manifest, query: dict[str, str]) -> Applied:
        client, resource = self._session.client, await self._resource(manifest)
        wanted = self._wanted(manifest, resource)
        namespace, name = wanted["metadata"].get("namespace"), manifest.name
        query = query | {"fieldValidation": "Strict", "fieldManager": "kubectl-client-side-apply"}
        live = None
        if name:
            with suppress(NotFoundError):
                live = await client.get(resource, namespace, name)
        if live is None:
            reply = await client.send(Request("POST", resource.path(namespace), query, msgspec.json.encode(wanted)))
            return Applied(resource, msgspec.json.decode(reply), "created")
        if not (patch := three_way_patch(_last_applied(live), wanted, live)):
            return Applied(resource, live, "unchanged")
        body = await client.patch(resource, namespace, name, patch, patch_type=PatchType.MERGE, query=query)
        return Applied(resource, body, "unchanged" if body == live else "configured")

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
def _as_manifest_error(manifest: Manifest) -> Iterator[None]:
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
