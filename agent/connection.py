"""The connection to the status server. Nothing here blocks its caller, but for `close`."""

from __future__ import annotations

import os
import socket
import ssl
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Callable
from urllib.parse import urlsplit

from .protocol import ALPN_PROTOCOL, MAX_MESSAGE_BYTES, UNHEARD_SECONDS, JsonObject, decode, encode, read_refusal

_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 2.0
_COMPLAIN_AFTER_SECONDS = 30.0
_READS_PER_TURN = 32


class Connection:
    """Connects again for ever. Names are resolved, and handshakes made, in a thread that calls `wake` when done."""

    def __init__(self, url: str, credentials: Path, wake: Callable[[], None], say: Callable[[str], None]) -> None:
        self._url = url
        self._credentials = credentials
        self._wake = wake
        self._say = say
        self._dialled: SimpleQueue[ssl.SSLSocket | str] = SimpleQueue()
        self._backoff = 0.0
        self._received = b""
        self._heard_at = self._served_at = time.monotonic()
        self._complained = False
        self.socket: ssl.SSLSocket | None = None
        self.unsent = b""
        self.accepted = False
        """Whether the operator has answered on this connection, other than by refusing it."""
        self.directed = False
        """Whether it has sent a directive on this connection. Only a directive brings the progress pattern."""
        self.failures = 0
        """How many connections have been lost or could not be made."""
        self._dial_later()

    def receive(self) -> list[JsonObject]:
        if self.socket is None and not self._dialled.empty():
            dialled = self._dialled.get()
            if isinstance(dialled, str):
                self._fail(dialled)
            else:
                self.socket, self._heard_at = dialled, time.monotonic()
        if self.socket is None:
            return []
        problem = self._read(self.socket)
        *lines, self._received = self._received.split(b"\n")
        messages = [decode(line) for line in lines]
        if refusal := next((each for each in map(read_refusal, messages) if each is not None), None):
            problem = f"{refusal.get('reason')}: {refusal.get('message')}"[:300]
        elif messages:
            self.accepted, self._complained, self._backoff = True, False, 0.0
            self._heard_at = self._served_at = time.monotonic()
            self.directed = self.directed or any("directive" in message for message in messages)
        if len(self._received) > MAX_MESSAGE_BYTES:
            problem = "it sent too long a message"
        elif time.monotonic() > self._heard_at + UNHEARD_SECONDS:
            problem = problem or "it does not answer"
        if problem:
            self._fail(problem)
        return messages

    def send(self, lines: bytes = b"") -> None:
        """Write as much as can be written now, and keep the rest."""
        self.unsent += lines
        try:
            while self.socket and self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError:
            # The next read fails too, but may first bring a refusal that must not be missed.
            self.unsent = b""

    def close(self, timeout: float) -> None:
        """Wait for the operator to close its end, or our reset might overtake what it has not yet read."""
        deadline = time.monotonic() + timeout
        if self.socket:
            with suppress(OSError), self.socket:
                self.socket.settimeout(timeout)
                self.socket.shutdown(socket.SHUT_WR)
                while self.socket.recv(4096) and time.monotonic() < deadline:
                    pass

    def _read(self, connected: ssl.SSLSocket) -> str:
        """Return what is wrong with the connection, if anything."""
        try:
            for _ in range(_READS_PER_TURN):
                chunk = connected.recv(16384)
                if not chunk:
                    return "it hung up"
                self._received += chunk
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError as error:
            return _describe(error)
        return ""

    def _fail(self, problem: str) -> None:
        if self.socket:
            self.socket.close()
        self.socket, self.unsent, self._received = None, b"", b""
        self.accepted = self.directed = False
        self.failures += 1
        if not self._complained and time.monotonic() > self._served_at + _COMPLAIN_AFTER_SECONDS:
            self._complained = True
            self._say(f"no contact with the operator ({problem}); the agent keeps trying")
        self._backoff = min(max(2 * self._backoff, _FIRST_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS)
        self._dial_later()

    def _dial_later(self) -> None:
        # All agents lose the operator at the same moment, and should not come back so.
        delay = self._backoff * (1 - os.urandom(1)[0] / 512)
        try:
            threading.Thread(target=self._dial_after, args=(delay,), daemon=True).start()
        except RuntimeError:
            self._dialled.put("the container may start no more threads")

    def _dial_after(self, delay: float) -> None:
        time.sleep(delay)
        try:
            self._dialled.put(self._dial())
        except (OSError, ValueError) as error:
            self._dialled.put(_describe(error))
        self._wake()

    def _dial(self) -> ssl.SSLSocket | str:
        url = urlsplit(self._url)
        hello = encode("hello", {"path": url.path, "token": (self._credentials / "token").read_text().strip()})
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self._credentials / "ca.crt")
        context.set_alpn_protocols([ALPN_PROTOCOL])
        with socket.create_connection((url.hostname or "", url.port or 443), UNHEARD_SECONDS) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connected = context.wrap_socket(plain, server_hostname=url.hostname)
        if connected.selected_alpn_protocol() != ALPN_PROTOCOL:
            connected.close()
            return "its version serves no agents"
        connected.sendall(hello)
        connected.setblocking(False)
        return connected


def _describe(error: Exception) -> str:
    # The system's own words, in the container's log, would be taken for those of a rank that has lost its peer.
    return str(getattr(error, "verify_message", "") or type(error).__name__)
