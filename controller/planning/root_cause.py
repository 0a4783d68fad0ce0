"""Why a pod failed, which of several failed pods brought the others down, and how to say so."""

import signal
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from shunter.controller.api.description import Group
from shunter.controller.api.ledger import Cause, Failure, Incident, Ledger
from shunter.controller.api.options import FailureLog
from shunter.controller.api.owned_objects import Exit, Pod
from shunter.controller.api.values import shorten
from shunter.controller.planning.log_tail import one_line, read_tail, was_cut_short
from shunter.controller.planning.replicas import Replica, disrupted_at, is_unreachable, working_containers
from shunter.controller.planning.snapshot import ReadPodLog, Snapshot

MAX_CANDIDATES = 8
MAX_LOGS_FETCHED = 64
_MAX_MESSAGE = 300
_CLOCK_RESOLUTION_SECONDS = 1
_AFTERMATH_SECONDS = 120
_SIGNAL_EXIT_BASE = 128
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


class Crash(NamedTuple):
    container: str
    exit: Exit


class FailedReplica(NamedTuple):
    replica: Replica
    failure: Failure


RootCause = Sequence[FailedReplica] | Failure
"""Failed replicas, the likeliest cause first; or a failure that no one replica stands for, such as a hang."""


def first_crash(pod: Pod, group: Group, sidecars: Collection[str], *, restarted: bool = False) -> Crash | None:
    """Return the container that failed first. With `restarted`, also look at exits that the kubelet has retried."""
    for containers in (working_containers(pod, group, sidecars), pod.init_containers):
        crashes = [
            Crash(container.name, exit_)
            for container in containers
            if (exit_ := container.state.terminated or (container.last_state.terminated if restarted else None))
            and exit_.exit_code
        ]
        if crashes:
            return min(crashes, key=lambda c: (time_key(c.exit.finished_at), c.container != group.main_container))
    return None


def time_key(moment: datetime | None) -> float:
    """Sorts an unknown time first."""
    return moment.timestamp() if moment else 0.0


def cause_of(pod: Pod, crash: Crash | None) -> Cause:
    told_at = disrupted_at(pod)
    if crash and crash.exit.finished_at and told_at and crash.exit.finished_at < told_at:
        return Cause.CRASH
    # A pod that was deleted before it ran, or by force, leaves no record of how it would have ended.
    if pod.terminating and (pod.phase == "Pending" or not (pod.grace_seconds or pod.ended or crash)):
        return Cause.DISRUPTION if pod.phase != "Pending" and pod.condition("DisruptionTarget") else Cause.VANISHED
    return Cause.DISRUPTION if pod.grace_seconds or pod.condition("DisruptionTarget") else Cause.CRASH


def describe_failure(
    pod: Pod, group: Group, index: int, crash: Crash | None, *, log: str | None = None, show_log: bool = True
) -> Failure:
    """Without a `log`, the crashed container's termination message serves as one."""
    cause, rank = cause_of(pod, crash), group.rank_of(index)
    failure = Failure(cause=cause, pod=pod.name, group=group.name, index=index, rank=rank, node=pod.node)
    if crash:
        exit_, tail = crash.exit, read_tail(log or crash.exit.message)
        failure = replace(
            failure,
            container=crash.container,
            exit_code=exit_.exit_code,
            signal=_SIGNAL_NAMES.get(exit_.exit_code - _SIGNAL_EXIT_BASE) or _SIGNAL_NAMES.get(tail.signal, ""),
            reason="" if exit_.reason == "Error" else exit_.reason,
            message=_brief(tail.error) if show_log else "",
            log=tail.text if show_log else "",
            lost_connection=tail.lost_connection and exit_.reason != "OOMKilled",
            at=exit_.finished_at,
        )
    if failure.is_disruption:
        source = pod.condition("DisruptionTarget") or pod
        return replace(
            failure, reason=source.reason, message=_brief(source.message), lost_connection=False, at=disrupted_at(pod)
        )
    return replace(failure, reason=pod.reason, message=_brief(pod.message)) if pod.reason else failure


def _brief(text: str) -> str:
    return shorten(one_line(text), _MAX_MESSAGE)


def logs_to_read(snapshot: Snapshot, failed: Iterable[Replica]) -> list[ReadPodLog]:
    """Ask for the logs whose error may lie above the part that the kubelet kept, earliest exits first."""
    if snapshot.options.failure_log is not FailureLog.FETCH:
        return []
    wanted = []
    for replica in failed:
        pod = replica.pod
        crash = first_crash(pod, replica.group, snapshot.job.settings.sidecars) if pod else None
        if pod and crash and was_cut_short(crash.exit.message):
            wanted.append((time_key(crash.exit.finished_at), pod.name, pod.uid, crash.container))
    return [ReadPodLog(name, uid, container) for _, name, uid, container in sorted(wanted)[:MAX_LOGS_FETCHED]]


def failed_replica(snapshot: Snapshot, replica: Replica, *, restarted: bool = False) -> FailedReplica:
    group, index, pod = replica.group, replica.index, replica.pod
    if pod is None:
        rank = group.rank_of(index)
        lost = Failure(cause=Cause.VANISHED, pod=replica.pod_name, group=group.name, index=index, rank=rank)
        return FailedReplica(replica, lost)
    crash = first_crash(pod, group, snapshot.job.settings.sidecars, restarted=restarted)
    log = snapshot.result_of(ReadPodLog(pod.name, pod.uid, crash.container), None) if crash else None
    show_log = snapshot.options.failure_log is not FailureLog.OFF
    return FailedReplica(replica, describe_failure(pod, group, index, crash, log=log, show_log=show_log))


def unreachable_replica(snapshot: Snapshot, running: Iterable[Replica]) -> FailedReplica | None:
    """Return a replica whose node has stopped responding. Kubernetes takes minutes to call that a disruption."""
    for replica in running:
        if replica.pod and is_unreachable(replica.pod):
            failure = failed_replica(snapshot, replica).failure
            message = "its node stopped responding"
            lost = replace(failure, cause=Cause.DISRUPTION, reason="NodeLost", message=message, at=None)
            return FailedReplica(replica, lost)
    return None


def sort_by_root_cause(failed: Iterable[FailedReplica]) -> list[FailedReplica]:
    """Put the likeliest cause first.

    A pod that loses its connection may exit sooner than the peer whose failure broke it. So what the logs say counts
    for more than when the pods ended.
    """

    def key(each: FailedReplica) -> tuple[bool, float, bool, bool, bool, int]:
        failure = each.failure
        killed = bool(failure.signal or failure.reason)
        return (
            failure.lost_connection,
            time_key(failure.at),
            not failure.is_disruption,
            not killed,
            not failure.message,
            failure.rank or 0,
        )

    return sorted(failed, key=key)


def _other_candidates(ordered: Sequence[FailedReplica]) -> tuple[str, ...]:
    """Name the pods that may have failed first instead, since the kubelet gives exit times in whole seconds."""
    first = ordered[0].failure
    latest = time_key(first.at) + _CLOCK_RESOLUTION_SECONDS
    others = (each for _, each in ordered[1:] if each.lost_connection == first.lost_connection)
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
