"""Selecting one attempt of a job: by its pods' label, by the agent's marks, and from the stored log tails."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shunter.cli.jobs.logs.lines import Line
from shunter.cli.jobs.logs.sources import LogOptions, Source
from shunter.cli.jobs.terminal import CommandError
from shunter.controller.api.agents import AgentMode
from shunter.controller.api.description import ReplicaId
from shunter.controller.api.ledger import Incident
from shunter.controller.api.owned_objects import ATTEMPT_LABEL, Pod
from shunter.controller.api.values import parse_count
from shunter.controller.planning.log_tail import ATTEMPT_MARK
from shunter.controller.view.job import JobView, replica_name


def check_attempt(view: JobView, attempt: int) -> None:
    if view.ledger_error:
        raise CommandError(f"the attempts of {view.found.reference} are unknown: {view.ledger_error}")
    if attempt > (latest := view.state.ledger.attempt):
        known = f"attempts 0 to {latest}" if latest else "only attempt 0"
        raise CommandError(f"{view.found.reference} has no attempt {attempt}; it has {known}")


def attempts_of(view: JobView, pod: Pod) -> range:
    """Return the attempts that may have run in the pod. One that an earlier release created has no label."""
    latest, label = view.state.ledger.attempt, parse_count(pod.labels.get(ATTEMPT_LABEL, ""))
    if pod.agent_mode == AgentMode.IN_PLACE:
        return range(min(label or 0, latest), latest + 1)
    only = latest if label is None else min(label, latest)
    return range(only, only + 1)


def check_marked(view: JobView, pod: Pod, source: Source) -> None:
    """Only the main container has an agent, and so marks."""
    if source.container not in {group.main_container for group in view.job.groups}:
        raise CommandError(
            f"--attempt cannot select from container {source.container}, since pod {pod.name} has restarted in place "
            "and only its main container's log has marks"
        )


class Selection(NamedTuple):
    """One attempt in the log of a pod that has restarted in place. The node may have rotated its start away."""

    attempt: int
    possible: range
    first_mark: int | None

    @property
    def _at_start(self) -> int:
        """The attempt that wrote the lines before the first mark."""
        return self.possible[-1] if self.first_mark is None else max(self.first_mark - 1, self.possible.start)

    @property
    def gap(self) -> str:
        if self.first_mark is not None and self.first_mark <= self.attempt:
            return ""
        lost = "its start may be missing" if self.attempt == self._at_start else "none of it is shown"
        return f"the log has no mark of attempt {self.attempt}, so {lost}"

    def lines(self, log: Iterable[Line]) -> Iterator[Line]:
        current = self._at_start
        for line in log:
            current = current if (mark := _mark(line)) is None else mark
            if current == self.attempt:
                yield line


def first_mark(log: Iterable[Line]) -> int | None:
    return next((mark for mark in map(_mark, log) if mark is not None), None)


def _mark(line: Line) -> int | None:
    found = ATTEMPT_MARK.fullmatch(line.text.decode("latin-1").rstrip())
    return int(found[1]) if found else None


def stored_tails(view: JobView, options: LogOptions, shown: Sequence[Pod]) -> Iterator[tuple[Source, Incident]]:
    """Give the chosen replicas' incidents whose pods are not among those with a log of the attempt."""
    incidents = view.state.ledger.incidents
    for at, incident in enumerate(incidents):
        first = incident.first
        # An incident may take over the last one's cause.
        is_new = at == 0 or first != incidents[at - 1].first
        if incident.attempt != options.attempt or not (first.log and is_new) or first.index is None:
            continue
        replica_id = ReplicaId(first.group, first.index)
        chosen = options.selects(view.job, replica_id) and options.container in (None, first.container)
        if chosen and not any(_failed_in(incident, pod) for pod in shown):
            yield Source((0, 0), replica_name(replica_id), first.container), incident


def _failed_in(incident: Incident, pod: Pod) -> bool:
    """A replacement may have the same name, and a pod's creation is dated only to the second."""
    if pod.name != incident.first.pod or pod.created_at is None:
        return False
    second = incident.ended_at.replace(microsecond=0)
    return pod.created_at < second or (pod.created_at == second and (pod.ended or pod.agent_mode == AgentMode.IN_PLACE))
