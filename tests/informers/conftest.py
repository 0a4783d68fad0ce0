"""A TLS server on loopback that describes each request to its sender."""

import asyncio
import os
import ssl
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
    yield state
    await listener.close()


@pytest.fixture
async def proxy():
    """A proxy that refuses every request, which tells a test that a request went to it."""

    async def refuse(_):
        return web.Response(status=403)

    async with RawTestServer(refuse) as listener:
        yield f"http://127.0.0.1:{listener.port}"
