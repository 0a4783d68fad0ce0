"""Passes the command's output on, and keeps the end of it.

Each stream has a thread that does nothing else, so no other work of the agent holds the output up.
"""

from __future__ import annotations

import fcntl
import io
import math
import os
import select
import termios
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

STDOUT, STDERR = 1, 2
_F_SETPIPE_SZ = 1031
_PIPE_BYTES = 256 * 1024
_CHUNK_BYTES = 64 * 1024
_TAIL_BYTES = 64 * 1024
_UNSCANNED_BYTES = 128 * 1024
_IDLE = b"\xf8\xfbidle\xf9\xfa"
"""Marks a buffer that has been passed on. The read itself overwrites it, where a flag would be set a moment late."""


class Tail:
    """The last bytes that were appended, by any thread. Appending is atomic, so only removing takes the lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._bytes = bytearray()
        self._lock = threading.Lock()
        self.append = self._bytes.extend

    def trim(self) -> None:
        with self._lock:
            del self._bytes[: -self._limit]

    def read(self) -> bytes:
        return bytes(self._bytes)

    def take(self) -> bytes:
        with self._lock:
            taken = bytes(self._bytes)
            del self._bytes[: len(taken)]
        return taken


class Stream:
    """A pipe that the command writes to, and that is copied to one of the agent's own descriptors."""

    def __init__(self, destination: int, tail: Tail) -> None:
        self._destination = destination
        self._tail = tail
        self._source, self.pipe = os.pipe()
        # A larger pipe covers the moments in which another thread holds the interpreter.
        with suppress(OSError):
            fcntl.fcntl(self.pipe, _F_SETPIPE_SZ, _PIPE_BYTES)
        self._buffer = memoryview(bytearray(_IDLE.ljust(_CHUNK_BYTES)))
        self.unscanned = Tail(_UNSCANNED_BYTES)
        self.written_at = -math.inf
        threading.Thread(target=self._copy, daemon=True).start()

    def is_drained(self) -> bool:
        # Bytes move from the pipe to the buffer, so the two must be looked at in that order.
        return not any(fcntl.ioctl(self._source, termios.FIONREAD, bytes(4))) and self._buffer[: len(_IDLE)] == _IDLE

    def _copy(self) -> None:
        # A batch thread does not take the core from the process that woke it, which is in the middle of its line.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        source, buffer = io.FileIO(self._source), self._buffer
        untrimmed = 0
        # This loop is most of what the agent costs, so an ordinary line passes without a call to Python code.
        while chunk := buffer[: source.readinto(buffer)]:
            self.written_at = time.monotonic()
            self._tail.append(chunk)
            self.unscanned.append(chunk)
            try:
                written = os.write(self._destination, chunk)
            except OSError:
                written = 0
            if written < len(chunk):
                _write_all(self._destination, bytes(chunk[written:]))
            buffer[: len(_IDLE)] = _IDLE
            untrimmed += len(chunk)
            if untrimmed > _CHUNK_BYTES:
                untrimmed = 0
                self._tail.trim()
                self.unscanned.trim()


class Output:
    def __init__(self) -> None:
        self.tail = Tail(_TAIL_BYTES)
        self.stdout = Stream(STDOUT, self.tail)
        # Two pipes to one destination would change the order of the lines.
        self.stderr = self.stdout if os.path.sameopenfile(STDOUT, STDERR) else Stream(STDERR, self.tail)
        self.streams = list(dict.fromkeys([self.stdout, self.stderr]))
        self._notices: SimpleQueue[bytes | threading.Event] = SimpleQueue()
        threading.Thread(target=self._write_notices, daemon=True).start()

    def say(self, text: str) -> None:
        """Write a line of the agent's own. It does not count as the command's output, and never blocks."""
        printable = "".join(char if char.isprintable() else " " for char in text)
        self.echo(f"shunter-agent: {printable}\n".encode())

    def echo(self, text: bytes) -> None:
        self._notices.put(text)

    def drain(self, timeout: float) -> None:
        """Wait until all that the command has written so far has been passed on."""
        deadline = time.monotonic() + timeout
        while not all(stream.is_drained() for stream in self.streams) and time.monotonic() < deadline:
            time.sleep(0.002)

    def flush(self, timeout: float) -> None:
        self.drain(timeout)
        written = threading.Event()
        self._notices.put(written)
        written.wait(1)

    def _write_notices(self) -> None:
        while True:
            notice = self._notices.get()
            if isinstance(notice, bytes):
                _write_all(STDERR, notice)
            else:
                notice.set()


def _write_all(descriptor: int, chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(descriptor, chunk) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            # A log that cannot be written is no reason to stop training.
            return
