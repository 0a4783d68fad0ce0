"""Kubernetes Events: best effort, written in the background, and never in a sync's way."""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

import anyio
import structlog

from shunter.controller.api.events import Event
from shunter.controller.api.kind import Kind
from shunter.controller.api.values import format_time, shorten
from shunter.informers.client import ApiClient, Object, PatchType
from shunter.informers.errors import AlreadyExistsError, ApiError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import EVENTS
from shunter.informers.transport import TransportError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

log = structlog.get_logger()

MAX_PENDING = 20_000
"""In each namespace."""
MAX_MESSAGE_LENGTH = 1024

_MAX_SUBJECTS = 4096
_MAX_SERIES_PER_SUBJECT = 32
_BURST = 25
_SECONDS_PER_EVENT_AFTER_BURST = 300
_AGGREGATE_AT_MESSAGES = 10
_AGGREGATE_WINDOW_SECONDS = 600
_ATTEMPTS = 12
_RETRY_SECONDS = 10


@dataclass(frozen=True, slots=True)
class EventSubject:
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    component: str
    """Who reports, as `kubectl describe` shows it under From."""


@dataclass(slots=True, eq=False)
class _Series:
    """One Event object, and all the occurrences that it counts."""

    subject: EventSubject
    name: str
    type: str
    reason: str
    message: str
    first_seen: str
    last_seen: str
    count: int = 0
    stored: bool = False


@dataclass(slots=True)
class _History:
    """The Events that one subject has had lately."""

    series: dict[tuple[str, str, str | None], _Series] = field(default_factory=dict)
    recent_messages: dict[tuple[str, str], tuple[float, tuple[str, ...]]] = field(default_factory=dict)
    budget_full_at: dict[str, float] = field(default_factory=dict)

    def should_aggregate(self, event_type: str, reason: str, message: str, now: float) -> bool:
        """Note the message, and return whether its reason has had too many different ones of late."""
        noted_at, messages = self.recent_messages.get((event_type, reason), (now, ()))
        if now - noted_at > _AGGREGATE_WINDOW_SECONDS:
            messages = ()
        aggregate = message not in messages and len(messages) + 1 >= _AGGREGATE_AT_MESSAGES
        if not aggregate and message not in messages:
            messages += (message,)
        self.recent_messages[event_type, reason] = now, messages
        return aggregate

    def spend(self, event_type: str, now: float) -> bool:
        full_at = max(self.budget_full_at.get(event_type, now), now) + _SECONDS_PER_EVENT_AFTER_BURST
        if full_at - now > (_BURST + 1e-6) * _SECONDS_PER_EVENT_AFTER_BURST:
            return False
        self.budget_full_at[event_type] = full_at
        return True


