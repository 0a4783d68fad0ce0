"""An explanation, for people and for programs."""

from collections.abc import Iterator, Mapping

import msgspec
from rich.console import Console
from rich.text import Text

from shunter.cli.jobs.table import PHASE_STYLES
from shunter.cli.jobs.target import Target, program_name
from shunter.cli.jobs.terminal import Paragraph, heading, print_paragraphs
from shunter.controller.api.description import ReplicaId
from shunter.controller.api.ledger import Incident, Ledger, Phase
from shunter.controller.api.values import JsonObject, shorten
from shunter.controller.planning.log_tail import one_line, plain_lines
from shunter.controller.view.costs import describe_incident_cost, fault_cost
from shunter.controller.view.explanation import Explanation, stack_heading
from shunter.controller.view.job import JobView, brief_duration, replica_name
from shunter.controller.view.reader import pod_selector
from shunter.controller.view.settings import setting_notes, settings_in_force

LOG_LINES = 12
_MAX_EARLIER = 200
_MAX_SETTING = 60
_JUST_NOW_SECONDS = 5


def as_data(explanation: Explanation, target: Target) -> JsonObject:
    ledger = explanation.view.state.ledger
    settings = settings_in_force(ledger).items()
    data = {
        "explanation": explanation.statements,
        "failure": explanation.failure,
        "cost": explanation.cost.as_data() if explanation.cost else None,
        "incidents": [
            msgspec.to_builtins(incident) | {"cost": cost.as_data() if cost else None}
            for incident, cost in ((each, fault_cost(explanation.view, each.ended_at)) for each in ledger.incidents)
        ],
        "pendingStop": ledger.pending_stop,
        "nonFiniteLoss": ledger.non_finite_loss or None,
        "settings": {
            name: {"value": each.text, "source": each.source, "profile": each.profile or None}
            for name, each in settings
        },
        "settingNotes": list(setting_notes(ledger)),
        "suggestions": explanation.suggestions_with(suggested_commands(explanation, target)),
    }
    return explanation.view.as_data() | dict(msgspec.json.decode(msgspec.json.encode(data)))


def print_explanation(explanation: Explanation, target: Target | None, screen: Console) -> None:
    """Without a target, no command is suggested."""
    print_paragraphs(_paragraphs(explanation, suggested_commands(explanation, target) if target else None), screen)


def headline(view: JobView) -> Text:
    terminal = view.state.terminal
    age = view.seconds_since(terminal.at) if terminal else 0
    when = f" {brief_duration(age)} ago" if age >= _JUST_NOW_SECONDS else ""
    state = (str(view.shown_state), f"bold {PHASE_STYLES.get(view.shown_state, '')}")
    reason = f" ({one_line(view.reason)})" if view.reason else ""
    return Text.assemble((view.found.reference, "bold"), ": ", state, when, reason)


def _paragraphs(explanation: Explanation, commands: Mapping[str, str] | None) -> Iterator[Paragraph]:
    view, suggestions = explanation.view, explanation.suggestions_with(commands)
    yield "", headline(view)
    yield from (("  ", Text(one_line(statement))) for statement in explanation.statements)

    if failure := explanation.failure:
        ago = f", {brief_duration(view.seconds_since(failure.at))} ago" if failure.at else ""
        yield from heading("First failure" if view.phase == Phase.FAILED else f"Latest failure{ago}")
        yield "  ", Text(one_line(explanation.failure_summary))
        if explanation.incident and explanation.incident.checkpoint:
            yield "  ", Text(one_line(f"{explanation.incident.checkpoint}."))
        if cost := explanation.describe_cost():
            yield "  ", Text(cost)
        yield from (("  | ", Text(line, no_wrap=True)) for line in plain_lines(failure.log)[-LOG_LINES:])
    if explanation.incident:
        yield from _stacks(explanation.incident)
    yield from _earlier(explanation, commands)
    yield from _settings(view.state.ledger)
    if suggestions:
        yield from heading("Try")
    for suggestion in suggestions:
        yield "  - ", Text(one_line(suggestion), no_wrap=True)


def _earlier(explanation: Explanation, commands: Mapping[str, str] | None) -> Iterator[Paragraph]:
    view = explanation.view
    if explanation.earlier:
        yield from heading("Earlier")
    for incident in reversed(explanation.earlier):
        when = f"{brief_duration(view.seconds_since(incident.ended_at))} ago, in attempt {incident.attempt}"
        sentences = filter(None, (shorten(incident.summary, _MAX_EARLIER), incident.checkpoint, incident.response))
        yield "  - ", Text(one_line(f"{when}: {'. '.join(sentences)}."))
        if cost := describe_incident_cost(view, incident):
            yield "    ", Text(cost)
    if commands and (logged := [each.attempt for each in explanation.earlier if each.first.log]):
        yield "  ", Text(one_line(f"Read an attempt's log: {commands['logs']} --attempt {logged[-1]}"), no_wrap=True)
    if commands and explanation.earlier and view.usage:
        yield "  ", Text(one_line(f"See the whole timeline: {commands['report']}"), no_wrap=True)


def _stacks(incident: Incident) -> Iterator[Paragraph]:
    if incident.stacks:
        yield from heading("Stacks, innermost call first")
    for stack in incident.stacks:
        yield "  ", Text(one_line(stack_heading(stack)))
        yield from (("  | ", Text(one_line(frame), no_wrap=True)) for frame in stack.frames)


def _settings(ledger: Ledger) -> Iterator[Paragraph]:
    settings, notes = settings_in_force(ledger), list(setting_notes(ledger))
    if settings or notes:
        yield from heading("Settings")
    lines = {name: one_line(f"{name}: {shorten(each.text, _MAX_SETTING)}") for name, each in settings.items()}
    width = max(map(len, lines.values()), default=0)
    for name, line in lines.items():
        yield (
            "  ",
            Text.assemble(line.ljust(width), "  ", (one_line(f"({settings[name].origin})"), "dim"), no_wrap=True),
        )
    yield from (("  - ", Text(one_line(note))) for note in notes)


def suggested_commands(explanation: Explanation, target: Target) -> dict[str, str]:
    found, failure, program = explanation.view.found, explanation.failure, program_name()
    replica = []
    if failure and failure.index is not None:
        replica = ["--replica", replica_name(ReplicaId(failure.group, failure.index))]
        mains = {group.main_container for group in explanation.view.job.groups}
        replica += ["-c", failure.container] if failure.container and failure.container not in mains else []
    source = found.kind.runtime_source(found.body)
    return {
        "program": program,
        "logs": target.command_line(program, "logs", found.reference),
        "replica_logs": target.command_line(program, "logs", found.reference, *replica),
        "previous_logs": target.command_line(program, "logs", found.reference, *replica, "--previous"),
        "follow": target.command_line(program, "logs", found.reference, "-f"),
        "report": target.command_line(program, "report", found.reference),
        "wait": target.command_line(program, "wait", found.reference),
        "restart": target.command_line(program, "restart", found.reference),
        "resume": target.command_line(program, "resume", found.reference),
        "describe_pods": target.command_line("kubectl", "describe", "pods", "-l", pod_selector(found.kind, found.name)),
        "delete": target.command_line(program, "delete", found.reference),
        "replace": target.command_line(program, "submit", "--replace", "FILE"),
        "runtimes": target.command_line("kubectl", "get", source.live.resource.plural) if source else "",
        "quota": target.command_line("kubectl", "describe", "resourcequota"),
        "claims": target.command_line("kubectl", "get", "pvc"),
        "workloads": target.command_line("kubectl", "describe", "workloads"),
    }
