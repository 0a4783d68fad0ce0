"""Aligned columns, and jobs as rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from rich.text import Text

from shunter.controller.api.ledger import Phase
from shunter.controller.planning.log_tail import one_line
from shunter.controller.view.job import CRASH_LOOP, JobView, brief_duration

PHASE_STYLES: dict[str, str] = {
    Phase.WAITING: "yellow",
    Phase.RUNNING: "cyan",
    Phase.RESTARTING: "magenta",
    Phase.SUSPENDED: "dim",
    Phase.SUCCEEDED: "green",
    Phase.FAILED: "red",
    CRASH_LOOP: "red",
}
_COLUMNS = ("NAME", "KIND", "STATE", "READY", "RESTARTS", "GPUS", "PROGRESS", "LEFT", "AGE", "REASON")
_BAR_WIDTH = 10

Cell = Text | str
# Most cells of a long table repeat, and all of them are held until the columns' widths are known.
_cell = lru_cache(maxsize=1024)(Text)


class Columns:
    """They only ever widen, so that rows printed later line up with earlier ones."""

    def __init__(self, titles: Sequence[str], *, title_style: str = "bold") -> None:
        """A `>` before a title aligns its column to the right."""
        self._header = [Text(title.removeprefix(">"), title_style) for title in titles]
        self._right = [title.startswith(">") for title in titles]
        self._widths = [0] * len(titles)

    def lines(self, rows: Iterable[Sequence[Cell]], *, header: bool = True) -> Iterator[Text]:
        texts = [[cell if isinstance(cell, Text) else Text(one_line(cell)) for cell in row] for row in rows]
        texts = [self._header] * header + texts
        for row in texts:
            self._widths = [max(width, cell.cell_len) for width, cell in zip(self._widths, row, strict=True)]
        return map(self._line, texts)

    def _line(self, row: Sequence[Text]) -> Text:
        line = Text(no_wrap=True, overflow="ellipsis")
        for cell, width, right in zip(row, self._widths, self._right, strict=True):
            padding = " " * (width - cell.cell_len)
            line.append(padding if right else "").append(cell).append("  " if right else f"{padding}  ")
        line.rstrip()
        return line


class Table:
    def __init__(self, namespaces: bool = False, wide: bool = False, *, bars: bool = False) -> None:
        """Without `bars`, no cell but the message holds a space."""
        self.namespaces, self.wide, self.bars = namespaces, wide, bars
        self._columns = Columns(["NAMESPACE"] * namespaces + [*_COLUMNS] + ["MESSAGE"] * wide)

    def lines(self, views: Iterable[JobView], *, header: bool = True) -> list[Text]:
        return list(self.each_line(views, header=header))

    def each_line(self, views: Iterable[JobView], *, header: bool = True) -> Iterator[Text]:
        return self._columns.lines(map(self._cells, views), header=header)

    def _cells(self, view: JobView) -> list[Text]:
        ref, progress, state, held, asked = view.job.ref, view.progress, view.shown_state, view.held_gpus, view.gpus
        style = PHASE_STYLES.get(state, "")
        return [
            *[_cell(ref.namespace)] * self.namespaces,
            _cell(ref.name),
            _cell(ref.kind),
            _cell(state, style),
            _cell(f"{count(view.ready)}/{count(view.size)}"),
            _cell(str(view.restarts), "yellow" if view.restarts else ""),
            _cell("0" if asked == 0 and not held else f"{count(held)}/{count(asked)}"),
            self._progress(progress.percent, style),
            _cell("-" if progress.seconds_left is None else brief_duration(progress.seconds_left)),
            _cell(brief_duration(view.seconds_since(ref.created_at))),
            _cell(one_line(view.reason) or "-", style if view.reason else ""),
            *[_cell(one_line(view.message))] * self.wide,
        ]

    def _progress(self, percent: int | None, style: str) -> Text:
        if percent is None or not self.bars:
            return _cell("-" if percent is None else f"{percent}%")
        done = percent * _BAR_WIDTH // 100
        return Text.assemble(("━" * done, style), ("─" * (_BAR_WIDTH - done), "dim"), f" {percent}%")


def count(number: int | None) -> str:
    return "?" if number is None else str(number)
