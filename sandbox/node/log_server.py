"""The part of the kubelet's API that `kubectl logs` reaches through the API server."""

import ssl
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiohttp import web

from shunter.sandbox.credentials import KeyPair
from shunter.sandbox.node.container import ContainerProcess
from shunter.sandbox.node.logs import Log
from shunter.sandbox.processes import LOOPBACK

FindContainer = Callable[[str, str, str], ContainerProcess | None]


@asynccontextmanager
async def serving_logs(find_container: FindContainer, identity: KeyPair, authority: Path) -> AsyncIterator[int]:
    """Serve clients that hold a certificate from `authority`. Gives the port."""

    async def container_logs(request: web.Request) -> web.StreamResponse:
        namespace, pod, name = (request.match_info[part] for part in ("namespace", "pod", "container"))
        log = _choose_log(find_container(namespace, pod, name), pod, name, request.query.get("previous") == "true")
        return await _send(request, log)

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", container_logs)
    app.router.add_route("*", "/{feature}{rest:.*}", _refuse)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(identity.certificate, identity.key)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def _refuse(request: web.Request) -> web.Response:
    raise web.HTTPBadRequest(text=f"the sandbox's node does not support {request.match_info['feature']}")


def _choose_log(container: ContainerProcess | None, pod: str, name: str, previous: bool) -> Log:
    log = container and (container.previous_log if previous else container.log)
    if log:
        return log
    if previous:
        raise web.HTTPBadRequest(text=f'previous terminated container "{name}" in pod "{pod}" not found')
    reason = container.state.get("waiting", {}).get("reason") if container else None
    state = f"is waiting to start: {reason}" if reason else "is not available"
    raise web.HTTPBadRequest(text=f'container "{name}" in pod "{pod}" {state}')


async def _send(request: web.Request, log: Log) -> web.StreamResponse:
    # The API server has validated the query.
    query = request.query
    tail = int(query["tailLines"]) if "tailLines" in query else None
    room = int(query.get("limitBytes", sys.maxsize))
    since = _since(query)
    stamped = query.get("timestamps") == "true"
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    at_line_start = True
    with suppress(ConnectionError):
        await response.prepare(request)
        async for lines in log.read(tail=tail, follow=query.get("follow") == "true"):
            text = bytearray()
            for line in lines:
                if line.time >= since:
                    if stamped and at_line_start:
                        text += f"{line.time:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode()
                    text += line.text
                    at_line_start = line.text.endswith(b"\n")
            await response.write(text[:room])
            room -= len(text)
            if room <= 0:
                break
    return response


def _since(query: Mapping[str, str]) -> datetime:
    if "sinceSeconds" in query:
        with suppress(OverflowError):
            return datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
    return datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
