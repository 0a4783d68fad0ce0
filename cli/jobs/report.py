"""An explanation, for people and for programs."""

from collections.abc import Iterator

import msgspec
from rich.console import Console
from rich.text import Text

from shunter.cli.jobs.explanation import Explanation
from shunter.cli.jobs.table import PHASE_STYLES, brief_duration
from shunter.cli.jobs.terminal import one_line
from shunter.controller.api.ledger import Phase
from shunter.controller.api.values import JsonObject, shorten
from shunter.controller.planning.log_tail import plain_text

LOG_LINES = 12
_MAX_EARLIER = 200
_JUST_NOW_SECONDS = 5


def as_data(told: Explanation) -> JsonObject:
    data = {
        "explanation": told.statements,
        "failure": told.failure,
        "incidents": told.view.state.ledger.incidents,
        "suggestions": told.suggestions,
    }
    return told.view.as_data() | dict(msgspec.json.decode(msgspec.json.encode(data)))


def print_explanation(told: Explanation, screen: Console) -> None:
    for indent, text in _paragraphs(told):
        # A command to copy must stay on one line, as must everything in a pipe.
        fits = not screen.is_terminal or text.no_wrap
        for number, line in enumerate([text] if fits else text.wrap(screen, max(screen.width - len(indent), 20))):
            line.rstrip()
            screen.print(Text.assemble((" " * len(indent) if number else indent, "dim"), line))


def _paragraphs(told: Explanation) -> Iterator[tuple[str, Text]]:
    view = told.view

    def heading(title: str) -> list[tuple[str, Text]]:
        return [("", Text()), ("", Text(title, "bold"))]

    terminal = view.state.terminal
    age = view.seconds_since(terminal.at) if terminal else 0
    when = f" {brief_duration(age)} ago" if age >= _JUST_NOW_SECONDS else ""
    phase = (str(view.phase), f"bold {PHASE_STYLES.get(view.phase, '')}")
    reason = f" ({one_line(view.reason)})" if view.reason else ""
    yield "", Text.assemble((view.found.reference, "bold"), ": ", phase, when, reason)
    yield from (("  ", Text(one_line(statement))) for statement in told.statements)

    if failure := told.failure:
        ago = f", {brief_duration(view.seconds_since(failure.at))} ago" if failure.at else ""
        yield from heading("First failure" if view.phase == Phase.FAILED else f"Latest failure{ago}")
        yield "  ", Text(one_line(told.failure_summary))
        yield from (("  | ", Text(line, no_wrap=True)) for line in plain_text(failure.log).splitlines()[-LOG_LINES:])
    if told.earlier:
        yield from heading("Earlier")
    for incident in reversed(told.earlier):
        ago = f"{brief_duration(view.seconds_since(incident.ended_at))} ago: "
        yield "  - ", Text(one_line(f"{ago}{shorten(incident.summary, _MAX_EARLIER)}. {incident.response}."))
    if told.suggestions:
        yield from heading("Try")
    for suggestion in told.suggestions:
        yield "  - ", Text(one_line(suggestion), no_wrap=True)
