"""The jobs that every tab is shown. One watch feeds them, so a request to us costs the API server nothing."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import anyio

from shunter.cli.jobs.finding import ask_each_kind
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.terminal import CommandError, warn
from shunter.cli.jobs.watching import JobWatcher
from shunter.controller.api.kind import Kind
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view.job import FoundJob, JobView
from shunter.informers.errors import ApiError
from shunter.informers.paging import ListQuery
from shunter.informers.transport import Request, TransportError

MAX_DELETED_JOBS = 100
_REUSE_SECONDS = 0.5
_PATIENCE_SECONDS = 2.0
_PROBE_SECONDS = 5.0
# A watch that has expired fails for up to two seconds, which is no outage.
_OUTAGE_SECONDS = 3.0


class Scope(NamedTuple):
    """What this user may see."""

    namespace: str | None
    kinds: Sequence[Kind]
    forbidden: Sequence[Kind]


async def find_scope(session: Session, *, everywhere: bool) -> Scope:
    async def within(namespace: str | None) -> Scope:
        async def try_listing(kind: Kind) -> bytes:
            query = ListQuery(kind.resource, namespace, metadata_only=True)
            return await session.client.send(query.request({"limit": "1"}, timeout=30))

        asked = await ask_each_kind(list(KINDS.values()), namespace, try_listing)
        return Scope(namespace, list(asked.answers), asked.forbidden)

    if everywhere:
        return await within(None)
    if not session.target.namespace:
        with suppress(CommandError):
            return await within(None)
    return await within(session.namespace)


def job_key(found: FoundJob) -> str:
    return f"{found.namespace}/{found.reference}"


class JobCache:
    """Views are made only when a page asks for them, so an idle server does next to nothing."""

    def __init__(self, session: Session, scope: Scope) -> None:
        self.scope = scope
        self.deleted: dict[str, JobView] = {}
        """The last view of the jobs that went most recently, by `job_key`."""
        self._client = session.client
        self._watcher = JobWatcher(session, scope.kinds, scope.namespace)
        self._views: dict[str, JobView] = {}
        self._wanted, self._refreshed = asyncio.Event(), asyncio.Event()
        self._refreshed_at = 0.0
        self._silent = False
        self._failing_since: datetime | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._watcher.running(), anyio.create_task_group() as tasks:
            await self._refresh()
            tasks.start_soon(self._refresh_on_request)
            tasks.start_soon(self._probe)
            tasks.start_soon(self._notice_outages)
            yield
            tasks.cancel_scope.cancel()

    @property
    def may_list_pods(self) -> bool:
        return self._watcher.pods_refusal is None

    @property
    def lost_at(self) -> datetime | None:
        """When the cluster went away, for as long as it is away."""
        since = self._failing_since
        return since if since and (datetime.now(UTC) - since).total_seconds() >= _OUTAGE_SECONDS else None

    async def views(self) -> dict[str, JobView]:
        """Return the jobs by `job_key`. If a new job's runtime cannot be fetched soon, the last views have to do."""
        if anyio.current_time() - self._refreshed_at > _REUSE_SECONDS:
            self._wanted.set()
            with anyio.move_on_after(_PATIENCE_SECONDS):
                await self._refreshed.wait()
        return self._views

    async def _refresh_on_request(self) -> None:
        while True:
            await self._wanted.wait()
            # The server can refuse a runtime only by refusing our credentials, and then the watches fail too.
            with suppress(ApiError):
                await self._refresh()
            self._refreshed_at = anyio.current_time()
            self._wanted.clear()
            self._refreshed.set()
            self._refreshed = asyncio.Event()

    async def _refresh(self) -> None:
        listed = await self._watcher.views(self._watcher.jobs)
        if lost_at := self.lost_at:
            # The clock stops with the data. Otherwise every job would seem to stall during our own outage.
            listed = [view.at(lost_at, view.pods) for view in listed]
        views = {job_key(view.found): view for view in listed}
        gone = [(key, view) for key, view in (self.deleted | self._views).items() if key not in views]
        self._views, self.deleted = views, dict(gone[-MAX_DELETED_JOBS:])

    async def _probe(self) -> None:
        """A watch takes over a minute to notice a connection that has gone silent, as when a VPN drops."""
        while True:
            await anyio.sleep(_PROBE_SECONDS)
            try:
                with anyio.fail_after(_PROBE_SECONDS), suppress(ApiError):
                    await self._client.send(Request("GET", "/version"), limited=False)
            except (TransportError, TimeoutError) as error:
                if not (self._silent or self._watcher.failing):
                    warn(f"cannot reach the cluster: {str(error) or 'it does not answer'}")
                self._silent = True
            else:
                if self._silent:
                    self._watcher.request_lists()
                self._silent = False

    async def _notice_outages(self) -> None:
        while True:
            failing = self._silent or self._watcher.failing
            self._failing_since = (self._failing_since or datetime.now(UTC)) if failing else None
            await anyio.sleep(_REUSE_SECONDS)
