"""Cuts a TLS connection's input into lines, and bounds what is held for it in both directions."""

import asyncio
from collections.abc import Callable
from typing import Protocol, cast

import structlog

from shunter.controller.agents.messages import MAX_LINE_BYTES, Reason

log = structlog.get_logger()

MAX_UNTRUSTED_BYTES = 16 * 1024
"""Reading pauses after this much, until the peer's token has been accepted."""
_MAX_UNSENT_BYTES = 4 * MAX_LINE_BYTES
_LINGER_SECONDS = 1.0


class Peer(Protocol):
    """The other end. No method blocks or raises."""

    def send(self, line: bytes) -> None: ...

    def trust(self) -> None:
        """Its token has been accepted, so any amount of its input may now be read."""

    def close(self) -> None: ...


class Receiver(Protocol):
    def receive(self, line: bytes) -> None:
        """Take one line, without its end."""

    def connection_lost(self) -> None: ...

    def refuse(self, reason: Reason, message: str) -> None:
        """Say why, and end the connection."""


class LineProtocol(asyncio.Protocol):
    """A `Peer` over a transport. `accept` returns what serves it, or None if it has been refused."""

    def __init__(self, accept: "Callable[[LineProtocol], Receiver | None]") -> None:
        self._accept = accept
        self._transport: asyncio.Transport | None = None
        self._receiver: Receiver | None = None
        self._unfinished = bytearray()
        self._untrusted_bytes: int | None = 0
        self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._receiver = self._accept(self)

    def data_received(self, data: bytes) -> None:
        if self._receiver is None or self._transport is None:
            return
        if self._untrusted_bytes is not None:
            self._untrusted_bytes += len(data)
            if self._untrusted_bytes > MAX_UNTRUSTED_BYTES and not self._paused:
                self._paused = True
                self._transport.pause_reading()
        try:
            self._split(data, self._receiver)
        except Exception:
            log.exception("agent_message_failed")
            if self._receiver:
                self._receiver.refuse(Reason.UNAVAILABLE, "the message could not be handled; see the operator's log")

    def _split(self, data: bytes, receiver: Receiver) -> None:
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        for line in lines:
            if len(line) > MAX_LINE_BYTES:
                break
            receiver.receive(line)
            if self._receiver is None:
                return
        else:
            if len(self._unfinished) <= MAX_LINE_BYTES:
                return
        receiver.refuse(Reason.INVALID, f"a line has at most {MAX_LINE_BYTES} bytes")

    def connection_lost(self, exc: Exception | None) -> None:
        receiver, self._receiver, self._transport = self._receiver, None, None
        if receiver:
            receiver.connection_lost()

    def send(self, line: bytes) -> None:
        if (transport := self._transport) is None or transport.is_closing():
            return
        if transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            transport.abort()
        else:
            transport.write(line)

    def trust(self) -> None:
        self._untrusted_bytes = None
        if self._paused and self._transport:
            self._paused = False
            self._transport.resume_reading()

    def close(self) -> None:
        """Stop listening, and hang up once the peer has had a moment to read our last line.

        If we hung up while it is still sending, the reset could destroy that line on its way.
        """
        self._receiver = None
        self._unfinished.clear()
        self.trust()
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.abort)

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()
