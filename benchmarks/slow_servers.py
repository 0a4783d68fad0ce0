"""Loopback servers that make the real API server slow: a proxy in front of it, and a peer that never answers it."""

import asyncio
from contextlib import asynccontextmanager

from shunter.sandbox.processes import LOOPBACK


@asynccontextmanager
async def _listening(protocol):
    server = await asyncio.get_running_loop().create_server(protocol, LOOPBACK, 0, backlog=1024)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


@asynccontextmanager
async def silent_server():
    """Give a port that accepts connections and says nothing, and the list of those connections."""
    connections = []

    class Silent(asyncio.Protocol):
        def connection_made(self, transport):
            connections.append(transport)

    async with _listening(Silent) as port:
        yield port, connections
        for transport in connections:
            transport.abort()


class _Relay(asyncio.Protocol):
    """Passes what it receives on to `peer`, in order, each part `seconds` after it came."""

    def __init__(self, seconds, peer=None):
        self._seconds, self._peer, self._parts = seconds, peer, asyncio.Queue()

    def data_received(self, data):
        self._parts.put_nowait((asyncio.get_running_loop().time() + self._seconds, data))

    def connection_lost(self, error):
        self.data_received(b"")

    def connection_made(self, transport):
        self._transport, self._task = transport, asyncio.create_task(self._pass_on())

    async def _connect(self):
        return self._peer

    async def _pass_on(self):
        peer = await self._connect()
        while True:
            due, data = await self._parts.get()
            if (early := due - asyncio.get_running_loop().time()) > 0:
                await asyncio.sleep(early)
            if not data or peer.is_closing():
                peer.close()
                return
            peer.write(data)


def delaying_proxy(port, seconds):
    """Give a port that leads to `port` and adds this much to each round trip, also to those of a TLS handshake.

    It works below TLS, so each client keeps its own protocol, which for Go's clients is HTTP/2.
    """

    class ToServer(_Relay):
        async def _connect(self):
            loop = asyncio.get_running_loop()
            transport, _ = await loop.create_connection(lambda: _Relay(0, self._transport), LOOPBACK, port)
            return transport

    return _listening(lambda: ToServer(seconds))
