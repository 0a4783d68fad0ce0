"""Jobs as rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from shunter.controller.api.ledger import Phase
from shunter.controller.planning.log_tail import one_line
from shunter.controller.view.job import JobView, brief_duration

PHASE_STYLES: dict[str, str] = {
    Phase.WAITING: "yellow",
    Phase.RUNNING: "cyan",
    Phase.RESTARTING: "magenta",
    Phase.SUSPENDED: "dim",
    Phase.SUCCEEDED: "green",
    Phase.FAILED: "red",
}
_COLUMNS = ("NAME", "KIND", "STATE", "READY", "RESTARTS", "GPUS", "PROGRESS", "LEFT", "AGE", "REASON")
_BAR_WIDTH = 10


@dataclass(slots=True)
class Table:
    """Columns only ever widen, so that rows printed later line up with earlier ones."""

    namespaces: bool = False
    wide: bool = False
    bars: bool = False
    """Without them, no cell but the message holds a space."""
    _widths: dict[int, int] = field(default_factory=dict)

    def lines(self, views: Iterable[JobView], *, header: bool = True) -> list[Text]:
        titles = ["NAMESPACE"] * self.namespaces + [*_COLUMNS] + ["MESSAGE"] * self.wide
        rows = [[Text(title, "bold") for title in titles]] * header + [self._cells(view) for view in views]
        for row in rows:
            for column, cell in enumerate(row):
                self._widths[column] = max(self._widths.get(column, 0), cell.cell_len)
        return [self._line(row) for row in rows]

    def _line(self, row: Sequence[Text]) -> Text:
        line = Text(no_wrap=True, overflow="ellipsis")
        for column, cell in enumerate(row):
            line.append(cell).append(" " * (self._widths[column] - cell.cell_len + 2))
        line.rstrip()
        return line

    def _cells(self, view: JobView) -> list[Text]:
        ref, progress, style = view.job.ref, view.progress, PHASE_STYLES.get(view.phase, "")
        return [
            *[Text(ref.namespace)] * self.namespaces,
            Text(ref.name),
            Text(ref.kind),
            Text(view.phase, style),
            Text(f"{_count(view.ready)}/{_count(view.size)}"),
            Text(str(view.restarts), "yellow" if view.restarts else ""),
            Text(_count(view.gpus)),
            self._progress(progress.percent, style),
            Text("-" if progress.seconds_left is None else brief_duration(progress.seconds_left)),
            Text(brief_duration(view.seconds_since(ref.created_at))),
            Text(one_line(view.reason) or "-", style if view.reason else ""),
            *[Text(one_line(view.message))] * self.wide,
        ]

    def _progress(self, percent: int | None, style: str) -> Text:
        if percent is None or not self.bars:
            return Text("-" if percent is None else f"{percent}%")
        done = percent * _BAR_WIDTH // 100
        return Text.assemble(("━" * done, style), ("─" * (_BAR_WIDTH - done), "dim"), f" {percent}%")


def _count(number: int | None) -> str:
    return "?" if number is None else str(number)
