"""The transport to a real API server, through kubernetes-asyncio's ApiClient in raw mode.

Wherever this module corrects the library, tests/informers/test_kubernetes_asyncio.py shows what the library does alone.
"""

import asyncio
import io
import ipaddress
import math
import urllib.request
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import aiohttp
import aiohttp_socks
import anyio
from kubernetes_asyncio.client import ApiClient
from yarl import URL

from shunter.informers.credentials import ConfigError, Credentials, Settings, load_credentials
from shunter.informers.transport import Request, Response, Stream, TransportError

__all__ = ["ConfigError", "Connection", "connect"]

_CONNECT_SECONDS = 10.0
_READ_BUFFER_BYTES = 256 << 10
_BROKEN = (
    aiohttp.ClientError,
    OSError,
    asyncio.IncompleteReadError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)
_SOCKS_SCHEMES = ("socks5", "socks5h")
_SOCKS_PORT = 1080


class _RawApiClient(ApiClient):
    """The library's client, with its last step replaced so that a body can be bytes that are JSON already."""

    def __init__(self, credentials: Credentials, pool_size: int = 0) -> None:
        settings = credentials.settings
        settings.connection_pool_maxsize = pool_size
        super().__init__(settings)
        self._credentials = credentials
        # The server also takes this as the name of the field manager.
        self.user_agent = "shunter"
        self._proxy = _choose_proxy(settings)
        if self._proxy and self._proxy.scheme in _SOCKS_SCHEMES:
            # aiohttp speaks only to HTTP proxies, so SOCKS takes a pool with another connector.
            self.rest_client.pool_manager.detach()
            self.rest_client.pool_manager, self._proxy = _socks_pool(self._proxy, pool_size), None

    @classmethod
    def over(cls, session: aiohttp.ClientSession, credentials: Credentials) -> "_RawApiClient":
        """Return a client that uses the pool and the headers of a session that the caller owns."""
        proxy = _choose_proxy(credentials.settings)
        if proxy and proxy.scheme in _SOCKS_SCHEMES and not isinstance(session.connector, aiohttp_socks.ProxyConnector):
            raise ConfigError("a session of your own needs aiohttp_socks.ProxyConnector to use a socks5 proxy")
        client = cls(credentials)
        client.rest_client.pool_manager.detach()
        client.rest_client.pool_manager, client.default_headers = session, {}
        return client

    def request(self, method: str, url: str, *_: Any, **call: Any) -> Awaitable[aiohttp.ClientResponse]:
        return self.rest_client.pool_manager.request(
            method,
            URL(url, encoded=True),
            # The library keeps headers in a dict, which cannot repeat Impersonate-Group.
            headers=[*call["headers"].items(), *self._credentials.settings.headers],
            timeout=call["_request_timeout"],
            proxy=self._proxy,
            server_hostname=self.configuration.tls_server_name,
            # The library would pass the body to json.dumps, which refuses bytes.
            data=call["body"],
            # The library would follow a redirect of a POST with a GET, and a login page would pass for a create.
            allow_redirects=False,
            # The library would keep the certificates that it was built with, even after they have been replaced.
            ssl=self._credentials.tls or True,
            # The library would buffer 4 MiB for each stream whose reader is slow, and `logs` opens dozens.
            read_bufsize=_READ_BUFFER_BYTES,
        )


_Pool = _RawApiClient | aiohttp.ClientSession


class Connection:
    """Sends bytes as they are, with current credentials. A 401 renews those and repeats the request once."""

    def __init__(self, credentials: Credentials, requests: _Pool, streams: _Pool) -> None:
        self._credentials = credentials
        self._requests, self._streams = (
            pool if isinstance(pool, _RawApiClient) else _RawApiClient.over(pool, credentials)
            for pool in (requests, streams)
        )
        self.server = credentials.settings.host
        self.namespace = credentials.namespace
        """The namespace of the kubeconfig's context or of the service account, if there is one."""
        self.in_cluster = credentials.in_cluster

    async def send(self, request: Request) -> Response:
        try:
            async with await self._open(self._requests, request) as reply:
                return Response(reply.status, await _read(reply, request.max_bytes), _retry_after(reply))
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
            # This returns the connection to the pool if the body has ended, and closes it otherwise.
            reply.release()

    async def _open(self, client: ApiClient, request: Request) -> aiohttp.ClientResponse:
        await self._credentials.keep_fresh()
        generation = self._credentials.generation
        reply = await self._exchange(client, request)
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
        return await self._exchange(client, request)

    async def _exchange(self, client: ApiClient, request: Request) -> aiohttp.ClientResponse:
        client.configuration = self._credentials.settings
        headers = {"Accept": request.accept}
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        reply: aiohttp.ClientResponse = await client.call_api(
            f"{request.path}?{urlencode(request.query)}" if request.query else request.path,
            request.method,
            header_params=headers,
            body=request.body,
            auth_settings=["BearerToken"],
            _preload_content=False,
            _request_timeout=_timeout(request.timeout),
            _host=self.server,
        )
        return reply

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
    # A bad proxy is refused here, before there is a pool to close.
    _choose_proxy(credentials.settings)
    requests, streams = _RawApiClient(credentials, pool_size), _RawApiClient(credentials)
    try:
        yield Connection(credentials, requests, streams)
    finally:
        with anyio.move_on_after(2, shield=True):
            await requests.close()
            await streams.close()


@lru_cache(maxsize=16)
def _timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)


async def _read(reply: aiohttp.ClientResponse, max_bytes: int | None) -> bytes:
    if max_bytes is None:
        return await reply.read()
    # In one buffer, since many small chunks would leave holes in the heap that are never given back.
    body = io.BytesIO()
    while body.tell() <= max_bytes and (chunk := await reply.content.readany()):
        body.write(chunk)
    return body.getvalue()


def _retry_after(reply: aiohttp.ClientResponse) -> float | None:
    if reply.status >= 400:
        with suppress(KeyError, ValueError):
            seconds = float(reply.headers["Retry-After"])
            return seconds if 0 <= seconds < math.inf else None
    return None


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.__cause__, Exception):
        # The text of aiohttp's wrapper repeats the host and prints the SSLContext object.
        error = error.__cause__
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__


def _choose_proxy(settings: Settings) -> URL | None:
    """Raise ConfigError for one that cannot be used. Its URL may hold a password, so no message quotes it."""
    given = settings.proxy or _proxy_from_environment(URL(settings.host))
    if not given:
        return None
    source = "the kubeconfig's proxy-url" if settings.proxy else "the proxy in HTTPS_PROXY or HTTP_PROXY"
    try:
        proxy = URL(given)
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https", *_SOCKS_SCHEMES) or not proxy.host:
        raise ConfigError(f"{source} must be an http://, https:// or socks5:// URL")
    if proxy.scheme in _SOCKS_SCHEMES and settings.tls_server_name:
        # aiohttp-socks always checks the certificate against the host that it connects to.
        raise ConfigError(f"{source} is a socks5 proxy, which cannot be combined with tls-server-name")
    return proxy


def _socks_pool(proxy: URL, size: int) -> aiohttp.ClientSession:
    # As for kubectl, the proxy looks the server's name up, since a name behind a bastion is often unknown here.
    connector = aiohttp_socks.ProxyConnector(
        str(proxy.host), proxy.port or _SOCKS_PORT, username=proxy.user, password=proxy.password, rdns=True, limit=size
    )
    return aiohttp.ClientSession(connector=connector)


def _proxy_from_environment(server: URL) -> str | None:
    """Read the proxy variables as kubectl does. The library proxies loopback, and ignores networks in NO_PROXY."""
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
