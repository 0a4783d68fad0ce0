"""The output of one run of a container."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

MAX_LOG_BYTES = 10 * 2**20
MAX_LOG_LINES = 100_000
MAX_LINE_BYTES = 16 * 2**10
# The kubelet's limits for FallbackToLogsOnError.
MESSAGE_LINES = 80
MESSAGE_BYTES = 2048


class LogEntry(NamedTuple):
    time: datetime
    text: bytes
    """Ends with a newline, unless it is the last of the log or a piece of a very long line."""


class Log:
    """Keeps the newest lines, within the limits above."""

    def __init__(self) -> None:
        self._lines: deque[LogEntry] = deque()
        self._bytes = 0
        self._dropped = 0
        self._unfinished = b""
        self._closed = False
        self._grown = asyncio.Event()

    def write(self, chunk: bytes) -> None:
        *whole, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for text in whole:
            self._append(text + b"\n")
        if len(self._unfinished) >= MAX_LINE_BYTES:
            self._flush()
        self._wake_readers()

    def close(self) -> None:
        self._flush()
        self._closed = True
        self._wake_readers()

    def ending(self) -> str:
        return b"".join(line.text for line in self._last(MESSAGE_LINES))[-MESSAGE_BYTES:].decode(errors="replace")

    async def read(self, *, tail: int | None, follow: bool) -> AsyncIterator[list[LogEntry]]:
        """Give the lines so far, then, if following, each batch of new ones until the log is closed."""
        unread = len(self._lines) if tail is None else tail
        while True:
            seen, grown, closed = self._dropped + len(self._lines), self._grown, self._closed
            yield self._last(unread)
            if closed or not follow:
                return
            await grown.wait()
            unread = self._dropped + len(self._lines) - seen

    def _last(self, count: int) -> list[LogEntry]:
        return list(islice(reversed(self._lines), count))[::-1]

    def _flush(self) -> None:
        if self._unfinished:
            self._append(self._unfinished)
            self._unfinished = b""

    def _append(self, text: bytes) -> None:
        self._lines.append(LogEntry(datetime.now(UTC), text))
        self._bytes += len(text)
        while self._bytes > MAX_LOG_BYTES or len(self._lines) > MAX_LOG_LINES:
            self._bytes -= len(self._lines.popleft().text)
            self._dropped += 1

    def _wake_readers(self) -> None:
        self._grown.set()
        self._grown = asyncio.Event()
