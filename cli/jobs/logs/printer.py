"""Log lines, each prefixed with its replica."""

import sys
from collections.abc import Iterable

from rich.text import Text

from shunter.cli.jobs.logs.lines import Line
from shunter.cli.jobs.logs.sources import LogOptions, Source
from shunter.cli.jobs.terminal import console
from shunter.controller.planning.log_tail import one_line, plain_text

_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "bright_cyan", "bright_green", "bright_magenta")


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
