"""A loopback proxy between the operators and their API server, where requests and watches meet their faults."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from yarl import URL

from shunter.sandbox.processes import LOOPBACK, free_port
from tests.support.fake.faults import Fault

_FORWARDED = ("Accept", "Authorization", "Content-Type", "Retry-After", "User-Agent")


def _headers(message):
    return {name: message.headers[name] for name in _FORWARDED if name in message.headers}


def _break_connection(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


class Proxy:
    def __init__(self, upstream, authority, draw_fault):
        assert URL(upstream).host == LOOPBACK
        self._upstream, self._authority, self._draw_fault = upstream, authority, draw_fault
        self._port = free_port()
        self.server = f"https://{LOOPBACK}:{self._port}"
        self.watches = []

    @asynccontextmanager
    async def serving(self):
        identity = self._authority.issue("proxy", LOOPBACK)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(identity.certificate, identity.key)
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self._authority.certificate))
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as self._session:
            runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            try:
                await web.TCPSite(runner, LOOPBACK, self._port, ssl_context=tls).start()
                yield self
            finally:
                await runner.cleanup()

    async def _handle(self, request):
        fault = self._draw_fault() or Fault()
        try:
            body = await request.read() or None
            await asyncio.sleep(fault.delay)
            if fault.lands:
                url = URL(self._upstream + request.raw_path, encoded=True)
                async with self._session.request(request.method, url, data=body, headers=_headers(request)) as reply:
                    if not (fault.status or fault.breaks_connection):
                        return await self._relay(request, reply)
        except (aiohttp.ClientError, OSError):
            return _break_connection(request)
        if fault.breaks_connection:
            return _break_connection(request)
        headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
        return web.Response(status=fault.status, text="an injected fault", headers=headers)

    async def _relay(self, request, reply):
        if "watch" not in request.query:
            return web.Response(status=reply.status, body=await reply.read(), headers=_headers(reply))
        response = web.StreamResponse(status=reply.status, headers=_headers(reply))
        await response.prepare(request)
        watch = Watch(request)
        self.watches.append(watch)
        try:
            async for chunk in reply.content.iter_any():
                await watch.flowing.wait()
                await response.write(chunk)
        finally:
            self.watches.remove(watch)
        return response


class Watch:
    def __init__(self, request):
        self._request = request
        self.flowing = asyncio.Event()
        self.flowing.set()

    def cut(self):
        _break_connection(self._request)

    def stall(self, seconds):
        self.flowing.clear()
        asyncio.get_running_loop().call_later(seconds, self.flowing.set)
