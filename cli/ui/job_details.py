"""The suggestions, incidents and ranks of a job, as its page lists them."""

from datetime import datetime
from string import ascii_uppercase
from typing import NamedTuple

from shunter.cli.jobs.explaining import suggested_commands
from shunter.cli.jobs.target import Target
from shunter.controller.api.description import ReplicaId
from shunter.controller.api.ledger import Incident
from shunter.controller.api.owned_objects import Pod
from shunter.controller.planning.pod_status import restart_count
from shunter.controller.view.costs import FaultCost, fault_cost
from shunter.controller.view.explanation import Explanation
from shunter.controller.view.job import JobView, replica_name
from shunter.controller.view.job_report import JobReport

MAX_RANKS = 256


def suggestions_of(explanation: Explanation, target: Target | None) -> list[list[str]]:
    """Each is cut into parts, of which every second one is a command."""
    commands = suggested_commands(explanation, target) if target else {}
    # The program's name is only the start of a command, whose end we do not know.
    marked = {name: text if name == "program" else f"\0{text}\0" for name, text in commands.items()}
    return [suggestion.split("\0") for suggestion in explanation.suggestions_with(marked)]


class Fault(NamedTuple):
    at: datetime
    cause: str
    summary: str
    attempt: int
    cost: FaultCost | None
    incident: Incident | None
    """The timeline remembers more faults than the ledger keeps incidents."""


def faults_of(report: JobReport) -> dict[str, Fault]:
    """Return them oldest first, by the letter that marks each on the bar. A number would pass for an attempt's."""
    incidents = report.view.state.ledger.incidents
    faults = [
        Fault(each.ended_at, each.first.cause, each.summary, each.attempt, fault_cost(report.view, each.ended_at), each)
        for each in incidents
    ]
    for attempt, cost in report.timeline:
        if (end := attempt.end) and end.is_fault and all(each.ended_at != end.at for each in incidents):
            faults.append(Fault(end.at, end.reason, end.message, attempt.number, cost, None))
    faults.sort(key=lambda fault: fault.at)
    return dict(zip(ascii_uppercase, faults[-len(ascii_uppercase) :], strict=False))


class Rank(NamedTuple):
    replica: str
    number: int | None
    pod: Pod
    restarts: int

    @property
    def status(self) -> str:
        """Much as `kubectl get pods` words it."""
        pod = self.pod
        if pod.terminating:
            return "Terminating"
        unscheduled = pod.condition("PodScheduled", "False")
        waits = (each.state.waiting.reason for each in pod.all_containers if each.state.waiting and not pod.ended)
        return pod.reason or (unscheduled.reason if unscheduled else next(waits, "")) or pod.phase

    @property
    def is_well(self) -> bool:
        return self.status in ("Running", "Succeeded")


def ranks_of(view: JobView) -> list[Rank]:
    """Return one for each pod, in the job's order."""
    groups = [group.name for group in view.job.groups]
    placed = sorted(view.placed_pods(), key=lambda each: (groups.index(each[1].name), each[2], each[0].generation))
    return [
        Rank(
            replica_name(ReplicaId(group.name, index)),
            group.rank_of(index),
            pod,
            restart_count(pod, group, view.job.settings.sidecars),
        )
        for pod, group, index in placed
    ]


def ranks_to_show(ranks: list[Rank]) -> list[Rank]:
    """Of a job that is too large to list, those in trouble come first."""
    return ranks if len(ranks) <= MAX_RANKS else sorted(ranks, key=lambda rank: rank.is_well)[:MAX_RANKS]
