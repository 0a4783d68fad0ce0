"""A container's log as timed lines: splitting it, resuming it after a reconnect, and printing it."""

import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from rich.text import Text

from shunter.cli.jobs.logs.sources import LogOptions, Source
from shunter.cli.jobs.terminal import console
from shunter.controller.api.values import format_time, parse_time
from shunter.controller.planning.log_tail import one_line, plain_text

MAX_LINE_BYTES = 1 << 20
"""A longer line comes in pieces."""
_LONGEST_STAMP = 40
_LONGEST_CHARACTER = 4
_BEGINNING = datetime.fromtimestamp(0, UTC)
# A runtime stamps stdout and stderr separately, so a log is only nearly in order.
_DISORDER = timedelta(seconds=1)
_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "bright_cyan", "bright_green", "bright_magenta")


class Line(NamedTuple):
    time: datetime
    text: bytes


class LineReader:
    """Splits what the kubelet sends with `timestamps=true`. A line without a time is the kubelet's own complaint."""

    def __init__(self, on_complaint: Callable[[str], None]) -> None:
        self._unfinished = b""
        self._on_complaint = on_complaint

    def feed(self, chunk: bytes) -> list[Line]:
        *whole, rest = (self._unfinished + chunk).split(b"\n")
        *pieces, self._unfinished = _pieces(rest)
        return list(self._parse([*(piece for raw in whole for piece in _pieces(raw)), *pieces]))

    def finish(self) -> list[Line]:
        return self.feed(b"\n") if self._unfinished else []

    async def batches(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[list[Line]]:
        """If the stream breaks, an unfinished line is held back: the next stream has all of it."""
        async for chunk in chunks:
            yield self.feed(chunk)
        yield self.finish()

    def _parse(self, lines: Iterable[bytes]) -> Iterator[Line]:
        for raw in lines:
            stamp, _, text = raw.partition(b" ")
            if time := parse_time(stamp[:_LONGEST_STAMP].decode("latin-1")):
                yield Line(time, text)
            elif raw:
                self._on_complaint(raw[:500].decode(errors="replace"))


def _pieces(raw: bytes) -> list[bytes]:
    if len(raw) <= MAX_LINE_BYTES:
        return [raw]
    stamp = raw[: raw.find(b" ", 0, _LONGEST_STAMP) + 1]
    room = MAX_LINE_BYTES - len(stamp) - _LONGEST_CHARACTER
    cuts = (_start_of_character(raw, at) for at in range(len(stamp) + room, len(raw), room))
    return [stamp + raw[start:end] for start, end in pairwise((len(stamp), *cuts, len(raw)))]


def _start_of_character(raw: bytes, at: int) -> int:
    """In UTF-8, every byte of a character but its first begins with the bits 10."""
    return next((start for start in range(at, at - _LONGEST_CHARACTER, -1) if raw[start] >> 6 != 0b10), at)


class Bookmark:
    """How far a container's log has been shown. The API resumes only at whole seconds, so the last lines come again."""

    def __init__(self) -> None:
        self._floor = _BEGINNING
        self._newest = _BEGINNING
        self._shown: dict[datetime, Counter[tuple[int, int]]] = {}
        """For each of the last seconds, how many lines of each microsecond and length."""

    def skip_to(self, time: datetime) -> None:
        self._floor = max(self._floor, time)

    def query(self) -> dict[str, str]:
        since = max(self._floor, self._newest - _DISORDER)
        return {"sinceTime": format_time(since)} if since > _BEGINNING else {}

    def new_reading(self) -> Callable[[Iterable[Line]], list[Line]]:
        """Return a filter for one stream, which passes the lines that no earlier stream has."""
        floor, oldest = self._floor, self._newest - _DISORDER
        repeats = {second: counts.copy() for second, counts in self._shown.items()}

        def is_new(line: Line) -> bool:
            second, key = line.time.replace(microsecond=0), (line.time.microsecond, len(line.text))
            if line.time <= floor or second < oldest:
                return False
            if second in repeats and repeats[second][key]:
                repeats[second][key] -= 1
                return False
            self._record(second, key)
            return True

        return lambda lines: list(filter(is_new, lines))

    def _record(self, second: datetime, key: tuple[int, int]) -> None:
        if second not in self._shown:
            self._newest = max(self._newest, second)
            self._shown = {at: counts for at, counts in self._shown.items() if at >= self._newest - _DISORDER}
            self._shown[second] = Counter()
        self._shown[second][key] += 1


class LogPrinter:
    """Writes past rich, which would be the bottleneck of a busy job."""

    def __init__(self, options: LogOptions, job_name: str = "") -> None:
        self._options = options
        self._job_prefix = f"{job_name}/" if job_name else ""
        self._prefixes: dict[Source, str] = {}
        self._on_terminal = console().is_terminal

    def title(self, source: Source) -> str:
        return one_line(f"{self._job_prefix}{source.label}")

    def format(self, source: Source, line: Line) -> str:
        prefix = self._prefix(source)
        if self._options.timestamps:
            prefix += f"{line.time.isoformat(timespec='microseconds').replace('+00:00', 'Z')} "
        # A progress bar redraws its line after each carriage return. A file gets every drawing, a person the last.
        drawings = [plain_text(text) for text in line.text.decode(errors="replace").split("\r") if text] or [""]
        return "".join(f"{prefix}{text}\n" for text in (drawings[-1:] if self._on_terminal else drawings))

    def print(self, lines: Iterable[tuple[Source, Line]]) -> None:
        sys.stdout.writelines(self.format(source, line) for source, line in lines)
        sys.stdout.flush()

    def _prefix(self, source: Source) -> str:
        if source not in self._prefixes:
            colour = _COLOURS[len(self._prefixes) % len(_COLOURS)]
            with console().capture() as captured:
                console().print(Text(f"[{self.title(source)}]", colour), end=" ")
            self._prefixes[source] = captured.get() if self._options.prefix else ""
        return self._prefixes[source]
