"""Passes the command's output on, and keeps the end of it.

Each stream has a thread that does nothing else, so no other work of the agent holds the output up.
"""

from __future__ import annotations

import fcntl
import io
import math
import os
import select
import stat
import termios
import threading
import time
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Callable

STDOUT, STDERR = 1, 2
_F_SETPIPE_SZ = 1031
_PIPE_BYTES = 256 * 1024
_CHUNK_BYTES = 64 * 1024
_TAIL_BYTES = 64 * 1024
_UNSCANNED_BYTES = 128 * 1024
_RUNTIME_READ_SECONDS = 2.0
_RUNTIME_WRITE_SECONDS = 0.01
_POLL_SECONDS = 0.002
_NEWLINE = ord("\n")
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

    def __init__(self, destination: int, tail: Tail, marked: threading.Event) -> None:
        """Nothing is copied until `marked` is set."""
        self._destination = destination
        self._tail = tail
        self._source, self.pipe = os.pipe()
        # A larger pipe covers the moments in which another thread holds the interpreter.
        with suppress(OSError):
            fcntl.fcntl(self.pipe, _F_SETPIPE_SZ, _PIPE_BYTES)
        self._buffer = memoryview(bytearray(_IDLE.ljust(_CHUNK_BYTES)))
        self.unscanned = Tail(_UNSCANNED_BYTES)
        self.written_at = -math.inf
        self._last_byte = _NEWLINE
        threading.Thread(target=self._copy, args=(marked,), daemon=True).start()

    def is_drained(self) -> bool:
        # Bytes move from the pipe to the buffer, so the two must be looked at in that order.
        return _is_empty(self.pipe) and self._buffer[: len(_IDLE)] == _IDLE

    def close(self) -> None:
        """Wait for the rest to be passed on, and end its last line, which the next attempt would else continue."""
        while not self.is_drained():
            time.sleep(_POLL_SECONDS)
        os.close(self.pipe)
        if self._last_byte != _NEWLINE:
            _write_all(self._destination, b"\n")

    def _copy(self, marked: threading.Event) -> None:
        # A batch thread does not take the core from the process that woke it, which is in the middle of its line.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        source, buffer = io.FileIO(self._source), self._buffer
        untrimmed = 0
        marked.wait()
        # This loop is most of what the agent costs, so an ordinary line passes without a call to Python code.
        while chunk := buffer[: source.readinto(buffer)]:
            self.written_at, self._last_byte = time.monotonic(), chunk[-1]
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
        source.close()


class Output:
    def __init__(self) -> None:
        self.tail = Tail(_TAIL_BYTES)
        self.streams: list[Stream] = []
        """The present attempt's."""
        self._notices: SimpleQueue[Callable[[], None]] = SimpleQueue()
        threading.Thread(target=self._write_notices, daemon=True).start()

    def start_attempt(self, attempt: int) -> tuple[int, int]:
        """Mark the attempt in the log, and return the pipes for its stdout and stderr. It never blocks.

        The pipes are new, so that what the command writes can wait there until the last attempt's output is out.
        """
        earlier, marked = self.streams, threading.Event()
        # Two pipes to one destination would change the order of the lines.
        destinations = [STDOUT] if os.path.sameopenfile(STDOUT, STDERR) else [STDOUT, STDERR]
        self.streams = [Stream(destination, self.tail, marked) for destination in destinations]
        for step in (*(stream.close for stream in earlier), _wait_for_runtime):
            self._notices.put(step)
        self.say(f"starting the command in attempt {attempt}")
        for step in (_wait_for_runtime, marked.set):
            self._notices.put(step)
        return self.streams[0].pipe, self.streams[-1].pipe

    def say(self, text: str) -> None:
        """Write a line of the agent's own. It does not count as the command's output, and never blocks."""
        printable = "".join(char if char.isprintable() else " " for char in text)
        self.echo(f"shunter-agent: {printable}\n".encode())

    def echo(self, text: bytes) -> None:
        self._notices.put(partial(_write_all, STDERR, text))

    def drain(self, timeout: float) -> None:
        """Wait until all that the command has written so far has been passed on."""
        _wait_until(lambda: all(stream.is_drained() for stream in self.streams), timeout)

    def flush(self, timeout: float) -> None:
        self.drain(timeout)
        written = threading.Event()
        self._notices.put(written.set)
        written.wait(1)

    def _write_notices(self) -> None:
        while True:
            self._notices.get()()


def _wait_for_runtime() -> None:
    """The container runtime reads stdout and stderr separately, and logs their lines in the order that it gets them."""
    pipes = [each for each in (STDOUT, STDERR) if stat.S_ISFIFO(os.fstat(each).st_mode)]
    _wait_until(lambda: all(map(_is_empty, pipes)), _RUNTIME_READ_SECONDS)
    time.sleep(_RUNTIME_WRITE_SECONDS)


def _is_empty(pipe: int) -> bool:
    return not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


def _wait_until(condition: Callable[[], bool], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _write_all(descriptor: int, chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(descriptor, chunk) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            # A log that cannot be written is no reason to stop training.
            return
