"""The transport to a real API server."""

import ipaddress
import math
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from urllib.parse import urlencode

import aiohttp
import anyio
from yarl import URL

from shunter.informers.credentials import ConfigError, Credentials, load_credentials
from shunter.informers.transport import Request, Response, Stream, TransportError

__all__ = ["ConfigError", "Connection", "connect"]

_CONNECT_SECONDS = 10.0
# Below the server's 90 s, so that it never closes a connection just as we reuse it.
_KEEP_ALIVE_SECONDS = 60.0
_BROKEN = (aiohttp.ClientError, OSError)


class Connection:
    """Sends bytes as they are, with current credentials. A 401 renews those and repeats the request once."""

    def __init__(
        self, credentials: Credentials, requests: aiohttp.ClientSession, streams: aiohttp.ClientSession
    ) -> None:
        self._credentials = credentials
        self._requests = requests
        self._streams = streams
        self.server = credentials.settings.host
        self.namespace = credentials.namespace
        """The namespace of the kubeconfig's context or of the service account, if there is one."""
        self.in_cluster = credentials.in_cluster
        self._proxy = credentials.settings.proxy or _proxy_from_environment(URL(self.server))

    async def send(self, request: Request) -> Response:
        try:
            async with await self._open(self._requests, request) as reply:
                return Response(reply.status, await reply.read(), _retry_after(reply))
        except _BROKEN as error:
            raise self._failure(error) from error

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        try:
            reply = await self._open(self._streams, request)
        except _BROKEN as error:
            raise self._failure(error) from error
        try:
            yield Stream(reply.status, _Chunks(reply), _retry_after(reply))
        finally:
            # Pools the connection if the body has ended, and closes it if not.
            reply.release()

    async def _open(self, session: aiohttp.ClientSession, request: Request) -> aiohttp.ClientResponse:
        await self._credentials.keep_fresh()
        generation = self._credentials.generation
        reply = await self._exchange(session, request)
        if reply.status != 401:
            return reply
        try:
            renewed = await self._credentials.renew_rejected(generation)
        except BaseException:
            reply.release()
            raise
        if not renewed:
            return reply
        reply.release()
        return await self._exchange(session, request)

    async def _exchange(self, session: aiohttp.ClientSession, request: Request) -> aiohttp.ClientResponse:
        credentials = self._credentials
        headers = {"Accept": request.accept}
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        query = f"?{urlencode(request.query)}" if request.query else ""
        return await session.request(
            request.method,
            URL(f"{self.server}{request.path}{query}", encoded=True),
            data=request.body,
            headers=headers,
            timeout=_timeout(request.timeout),
            allow_redirects=False,
            ssl=credentials.tls or True,
            server_hostname=credentials.settings.tls_server_name,
            proxy=self._proxy,
        )

    def _failure(self, error: Exception) -> TransportError:
        return TransportError(f"no answer from {self.server}: {_cause(error)}")


class _Chunks:
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await self._reply.content.readany()
        except _BROKEN as error:
            raise TransportError(f"the stream broke: {_cause(error)}") from error
        if not chunk:
            raise StopAsyncIteration
        return chunk


@asynccontextmanager
async def connect(
    *, kubeconfig: str | None = None, context: str | None = None, pool_size: int = 100
) -> AsyncIterator[Connection]:
    """Open a transport, or raise ConfigError. Nothing is sent yet.

    `pool_size` bounds the connections for requests. Streams have their own, so that watches can never starve writes.
    """
    credentials = await load_credentials(kubeconfig, context)
    requests, streams = _session(pool_size), _session(0)
    try:
        yield Connection(credentials, requests, streams)
    finally:
        with anyio.move_on_after(2, shield=True):
            await requests.close()
            await streams.close()


def _session(max_connections: int) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=max_connections, keepalive_timeout=_KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        # The server also takes this as the name of the field manager.
        headers={"User-Agent": "shunter"},
    )


@lru_cache(maxsize=16)
def _timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)


def _retry_after(reply: aiohttp.ClientResponse) -> float | None:
    if reply.status >= 400:
        with suppress(KeyError, ValueError):
            seconds = float(reply.headers["Retry-After"])
            return seconds if 0 <= seconds < math.inf else None
    return None


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.__cause__, Exception):
        # Its own text repeats the host and prints the SSLContext object.
        error = error.__cause__
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__


def _proxy_from_environment(server: URL) -> str | None:
    """Read HTTPS_PROXY and NO_PROXY as kubectl does: loopback is never proxied, and NO_PROXY may hold networks."""
    proxies = urllib.request.getproxies()
    host = server.host or ""
    if server.scheme not in proxies or host == "localhost" or urllib.request.proxy_bypass(f"{host}:{server.port}"):
        return None
    for network in ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]:
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return None
    proxy = proxies[server.scheme]
    return proxy if "://" in proxy else f"http://{proxy}"
