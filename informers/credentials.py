"""Finds the API server and keeps our credentials for it fresh. The only user of kubernetes-asyncio."""

import asyncio
import importlib
import importlib.util
import math
import os
import ssl
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio
import structlog

log = structlog.get_logger()

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_LIBRARY = "kubernetes_asyncio"
_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 10.0
_MIN_SECONDS_BETWEEN_REJECTIONS = 1.0
_PLUGIN_TIMEOUT_SECONDS = 120.0


class ConfigError(Exception):
    """There is no usable configuration. The message is one line, for the user."""


@dataclass
class Settings:
    """What the library's loaders fill in, under their names for it."""

    host: str = ""
    api_key: dict[str, str] = field(default_factory=dict, repr=False)
    ssl_ca_cert: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verify_ssl: bool = True
    tls_server_name: str | None = None
    proxy: str | None = None


# Fills in the settings, and returns for how many seconds they hold.
_Load = Callable[[Settings], Awaitable[float]]


class Credentials:
    def __init__(self, load: _Load, *, namespace: str | None, in_cluster: bool) -> None:
        self.namespace = namespace
        self.in_cluster = in_cluster
        self.settings = Settings()
        self.authorization: str | None = None
        self.tls: ssl.SSLContext | None = None
        self.generation = 0
        """Goes up whenever the token or a certificate changes."""
        self._load = load
        self._certificates: list[bytes] = []
        self._reload_at = 0.0
        self._rejected_at = -math.inf
        self._reloading = asyncio.Lock()

    async def keep_fresh(self) -> None:
        # While one request renews them, the others go ahead with what still works.
        if asyncio.get_running_loop().time() >= self._reload_at and not self._reloading.locked():
            async with self._reloading:
                await self._try_reload()

    async def renew_rejected(self, generation: int) -> bool:
        """React to a 401 for that generation. Return whether there is now something else to try."""
        async with self._reloading:
            rested = anyio.current_time() - self._rejected_at >= _MIN_SECONDS_BETWEEN_REJECTIONS
            if generation == self.generation and rested:
                await self._try_reload()
                self._rejected_at = anyio.current_time()
        return generation != self.generation

    async def reload(self) -> None:
        settings = Settings()
        with anyio.fail_after(_PLUGIN_TIMEOUT_SECONDS):
            lifetime = await self._load(settings)
        authorization = settings.api_key.get("BearerToken", "").strip() or None
        certificates = _read_certificates(settings)
        if self.tls is None or certificates != self._certificates:
            self.tls = _tls_context(settings)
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
        # The loaders meet a malformed file with whatever exception comes first.
        raise ConfigError(f"cannot use {source}: {_one_line(error)}") from None
    if not credentials.settings.host.startswith(("https://", "http://")):
        raise ConfigError(f"cannot use {source}: the server must be an https:// or http:// URL")
    return credentials


def _from_service_account() -> Credentials:
    loader = _config_package().incluster_config.InClusterConfigLoader(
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
    library = _config_package().kube_config
    try:
        merger = library.KubeConfigMerger(os.pathsep.join(map(str, files)))
    except (TypeError, AttributeError, KeyError):
        raise ConfigError("it does not hold lists of named clusters, contexts and users") from None
    # As for kubectl, the first file to name a context wins. The library would take the last.
    context = context or next(filter(None, (file.get("current-context") for file in merger.config_files.values())), "")
    known = [entry["name"] for entry in merger.config.value["contexts"]]
    if context not in known:
        problem = f"it has no context {context!r}" if context else "it has no current context"
        raise ConfigError(f"{problem} (choose from: {', '.join(known) or 'none'})")
    # An OIDC refresh token works once, so its successor has to be saved.
    loader = library.KubeConfigLoader(
        merger.config, context, config_base_path=None, config_persister=lambda _: merger.save_changes()
    )
    selected = loader.current_context["context"]
    uses_plugin = any(
        user["name"] == selected.get("user") and "exec" in (user.value.get("user") or {})
        for user in merger.config.value["users"]
    )

    async def load(settings: Settings) -> float:
        # Or the loader would answer a 401 with the token that it remembers.
        vars(loader).pop("exec_plugin_expiry", None)
        await loader.load_and_set(settings)
        if expiry := getattr(loader, "exec_plugin_expiry", None):
            return max(float((expiry - datetime.now(UTC)).total_seconds()) - _REREAD_SECONDS, _RETRY_SECONDS)
        return math.inf if uses_plugin else _REREAD_SECONDS

    return Credentials(load, namespace=selected.get("namespace") or None, in_cluster=False)


@cache
def _config_package() -> Any:
    """Import `kubernetes_asyncio.config` without the 900 generated modules that its parent package would load.

    The loaders name two classes of the generated client and need neither. While they are imported, empty packages
    stand in for their parents; afterwards sys.modules is as it was, so a plain import elsewhere gets the real thing.
    """
    spec = importlib.util.find_spec(_LIBRARY)
    if _LIBRARY in sys.modules or spec is None:
        return importlib.import_module(f"{_LIBRARY}.config")
    client = ModuleType(f"{_LIBRARY}.client")
    vars(client).update(ApiClient=object, Configuration=Settings)
    sys.modules.update({_LIBRARY: importlib.util.module_from_spec(spec), client.__name__: client})
    try:
        return importlib.import_module(f"{_LIBRARY}.config")
    except ImportError:
        log.debug("loading_whole_kubernetes_client")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _LIBRARY]:
            del sys.modules[name]
    return importlib.import_module(f"{_LIBRARY}.config")


def _read_certificates(settings: Settings) -> list[bytes]:
    return [Path(path).read_bytes() for path in (settings.ssl_ca_cert, settings.cert_file) if path]


def _tls_context(settings: Settings) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turns this on, and then refuses cluster CAs that every Go client accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _one_line(error: Exception) -> str:
    # The library names a faulty kubeconfig entry by printing all of it, secrets included.
    text = str(error).partition("/{")[0]
    return " ".join(text.split()) or type(error).__name__
