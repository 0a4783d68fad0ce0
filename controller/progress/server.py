"""Accepts TLS connections within fixed bounds of number, time and size, and answers the report that each one carries.

A connection carries one request. Clients report seconds apart and never retry, so keeping it open would hold memory
for every rank in the cluster, and closing it later could race with a report. A reply never waits for the report to be
stored. A connection that asks for another protocol through ALPN is handed over, and no longer counts here.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import anyio
import msgspec
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from shunter.controller.api.values import JsonObject
from shunter.controller.progress.auth import Senders, TokenReviewer
from shunter.controller.progress.protocol import MAX_BODY_BYTES, RefusalError, parse_bearer, parse_report, parse_target
from shunter.controller.progress.writer import ReportWriter
from shunter.informers.resources import Resource
from shunter.metrics.address import BACKLOG, BindError

log = structlog.get_logger()

CONNECTION_SECONDS = 10.0
"""From accepting a connection to dropping it, whatever it is doing."""
CROWDED_SECONDS = 2.0
"""The same, for the oldest connection while another waits for its place."""
_SHUTDOWN_SECONDS = 1.0
_ACCEPTS_PER_TURN = 32
"""With one for each turn of the event loop, a crowd would queue up behind every long sync."""
_MAX_BYTES_READ = 128 * 1024
_RECEIVE_BUFFER_BYTES = 16 * 1024
BODY_SECONDS = 4.0
_TOO_LARGE = f"a report has at most {MAX_BODY_BYTES} bytes"
# aiohttp logs a traceback for each request that is not HTTP, which anyone could send without end.
_SILENT = logging.Logger(__name__, logging.CRITICAL)

Protocols = Mapping[str, Callable[[], asyncio.Protocol]]
"""By their names in ALPN."""


def listen(host: str | None, port: int) -> socket.socket:
    """Bind the port. With no host, listen on every address of both families."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in (host or "") else socket.AF_INET
    try:
        listening = socket.create_server((host or "", port), family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        raise BindError(f"cannot serve progress reports on {host or ''}:{port}: {error.strerror}") from None
    # Connections inherit this small buffer.
    # It bounds their memory, since a TLS buffer grows to the largest single read.
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
    listening.setblocking(False)
    return listening


class _Metered(asyncio.Protocol):
    """Passes on the start of a connection's input. The rest is discarded, so that its sender still gets the reply."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self._allowance = _MAX_BYTES_READ
        self.closed = anyio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if allowed := data[: self._allowance]:
            self._allowance -= len(allowed)
            self._inner.data_received(allowed)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._inner.connection_lost(exc)


class _Negotiated(asyncio.Protocol):
    """Passes everything to the protocol that the handshake has chosen."""

    def __init__(self, make_http: Callable[[], asyncio.Protocol], others: Protocols) -> None:
        self._make_http, self._others = make_http, others
        self._inner = asyncio.Protocol()
        self.http: _Metered | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if make_other := self._others.get(transport.get_extra_info("ssl_object").selected_alpn_protocol()):
            self._inner = make_other()
        else:
            self._inner = self.http = _Metered(self._make_http())
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)


class Listener:
    def __init__(
        self,
        listening: socket.socket,
        make_protocol: Callable[[], asyncio.Protocol],
        current_context: Callable[[], ssl.SSLContext | None],
        other_protocols: Protocols,
        limit: int,
    ) -> None:
        self._limit = limit
        self._other_protocols = other_protocols
        self._listening = listening
        self._make_protocol = make_protocol
        self._current_context = current_context
        self._accepted_at: dict[anyio.CancelScope, float] = {}
        """The open connections, oldest first."""
        self._one_closed = anyio.Event()

    async def run(self) -> None:
        """Serve until cancelled, then give the requests under way a moment to finish."""
        async with anyio.create_task_group() as connections:
            try:
                for number in count():
                    if number % _ACCEPTS_PER_TURN == 0:
                        await anyio.lowlevel.checkpoint()
                    peer = await self._accept()
                    try:
                        await self._make_room()
                    finally:
                        moment = anyio.current_time()
                        scope = anyio.CancelScope(deadline=moment + CONNECTION_SECONDS, shield=True)
                        self._accepted_at[scope] = moment
                        connections.start_soon(self._serve, peer, scope)
            finally:
                self._listening.close()
                for scope in self._accepted_at:
                    scope.deadline = min(scope.deadline, anyio.current_time() + _SHUTDOWN_SECONDS)

    async def _accept(self) -> socket.socket:
        while True:
            try:
                return self._listening.accept()[0]
            except (BlockingIOError, ConnectionAbortedError):
                await anyio.wait_readable(self._listening)
            except OSError as error:
                log.warning("status_server_accept_failed", error=str(error))
                await anyio.sleep(1)

    async def _make_room(self) -> None:
        # An honest report takes milliseconds. Dropping the oldest keeps slow senders from locking the others out.
        while len(self._accepted_at) >= self._limit:
            oldest, since = next(iter(self._accepted_at.items()))
            if anyio.current_time() >= since + CROWDED_SECONDS:
                oldest.cancel()
                del self._accepted_at[oldest]
            else:
                self._one_closed = anyio.Event()
                with anyio.CancelScope(deadline=since + CROWDED_SECONDS):
                    await self._one_closed.wait()

    async def _serve(self, peer: socket.socket, scope: anyio.CancelScope) -> None:
        try:
            # A failed handshake is not logged, because anyone who can reach the port could then fill our log.
            with scope, suppress(OSError):
                await self._converse(peer)
        finally:
            self._accepted_at.pop(scope, None)
            self._one_closed.set()

    async def _converse(self, peer: socket.socket) -> None:
        context = None
        try:
            # The state of TLS takes some 50 KiB, which a connection that never speaks need not have.
            await anyio.wait_readable(peer)
            # Read for each connection, so that a new certificate disturbs none that is open.
            context = self._current_context()
        finally:
            if context is None:
                peer.close()
        if context is None:
            return
        protocol = _Negotiated(self._make_protocol, self._other_protocols)
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, peer, ssl=context)
        if (http := protocol.http) is None:
            return
        try:
            await http.closed.wait()
        finally:
            if not http.closed.is_set():
                transport.abort()


@dataclass
class ReportHandler:
    resources: Sequence[Resource]
    tokens: TokenReviewer
    senders: Senders
    writer: ReportWriter
    on_report: Callable[[int], None]

    def http_server(self) -> web.Server:
        return web.Server(
            self._answer, access_log=None, logger=_SILENT, auto_decompress=False, handler_cancellation=True
        )

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        try:
            code, reply = 200, await self._accept(request)
        except RefusalError as refusal:
            code, reply = refusal.code, refusal.as_status()
            log.debug("report_refused", code=code, error=str(refusal), peer=request.remote)
        except Exception:
            log.exception("report_failed")
            code, reply = 500, RefusalError(500, "the report could not be handled; see the operator's log").as_status()
        self.on_report(code)
        response = web.Response(status=code, body=msgspec.json.encode(reply), content_type="application/json")
        response.force_close()
        return response

    async def _accept(self, request: web.BaseRequest) -> JsonObject:
        """The order of these checks is part of the protocol."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise RefusalError(413, _TOO_LARGE)
        target = parse_target(request.method, request.rel_url.raw_path, self.resources)
        identity = await self.tokens.identify(target, parse_bearer(request.headers.get("Authorization", "")))
        pod = await self.senders.live_pod(target, identity)
        report = parse_report(await _read_body(request))
        if report is None:
            return {}
        self.writer.submit(target, await self.senders.job_of(target, pod), pod, report)
        return {"trainerStatus": report}


async def _read_body(request: web.BaseRequest) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(BODY_SECONDS):
            while chunk := await request.content.readany():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise RefusalError(422, _TOO_LARGE)
    except TimeoutError as error:
        raise RefusalError(408, f"the body did not arrive within {BODY_SECONDS:g} seconds") from error
    except (OSError, HttpProcessingError, web.RequestPayloadError) as error:
        raise RefusalError(422, "the body was cut short or badly framed") from error
    return bytes(body)
