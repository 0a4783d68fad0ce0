"""Serves /metrics, /healthz and /readyz from the event loop, so that a stuck loop fails its probes."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from shunter.metrics.address import BindError, parse_bind_address
from shunter.metrics.health import Health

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

    runners: list[web.AppRunner] = []
    ports: dict[_Address | None, int] = {}
    try:
        for address, handlers in routes.items():
            app = web.Application()
            app.add_routes(web.get(path, handler) for path, handler in handlers.items())
            runners.append(web.AppRunner(app, access_log=None, shutdown_timeout=1))
            ports[address] = await _listen(runners[-1], address, " and ".join(handlers))
        yield ProbePorts(ports.get(metrics_at), ports.get(health_at))
    finally:
        with anyio.move_on_after(3, shield=True):
            for runner in runners:
                await runner.cleanup()


async def _listen(runner: web.AppRunner, address: _Address, purpose: str) -> int:
    host, port = address
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        # Negative numbers are the resolver's, which os.strerror does not know.
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise BindError(f"cannot serve {purpose} on {host or ''}:{port}: {cause}") from None
    return int(runner.addresses[0][1])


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
