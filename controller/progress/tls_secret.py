"""Keeps the server's certificate in step with the Secret that all replicas share."""

import os
import ssl
import sys
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import anyio
import structlog

from shunter.controller.api.values import JsonObject
from shunter.informers.client import ApiClient
from shunter.informers.errors import AlreadyExistsError, ApiError, ConflictError, NotFoundError
from shunter.informers.resources import SECRETS
from shunter.informers.transport import TransportError

log = structlog.get_logger()

_LOOKUP_FAILED = "failed to look up status server tls secret"
_ATTEMPT_SECONDS = 10.0
_MAX_LOST_RACES = 3

_Data = Mapping[str, bytes]


class _UnusableError(Exception):
    """The Secret gives us nothing to serve with. The message is for the owners of waiting jobs."""


@dataclass
class TlsSecret:
    """Once a certificate is loaded it is served until a better one comes, whatever happens to the Secret."""

    client: ApiClient
    namespace: str
    name: str
    hosts: Sequence[str]
    external: bool
    now: Callable[[], datetime]
    protocols: Sequence[str] = ()
    """Offered through ALPN. A client that asks for none of them is served all the same."""

    def __post_init__(self) -> None:
        self._label = f"{self.namespace}/{self.name}"
        self._served: _Data = {}
        self._last_warning = ""
        self.context: ssl.SSLContext | None = None
        self.serving_since: datetime | None = None
        self.ca = ""
        self.error = f"{_LOOKUP_FAILED} {self._label}: it has not been read yet"
        """Why there is no context."""

    async def refresh(self) -> None:
        """Read the Secret, make or renew it if it is ours, and serve what it holds."""
        try:
            with anyio.fail_after(_ATTEMPT_SECONDS):
                await self._converge()
        except (ApiError, TransportError, TimeoutError) as error:
            self._fail(f"{_LOOKUP_FAILED} {self._label}: {str(error) or 'the API server did not answer in time'}")
        except _UnusableError as error:
            self._fail(str(error))
        else:
            self._last_warning = ""

    def _fail(self, message: str) -> None:
        if self.context is None:
            self.error = message
        if message != self._last_warning:
            self._last_warning = message
            log.warning("status_server_secret_failed", error=message, still_serving=self.context is not None)

    async def _converge(self) -> None:
        if self.external:
            self._serve(_data_of(await self.client.get(SECRETS, self.namespace, self.name)))
            return
        for races_left in reversed(range(_MAX_LOST_RACES)):
            try:
                await self._converge_own()
                return
            except (AlreadyExistsError, ConflictError):
                # Another replica wrote first. Its certificate is as good as ours.
                if not races_left:
                    raise

    async def _converge_own(self) -> None:
        # Only an operator that makes its own certificate pays for loading cryptography.
        from shunter.controller.progress.certificates import renew

        try:
            secret = await self.client.get(SECRETS, self.namespace, self.name)
        except NotFoundError:
            secret = None
        # If the Secret was deleted, we create it again with the same data, because running pods trust its CA.
        stored = _data_of(secret) if secret else self._served
        wanted = renew(stored, self.hosts, self.now())
        if secret is None or wanted != stored:
            try:
                await self._store(secret, wanted)
            except ApiError as error:
                if error.status != 409 and all(stored.get(key) for key in ("ca.crt", "tls.crt", "tls.key")):
                    # A renewal starts weeks early, so what is there most likely still works.
                    self._serve(stored)
                    raise _UnusableError(f"failed to renew status server tls secret {self._label}: {error}") from error
                raise
        self._serve(wanted)

    async def _store(self, secret: JsonObject | None, data: _Data) -> None:
        encoded = {"data": {key: b64encode(value).decode() for key, value in data.items()}}
        if secret is None:
            new = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name}, "type": "kubernetes.io/tls"}
            await self.client.create(SECRETS, self.namespace, new | encoded)
        else:
            await self.client.replace(SECRETS, self.namespace, self.name, secret | encoded)
        log.info("status_server_secret_written", secret=self._label)

    def _serve(self, data: _Data) -> None:
        if self.context and data == self._served:
            return
        if not data.get("ca.crt", b"").strip():
            raise _UnusableError(f"failed to find status server ca.crt in tls secret {self._label}")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # No client resumes a session, so tickets would only lengthen each handshake.
        context.num_tickets = 0
        # Every client has this curve. Left to choose among all, OpenSSL 3.0 spends seven times the CPU on a handshake.
        context.set_ecdh_curve("prime256v1")
        if self.protocols:
            context.set_alpn_protocols(self.protocols)
        try:
            ca = data["ca.crt"].decode()
            with _as_file(data.get("tls.crt", b"") + b"\n" + data.get("tls.key", b"")) as path:
                # Without a password, an encrypted key would make OpenSSL prompt for one.
                context.load_cert_chain(path, password="")
        except (OSError, ValueError) as error:
            message = f"failed to load status server ca.crt, tls.crt and tls.key from tls secret {self._label}"
            raise _UnusableError(f"{message}: {error}") from error
        self.context, self.ca, self.error, self._served = context, ca, "", data
        self.serving_since = self.serving_since or self.now()


def _data_of(secret: JsonObject) -> _Data:
    return {key: b64decode(value or "") for key, value in (secret.get("data") or {}).items()}


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only from paths. On Linux this one is in memory, so no folder needs to be writable."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
