"""Why a job is in the state that it is in."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shunter.controller.api.ledger import Cause, Failure, Incident, PendingStop, Phase, Stack, StopReason
from shunter.controller.api.state import EndReason, TerminalCondition
from shunter.controller.api.values import counted
from shunter.controller.api.well_known import queue_of
from shunter.controller.planning.checkpoints import uncaught_message
from shunter.controller.planning.edits import outdated_message
from shunter.controller.planning.failures import describe_failure, first_crash, time_key
from shunter.controller.planning.root_cause import AFTERMATH_SECONDS, latest_crashes, may_be_aftermath, summarize
from shunter.controller.view import advice
from shunter.controller.view.costs import FaultCost, describe_incident_cost, fault_cost
from shunter.controller.view.job import OPERATOR_PATIENCE_SECONDS, JobView, brief_duration

_Statement = tuple[str, *tuple[str, ...]]
"""A sentence about the job, and then what to try about it."""


class Explanation(NamedTuple):
    view: JobView
    statements: list[str]
    failure: Failure | None
    """The root cause of the latest trouble."""
    failure_summary: str
    earlier: tuple[Incident, ...]
    suggestions: list[str]
    """Words in braces stand for commands, which `suggestions_with` fills in."""

    @property
    def incident(self) -> Incident | None:
        """The record of `failure`. There is none of a container that the kubelet restarted."""
        incidents = self.view.state.ledger.incidents
        return incidents[-1] if len(incidents) > len(self.earlier) else None

    @property
    def cost(self) -> FaultCost | None:
        """What `failure` cost. A restart by the kubelet is only on the timeline, where it is the last fault."""
        if self.incident:
            return fault_cost(self.view, self.incident.ended_at)
        fault = self.view.usage.last_fault if self.failure and self.view.usage else None
        is_own = fault and all(each.ended_at != fault.at for each in self.earlier)
        return fault_cost(self.view, fault.at) if fault and is_own else None

    def describe_cost(self) -> str:
        if self.incident:
            return describe_incident_cost(self.view, self.incident)
        return f"{self.cost.describe()}." if self.cost else ""

    def suggestions_with(self, commands: Mapping[str, str] | None) -> list[str]:
        """Without commands, as for a sandbox that is about to go, a suggestion that needs one is left out."""
        return [text.format_map(commands or {}) for text in self.suggestions if commands or "{" not in text]


def explain(view: JobView) -> Explanation:
    failure, summary, earlier = _latest_failure(view)
    said: list[_Statement] = [("It is being deleted.",)] if view.found.body["metadata"].get("deletionTimestamp") else []
    if terminal := view.state.terminal:
        said += _explain_end(view, terminal, failure, summary)
    elif view.ledger_error:
        said.append((view.ledger_error, "If the operator is newer than this command, upgrade the command."))
    else:
        said += _explain_unmanaged(view) if view.state.ledger.phase is None else _explain_managed(view)
    if loss := view.state.ledger.non_finite_loss:
        said.append((f"Its {loss}.", advice.NON_FINITE_LOSS))

    troubled = view.phase in (Phase.FAILED, Phase.RESTARTING) or view.reason.endswith("BackOff") or view.crash_looping
    suggestions = list(advice.for_failure(view, failure)) if failure and troubled else []
    suggestions += [suggestion for statement in said for suggestion in statement[1:]]
    return Explanation(view, [each[0] for each in said], failure, summary, earlier, list(dict.fromkeys(suggestions)))


def stack_heading(stack: Stack) -> str:
    several = any(mark in stack.ranks for mark in ",-")
    who = f"{'Ranks' if several else 'Rank'} {stack.ranks}" if stack.ranks[:1].isdigit() else stack.ranks
    return f"{who}: {stack.note}" if stack.note else who


def _latest_failure(view: JobView) -> tuple[Failure | None, str, tuple[Incident, ...]]:
    """Return the failure that bears on the job's state, its summary, and the incidents before it."""
    terminal, ledger = view.state.terminal, view.state.ledger
    last = ledger.incidents[-1] if ledger.incidents else None
    crash = None if terminal else next(iter(latest_crashes(list(_container_restarts(view)))), None)
    # A container that lost its connection soon after a pod failed is part of that incident.
    margin = AFTERMATH_SECONDS if crash and may_be_aftermath(crash) else 0
    if crash and (last is None or time_key(crash.at) > last.ended_at.timestamp() + margin):
        return crash, summarize(crash), ledger.incidents
    if last and (terminal is None or ledger.failed_by_incident):
        return last.first, last.summary if terminal else f"{last.summary}. {last.response}", ledger.incidents[:-1]
    return None, "", ledger.incidents


