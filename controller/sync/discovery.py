"""Finding out which kinds this cluster can run, at start-up and whenever one appears later."""

from collections.abc import Callable, Sequence

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from shunter.controller.api.kind import Kind
from shunter.controller.api.options import Options
from shunter.controller.sync.caches import Caches, Listener
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, ForbiddenError, NotFoundError
from shunter.informers.resources import Resource
from shunter.informers.transport import Request, TransportError

log = structlog.get_logger()

INTERVAL_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_PROBE_NAME = "shunter-schema-probe"
STRICT = {"fieldValidation": "Strict"}
"""Makes the server refuse a field that it would otherwise drop in silence."""
_HOW_TO_UPGRADE = "upgrade it in place with `shunter crds | kubectl apply --server-side --force-conflicts -f -`"


class ServedApis:
    """One look at the API server's discovery documents."""

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._versions: list[str] | None = None
        self._plurals: dict[str, set[str]] = {}

    async def versions_of(self, resource: Resource) -> list[str]:
        """The API versions of the resource's group in which it is served."""
        group = resource.api_version.rpartition("/")[0]
        if not group:
            return [resource.api_version]
        if self._versions is None:
            groups = msgspec.json.decode(await self._client.send(Request("GET", "/apis")))["groups"]
            self._versions = [version["groupVersion"] for each in groups for version in each["versions"]]
        in_group = [version for version in self._versions if version.startswith(f"{group}/")]
        return [version for version in in_group if resource.plural in await self._plurals_of(version)]

    async def serves(self, resource: Resource) -> bool:
        return resource.api_version in await self.versions_of(resource)

    async def _plurals_of(self, version: str) -> set[str]:
        if version not in self._plurals:
            try:
                listed = msgspec.json.decode(await self._client.send(Request("GET", f"/apis/{version}")))["resources"]
            except NotFoundError:
                listed = []
            self._plurals[version] = {entry["name"] for entry in listed}
        return self._plurals[version]


class Discovery:
    """Needs no right on CRDs, so that an install limited to namespaces needs nothing cluster-wide."""

    def __init__(
        self,
        client: ApiClient,
        caches: Caches,
        listener: Listener,
        *,
        kinds: Sequence[Kind],
        options: Options,
        namespaces: Sequence[str],
        on_change: Callable[[Kind], None],
    ) -> None:
        self._client = client
        self._caches = caches
        self._listener = listener
        self._kinds = kinds
        self._options = options
        self._namespaces = namespaces
        self._on_change = on_change
        self._complaints: dict[Resource, str] = {}
        self.done_once = anyio.Event()

    async def run(self) -> None:
        async with anyio.create_task_group() as informers:
            while True:
                try:
                    await self._look(informers)
                except (ApiError, TransportError) as error:
                    log.warning("discovery_failed", error=str(error))
                else:
                    self.done_once.set()
                await anyio.sleep(INTERVAL_SECONDS if self.done_once.is_set() else _RETRY_SECONDS)

    def switch_off(self, kind: Kind) -> None:
        """For a CRD that was replaced by one that cannot hold our state. It is probed until it can again."""
        self._caches.enabled.pop(kind.resource.kind, None)

    async def _look(self, informers: TaskGroup) -> None:
        apis, caches = ServedApis(self._client), self._caches
        grown = [kind for kind in self._kinds if await self._look_at(apis, kind, informers)]
        for informer in caches.informers():
            await informer.wait_synced()
        for kind in grown:
            if kind.resource.kind not in caches.enabled:
                log.info("kind_enabled", kind=kind.resource.kind)
            caches.enabled[kind.resource.kind] = kind
        # Kinds share resources, so one kind's news may concern them all.
        for kind in caches.enabled.values() if grown else ():
            self._on_change(kind)

    async def _look_at(self, apis: ServedApis, kind: Kind, informers: TaskGroup) -> bool:
        """Return whether the kind, or something that it uses, is newly watched."""
        new = kind.resource.kind not in self._caches.enabled
        if new:
            await apis.versions_of(kind.resource)  # If discovery itself fails, that is no fault of this kind.
        try:
            if new and not await self._can_run(apis, kind):
                return False
            grown = await self._watch_needs(apis, kind, informers) or new
        except ApiError as error:
            # Such as a dead conversion webhook, which must not keep the other kinds from running.
            self._complain(kind.resource, "kind_not_checked", str(error), log.warning)
            return False
        if grown:
            self._caches.watch_kind(kind, informers, self._listener)
        return grown

    async def _watch_needs(self, apis: ServedApis, kind: Kind, informers: TaskGroup) -> bool:
        """Watch whatever the kind can use and the cluster offers. Return whether any of it is new."""
        caches, grown = self._caches, False
        if kind.foreign_owner and kind.foreign_owner not in caches.rivals and await apis.serves(kind.foreign_owner):
            caches.rivals.add(kind.foreign_owner)
        for resource in kind.dependent_resources(self._options):
            if not caches.is_watching(resource) and await apis.serves(resource) and await self._may_list(resource):
                caches.watch_children(resource, informers, self._listener)
                grown = True
        for reference in kind.references(self._options):
            resource = reference.resource
            if not caches.is_watching(resource) and await apis.serves(resource) and await self._may_list(resource):
                caches.watch_reference(reference, informers, self._listener)
                grown = True
        return grown

    async def _can_run(self, apis: ServedApis, kind: Kind) -> bool:
        resource = kind.resource
        versions = await apis.versions_of(resource)
        if not versions:
            self._complain(
                resource, "kind_skipped", "its CRD is not installed; it is picked up when it appears", log.info
            )
        elif resource.api_version not in versions:
            why = f"its CRD serves {', '.join(versions)}, another operator's; to replace it, {_HOW_TO_UPGRADE}"
            self._complain(resource, "kind_switched_off", why, log.error)
        elif await self._may_list(resource) and await self._keeps_our_status(resource):
            self._complaints.pop(resource, None)
            return True
        return False

    async def _may_list(self, resource: Resource) -> bool:
        """With several namespaces, all must allow it: a cache is ready only when it is whole."""
        try:
            for namespace in (self._namespaces if resource.namespaced else ()) or [""]:
                query = {"limit": "1", "fieldSelector": f"metadata.name={_PROBE_NAME}"}
                await self._client.send(Request("GET", resource.path(namespace), query))
        except (ForbiddenError, NotFoundError) as error:
            self._complain(resource, "resource_not_readable", str(error), log.warning)
            return False
        return True

    async def _keeps_our_status(self, resource: Resource) -> bool:
        """Dry-run a status write to a job that does not exist: the server checks the fields before it looks."""
        namespace = self._namespaces[0] if self._namespaces else "default"
        metadata = {"namespace": namespace, "name": _PROBE_NAME, "resourceVersion": "1"}
        status = {"shunter": {"version": 1}}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status}
        try:
            await self._client.replace(
                resource, namespace, _PROBE_NAME, body, subresource="status", query=STRICT | {"dryRun": "All"}
            )
        except ApiError as error:
            if error.status in (400, 403):
                why = f"its CRD would drop status.shunter; {_HOW_TO_UPGRADE}" if error.status == 400 else str(error)
                self._complain(resource, "kind_switched_off", why, log.error)
                return False
            if error.status not in (404, 409):
                raise
        return True

    def _complain(self, resource: Resource, event: str, why: str, write: Callable[..., object]) -> None:
        if self._complaints.get(resource) != why:
            self._complaints[resource] = why
            write(event, kind=resource.kind, why=why)
