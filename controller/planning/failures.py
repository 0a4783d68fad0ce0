"""Why one pod failed."""

import signal
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from shunter.controller.api.agents import Agent
from shunter.controller.api.description import Group
from shunter.controller.api.ledger import Cause, Failure
from shunter.controller.api.options import FailureLog
from shunter.controller.api.owned_objects import Exit, Pod
from shunter.controller.api.symptoms import names_hardware_fault
from shunter.controller.api.values import shorten
from shunter.controller.planning.log_tail import LogTail, one_line, read_agent_log, read_tail, was_cut_short
from shunter.controller.planning.pod_status import (
    AGENT_NOT_STARTED,
    BY_KUBELET,
    NO_PYTHON,
    NODE_LOST,
    disrupted_at,
    is_unreachable,
    lacks_python,
    was_failed_by_node,
    was_told_to_stop,
    working_containers,
)
from shunter.controller.planning.replicas import Replica
from shunter.controller.planning.snapshot import ReadPodLog, Snapshot

_MAX_MESSAGE = 300
_SIGNAL_EXIT_BASE = 128
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
# The reasons of DisruptionTarget that point at the node. A drain or a preemption would have happened on any node.
_NODE_DISRUPTIONS = (BY_KUBELET, "DeletionByTaintManager", "DeletionByPodGC")


class Crash(NamedTuple):
    container: str
    exit: Exit


class FailedReplica(NamedTuple):
    replica: Replica
    failure: Failure


def first_crash(pod: Pod, group: Group, sidecars: Collection[str], *, restarted: bool = False) -> Crash | None:
    """Return the container that failed first. With `restarted`, also look at exits that the kubelet has retried."""
    users_init = [each for each in pod.init_containers if each.name not in group.added_init_containers]
    for containers in (working_containers(pod, group, sidecars), users_init):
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
    if _was_lost_by_node(pod):
        return Cause.DISRUPTION
    if crash and crash.exit.finished_at and told_at and crash.exit.finished_at < told_at:
        return Cause.CRASH
    # A pod that was deleted before it ran, or by force, leaves no record of how it would have ended.
    if pod.terminating and (pod.phase == "Pending" or not (pod.grace_seconds or pod.ended or crash)):
        return Cause.DISRUPTION if pod.phase != "Pending" and pod.condition("DisruptionTarget") else Cause.VANISHED
    return Cause.DISRUPTION if was_told_to_stop(pod) else Cause.CRASH


def _was_lost_by_node(pod: Pod) -> bool:
    # A pod that was told to stop has a better record of who did that, and when.
    return was_failed_by_node(pod) and not was_told_to_stop(pod)


def describe_failure(
    pod: Pod, group: Group, index: int, crash: Crash | None, *, log: LogTail | None = None, show_log: bool = True
) -> Failure:
    """Without a `log`, the crashed container's termination message serves as one."""
    cause, rank = cause_of(pod, crash), group.rank_of(index)
    failure = Failure(cause=cause, pod=pod.name, group=group.name, index=index, rank=rank, node=pod.node)
    if crash:
        failure = _with_crash(failure, crash, log, show_log=show_log)
        if crash.exit.reason == "StartError" and lacks_python(pod, crash.exit.message):
            failure = replace(failure, reason=AGENT_NOT_STARTED, message=NO_PYTHON)
    if failure.is_disruption:
        target = pod.condition("DisruptionTarget")
        source = target or pod
        return replace(
            failure,
            reason=source.reason or (failure.reason if _was_lost_by_node(pod) else ""),
            message=_brief(source.message),
            lost_connection=False,
            log_unread=False,
            node_fault=target.reason in _NODE_DISRUPTIONS if target else _was_lost_by_node(pod) or is_unreachable(pod),
            at=disrupted_at(pod),
        )
    if pod.reason:
        return replace(failure, reason=pod.reason, message=_brief(pod.message), lost_connection=False, log_unread=False)
    return failure


def _with_crash(failure: Failure, crash: Crash, log: LogTail | None, *, show_log: bool) -> Failure:
    exit_, tail = crash.exit, log or read_tail(crash.exit.message)
    out_of_memory = exit_.reason == "OOMKilled"
    failure = replace(
        failure,
        container=crash.container,
        exit_code=exit_.exit_code,
        signal=_SIGNAL_NAMES.get(exit_.exit_code - _SIGNAL_EXIT_BASE) or _SIGNAL_NAMES.get(tail.signal, ""),
        reason="" if exit_.reason == "Error" else exit_.reason,
        message=_brief(tail.error) if show_log else "",
        log=tail.text if show_log else "",
        lost_connection=tail.lost_connection and not out_of_memory,
        at=exit_.finished_at,
    )
    return replace(
        failure,
        log_unread=log is None and was_cut_short(exit_.message) and not (tail.error or was_killed(failure)),
        node_fault=not (failure.lost_connection or out_of_memory) and names_hardware_fault(tail.error or tail.text),
    )


def was_killed(failure: Failure) -> bool:
    """Whether the way in which the pod ended shows, without any log, that no peer brought it down."""
    return bool(failure.reason or (failure.signal and not was_aborted(failure)))


def was_aborted(failure: Failure) -> bool:
    """A rank whose peer has died is aborted by NCCL's watchdog, or terminated by its launcher."""
    return failure.signal in ("SIGABRT", "SIGTERM")


def _brief(text: str) -> str:
    return shorten(one_line(text), _MAX_MESSAGE)


def failed_replica(snapshot: Snapshot, replica: Replica, *, restarted: bool = False) -> FailedReplica:
    group, index, pod = replica.group, replica.index, replica.pod
    if pod is None:
        rank = group.rank_of(index)
        lost = Failure(cause=Cause.VANISHED, pod=replica.pod_name, group=group.name, index=index, rank=rank)
        return FailedReplica(replica, lost)
    crash = first_crash(pod, group, snapshot.job.settings.sidecars, restarted=restarted)
    log = snapshot.result_of(ReadPodLog(pod.name, pod.uid, crash.container), None) if crash else None
    if crash and (agent := witness_of(replica, crash)) and agent.exit:
        # The agent knows the time to a fraction of a second, and its log holds nothing of earlier attempts.
        crash = Crash(crash.container, replace(crash.exit, finished_at=agent.exit.at))
        log = read_agent_log(agent.log) if agent.log else log
    show_log = snapshot.options.failure_log is not FailureLog.OFF
    return FailedReplica(replica, describe_failure(pod, group, index, crash, log=log, show_log=show_log))


def witness_of(replica: Replica, crash: Crash) -> Agent | None:
    """Return the replica's agent if it has reported this very crash."""
    agent = replica.agent
    if agent is None or agent.exit is None or crash.container != replica.group.main_container:
        return None
    return agent if agent.exit.code == crash.exit.exit_code and not agent.terminating else None


def unreachable_replicas(snapshot: Snapshot, running: Iterable[Replica]) -> list[FailedReplica]:
    """Return the replicas whose nodes have stopped responding. Kubernetes takes minutes to call that a disruption."""
    return [on_lost_node(snapshot, each) for each in running if each.pod and is_unreachable(each.pod)]


def on_lost_node(snapshot: Snapshot, replica: Replica) -> FailedReplica:
    failure = failed_replica(snapshot, replica).failure
    details = {"reason": NODE_LOST, "message": "its node stopped responding", "node_fault": True, "at": None}
    return FailedReplica(replica, replace(failure, cause=Cause.DISRUPTION, **details))
