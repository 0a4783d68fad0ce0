"""Which kinds the cluster can run, as CRDs come and go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from shunter.controller.api.kind import Kind
from shunter.controller.api.options import Options
from shunter.controller.sync.caches import Caches, ResourceEventHandler
from shunter.controller.sync.status import STRICT
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, ForbiddenError, NotFoundError
from shunter.informers.paging import ListQuery
from shunter.informers.resources import Resource
from shunter.informers.transport import Request, TransportError

log = structlog.get_logger()

INTERVAL_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_OPENSHIFT_GROUP = "security.openshift.io"
_PROBE_NAME = "shunter-schema-probe"
_HOW_TO_UPGRADE = "upgrade it in place with `shunter crds | kubectl apply --server-side --force-conflicts -f -`"


class ServedApis:
    """One look at the API server's discovery documents."""

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._versions: list[str] | None = None
        self._plurals: dict[str, set[str]] = {}

    async def versions_of(self, resource: Resource) -> list[str]:
        """The API versions of the resource's group in which it is served."""
        group = resource.group_kind.group
        if not group:
            return [resource.api_version]
        in_group = await self.versions_in(group)
        return [version for version in in_group if resource.plural in await self._plurals_of(version)]

    async def versions_in(self, group: str) -> list[str]:
        if self._versions is None:
            groups = msgspec.json.decode(await self._client.send(Request("GET", "/apis")))["groups"]
            self._versions = [version["groupVersion"] for each in groups for version in each["versions"]]
        return [version for version in self._versions if version.startswith(f"{group}/")]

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


@dataclass
class Discovery:
    """Needs no right on CRDs, so that an install which is limited to namespaces needs nothing cluster-wide."""

    client: ApiClient
    caches: Caches
    handler: ResourceEventHandler
    kinds: Sequence[Kind]
    options: Options
    namespaces: Sequence[str]

    def __post_init__(self) -> None:
        self._checked = {kind: anyio.Event() for kind in self.kinds}
        self._present: set[Kind] = set()
        """The kinds that are watched, or that we could not check yet."""
        self._logged: dict[Resource, dict[str, str]] = {}
        """The last reason that was logged, by event."""
        self.foreign_owners: set[Resource] = set()
        """Those of the kinds' `foreign_owner` resources that this cluster serves."""
        self.openshift = False
        """Known before the first kind is enabled."""

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for kind in self._checked:
                tasks.start_soon(self._follow, kind, tasks)

    async def wait_settled(self) -> None:
        """Return once every kind is enabled, missing or broken. But if all that are there are broken, wait for one."""
        for kind, checked in self._checked.items():
            await checked.wait()
            await self.caches.wait_tried(kind)
        # This is rare, and ends when a kind is enabled or when its CRD is removed, so it is simplest to poll.
        while self._present and not self.caches.enabled:  # noqa: ASYNC110
            await anyio.sleep(_RETRY_SECONDS)

    async def _follow(self, kind: Kind, tasks: TaskGroup) -> None:
        """Each kind has a task of its own, so that one whose requests hang holds up no other."""
        while True:
            self._present.add(kind)
            try:
                await self._update_watches(ServedApis(self.client), kind, tasks)
                if not self.caches.is_watched(kind, kind.resource):
                    self._present.remove(kind)
            except (ApiError, TransportError) as error:
                self._log_once(kind.resource, "kind_not_checked", str(error), log.warning)
            if unlisted := self.caches.unlisted(kind):
                why = f"the list of {', '.join(unlisted)} fails; its jobs wait until that works, and other kinds run on"
                self._log_once(kind.resource, "kind_not_started", why, log.error)
            self._checked[kind].set()
            await anyio.sleep(_RETRY_SECONDS if kind in self._present and not self.caches.enabled else INTERVAL_SECONDS)

    async def _update_watches(self, apis: ServedApis, kind: Kind, tasks: TaskGroup) -> None:
        caches = self.caches

        async def usable(resource: Resource) -> bool:
            watched = caches.is_watched(kind, resource)
            if watched and not caches.is_failing(resource):
                return True
            # A running kind keeps even a cache that it may no longer list. Its jobs would miss what the cache holds.
            running = watched and kind.resource.group_kind in caches.enabled
            return await apis.serves(resource) and (running or await self._may_list(resource))

        was_off = kind in caches.switched_off
        needs_probe = was_off or not caches.is_watched(kind, kind.resource)
        if not await (self._can_run(apis, kind) if needs_probe else usable(kind.resource)):
            if not await apis.serves(kind.resource):
                caches.unwatch(kind)
            return
        if (owner := kind.foreign_owner) and owner not in self.foreign_owners and await apis.serves(owner):
            self.foreign_owners.add(owner)
        dependents = [each for each in kind.dependent_resources(self.options) if await usable(each)]
        references = [each for each in kind.references(self.options) if await usable(each.resource)]
        # A worker may have switched the kind off during these requests. It must then be probed again first.
        if was_off or kind not in caches.switched_off:
            caches.watch(kind, dependents, references, tasks, self.handler)

    async def _can_run(self, apis: ServedApis, kind: Kind) -> bool:
        resource = kind.resource
        versions = await apis.versions_of(resource)
        self.openshift = bool(await apis.versions_in(_OPENSHIFT_GROUP))
        if not versions:
            self._log_once(
                resource, "kind_skipped", "its CRD is not installed; it is picked up when it appears", log.info
            )
        elif resource.api_version not in versions:
            why = f"its CRD serves {', '.join(versions)}, another operator's; to replace it, {_HOW_TO_UPGRADE}"
            self._log_once(resource, "kind_switched_off", why, log.error)
        elif await self._may_list(resource) and await self._keeps_our_status(resource):
            self._logged.pop(resource, None)
            return True
        return False

    async def _may_list(self, resource: Resource) -> bool:
        """With several namespaces, all must allow it: a cache is ready only when it is whole."""
        try:
            for namespace in (self.namespaces if resource.namespaced else ()) or [""]:
                # With a selector, the server would look through every object to fill this one page.
                query = ListQuery(resource, namespace, metadata_only=True)
                await self.client.send(query.request({"limit": "1"}, timeout=30))
        except (ForbiddenError, NotFoundError) as error:
            self._log_once(resource, "resource_not_readable", str(error), log.warning)
            return False
        return True

    async def _keeps_our_status(self, resource: Resource) -> bool:
        """Dry-run a status write to a job that does not exist: the server checks the fields before the name."""
        namespace = self.namespaces[0] if self.namespaces else "default"
        metadata = {"namespace": namespace, "name": _PROBE_NAME, "resourceVersion": "1"}
        status = {"shunter": {"version": 1}}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status}
        try:
            await self.client.replace(
                resource, namespace, _PROBE_NAME, body, subresource="status", query=STRICT | {"dryRun": "All"}
            )
        except ApiError as error:
            if error.status in (400, 403):
                why = f"its CRD would drop status.shunter; {_HOW_TO_UPGRADE}" if error.status == 400 else str(error)
                self._log_once(resource, "kind_switched_off", why, log.error)
                return False
            if error.status not in (404, 409):
                raise
        return True

    def _log_once(self, resource: Resource, event: str, why: str, write: Callable[..., object]) -> None:
        logged = self._logged.setdefault(resource, {})
        if logged.get(event) != why:
            logged[event] = why
            write(event, kind=resource.kind, why=why)
