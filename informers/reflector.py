"""Follows one collection for ever: list, watch from there, and recover from whatever goes wrong."""

import random
from collections.abc import Callable
from enum import StrEnum
from typing import Generic, Protocol, TypeVar

import anyio
import msgspec
import structlog

from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, GoneError, error_from_reply
from shunter.informers.objects import Cached
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.transport import Request, TransportError
from shunter.informers.watching import Identity, LineSplitter, decode_event, identify

T = TypeVar("T", bound=Cached)

log = structlog.get_logger()

# The server sends no bookmark while no object of the type changes, so a quiet watch looks like a dead one. Asking it to
# end each watch within a minute makes it give a sign of life either way.
_WATCH_SECONDS = (50, 60)
_SILENCE_SECONDS = 70.0
_SHORTEST_EMPTY_WATCH_SECONDS = 1.0
_STEADY_WATCH_SECONDS = 10.0
_STALLED_SECONDS = 600.0


class RestartReason(StrEnum):
    CLOSED = "closed"
    SILENT = "silent"
    DISCONNECTED = "disconnected"
    THROTTLED = "throttled"
    EXPIRED = "expired"
    ERROR = "error"


class Sink(Protocol[T]):
    """Where a reflector puts what it learns. No method raises."""

    def read(self, raw: msgspec.Raw) -> T | Identity:
        """Decode an object, or else say which one could not be decoded."""

    def update(self, item: T | Identity) -> None: ...

    def delete(self, item: T | Identity) -> None: ...

    def replace(self, namespace: str | None, items: list[T | Identity]) -> None: ...


class _Backoff:
    def __init__(self, first_seconds: float, max_seconds: float) -> None:
        self._first = self._next = first_seconds
        self._max = max_seconds

    def next_delay(self) -> float:
        seconds, self._next = self._next, min(self._next * 2, self._max)
        return seconds * random.uniform(1, 2)

    def reset(self) -> None:
        self._next = self._first


class Reflector(Generic[T]):
    def __init__(
        self, client: ApiClient, query: ListQuery, sink: Sink[T], on_restart: Callable[[RestartReason], None]
    ) -> None:
        self._client = client
        self._query = query
        self._sink = sink
        self._on_restart = on_restart
        self._log = log.bind(resource=query.resource.plural, namespace=query.namespace or "*")
        self._resume_from: str | None = None
        self._awaiting_list: list[anyio.Event] = []
        self._interruptible: anyio.CancelScope | None = None
        self._active_at: float | None = None
        self._logged_problem: str | None = None
        # A server that is down is retried sooner than one that refuses, because our attempts put no load on it.
        self._while_away = _Backoff(0.1, 1)
        self._while_refused = _Backoff(0.8, 30)
        self.synced = anyio.Event()
        self.failing = False

    @property
    def stalled(self) -> bool:
        return self._active_at is not None and anyio.current_time() - self._active_at > _STALLED_SECONDS

    def request_list(self) -> anyio.Event:
        """Return an event that is set once a list begun after this call has reached the sink."""
        listed = anyio.Event()
        self._awaiting_list.append(listed)
        if self._interruptible:
            self._interruptible.cancel()
        return listed

    async def run(self) -> None:
        while True:
            self._active_at = anyio.current_time()
            try:
                if self._resume_from is None or self._awaiting_list:
                    await self._list()
                else:
                    with anyio.CancelScope() as self._interruptible:
                        self._on_restart(await self._watch(self._resume_from))
            except Exception as error:
                pause = self._recover(error)
                with anyio.CancelScope() as self._interruptible:
                    await anyio.sleep(pause)
            finally:
                self._interruptible = None

    async def _list(self) -> None:
        served = len(self._awaiting_list)
        items, version = await read_list(self._fetch_page, self._query, self._sink.read)
        self._sink.replace(self._query.namespace, items)
        self._resume_from = version
        self.failing = False
        self.synced.set()
        for listed in self._awaiting_list[:served]:
            listed.set()
        del self._awaiting_list[:served]

    async def _fetch_page(self, request: Request) -> bytes:
        self._active_at = anyio.current_time()
        # Lists skip the rate limit.
        # If they waited behind a backlog of writes, new writes would be planned from old data.
        return await self._client.send(request, limited=False)

    async def _watch(self, version: str) -> RestartReason:
        seconds = random.randint(*_WATCH_SECONDS)
        parameters = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        opened_at = None
        lines = LineSplitter()
        try:
            with anyio.move_on_after(_SILENCE_SECONDS) as silence:
                async with self._client.stream(self._query.request(parameters, timeout=seconds + 30)) as chunks:
                    opened_at, self.failing = anyio.current_time(), False
                    async for chunk in chunks:
                        self._active_at = anyio.current_time()
                        # Moving a timer for each event of a burst would cost more than decoding it.
                        if self._active_at + _SILENCE_SECONDS > silence.deadline + 1:
                            silence.deadline = self._active_at + _SILENCE_SECONDS
                        for line in lines.feed(chunk):
                            self._handle(line)
        finally:
            lasted = 0.0 if opened_at is None else anyio.current_time() - opened_at
            if self._resume_from != version or lasted >= _STEADY_WATCH_SECONDS:
                self._while_away.reset()
                self._while_refused.reset()
                self._logged_problem = None
        if silence.cancelled_caught:
            return RestartReason.SILENT
        if self._resume_from == version and lasted < _SHORTEST_EMPTY_WATCH_SECONDS:
            raise TransportError("the watch ended at once, with no event")
        return RestartReason.CLOSED

    def _handle(self, line: bytes) -> None:
        event = decode_event(line)
        item: T | Identity
        match event.type:
            case "ADDED" | "MODIFIED":
                item = self._sink.read(event.object)
                self._sink.update(item)
            case "DELETED":
                item = self._sink.read(event.object)
                self._sink.delete(item)
            case "BOOKMARK":
                item = identify(event.object)
            case _:
                raise error_from_reply(None, bytes(event.object))
        self._resume_from = item.resource_version or self._resume_from

    def _recover(self, error: Exception) -> float:
        """Decide whether to resume or to list again, and return the seconds to wait first."""
        self.failing = True
        if isinstance(error, TransportError):
            reason, pause = RestartReason.DISCONNECTED, self._while_away.next_delay()
        elif isinstance(error, ApiError) and error.status == 429:
            asked = min(error.retry_after or 0, _SILENCE_SECONDS)
            reason, pause = RestartReason.THROTTLED, max(self._while_refused.next_delay(), asked)
        else:
            reason = RestartReason.EXPIRED if isinstance(error, GoneError) else RestartReason.ERROR
            pause = self._while_refused.next_delay()
            self._resume_from = None

        # An outage is logged once, and not again for each attempt.
        problem = str(error.status) if isinstance(error, ApiError) else type(error).__name__
        if reason is RestartReason.EXPIRED:
            self._log.debug("watch_expired")
        elif problem != self._logged_problem:
            self._logged_problem = problem
            foreseen = isinstance(error, ApiError | TransportError)
            self._log.warning("watch_failed_and_will_retry", error=str(error), exc_info=None if foreseen else error)
        self._on_restart(reason)
        return pause
