"""The ends of the logs that pages are showing. A slow node delays no page, and more tabs cause no more requests."""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from shunter.cli.jobs.logs.attempts import Selection, first_mark
from shunter.cli.jobs.logs.lines import Line, LineReader
from shunter.cli.jobs.logs.sources import log_request
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.values import shorten
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, ForbiddenError
from shunter.informers.transport import TransportError

MAX_LINES = 500
MAX_LINE_CHARACTERS = 2000
MAX_BYTES = 16 << 20
_MAX_LOGS = 32
_BYTES_PER_SECOND = 256 << 10
_REUSE_SECONDS = 1.0
_REUSE_OLD_ATTEMPT_SECONDS = 30.0
_PATIENCE_SECONDS = 1.0
_TIMEOUT_SECONDS = 30.0


class WantedLog(NamedTuple):
    pod: Pod
    container: str
    previous: bool
    attempt: int
    possible: range
    """The attempts that the log may hold."""


@dataclass(slots=True)
class Tail:
    lines: list[str] | None = None
    """None until it has been read once."""
    note: str = ""
    stale_at: float = 0.0
    fetched: asyncio.Event = field(default_factory=asyncio.Event)


class LogTails:
    def __init__(self, client: ApiClient, tasks: TaskGroup) -> None:
        self._client, self._tasks = client, tasks
        self._tails: dict[object, Tail] = {}

    async def get(self, wanted: WantedLog) -> Tail:
        key = (wanted.pod.uid, *wanted[1:])
        tail = self._tails[key] = self._tails.pop(key, Tail())
        if len(self._tails) > _MAX_LOGS:
            del self._tails[next(iter(self._tails))]
        if anyio.current_time() >= tail.stale_at:
            tail.stale_at = float("inf")
            tail.fetched.clear()
            self._tasks.start_soon(self._refresh, wanted, tail)
            with anyio.move_on_after(_PATIENCE_SECONDS):
                await tail.fetched.wait()
        return tail

    async def _refresh(self, wanted: WantedLog, tail: Tail) -> None:
        """After a failure, the lines that were read before it stay."""
        pause = _REUSE_SECONDS
        try:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                log = await self._download(wanted)
        except ForbiddenError:
            tail.note = "You may not read the logs of pods in this namespace."
        except (ApiError, TransportError, TimeoutError) as error:
            tail.note = f"The log cannot be read now: {str(error) or 'its node does not answer'}"
        else:
            tail.lines, tail.note = await anyio.to_thread.run_sync(_end_of_attempt, log, wanted)
            pause = max(pause if _is_latest(wanted) else _REUSE_OLD_ATTEMPT_SECONDS, len(log) / _BYTES_PER_SECOND)
        tail.stale_at = anyio.current_time() + pause
        tail.fetched.set()

    async def _download(self, wanted: WantedLog) -> bytes:
        query = {"limitBytes": str(MAX_BYTES), "previous": str(wanted.previous).lower()}
        # The kubelet cannot search, so an earlier attempt in the same log takes all of it.
        if _is_latest(wanted):
            query["tailLines"] = str(MAX_LINES)
        async with self._client.stream(log_request(wanted.pod, wanted.container, query)) as chunks:
            return b"".join([chunk async for chunk in chunks])


def _is_latest(wanted: WantedLog) -> bool:
    return wanted.attempt == wanted.possible[-1]


def _end_of_attempt(log: bytes, wanted: WantedLog) -> tuple[list[str], str]:
    """Return the lines, and what the reader should know about them."""
    notes: list[str] = []
    reader = LineReader(notes.append)
    whole = [*reader.feed(log), *reader.finish()]
    lines: Iterable[Line] = whole
    if len(wanted.possible) > 1:
        selection = Selection(wanted.attempt, wanted.possible, first_mark(whole))
        lines = selection.lines(whole)
        if selection.gap and not _is_latest(wanted):
            notes.append(f"{selection.gap.capitalize()}.")
    if len(log) >= MAX_BYTES:
        notes.append(f"Only {MAX_BYTES >> 20} MiB were read, so the end may be missing.")
    return [_last_drawing(line) for line in deque(lines, maxlen=MAX_LINES)], " ".join(notes[-3:])


def _last_drawing(line: Line) -> str:
    """A progress bar redraws its line after each carriage return."""
    return shorten(line.text.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace"), MAX_LINE_CHARACTERS)
