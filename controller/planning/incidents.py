"""Storing what went wrong and what we did about it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.ledger import Cause, Failure, Incident, Ledger
from shunter.controller.api.state import JobState, TerminalCondition
from shunter.controller.planning.first_cause import Casualty, other_candidates, summarize
from shunter.controller.planning.snapshot import Snapshot

INCIDENTS_KEPT = 5
NODES_REMEMBERED = 16
# A victim that dies this soon after an incident is taken to have died of it.
_AFTERMATH_SECONDS = 120


def incident_of(snapshot: Snapshot, ledger: Ledger, cause: Sequence[Casualty] | Failure, response: str) -> Incident:
    first, candidates = (cause, ()) if isinstance(cause, Failure) else (cause[0].failure, other_candidates(cause))
    if first.lost_connection and ledger.incidents:
        last = ledger.incidents[-1]
        same_attempt = last.attempt == ledger.attempt
        if (
            same_attempt
            and not last.first.lost_connection
            and snapshot.seconds_since(last.ended_at) < _AFTERMATH_SECONDS
        ):
            aftermath = f"pod {first.pod} lost its connection and exited with code {first.exit_code}"
            summary = f"{summarize(last.first)}. Then {aftermath}"
            return replace(last, summary=summary, ended_at=snapshot.now, response=response, policy="")
    return Incident(
        first=first,
        summary=summarize(first, candidates),
        candidates=candidates,
        attempt=ledger.attempt,
        started_at=ledger.attempt_started_at,
        ended_at=snapshot.now,
        response=response,
    )


def with_incident(ledger: Ledger, incident: Incident, restarts: Iterable[Cause] = ()) -> Ledger:
    earlier = [replace(old, first=replace(old.first, log="")) for old in ledger.incidents[1 - INCIDENTS_KEPT :]]
    first, faults = incident.first, dict(ledger.node_faults)
    repeated = any(old.first == replace(first, log="") for old in earlier)
    if first.node and not (first.lost_connection or repeated):
        faults[first.node] = faults.get(first.node, 0) + 1
        if len(faults) > NODES_REMEMBERED:
            del faults[min(faults.keys() - {first.node}, key=lambda node: (faults[node], node))]
    return replace(
        ledger,
        incidents=(*earlier, incident),
        restarts=dict(Counter(ledger.restarts) + Counter(restarts)),
        node_faults=faults,
        unexplained_since=None,
    )


def fail_job(
    snapshot: Snapshot,
    state: JobState,
    reason: str,
    message: str,
    *,
    cause: Sequence[Casualty] | Failure = (),
    groups: Iterable[str] = (),
    stop_pods: bool = False,
) -> JobState:
    ledger = replace(state.ledger, stop_pods=stop_pods)
    if cause:
        incident = incident_of(snapshot, ledger, cause, "Failed the job")
        ledger = with_incident(ledger, incident)
        message = f"{message}. {incident.summary}"
    terminal = TerminalCondition(
        succeeded=False, reason=reason, message=message, at=snapshot.now, failed_groups=frozenset(groups)
    )
    return evolve(state, ledger=ledger, terminal=terminal)