def _container_restarts(view: JobView) -> Iterator[Failure]:
    """The kubelet restarts these containers by itself, so the operator keeps no record of them."""
    for pod, group, index in view.placed_pods():
        if pod.restart_policy != "Never" and not pod.terminating:
            crash = first_crash(pod, group, view.job.settings.sidecars, restarted=True)
            if crash and (failure := describe_failure(pod, group, index, crash)).cause is Cause.CRASH:
                yield failure


def _explain_end(
    view: JobView, terminal: TerminalCondition, failure: Failure | None, shown_apart: str
) -> Iterator[_Statement]:
    if terminal.succeeded:
        took = brief_duration(max(view.seconds_since(view.state.started_at) - view.seconds_since(terminal.at), 0))
        yield (f"It took {took}." if view.state.started_at else terminal.message,)
    else:
        statement = terminal.message.removesuffix(shown_apart).strip() or terminal.reason
        yield (statement, *advice.for_failed_job(view, failure))
    # Workers often outlive their leader by a moment, which is not worth a remark.
    settled = view.seconds_since(terminal.at) >= OPERATOR_PATIENCE_SECONDS
    if settled and (alive := sum(not (pod.ended or pod.terminating) for pod in view.pods or ())):
        yield (f"It still holds the resources of {counted(alive, 'pod')}.", *advice.for_leftovers(view))


def _explain_unmanaged(view: JobView) -> Iterator[_Statement]:
    age = view.seconds_since(view.job.ref.created_at)
    if not view.found.kind.is_ours(view.found.body):
        yield ("Its managedBy hands it to another controller.", "Ask that controller, such as MultiKueue.")
    elif view.found.body.get("status"):
        yield ("Its status was written by another operator; Shunter has not taken it over.", advice.NO_OPERATOR)
    elif age < OPERATOR_PATIENCE_SECONDS:
        yield ("It was just created, and the operator has not written its status yet.", "Wait for it: {wait}")
    else:
        yield (f"No operator has touched it in {brief_duration(age)}.", advice.NO_OPERATOR)
    for problem in view.job.problems[:3]:
        yield (f"It is invalid: {problem}",)


def _explain_managed(view: JobView) -> Iterator[_Statement]:
    ledger = view.state.ledger
    if view.crash_looping:
        yield ("It keeps failing, with next to no training in between.",)
    if view.state.suspended and not view.job.suspend:
        yield ("It has been resumed, and the operator has not acted on that yet.", advice.NO_OPERATOR)
    elif view.state.suspended and (queue := queue_of(view.found.body)):
        yield (f"It waits for Kueue to admit it from queue {queue}.", "See what it lacks: {workloads}")
    elif view.state.suspended:
        yield ("It has no pods until it is resumed.", "Resume it: {resume}")
    elif ledger.stopping:
        yield (_describe_stop(view, ledger.stopping),)
    elif ledger.waiting:
        yield (ledger.waiting.message, *advice.for_waiting(view, ledger.waiting))
    elif view.phase != Phase.RUNNING:
        yield ("Its pods are starting. A large image can take minutes to pull.", "Watch them: {describe_pods}")
    if ledger.pending_stop and ledger.pending_stop.uncaught:
        warning = uncaught_message(view.job.settings.checkpoint_signal)
        yield (f"{ledger.pending_stop.message}. {warning}.", "Handle that signal in the training code.")
    if view.phase == Phase.RUNNING:
        ready = "" if view.ready is None else f"{view.ready} of {counted(view.size or 0, 'pod')} ready, "
        yield (f"{ready}{counted(view.restarts, 'restart')}.",)
    if progress := describe_progress(view):
        yield (f"{progress}; reported {brief_duration(view.seconds_since(view.progress.reported_at))} ago.",)
    if ledger.outdated_pods:
        yield (f"{outdated_message(ledger.outdated_pods)}, as after a crash.", "Apply the edit now: {restart}")
    for problem in ledger.problems:
        yield (f"An invalid setting is being ignored: {problem}", advice.WAITING[EndReason.INVALID])


def _describe_stop(view: JobView, stop: PendingStop) -> str:
    if stop.reason is StopReason.HANG:
        return f"{stop.message}. The ranks' stacks are being taken before they are stopped."
    left = brief_duration(max(int((stop.until - view.now).total_seconds()), 0))
    if signal := view.job.settings.checkpoint_signal:
        return f"{stop.message}. All ranks were sent {signal}, and have {left} left to save."
    if stop.reason is StopReason.DEADLINE:
        return f"{stop.message}. The job will be stopped within {left}."
    return (
        f"{stop.message}, and has {left} left to do so. The job has no checkpoint-signal, so no rank was told to save."
    )


def describe_progress(view: JobView) -> str:
    percent, left, metrics, _ = view.progress
    parts = [f"{percent}% done"] * (percent is not None)
    parts += [] if left is None else [f"{brief_duration(left)} left"]
    return ", ".join(parts + [f"{name} {value}" for name, value in list(metrics.items())[:4]])
