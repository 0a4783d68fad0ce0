"""Which of several failed pods fell first, and how to say so."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shunter.controller.api.description import Group
from shunter.controller.api.ledger import Cause, Failure
from shunter.controller.api.options import FailureLog
from shunter.controller.api.owned_objects import Exit, Pod
from shunter.controller.api.values import shorten
from shunter.controller.planning import outcome
from shunter.controller.planning.census import Replica
from shunter.controller.planning.log_tail import plain_text, read_tail, was_cut_short
from shunter.controller.planning.snapshot import Inquiry, Question, Snapshot

MAX_CANDIDATES = 8
MAX_LOGS_FETCHED = 64
_MAX_MESSAGE = 300
_CLOCK_RESOLUTION_SECONDS = 1


class Casualty(NamedTuple):
    replica: Replica
    failure: Failure


def log_inquiries(snapshot: Snapshot, failed: Iterable[Replica]) -> list[Inquiry]:
    """Ask for the logs whose error may lie above the part that the kubelet kept, earliest exits first."""
    if snapshot.options.failure_log is not FailureLog.FETCH:
        return []
    wanted = []
    for replica in failed:
        pod = replica.pod
        crash = outcome.first_crash(pod, replica.group, snapshot.job.settings) if pod else None
        if pod and crash and was_cut_short(crash[1].message):
            wanted.append((outcome.moment_key(crash[1].finished_at), pod.name, pod.uid, crash[0]))
    return [
        Inquiry(Question.POD_LOG, name, uid, container) for _, name, uid, container in sorted(wanted)[:MAX_LOGS_FETCHED]
    ]


def examine(snapshot: Snapshot, replica: Replica, *, restarted: bool = False) -> Casualty:
    group, index = replica.group, replica.index
    if replica.pod:
        return Casualty(replica, failure_of(snapshot, group, index, replica.pod, restarted=restarted))
    vanished = Failure(
        cause=Cause.VANISHED, pod=replica.pod_name, group=group.name, index=index, rank=group.rank_of(index)
    )
    return Casualty(replica, vanished)


def failure_of(snapshot: Snapshot, group: Group, index: int, pod: Pod, *, restarted: bool = False) -> Failure:
    """With `restarted`, also look at exits that the kubelet has retried."""
    container, crash = outcome.first_crash(pod, group, snapshot.job.settings, restarted=restarted) or ("", None)
    failure = Failure(
        cause=outcome.cause_of(pod, crash),
        pod=pod.name,
        group=group.name,
        index=index,
        rank=group.rank_of(index),
        node=pod.node,
        container=container,
    )
    if crash:
        log = snapshot.answers.get(Inquiry(Question.POD_LOG, pod.name, pod.uid, container)) or crash.message
        failure = _with_exit(failure, crash, log, snapshot.options.failure_log)
    if failure.is_disruption:
        target = pod.condition("DisruptionTarget")
        reason, message = (target.reason, target.message) if target else (pod.reason, pod.message)
        return replace(
            failure, reason=reason, message=_line(message), lost_connection=False, at=outcome.disrupted_at(pod)
        )
    return replace(failure, reason=pod.reason, message=_line(pod.message)) if pod.reason else failure


def silent_peer(snapshot: Snapshot, running: Iterable[Replica]) -> Casualty | None:
    """Return a replica whose node has fallen silent. Kubernetes takes minutes to call that a disruption."""
    for replica in running:
        if replica.pod and outcome.is_unreachable(replica.pod):
            failure = examine(snapshot, replica).failure
            message = "its node stopped responding"
            return Casualty(
                replica, replace(failure, cause=Cause.DISRUPTION, reason="NodeLost", message=message, at=None)
            )
    return None


def _with_exit(failure: Failure, crash: Exit, log: str, mode: FailureLog) -> Failure:
    tail = read_tail(log)
    shown = mode is not FailureLog.OFF
    return replace(
        failure,
        exit_code=crash.exit_code,
        signal=outcome.signal_of(crash.exit_code) or outcome.signal_name(tail.signal),
        reason="" if crash.reason == "Error" else crash.reason,
        message=_line(tail.error) if shown else "",
        log=tail.text if shown else "",
        lost_connection=tail.lost_connection and crash.reason != "OOMKilled",
        at=crash.finished_at,
    )


def _line(text: str) -> str:
    return shorten(" ".join(plain_text(text).split()), _MAX_MESSAGE)


def in_order_of_blame(casualties: Iterable[Casualty]) -> list[Casualty]:
    """A peer may exit before the pod that brought it down, so what a log says counts for more than when it ended."""

    def blame(casualty: Casualty) -> tuple[bool, float, bool, bool, bool, int]:
        failure = casualty.failure
        when = outcome.moment_key(failure.at)
        killed = bool(failure.signal or failure.reason)
        return (
            failure.lost_connection,
            when,
            not failure.is_disruption,
            not killed,
            not failure.message,
            failure.rank or 0,
        )

    return sorted(casualties, key=blame)


def other_candidates(ordered: Sequence[Casualty]) -> tuple[str, ...]:
    """Name the pods that exit times cannot rule out."""
    first = ordered[0].failure
    latest = outcome.moment_key(first.at) + _CLOCK_RESOLUTION_SECONDS
    rivals = (
        failure.pod
        for _, failure in ordered[1:]
        if failure.lost_connection == first.lost_connection and outcome.moment_key(failure.at) <= latest
    )
    return tuple(rivals)[:MAX_CANDIDATES]


def summarize(failure: Failure, candidates: Sequence[str] = ()) -> str:
    if not failure.pod:
        return failure.message
    place = [f"rank {failure.rank}"] * (failure.rank is not None) + [f"node {failure.node}"] * bool(failure.node)
    subject = f"Pod {failure.pod} ({', '.join(place)})" if place else f"Pod {failure.pod}"
    notes = ", ".join(filter(None, (failure.reason, failure.signal)))
    ended = f"container {failure.container} exited with code {failure.exit_code}" if failure.container else ""
    match failure.cause:
        case Cause.VANISHED:
            what = "was deleted"
        case Cause.DISRUPTION:
            what = "was disrupted" if failure.reason else "was deleted from outside"
        case _:
            what = "lost its connection to a peer" if failure.lost_connection else "failed"
    text = f"{subject} {what}" + (f": {ended}" if ended else "") + (f" ({notes})" if notes else "")
    text += f": {failure.message}" if failure.message else ""
    return text + (f". It may instead have been {', '.join(candidates)} that failed first" if candidates else "")
