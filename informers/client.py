"""The verbs of the Kubernetes API, over any transport, with limits and retries."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from enum import StrEnum
from typing import Any, Literal, Protocol

import anyio
import msgspec

from shunter.informers.errors import error_from_reply
from shunter.informers.fair_queuing import FairLimiter
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.resources import Resource
from shunter.informers.throttle import Throttle
from shunter.informers.transport import Request, Response, Transport, TransportError

Object = dict[str, Any]

_JSON = "application/json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

_MAX_RETRIES = 10
_RETRY_WINDOW_SECONDS = 60.0
_MIN_RETRY_SECONDS = 0.1
_MAX_RETRIES_OF_BROKEN_READ = 2

_encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(Object).decode


class PatchType(StrEnum):
    MERGE = "application/merge-patch+json"
    JSON = "application/json-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class ClientObserver(Protocol):
    def responded(self, method: str, code: int, seconds: float) -> None:
        """One attempt ended. The code is 0 if no answer came."""

    def throttled(self, source: Literal["client", "server"], seconds: float) -> None:
        """A request was held back by our own rate limit, or by the server's Retry-After."""


class ApiClient:
    """Every call raises ApiError if the server refuses, and TransportError if no usable answer comes.

    A body is anything msgspec can encode, or bytes that are JSON already. `metadata_only` asks the server to leave
    spec and status out of its reply. `write_guard` runs just before each attempt at a write, and stops it by raising.

    Namespaces share `max_in_flight` fairly. One that has less than an equal share may also use `spare_in_flight`.
    """

    def __init__(
        self,
        transport: Transport,
        *,
        qps: float | None = None,
        burst: int = 1,
        max_in_flight: int = 64,
        spare_in_flight: int = 0,
        observer: ClientObserver | None = None,
        write_guard: Callable[[], None] | None = None,
    ) -> None:
        if max_in_flight < 1:
            raise ValueError(f"max_in_flight must be at least 1, not {max_in_flight}")
        self._transport = transport
        self._throttle = None if qps is None else Throttle(qps, burst)
        self._slots = FairLimiter(max_in_flight, spare_in_flight)
        self._observer = observer
        self._write_guard = write_guard
        self.last_attempt_ended_at = 0.0
        """On the loop's clock. Streams do not count."""

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Object:
        return _parse(await self.send(Request("GET", _object_path(resource, namespace, name))))

    async def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        label_selector: str | None = None,
        field_selector: str | None = None,
    ) -> builtins.list[Object]:
        objects, _ = await read_list(self.send, ListQuery(resource, namespace, label_selector, field_selector), _parse)
        return objects

    async def create(
        self, resource: Resource, namespace: str | None, body: object, *, metadata_only: bool = False
    ) -> Object:
        return await self._write("POST", resource.path(namespace), body, _JSON, metadata_only, None)

    async def submit(self, resource: Resource, namespace: str | None, body: object) -> None:
        """Create an object, and spare the cost of reading the reply."""
        await self.send(Request("POST", resource.path(namespace), body=_encode(body), accept=_METADATA_ONLY))

    async def replace(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: object,
        *,
        subresource: str | None = None,
        metadata_only: bool = False,
        query: Mapping[str, str] | None = None,
    ) -> Object:
        path = _object_path(resource, namespace, name, subresource)
        return await self._write("PUT", path, body, _JSON, metadata_only, query)

    async def patch(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: object,
        *,
        patch_type: PatchType,
        subresource: str | None = None,
        metadata_only: bool = False,
        query: Mapping[str, str] | None = None,
    ) -> Object:
        path = _object_path(resource, namespace, name, subresource)
        return await self._write("PATCH", path, body, patch_type.value, metadata_only, query)

    async def delete(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        *,
        uid: str | None,
        grace_seconds: int | None = None,
        propagation: str | None = None,
    ) -> None:
        """Delete an object. With a UID, raise ConflictError rather than delete a successor of the same name."""
        options: Object = {"apiVersion": "v1", "kind": "DeleteOptions"}
        if uid is not None:
            options["preconditions"] = {"uid": uid}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        if propagation is not None:
            options["propagationPolicy"] = propagation
        await self.send(Request("DELETE", _object_path(resource, namespace, name), body=_encode(options)))

    async def send(self, request: Request, *, limited: bool = True) -> bytes:
        """Return the body of a successful reply. Unless `limited`, skip the line for the rate limit and a slot.

        A request is repeated when the server says when to. If the connection breaks, only a read is: a write may
        have landed, and only the caller knows what that means.
        """
        retries = 0
        give_up_at = None
        while True:
            failure: Exception
            try:
                response = await (self._attempt_in_turn(request) if limited else self._attempt(request))
            except TransportError as error:
                if request.method != "GET" or retries >= _MAX_RETRIES_OF_BROKEN_READ:
                    raise
                failure, pause = error, _MIN_RETRY_SECONDS
            else:
                if response.status < 300:
                    return response.body
                if response.retry_after is None or not (response.status == 429 or response.status >= 500):
                    # In a local variable, the error would form a cycle that keeps every caller's frame in memory.
                    raise error_from_reply(response.status, response.body, response.retry_after)
                failure = error_from_reply(response.status, response.body, response.retry_after)
                pause = max(response.retry_after, _MIN_RETRY_SECONDS)

            now = anyio.current_time()
            give_up_at = give_up_at or now + _RETRY_WINDOW_SECONDS
            if retries >= _MAX_RETRIES or now + pause > give_up_at:
                raise failure
            if self._observer and not isinstance(failure, TransportError):
                self._observer.throttled("server", pause)
            retries += 1
            await anyio.sleep(pause)

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open a watch or a log and give its body in chunks. It takes no slot, no token and no retry."""
        started = anyio.current_time()
        answered = False
        try:
            async with self._transport.stream(request) as stream:
                answered = True
                self._report(request, stream.status, anyio.current_time() - started)
                if stream.status >= 300:
                    body = b"".join([chunk async for chunk in stream.chunks])
                    raise error_from_reply(stream.status, body, stream.retry_after)
                yield stream.chunks
        except TransportError:
            if not answered:
                self._report(request, 0, anyio.current_time() - started)
            raise

    async def _write(
        self,
        method: str,
        path: str,
        body: object,
        content_type: str,
        metadata_only: bool,
        query: Mapping[str, str] | None,
    ) -> Object:
        encoded = body if isinstance(body, bytes) else _encode(body)
        accept = _METADATA_ONLY if metadata_only else _JSON
        return _parse(await self.send(Request(method, path, query or {}, encoded, content_type, accept)))

    async def _attempt_in_turn(self, request: Request) -> Response:
        namespace = request.namespace
        if self._throttle and (waited := await self._throttle.wait(namespace)) and self._observer:
            self._observer.throttled("client", waited)
        async with self._slots.seat(namespace):
            return await self._attempt(request)

    async def _attempt(self, request: Request) -> Response:
        if self._write_guard and request.method != "GET":
            self._write_guard()
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            response = await self._transport.send(request)
        except TransportError:
            self._report(request, 0, loop.time() - started)
            raise
        finally:
            self.last_attempt_ended_at = loop.time()
        self._report(request, response.status, loop.time() - started)
        return response

    def _report(self, request: Request, code: int, seconds: float) -> None:
        if self._observer:
            self._observer.responded(request.method, code, seconds)


def _object_path(resource: Resource, namespace: str | None, name: str, subresource: str | None = None) -> str:
    # These would address the whole collection, or its parent.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not the name of a {resource.kind}")
    return resource.path(namespace, name, subresource)


def _parse(body: bytes | msgspec.Raw) -> Object:
    try:
        return _decode_object(body)
    except ValueError as error:
        raise TransportError(f"the reply is not a JSON object: {error}") from error
