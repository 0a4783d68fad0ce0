"""A cache that follows the API server and reports each change."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

import anyio
import msgspec
import structlog

from shunter.informers.client import ApiClient
from shunter.informers.objects import Cached
from shunter.informers.paging import ListQuery
from shunter.informers.reflector import Reflector, RestartReason
from shunter.informers.resources import Resource
from shunter.informers.store import Store
from shunter.informers.watching import Identity, identify

T = TypeVar("T", bound=Cached)

log = structlog.get_logger()


class Informer(Generic[T]):
    """Keeps `store` current for as long as `run` runs.

    `on_change(old, new)` is called right after the store has changed, with no `await` between. An add has no `old`.
    A delete has no `new`, and `old` is the final state or, if the watch missed it, the last one known. A name that
    passes to a new UID is a delete and then an add. An object that came and went unwatched is never reported.

    An object that `decode` rejects keeps its last good state, if it had one.
    """

    def __init__(
        self,
        client: ApiClient,
        resource: Resource,
        decode: Callable[[bytes | msgspec.Raw], T],
        *,
        namespaces: Sequence[str] = (),
        label_selector: str | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        indexes: Mapping[str, Callable[[T], str | None]] | None = None,
        on_change: Callable[[T | None, T | None], None] | None = None,
        on_restart: Callable[[str], None] | None = None,
    ) -> None:
        self.resource = resource
        self.store: Store[T] = Store(indexes)
        self._on_restart = on_restart
        writer = _StoreWriter(resource, self.store, decode, on_change)
        everywhere = not namespaces or "" in namespaces or not resource.namespaced
        scopes: list[str | None] = [None] if everywhere else [*dict.fromkeys(namespaces)]
        self._reflectors = [
            Reflector(
                client, ListQuery(resource, scope, label_selector, field_selector, metadata_only), writer, self._restart
            )
            for scope in scopes
        ]

    @property
    def synced(self) -> bool:
        """Whether the store has held a whole list. It stays true through later outages."""
        return all(reflector.synced.is_set() for reflector in self._reflectors)

    @property
    def failing(self) -> bool:
        """Whether its latest attempt to list or to watch went wrong."""
        return any(reflector.failing for reflector in self._reflectors)

    @property
    def stalled(self) -> bool:
        """Whether it has stopped even trying. An API server that is merely away does not make it so."""
        return any(reflector.stalled for reflector in self._reflectors)

    async def run(self) -> None:
        """Run until cancelled. No failure of the API ends it."""
        async with anyio.create_task_group() as tasks:
            for reflector in self._reflectors:
                tasks.start_soon(reflector.run)

    async def wait_synced(self) -> None:
        for reflector in self._reflectors:
            await reflector.synced.wait()

    async def relist(self) -> None:
        """Return once the store holds everything that was written before this call."""
        for listed in self.request_list():
            await listed.wait()

    def request_list(self) -> list[anyio.Event]:
        """Begin a relist without waiting for it. Requests that overlap share one."""
        return [reflector.request_list() for reflector in self._reflectors]

    def _restart(self, reason: RestartReason) -> None:
        try:
            if self._on_restart:
                self._on_restart(reason.value)
        except Exception:
            log.exception("restart_handler_failed", resource=self.resource.plural)


class _StoreWriter(Generic[T]):
    """Applies what reflectors learn to the store, and keeps faults in the caller's functions away from them."""

    def __init__(
        self,
        resource: Resource,
        store: Store[T],
        decode: Callable[[bytes | msgspec.Raw], T],
        on_change: Callable[[T | None, T | None], None] | None,
    ) -> None:
        self._store = store
        self._decode = decode
        self._on_change = on_change
        self._log = log.bind(resource=resource.plural)

    def read(self, raw: msgspec.Raw) -> T | Identity:
        identity = identify(raw)
        # Sharing what has not changed spares a relist its decoding, and keeps it from doubling the cache's memory.
        known = self._store.get(identity.namespace, identity.name)
        if known is not None and (known.uid, known.resource_version) == (identity.uid, identity.resource_version):
            return known
        try:
            return self._decode(raw)
        except Exception as error:
            self._log.error("object_unreadable", object=_describe(identity), error=repr(error))
            return identity

    def update(self, item: T | Identity) -> None:
        old = self._store.get(item.namespace, item.name)
        if old is not None and old.uid != item.uid:
            self.delete(old)
            old = None
        if isinstance(item, Identity) or item is old:
            return
        try:
            self._store.put(item)
        except Exception:
            self._log.exception("object_not_indexed", object=_describe(item))
        else:
            self._notify(item, old, item)

    def delete(self, item: T | Identity) -> None:
        old = self._store.get(item.namespace, item.name)
        if old is not None:
            self._store.remove(old)
            self._notify(old, old if isinstance(item, Identity) or item.uid != old.uid else item, None)

    def replace(self, namespace: str | None, items: list[T | Identity]) -> None:
        # Nothing is awaited here, so no reader of the store ever sees half of a list.
        listed = {(item.namespace, item.name) for item in items}
        in_scope = [old for old in self._store if namespace in (None, old.namespace)]
        for old in in_scope:
            if (old.namespace, old.name) not in listed:
                self.delete(old)
        for item in items:
            self.update(item)

    def _notify(self, subject: T, old: T | None, new: T | None) -> None:
        try:
            if self._on_change:
                self._on_change(old, new)
        except Exception:
            self._log.exception("change_handler_failed", object=_describe(subject))


def _describe(item: Cached) -> str:
    return f"{item.namespace}/{item.name}" if item.namespace else item.name
