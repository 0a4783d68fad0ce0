"""Serves /metrics, /healthz and /readyz from the event loop, so that a stuck loop fails its probes."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from shunter.metrics.address import BACKLOG, BindError, parse_bind_address
from shunter.metrics.health import Health
from shunter.metrics.open_files import connection_limits

__all__ = ["BindError", "ProbePorts", "parse_bind_address", "serve_probes"]

_Address = tuple[str | None, int]
_Handler = Callable[[web.Request], Awaitable[web.Response]]


@dataclass(frozen=True, slots=True)
class ProbePorts:
    """The ports in use, or None for what is switched off."""

    metrics: int | None
    health: int | None


@asynccontextmanager
async def serve_probes(
    registry: CollectorRegistry, health: Health, *, metrics_address: str, health_address: str
) -> AsyncIterator[ProbePorts]:
    """Serve for the length of the block. Equal addresses share one listener. Raise BindError if one is taken."""
    metrics_at, health_at = parse_bind_address(metrics_address), parse_bind_address(health_address)
    routes: dict[_Address, dict[str, _Handler]] = {}
    if metrics_at:
        routes[metrics_at] = {"/metrics": _metrics_handler(registry)}
    if health_at:
        routes.setdefault(health_at, {}).update(
            {"/healthz": _probe_handler(health.liveness_problems), "/readyz": _probe_handler(health.readiness_problems)}
        )

    listeners = _Listeners(connection_limits().probes)
    ports: dict[_Address | None, int] = {}
    try:
        for address, handlers in routes.items():
            app = web.Application()
            app.add_routes(web.get(path, handler) for path, handler in handlers.items())
            ports[address] = await listeners.add(app, address, " and ".join(handlers))
        yield ProbePorts(ports.get(metrics_at), ports.get(health_at))
    finally:
        with anyio.move_on_after(3, shield=True):
            await listeners.close()


class _Listeners:
    """They share a limit on connections. At that limit the oldest gives way, so idle ones never keep a probe out."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._runners: list[web.AppRunner] = []
        self._sockets: list[asyncio.Server] = []

    async def add(self, app: web.Application, address: _Address, purpose: str) -> int:
        """Return the port."""
        host, port = address
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        self._runners.append(runner)
        await runner.setup()

        def accept() -> asyncio.Protocol:
            assert runner.server, "no connection is accepted before the setup or after the clean-up"
            self._make_room()
            return runner.server()

        try:
            listening = await asyncio.get_running_loop().create_server(accept, host, port, backlog=BACKLOG)
        except OSError as error:
            # Negative numbers are the resolver's, which os.strerror does not know.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise BindError(f"cannot serve {purpose} on {host or ''}:{port}: {cause}") from None
        self._sockets.append(listening)
        return int(listening.sockets[0].getsockname()[1])

    def _make_room(self) -> None:
        by_port = [runner.server.connections for runner in self._runners if runner.server]
        excess = max(sum(map(len, by_port)) + 1 - self._limit, 0)
        for connection in max(by_port, key=len)[:excess]:
            if connection.transport:
                connection.transport.abort()

    async def close(self) -> None:
        for listening in self._sockets:
            listening.close()
        for runner in self._runners:
            await runner.cleanup()


def _metrics_handler(registry: CollectorRegistry) -> _Handler:
    async def handle(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    return handle


def _probe_handler(find_problems: Callable[[], list[str]]) -> _Handler:
    async def handle(_: web.Request) -> web.Response:
        problems = find_problems()
        return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")

    return handle
