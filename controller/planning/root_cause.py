"""Which of several failed pods brought the others down, and how to say so."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from shunter.controller.api.ledger import Cause, Failure, Incident, Ledger
from shunter.controller.api.options import FailureLog
from shunter.controller.planning.failures import (
    FailedReplica,
    describe_failure,
    failed_replica,
    first_crash,
    time_key,
    was_aborted,
    was_killed,
    witness_of,
)
from shunter.controller.planning.log_tail import was_cut_short
from shunter.controller.planning.replicas import Replica
from shunter.controller.planning.snapshot import ReadPodLog, Snapshot

MAX_CANDIDATES = 8
LOGS_READ_FIRST = 64
MAX_LOGS_READ = 1024
AFTERMATH_SECONDS = 120
"""For how long after one pod's failure we expect its peers to fall too."""
_KUBELET_RESOLUTION_SECONDS = 1
_AGENT_RESOLUTION_SECONDS = 0.05
"""An agent's report is timed by its arrival, so this allows for the network."""

RootCause = Sequence[FailedReplica] | Failure
"""Failed replicas, the likeliest cause first; or a failure that no one replica stands for, such as a hang."""


def logs_to_read(snapshot: Snapshot, failed: Iterable[Replica]) -> list[ReadPodLog]:
    """Ask for the logs whose error may lie above the part that the kubelet kept.

    Peers that lose a connection all end alike, so the pods that ended differently come first. The logs of a large job's
    other pods are read only if those first ones show no cause, or show one that came later.
    """
    if snapshot.options.failure_log is not FailureLog.FETCH:
        return []
    failed, unread = list(failed), {}
    for replica in failed:
        pod = replica.pod
        crash = first_crash(pod, replica.group, snapshot.job.settings.sidecars) if pod else None
        if pod and crash and was_cut_short(crash.exit.message) and not witness_of(replica, crash):
            read = ReadPodLog(pod.name, pod.uid, crash.container)
            unread[read] = describe_failure(pod, replica.group, replica.index, crash)
    alike = Counter(map(_manner_of_exit, unread.values()))
    reads = sorted(unread, key=lambda read: (alike[_manner_of_exit(unread[read])], _blame_order(unread[read])))

    first, rest = reads[:LOGS_READ_FIRST], reads[LOGS_READ_FIRST:MAX_LOGS_READ]
    cause_at = -math.inf
    if rest and all(read in snapshot.live_results for read in first):
        failures = (failed_replica(snapshot, each).failure for each in failed)
        cause_at = min((time_key(each.at) for each in failures if _shows_own_fault(each)), default=math.inf)
    # A result is kept only for as long as a plan asks for it.
    return first + [read for read in rest if read in snapshot.live_results or time_key(unread[read].at) < cause_at]


def _manner_of_exit(failure: Failure) -> tuple[object, ...]:
    return failure.exit_code, failure.signal, failure.reason, failure.lost_connection, failure.log_unread


def _shows_own_fault(failure: Failure) -> bool:
    return not failure.lost_connection and (failure.is_disruption or was_killed(failure) or bool(failure.message))


def may_be_aftermath(failure: Failure) -> bool:
    """Whether the pod looks as if a peer's failure had brought it down."""
    return failure.lost_connection or (failure.log_unread and was_aborted(failure))


def _blame_order(failure: Failure, *, fault_known: bool = False) -> tuple[object, ...]:
    """A pod that loses its connection may exit sooner than the peer whose failure broke it.

    So what the logs say counts for more than when the pods ended. A log that was not read neither accuses its pod nor
    clears it: that pod only yields to one that is known to be at fault, if `fault_known` says that there is one.
    """
    return (
        failure.lost_connection,
        may_be_aftermath(failure),
        failure.log_unread and fault_known,
        time_key(failure.at),
        not failure.is_disruption,
        not was_killed(failure),
        not failure.message,
        was_aborted(failure),
        failure.rank or 0,
    )


def sort_by_root_cause(failed: Iterable[FailedReplica]) -> list[FailedReplica]:
    """Put the likeliest cause first."""
    failed = list(failed)
    fault_known = any(_shows_own_fault(each.failure) for each in failed)
    return sorted(failed, key=lambda each: _blame_order(each.failure, fault_known=fault_known))


def latest_crashes(crashes: Sequence[Failure]) -> list[Failure]:
    """Of containers that the kubelet has restarted, return those that fell in the latest trouble, its cause first.

    Each pod shows its last crash for as long as it lives, so some may be days old.
    """
    since = max((time_key(each.at) for each in crashes), default=0) - AFTERMATH_SECONDS
    latest = [each for each in crashes if time_key(each.at) >= since]
    return sorted(latest, key=partial(_blame_order, fault_known=any(map(_shows_own_fault, latest))))


def _other_candidates(ordered: Sequence[FailedReplica]) -> tuple[str, ...]:
    """Name the pods that may have failed first instead, since their exits were too close to tell apart."""
    first = ordered[0].failure
    by_agents = all(replica.agent and replica.agent.exit for replica, _ in ordered)
    latest = time_key(first.at) + (_AGENT_RESOLUTION_SECONDS if by_agents else _KUBELET_RESOLUTION_SECONDS)
    evidence = first.lost_connection, first.log_unread
    others = (each for _, each in ordered[1:] if (each.lost_connection, each.log_unread) == evidence)
    return tuple(each.pod for each in others if time_key(each.at) <= latest)[:MAX_CANDIDATES]


def new_incident(snapshot: Snapshot, ledger: Ledger, cause: RootCause, response: str) -> Incident:
    first, candidates = (cause, ()) if isinstance(cause, Failure) else (cause[0].failure, _other_candidates(cause))
    last = ledger.incidents[-1] if ledger.incidents else None
    # A pod that loses its connection soon after another's failure was recorded is put down to that failure.
    if (
        first.lost_connection
        and last
        and last.attempt == ledger.attempt
        and not last.first.lost_connection
        and snapshot.seconds_since(last.ended_at) < AFTERMATH_SECONDS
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


def summarize(failure: Failure, candidates: Sequence[str] = ()) -> str:
    if not failure.pod:
        return failure.message
    # The message of a hang names the rank of the very process, which differs where a pod has several.
    ranked = failure.rank is not None and failure.cause is not Cause.HANG
    place = [f"rank {failure.rank}"] * ranked + [f"node {failure.node}"] * bool(failure.node)
    subject = f"Pod {failure.pod} ({', '.join(place)})" if place else f"Pod {failure.pod}"
    notes = ", ".join(filter(None, (failure.reason, failure.signal)))
    ended = f"container {failure.container} exited with code {failure.exit_code}" if failure.container else ""
    match failure.cause:
        case Cause.VANISHED:
            what = "was deleted"
        case Cause.DISRUPTION:
            what = "was disrupted" if failure.reason else "was deleted from outside"
        case Cause.HANG:
            what = "hung"
        case _:
            what = "lost its connection to a peer" if failure.lost_connection else "failed"
    text = f"{subject} {what}" + (f": {ended}" if ended else "") + (f" ({notes})" if notes else "")
    text += f": {failure.message}" if failure.message else ""
    text += ". The part of its log that holds the error was not read" if failure.log_unread else ""
    return text + (f". It may instead have been {', '.join(candidates)} that failed first" if candidates else "")
