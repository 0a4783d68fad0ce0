"""Which log a job's page shows, and which others the reader may choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shunter.cli.jobs.logs.attempts import attempts_of, stored_tails
from shunter.cli.jobs.logs.sources import LogOptions, container_of, has_log
from shunter.cli.ui.job_details import Rank, ranks_to_show
from shunter.cli.ui.log_tails import MAX_LINES, LogTails, WantedLog
from shunter.controller.api.description import ReplicaId
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.values import parse_count, shorten
from shunter.controller.view.job import JobView, replica_name

MAX_ATTEMPTS = 50


@dataclass(slots=True, kw_only=True)
class LogPanel:
    """What the address asks for may have gone since. That gets a note, so that the rest of the page stays."""

    attempts: Sequence[int]
    attempt: int | None
    """None follows the job from one attempt to the next."""
    replicas: Sequence[str]
    replica: str
    containers: Sequence[str] = ()
    container: str = ""
    has_previous: bool = False
    previous: bool = False
    lines: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)


async def log_panel(view: JobView, ranks: list[Rank], query: Mapping[str, str], tails: LogTails) -> LogPanel:
    latest, asked = view.state.ledger.attempt, parse_count(query.get("attempt"))
    attempt = latest if asked is None else asked
    replica = shorten(query.get("replica", ""), 100) or _replica_of_interest(view, ranks, attempt)
    panel = LogPanel(
        attempts=sorted({attempt, *range(max(latest - MAX_ATTEMPTS + 1, 0), latest + 1)}, reverse=True),
        attempt=asked,
        replicas=list(dict.fromkeys(filter(None, [*(rank.replica for rank in ranks_to_show(ranks)), replica]))),
        replica=replica,
    )
    pods = [rank.pod for rank in ranks if rank.replica == replica and attempt in attempts_of(view, rank.pod)]
    if pods:
        await _read_pod(panel, view, pods[-1], attempt, query, tails)
    if not panel.lines:
        _read_status(panel, view, attempt)
    if not (panel.lines or panel.notes):
        lack = "You may not list pods" if view.pods is None else f"No pod has a log of attempt {attempt}"
        panel.notes.append(f"{lack}, and the job's status keeps none.")
    return panel


def _replica_of_interest(view: JobView, ranks: list[Rank], attempt: int) -> str:
    """The one that failed in the attempt, or else the first."""
    for incident in reversed(view.state.ledger.incidents):
        if incident.attempt == attempt and incident.first.index is not None:
            return replica_name(ReplicaId(incident.first.group, incident.first.index))
    return ranks[0].replica if ranks else ""


async def _read_pod(
    panel: LogPanel, view: JobView, pod: Pod, attempt: int, query: Mapping[str, str], tails: LogTails
) -> None:
    panel.containers = [each.name for each in pod.all_containers]
    main = next((source.container for source in LogOptions().sources(view.job, pod)), "")
    panel.container = asked if (asked := query.get("container", "")) in panel.containers else main
    container = container_of(pod, panel.container)
    if not (container and has_log(container)):
        panel.notes.append(f"Container {panel.container} of {pod.name} has not started.")
        return
    panel.has_previous = container.last_state.terminated is not None
    panel.previous = panel.has_previous and "previous" in query
    possible = attempts_of(view, pod)
    if panel.container != main and len(possible) > 1:
        panel.notes.append("Only the main container's log marks the attempts, so this one may hold several.")
        possible = range(attempt, attempt + 1)
    tail = await tails.get(WantedLog(pod, panel.container, panel.previous, attempt, possible))
    panel.lines = tail.lines or ()
    if tail.note or not tail.lines:
        panel.notes.append(tail.note or ("Reading the log…" if tail.lines is None else "It has printed nothing."))
    if len(panel.lines) == MAX_LINES:
        panel.notes.append(f"These are the last {MAX_LINES} lines. The command shunter logs prints them all.")


def _read_status(panel: LogPanel, view: JobView, attempt: int) -> None:
    stored = list(stored_tails(view, LogOptions(attempt=attempt), shown=()))
    if firsts := [each.first for source, each in stored if source.label == panel.replica or not panel.containers]:
        panel.lines = firsts[-1].log.split("\n")
        panel.notes.append(f"This is the end of the log of {firsts[-1].pod}, as the job's status keeps it.")