class EventRecorder:
    """Writes each namespace's events one at a time, in order, so that a burst of them takes little from pod creates.

    A repeat raises the count of the earlier Event, and from the tenth different message of a reason they share one.
    A subject gets 25 writes of each type and then one every five minutes. The first event of each reason always goes
    out, so that noise cannot crowd out the outcome.
    """

    def __init__(self, client: ApiClient, *, now: Callable[[], datetime]) -> None:
        self._client = client
        self._now = now
        self._histories: dict[str, _History] = {}
        self._pending: dict[str, OrderedDict[_Series, None]] = {}
        """By namespace, so that one whose writes hang holds up no other."""
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._last_serial = 0
        self._dropped = 0

    def record_event(self, kind: Kind, job: Document, event: Event) -> None:
        resource = kind.resource
        subject = EventSubject(resource.api_version, resource.kind, job.namespace, job.name, job.uid, kind.component)
        self.record(subject, warning=event.warning, reason=event.reason, message=event.message)

    def record(self, subject: EventSubject, *, warning: bool, reason: str, message: str) -> None:
        event_type = "Warning" if warning else "Normal"
        message = shorten(message, MAX_MESSAGE_LENGTH)
        now, wall = anyio.current_time(), self._now()
        stamp = format_time(wall)

        history = _get_or_add(self._histories, subject.uid, _History, _MAX_SUBJECTS)
        new_reason = (event_type, reason) not in history.recent_messages
        aggregate = history.should_aggregate(event_type, reason, message, now)
        series = _get_or_add(
            history.series,
            (event_type, reason, None if aggregate else message),
            lambda: _Series(subject, self._new_name(subject, wall), event_type, reason, message, stamp, stamp),
            _MAX_SERIES_PER_SUBJECT,
        )
        series.count += 1
        series.last_seen = stamp
        if aggregate:
            series.message = shorten(f"(combined from similar events): {message}", MAX_MESSAGE_LENGTH)

        pending = self._pending.get(subject.namespace, ())
        if series in pending or not (history.spend(event_type, now) or new_reason):
            return
        if len(pending) >= MAX_PENDING:
            self._dropped += 1
            return
        self._pending.setdefault(subject.namespace, OrderedDict())[series] = None
        if not pending:
            self._changed.set()

    def forget(self, uid: str) -> None:
        """Drop the history of a subject that is gone. Its pending events are still written."""
        self._histories.pop(uid, None)

    async def run(self) -> None:
        while True:
            await self.flush()
            self._changed.clear()
            if not self._pending:
                await self._changed.wait()

    async def flush(self) -> None:
        """Return when nothing is pending, with or without `run`. In an outage that takes minutes: set a deadline."""
        being_written: set[str] = set()

        async def write_namespace(namespace: str) -> None:
            await self._write_all(self._pending[namespace])
            del self._pending[namespace]
            being_written.remove(namespace)
            self._changed.set()

        async with self._writing, anyio.create_task_group() as tasks:
            while self._pending:
                for namespace in self._pending.keys() - being_written:
                    being_written.add(namespace)
                    tasks.start_soon(write_namespace, namespace)
                self._changed.clear()
                await self._changed.wait()

    async def _write_all(self, pending: OrderedDict[_Series, None]) -> None:
        while pending:
            series = next(iter(pending))
            count = series.count
            await self._deliver(series)
            if series.count == count:
                del pending[series]
            else:
                pending.move_to_end(series)
            if self._dropped:
                log.warning("events_dropped", count=self._dropped, buffer_size=MAX_PENDING)
                self._dropped = 0

    async def _deliver(self, series: _Series) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._write(series)
                return
            except Exception as error:
                if not isinstance(error, TransportError) or attempt == _ATTEMPTS:
                    report = log.debug if _namespace_is_going(error) else log.warning
                    job = f"{series.subject.namespace}/{series.subject.name}"
                    report("event_not_written", job=job, reason=series.reason, error=str(error))
                    return
            await anyio.sleep(_RETRY_SECONDS)

    async def _write(self, series: _Series) -> None:
        if series.stored:
            # The server deletes Events after an hour. If ours is gone, it is created again below.
            with suppress(NotFoundError):
                await self._patch(series)
                return
        try:
            await self._client.submit(EVENTS, series.subject.namespace, _event_body(series))
        except AlreadyExistsError:
            # An earlier attempt landed, and its reply was lost.
            await self._patch(series)
        series.stored = True

    async def _patch(self, series: _Series) -> None:
        change = {"count": series.count, "lastTimestamp": series.last_seen, "message": series.message}
        await self._client.patch(
            EVENTS, series.subject.namespace, series.name, change, patch_type=PatchType.MERGE, metadata_only=True
        )

    def _new_name(self, subject: EventSubject, wall: datetime) -> str:
        # Names sort in the order of recording, which is how kubectl lists Events of the same second.
        self._last_serial = max(self._last_serial + 1, int(wall.timestamp() * 1e6))
        return f"{subject.name[:230].rstrip('.-')}.{self._last_serial:x}{secrets.token_hex(2)}"


def _get_or_add(cache: dict[K, V], key: K, create: Callable[[], V], limit: int) -> V:
    """Return the key's entry, new if need be, and evict the least recently used one past the limit."""
    value = cache[key] = cache.pop(key) if key in cache else create()
    if len(cache) > limit:
        del cache[next(iter(cache))]
    return value


def _namespace_is_going(error: Exception) -> bool:
    causes = error.details.get("causes") or () if isinstance(error, ApiError) else ()
    return isinstance(error, NotFoundError) or any(cause.get("reason") == "NamespaceTerminating" for cause in causes)


def _event_body(series: _Series) -> Object:
    subject = series.subject
    return {
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {"namespace": subject.namespace, "name": series.name},
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": series.type,
        "reason": series.reason,
        "message": series.message,
        "count": series.count,
        "firstTimestamp": series.first_seen,
        "lastTimestamp": series.last_seen,
        "source": {"component": subject.component},
        "reportingComponent": subject.component,
    }
