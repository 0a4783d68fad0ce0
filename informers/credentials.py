"""Finds the API server with kubernetes-asyncio's loaders, and keeps our credentials for it fresh.

Wherever this module corrects the library, tests/informers/test_kubernetes_asyncio.py shows what the library does alone.
"""

import asyncio
import base64
import math
import os
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import anyio
import structlog
from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader

from shunter.informers.exec_plugin import ExecConfig, run_plugin
from shunter.informers.kubeconfig import KubeconfigContext

log = structlog.get_logger()

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 10.0
_MIN_SECONDS_BETWEEN_REJECTIONS = 1.0
_PLUGIN_TIMEOUT_SECONDS = 120.0


class ConfigError(Exception):
    """There is no usable configuration. The message is one line, for the user."""


@dataclass
class Settings(Configuration):
    """The library's Configuration. The fields are those that its loaders fill in."""

    host: str = ""
    api_key: dict[str, str] = field(default_factory=dict, repr=False)
    ssl_ca_cert: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verify_ssl: bool = True
    tls_server_name: str | None = None
    proxy: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    """Ours, not the library's: what every request carries, such as the user to impersonate."""

    def __post_init__(self) -> None:
        given = vars(self).copy()
        super().__init__()
        vars(self).update(given)
        # From Python 3.13 on, strict verification refuses cluster CAs that every Go client accepts.
        self.disable_strict_ssl_verification = True
        # aiohttp would let ~/.netrc clash with the token, and it reads NO_PROXY differently from kubectl.
        self.trust_env = False


class Credentials:
    """Calls `load`, which fills in the settings and returns for how many seconds they hold, whenever they run out.

    The library's own refresh covers only a pod's token, ignores a 401, and fails requests while the file is missing.
    """

    def __init__(
        self,
        load: Callable[[Settings], Awaitable[float]],
        *,
        namespace: str | None,
        in_cluster: bool,
        timeout: float = _PLUGIN_TIMEOUT_SECONDS,
    ) -> None:
        self.namespace = namespace
        self.in_cluster = in_cluster
        self.settings = Settings()
        self.tls: ssl.SSLContext | None = None
        self.generation = 0
        """Goes up whenever the token or a certificate changes."""
        self._load = load
        self._timeout = timeout
        self._certificates: list[bytes] = []
        self._reload_at = 0.0
        self._rejected_at = -math.inf
        self._reloading = asyncio.Lock()

    @property
    def authorization(self) -> str | None:
        return self.settings.api_key.get("BearerToken")

    @authorization.setter
    def authorization(self, header: str | None) -> None:
        self.settings.api_key = {"BearerToken": header} if header else {}

    async def keep_fresh(self) -> None:
        # While one request renews the credentials, the others go ahead with the current ones.
        if asyncio.get_running_loop().time() >= self._reload_at and not self._reloading.locked():
            async with self._reloading:
                await self._try_reload()

    async def renew_rejected(self, generation: int) -> bool:
        """Reload after a 401 for that generation. Return whether there are now other credentials to try."""
        async with self._reloading:
            rested = anyio.current_time() - self._rejected_at >= _MIN_SECONDS_BETWEEN_REJECTIONS
            if generation == self.generation and rested:
                await self._try_reload()
                self._rejected_at = anyio.current_time()
        return generation != self.generation

    async def reload(self) -> None:
        settings = Settings()
        with anyio.move_on_after(self._timeout) as waiting:
            lifetime = await self._load(settings)
        if waiting.cancelled_caught:
            raise TimeoutError(f"no credentials came within {self._timeout:g} s")
        # The library leaves a token file's last newline in the header, and aiohttp refuses to send that.
        authorization = settings.api_key.get("BearerToken", "").strip() or None
        certificates = _read_certificates(settings)
        if self.tls is None or certificates != self._certificates:
            # An ApiClient reads certificates only when it is built, so a new one builds the context for the new files.
            async with ApiClient(settings) as client:
                self.tls = client.rest_client.pool_manager.connector._ssl
        if (authorization, certificates) != (self.authorization, self._certificates):
            self.generation += 1
        self.settings, self.authorization, self._certificates = settings, authorization, certificates
        self._reload_at = anyio.current_time() + lifetime

    async def _try_reload(self) -> None:
        try:
            await self.reload()
        except Exception as error:
            self._reload_at = anyio.current_time() + _RETRY_SECONDS
            log.warning("credentials_not_renewed", error=_one_line(error))


async def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """Use the given kubeconfig, else KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not paths and not context and bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    paths = paths or "~/.kube/config"
    source = "the pod's service account" if in_cluster else f"kubeconfig {paths}"
    try:
        credentials = _from_service_account() if in_cluster else _from_kubeconfig(paths, context)
        await credentials.reload()
    except Exception as error:
        # The loaders do not validate a file, so a malformed one can raise an exception of any type.
        raise ConfigError(f"cannot use {source}: {_one_line(error)}") from None
    if not credentials.settings.host.startswith(("https://", "http://")):
        raise ConfigError(f"cannot use {source}: the server must be an https:// or http:// URL")
    return credentials


def _from_service_account() -> Credentials:
    loader = InClusterConfigLoader(
        str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"), try_refresh_token=False
    )

    async def load(settings: Settings) -> float:
        loader.load_and_set(settings)
        return _REREAD_SECONDS

    namespace_file = SERVICE_ACCOUNT / "namespace"
    namespace = namespace_file.read_text().strip() if namespace_file.exists() else ""
    return Credentials(load, namespace=namespace or None, in_cluster=True)


def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    files = [file for path in paths.split(os.pathsep) if path and (file := Path(path).expanduser()).exists()]
    if not files:
        raise ConfigError("no such file; name one with --kubeconfig or KUBECONFIG")
    # kubectl passes over an empty file in the list, and the library fails on it.
    chosen = KubeconfigContext([file for file in files if not file.is_file() or file.stat().st_size] or files, context)

    async def load(settings: Settings) -> float:
        issued, lifetime = await _ask_plugin(chosen.plugin, chosen) if chosen.plugin else ({}, _REREAD_SECONDS)
        await chosen.loader(issued).load_and_set(settings)
        settings.headers = chosen.headers
        return lifetime

    # A person who is asked to log in may take any time, and can press Ctrl-C.
    timeout = math.inf if chosen.plugin and chosen.plugin.is_interactive else _PLUGIN_TIMEOUT_SECONDS
    return Credentials(load, namespace=chosen.namespace, in_cluster=False, timeout=timeout)


async def _ask_plugin(plugin: ExecConfig, context: KubeconfigContext) -> tuple[dict[str, str], float]:
    """Return its credentials as the fields of a kubeconfig's user, and for how many seconds they hold."""
    status = await run_plugin(plugin, context.cluster_info())
    fields = {
        "token": status.token,
        "client-certificate-data": base64.b64encode((status.client_certificate_data or "").encode()).decode(),
        "client-key-data": base64.b64encode((status.client_key_data or "").encode()).decode(),
    }
    expiry = status.expiration_timestamp
    left = (expiry - datetime.now(UTC)).total_seconds() if expiry else math.inf
    return {name: value for name, value in fields.items() if value}, max(left - _REREAD_SECONDS, _RETRY_SECONDS)


def _read_certificates(settings: Settings) -> list[bytes]:
    return [Path(path).read_bytes() for path in (settings.ssl_ca_cert, settings.cert_file) if path]


def _one_line(error: Exception) -> str:
    # The library names a faulty kubeconfig entry by printing all of it, secrets included.
    text = str(error).partition("/{")[0]
    return " ".join(text.split()) or type(error).__name__
