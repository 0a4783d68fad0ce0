"""Keeping up with jobs and their pods as they change."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from shunter.cli.jobs.session import Session
from shunter.controller.api.kind import Kind
from shunter.controller.api.owned_objects import Pod, decode_pod
from shunter.controller.concurrency import concurrently
from shunter.controller.decoding import decode_compactly
from shunter.controller.view.job import FoundJob, JobView
from shunter.controller.view.reader import ViewReader, pod_selector
from shunter.informers.errors import ApiError, ForbiddenError
from shunter.informers.informer import Informer
from shunter.informers.objects import Document
from shunter.informers.paging import ListQuery
from shunter.informers.resources import PODS, Resource
from shunter.informers.transport import TransportError

_REDRAW_SECONDS = 0.1
_TICK_SECONDS = 1.0
_RELIST_SECONDS = 5.0


class JobWatcher:
    """Follows the jobs of some kinds, or with `name` just one. It outlasts any outage of the API server."""

    def __init__(
        self,
        session: Session,
        kinds: Sequence[Kind],
        namespace: str | None,
        *,
        label_selector: str | None = None,
        name: str | None = None,
        on_job: Callable[[FoundJob], None] = lambda found: None,
        on_pod: Callable[[Pod | None, Pod | None], None] = lambda old, new: None,
    ) -> None:
        self._client, self._namespace = session.client, namespace
        self._by_name = f"metadata.name={name}" if name else None
        self._reader = ViewReader(session.client, namespace)
        self._changed = asyncio.Event()
        self._on_job, self._on_pod = on_job, on_pod
        self.pods_refusal: ForbiddenError | None = None
        namespaces = [namespace or ""]
        self._jobs = {
            kind: Informer(
                session.client,
                kind.resource,
                partial(decode_compactly, kind),
                namespaces=namespaces,
                label_selector=label_selector,
                field_selector=self._by_name,
                on_change=partial(self._job_changed, kind),
            )
            for kind in kinds
        }
        self._pods = {
            kind: Informer(
                session.client,
                PODS,
                decode_pod,
                namespaces=namespaces,
                label_selector=pod_selector(kind, name),
                indexes={"owner": lambda pod: pod.owner_uid},
                on_change=self._pod_changed,
            )
            for kind in kinds
        }

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # An informer would retry a forbidden list for ever, so find out first, while the user can still be told.
        await concurrently(list(self._jobs), lambda kind: self._try_listing(kind.resource, self._by_name))
        try:
            await self._try_listing(PODS, None)
        except ForbiddenError as error:
            self._pods, self.pods_refusal = {}, error
        async with anyio.create_task_group() as tasks:
            for informer in self._informers:
                tasks.start_soon(informer.run)
            for informer in self._informers:
                await informer.wait_synced()
            yield
            tasks.cancel_scope.cancel()

    @property
    def _informers(self) -> list[Informer[Document] | Informer[Pod]]:
        return [*self._jobs.values(), *self._pods.values()]

    @property
    def failing(self) -> bool:
        return any(informer.failing for informer in self._informers)

    def request_lists(self) -> None:
        """Give up the present watches, which may be dead without knowing it."""
        for informer in self._informers:
            informer.request_list()

    def jobs(self) -> list[FoundJob]:
        return [FoundJob(kind, document) for kind, informer in self._jobs.items() for document in informer.store]

    async def views(self, jobs: Callable[[], Sequence[FoundJob]]) -> list[JobView]:
        while True:
            try:
                return await self._reader.views_with(jobs(), self._pods_of)
            except (TransportError, ApiError) as error:
                if isinstance(error, ApiError) and error.status < 500:
                    raise
                await anyio.sleep(_TICK_SECONDS)

    async def next_change(self) -> None:
        """Return after a change, or after a second, since times go on. A burst of changes counts as one."""
        await anyio.sleep(_REDRAW_SECONDS)
        with anyio.move_on_after(_TICK_SECONDS):
            await self._changed.wait()
        self._changed.clear()

    async def catch_up_on_pods(self) -> None:
        """The watch on pods may lag behind the one on jobs."""
        with anyio.move_on_after(_RELIST_SECONDS):
            for informer in self._pods.values():
                await informer.relist()

    def _pods_of(self, found: FoundJob) -> list[Pod] | None:
        return list(self._pods[found.kind].store.by_index("owner", found.uid)) if self._pods else None

    async def _try_listing(self, resource: Resource, field_selector: str | None) -> None:
        query = ListQuery(resource, self._namespace, field_selector=field_selector, metadata_only=True)
        await self._client.send(query.request({"limit": "1"}, timeout=30))

    def _job_changed(self, kind: Kind, old: Document | None, new: Document | None) -> None:
        if document := new or old:
            self._on_job(FoundJob(kind, document))
        self._changed.set()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._on_pod(old, new)
        self._changed.set()


class SingleJobWatcher(JobWatcher):
    """Follows one job, and remembers its last state: a time to live of 0 deletes a job the moment it ends."""

    def __init__(
        self,
        session: Session,
        found: FoundJob,
        on_pod: Callable[[Pod | None, Pod | None], None] = lambda old, new: None,
    ) -> None:
        super().__init__(session, [found.kind], found.namespace, name=found.name, on_job=self._remember, on_pod=on_pod)
        self._found = found

    async def until_over(self) -> AsyncIterator[JobView]:
        """Give a view after each change. If the last has no terminal condition, the job was deleted."""
        while True:
            exists = any(each.uid == self._found.uid for each in self.jobs())
            (view,) = await self.views(lambda: [self._found])
            yield view
            if view.state.terminal or not exists:
                return
            await self.next_change()

    def _remember(self, found: FoundJob) -> None:
        if found.uid == self._found.uid:
            self._found = found
