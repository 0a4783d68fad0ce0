"""Accepts TLS connections within fixed bounds of number, time and size.

A connection carries one request. Clients report seconds apart and never retry, so keeping it open would hold memory
for every rank in the cluster, and closing it later could race with a report.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

import anyio
import structlog

from shunter.metrics.address import BindError

log = structlog.get_logger()

MAX_CONNECTIONS = 256
CONNECTION_SECONDS = 10.0
"""From accepting a connection to dropping it, whatever it is doing."""
_CROWDED_SECONDS = 1.0
"""The same, for the oldest connection while another waits for its place."""
_MAX_BYTES_READ = 128 * 1024
_RECEIVE_BUFFER_BYTES = 16 * 1024
_BACKLOG = 2048


def listen(host: str | None, port: int) -> socket.socket:
    """Bind the port. With no host, listen on every address of both families."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in (host or "") else socket.AF_INET
    try:
        listening = socket.create_server((host or "", port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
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


class Listener:
    def __init__(
        self,
        listening: socket.socket,
        make_protocol: Callable[[], asyncio.Protocol],
        current_context: Callable[[], ssl.SSLContext | None],
    ) -> None:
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
                while True:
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
                    scope.deadline = min(scope.deadline, anyio.current_time() + _CROWDED_SECONDS)

    async def _accept(self) -> socket.socket:
        while True:
            await anyio.lowlevel.checkpoint()
            try:
                return self._listening.accept()[0]
            except (BlockingIOError, ConnectionAbortedError):
                await anyio.wait_readable(self._listening)
            except OSError as error:
                log.warning("status_server_accept_failed", error=str(error))
                await anyio.sleep(1)

    async def _make_room(self) -> None:
        # An honest report takes milliseconds. Dropping the oldest keeps slow senders from locking the others out.
        while len(self._accepted_at) >= MAX_CONNECTIONS:
            oldest, since = next(iter(self._accepted_at.items()))
            oldest.deadline = since + _CROWDED_SECONDS
            self._one_closed = anyio.Event()
            await self._one_closed.wait()
            oldest.deadline = since + CONNECTION_SECONDS

    async def _serve(self, peer: socket.socket, scope: anyio.CancelScope) -> None:
        try:
            # A failed handshake is not logged, because anyone who can reach the port could then fill our log.
            with scope, suppress(OSError):
                await self._converse(peer)
        finally:
            del self._accepted_at[scope]
            self._one_closed.set()

    async def _converse(self, peer: socket.socket) -> None:
        # Read for each connection, so that a new certificate disturbs none that is open.
        if (context := self._current_context()) is None:
            peer.close()
            return
        protocol = _Metered(self._make_protocol())
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, peer, ssl=context)
        try:
            await protocol.closed.wait()
        finally:
            if not protocol.closed.is_set():
                transport.abort()
