"""Why a job is in the state that it is in."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from shunter.cli.jobs import advice
from shunter.cli.jobs.options import Target, program_name
from shunter.cli.jobs.reading import pod_selector
from shunter.cli.jobs.table import brief_duration
from shunter.cli.jobs.view import OPERATOR_PATIENCE_SECONDS, JobView, replica_name
from shunter.controller.api.description import ReplicaId
from shunter.controller.api.ledger import Cause, Failure, Incident, Phase
from shunter.controller.api.state import EndReason
from shunter.controller.api.values import counted
from shunter.controller.api.well_known import queue_of
from shunter.controller.planning.first_cause import failure_of, summarize
from shunter.controller.planning.outcome import moment_key
from shunter.controller.planning.snapshot import Snapshot


@dataclass(slots=True)
class Explanation:
    view: JobView
    statements: list[str] = field(default_factory=list)
    failure: Failure | None = None
    """The first to fall in the latest trouble."""
    failure_summary: str = ""
    earlier: list[Incident] = field(default_factory=list)
    suggestions: list[str] = field(default_factory=list)

    def add(self, statement: str, *suggestions: str) -> None:
        self.statements.append(statement)
        self.suggestions += suggestions


def explain(view: JobView, target: Target | None) -> Explanation:
    """Without a target, as for a sandbox that is about to go, no command is suggested."""
    told = Explanation(view, earlier=list(view.state.ledger.incidents))
    if view.found.body["metadata"].get("deletionTimestamp"):
        told.add("It is being deleted.")
    _find_failure(told)
    if view.state.terminal:
        _explain_ending(told)
    elif view.damage:
        told.add(view.damage, "If the operator is newer than this command, upgrade the command.")
    elif view.state.ledger.phase is None:
        _explain_neglect(told)
    else:
        _explain_work(told)
    if target:
        commands = _commands(told, target)
        told.suggestions = [text.format_map(commands) for text in dict.fromkeys(told.suggestions)]
    else:
        told.suggestions = [text for text in dict.fromkeys(told.suggestions) if "{" not in text]
    return told


def _find_failure(told: Explanation) -> None:
    view = told.view
    if view.phase == Phase.SUCCEEDED:
        return
    terminal, last = view.state.terminal, told.earlier[-1] if told.earlier else None
    in_place = max(_crashes_in_place(view), key=lambda failure: moment_key(failure.at), default=None)
    if terminal and not (last and last.summary in terminal.message):
        return
    if in_place and not terminal and (last is None or moment_key(in_place.at) > last.ended_at.timestamp()):
        told.failure, told.failure_summary = in_place, summarize(in_place)
    elif last:
        told.earlier.pop()
        told.failure = last.first
        told.failure_summary = last.summary if terminal else f"{last.summary}. {last.response}"
    if told.failure and (view.phase in (Phase.FAILED, Phase.RESTARTING) or view.reason.endswith("BackOff")):
        told.suggestions += advice.for_failure(told.failure, final=terminal is not None)


def _crashes_in_place(view: JobView) -> Iterator[Failure]:
    """The kubelet restarts these containers by itself, so the operator keeps no record of them."""
    groups = {group.name: group for group in view.job.groups}
    snapshot = Snapshot(job=view.job, state=view.state, now=view.now)
    for pod in view.pods or ():
        replica_id = view.job.locate(pod.labels)
        if replica_id and replica_id.group in groups and pod.restart_policy != "Never" and not pod.terminating:
            failure = failure_of(snapshot, groups[replica_id.group], replica_id.position, pod, restarted=True)
            if failure.cause is Cause.CRASH and failure.exit_code:
                yield failure


def _explain_ending(told: Explanation) -> None:
    view, terminal = told.view, told.view.state.terminal
    assert terminal
    if terminal.succeeded:
        took = brief_duration(max(view.seconds_since(view.state.started_at) - view.seconds_since(terminal.at), 0))
        told.add(f"It took {took}." if view.state.started_at else terminal.message)
    else:
        statement = terminal.message.removesuffix(told.failure_summary).strip() or terminal.reason
        told.add(statement, *advice.for_ending(terminal, told.failure_summary))
    # Workers often outlive their leader by a moment.
    settled = view.seconds_since(terminal.at) >= OPERATOR_PATIENCE_SECONDS
    if settled and (alive := sum(not (pod.ended or pod.terminating) for pod in view.pods or ())):
        told.add(f"It still holds the resources of {counted(alive, 'pod')}.", advice.STOP_LEFTOVERS)


def _explain_neglect(told: Explanation) -> None:
    view = told.view
    age = view.seconds_since(view.job.ref.created_at)
    if not view.found.kind.is_ours(view.found.body):
        told.add("Its managedBy hands it to another controller.", "Ask that controller, such as MultiKueue.")
    elif view.found.body.get("status"):
        told.add("Its status was written by another operator; Shunter has not taken it over.", advice.NO_OPERATOR)
    elif age < OPERATOR_PATIENCE_SECONDS:
        told.add("It was just created, and the operator has not written its status yet.", "Wait for it: {wait}")
    else:
        told.add(f"No operator has touched it in {brief_duration(age)}.", advice.NO_OPERATOR)
    for problem in view.job.problems[:3]:
        told.add(f"It is invalid: {problem}")


def _explain_work(told: Explanation) -> None:
    view, ledger = told.view, told.view.state.ledger
    if view.state.suspended and not view.job.suspend:
        told.add("It has been resumed, and the operator has not acted on that yet.", advice.NO_OPERATOR)
    elif view.state.suspended and (queue := queue_of(view.found.body)):
        told.add(f"It waits for Kueue to admit it from queue {queue}.", "See what it lacks: {workloads}")
    elif view.state.suspended:
        told.add("It has no pods until it is resumed.", "Resume it: {resume}")
    elif ledger.waiting:
        told.add(ledger.waiting.message, *advice.for_waiting(ledger.waiting))
    elif view.phase != Phase.RUNNING:
        told.add("Its pods are starting. A large image can take minutes to pull.", "Watch them: {describe_pods}")
    if view.phase == Phase.RUNNING:
        ready = "" if view.ready is None else f"{view.ready} of {counted(view.size or 0, 'pod')} ready, "
        told.add(f"{ready}{counted(view.restarts, 'restart')}.")
    if progress := describe_progress(view):
        told.add(f"{progress}; reported {brief_duration(view.seconds_since(view.progress.reported_at))} ago.")
    for problem in ledger.problems:
        told.add(f"An invalid setting is being ignored: {problem}", advice.WAITING[EndReason.INVALID])


def describe_progress(view: JobView) -> str:
    percent, left, metrics, _ = view.progress
    parts = [f"{percent}% done"] * (percent is not None)
    parts += [] if left is None else [f"{brief_duration(left)} left"]
    return ", ".join(parts + [f"{name} {value}" for name, value in list(metrics.items())[:4]])


def _commands(told: Explanation, target: Target) -> dict[str, str]:
    found, failure, program = told.view.found, told.failure, program_name()
    replica = []
    if failure and failure.index is not None:
        replica = ["--replica", replica_name(ReplicaId(failure.group, failure.index))]
        mains = {group.main_container for group in told.view.job.groups}
        replica += ["-c", failure.container] if failure.container and failure.container not in mains else []
    return {
        "program": program,
        "logs": target.command_line(program, "logs", found.reference),
        "replica_logs": target.command_line(program, "logs", found.reference, *replica),
        "previous_logs": target.command_line(program, "logs", found.reference, *replica, "--previous"),
        "follow": target.command_line(program, "logs", found.reference, "-f"),
        "wait": target.command_line(program, "wait", found.reference),
        "resume": target.command_line(program, "resume", found.reference),
        "describe_pods": target.command_line("kubectl", "describe", "pods", "-l", pod_selector(found.kind, found.name)),
        "quota": target.command_line("kubectl", "describe", "resourcequota"),
        "claims": target.command_line("kubectl", "get", "pvc"),
        "workloads": target.command_line("kubectl", "describe", "workloads"),
    }
