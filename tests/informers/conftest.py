"""A TLS server on loopback that describes each request to its sender."""

import asyncio
import os
import ssl
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer, TestServer

from shunter.informers import credentials
from shunter.sandbox.credentials import Authority


@pytest.fixture
def no_ambient_cluster(monkeypatch, tmp_path):
    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "NETRC", *proxies):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)


@pytest.fixture
async def server(tmp_path):
    state = SimpleNamespace(authority=Authority(tmp_path, "ca"), revoked=set())

    async def handle(request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token in state.revoked:
            return web.Response(status=401)
        if request.path == "/busy":
            return web.Response(status=429, headers={"Retry-After": request.query["after"]})
        if request.path == "/moved":
            return web.Response(status=302, headers={"Location": "/login"})
        if request.path == "/agent":
            return web.json_response(request.headers["User-Agent"])
        if request.path == "/identity":
            names = sorted({name.lower() for name in request.headers})
            told = [name for name in names if name.startswith(("impersonate-", "authorization"))]
            peer = request.transport.get_extra_info("peercert")
            return web.json_response(
                {name: request.headers.getall(name) for name in told}
                | {
                    "peer": peer and peer["subject"][0][0][1],
                    "gzip": "gzip" in request.headers.get("Accept-Encoding", ""),
                }
            )
        if request.path in ("/hang", "/cut"):
            stream = web.StreamResponse()
            await stream.prepare(request)
            await stream.write(b"first")
            if request.path == "/cut":
                request.transport.close()
            await asyncio.Event().wait()
        peer = request.transport.get_extra_info("peercert")
        seen = {"token": token, "path": request.path, "query": dict(request.query), "body": await request.text()}
        return web.json_response(seen | {"type": request.content_type, "peer": peer and peer["subject"][0][0][1]})

    pair = state.authority.issue("server", "127.0.0.1", "api.test")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=state.authority.certificate)
    tls.load_cert_chain(pair.certificate, pair.key)
    tls.verify_mode = ssl.CERT_OPTIONAL
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    listener = TestServer(app)
    await listener.start_server(ssl=tls)
    state.port, state.url = listener.port, f"https://127.0.0.1:{listener.port}"
    async with RawTestServer(handle) as without_tls:
        state.plain_url = f"http://127.0.0.1:{without_tls.port}"
        yield state
    await listener.close()


@pytest.fixture
async def proxy():
    """A proxy that refuses every request, which tells a test that a request went to it."""

    async def refuse(_):
        return web.Response(status=403)

    async with RawTestServer(refuse) as listener:
        yield f"http://127.0.0.1:{listener.port}"


@pytest.fixture
async def socks_proxy(server):
    """A SOCKS5 proxy that leads only to `server`. It records each login and each host that it is asked for."""
    state = SimpleNamespace(logins=[], hosts=[])

    async def counted(reader):
        return await reader.readexactly((await reader.readexactly(1))[0])

    async def copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def relay(reader, writer):
        await reader.readexactly(1)
        has_password = 2 in await counted(reader)
        writer.write(bytes([5, 2 if has_password else 0]))
        if has_password:
            await reader.readexactly(1)
            state.logins.append((await counted(reader), await counted(reader)))
            writer.write(bytes([1, 0]))
        is_name = (await reader.readexactly(4))[3] == 3
        state.hosts.append(await (counted(reader) if is_name else reader.readexactly(4)))
        await reader.readexactly(2)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(bytes([5, 0, 0, 1, *bytes(6)]))
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    listener = await asyncio.start_server(relay, "127.0.0.1", 0)
    state.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    with closing(listener):
        yield state
