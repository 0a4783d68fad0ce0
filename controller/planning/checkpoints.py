"""Letting all ranks save a checkpoint before a stop that we can see coming.

The stop is stored before any rank gets the signal. From then on no exit counts as a success or a crash, even of a rank
that never got the signal and only followed its peers. A suspension needs no such record, since it retires every pod.
"""

from collections.abc import Sequence
from dataclasses import replace as evolve
from datetime import datetime, timedelta

from msgspec.structs import replace

from shunter.controller.api.agents import SignalDelivery
from shunter.controller.api.ledger import Cause, Failure, PendingStop, StopReason
from shunter.controller.api.settings import RestartScope
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import format_duration
from shunter.controller.planning.agents import is_leaving, is_running_command, may_answer, with_agents
from shunter.controller.planning.clocks import is_over
from shunter.controller.planning.failures import failed_replica, on_lost_node
from shunter.controller.planning.ledger_updates import amend_last_incident
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase
from shunter.controller.planning.pod_status import has_exited
from shunter.controller.planning.recovery import can_restart, fail_job, out_of_restarts, restart_job
from shunter.controller.planning.replicas import Replica, ReplicaStates
from shunter.controller.planning.restart_strategies import RecreateAllPods
from shunter.controller.planning.root_cause import sort_by_root_cause
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.timeouts import until_deadline

_DOWN = (ReplicaPhase.FAILED, ReplicaPhase.STOPPING)
_LONGEST_GRACE_SECONDS = 24 * 3600
_KUBELET_SECONDS = 10
"""How long after a pod's grace period we still wait for its kubelet to say why it stopped the pod."""
_NEARLY_OVER_SECONDS = 4
"""An agent passes SIGTERM on just before the grace period ends, so an error this late means that time ran out."""


def until_checkpoint_notice(snapshot: Snapshot, state: JobState) -> float | None:
    job, left = snapshot.job, until_deadline(snapshot, state)
    if left is None or not job.settings.checkpoint_signal:
        return None
    # A notice that is longer than the whole deadline would stop the job as soon as it started.
    return left - min(job.settings.checkpoint_notice, (job.deadline or 0) / 2)


def planned_stop(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> PendingStop | None:
    """Return the stop to prepare for now, if there is one and no rank has failed already."""
    settings, agents = snapshot.job.settings, with_agents(replicas)
    if state.ledger.at_barrier or not agents:
        return None
    down = list(replicas.in_phase(*_DOWN))
    if not all(map(is_leaving, down)):
        return None
    reachable = (each for each in agents if may_answer(snapshot, each))
    saves = settings.checkpoint_signal and any(each.agent is None or is_running_command(each) for each in reachable)
    leaving = down or [each for each in agents if is_leaving(each)]
    # Even with no signal, the peers of a pod that the kubelet stops may exit before it says why.
    if leaving and (saves or (not down and settings.restart_scope is not RestartScope.POD)):
        first = min(leaving, key=lambda each: _end_of_grace(snapshot, each))
        return PendingStop(
            reason=StopReason.DISRUPTION,
            since=snapshot.now,
            until=_end_of_grace(snapshot, first),
            message=f"Pod {first.pod_name} was told to stop",
            pod=first.pod_name,
        )
    left = until_deadline(snapshot, state) or 0
    if saves and left > 0 and is_over(until_checkpoint_notice(snapshot, state)) and not state.ledger.pending_stop:
        until = snapshot.now + timedelta(seconds=left)
        return PendingStop(reason=StopReason.DEADLINE, since=snapshot.now, until=until, message="The deadline is near")
    return None


def _end_of_grace(snapshot: Snapshot, replica: Replica) -> datetime:
    assert replica.pod, "only a pod can be leaving"
    grace = timedelta(seconds=min(replica.pod.termination_grace_seconds, _LONGEST_GRACE_SECONDS))
    return replica.pod.deletion_at or snapshot.now + grace


def await_checkpoint(snapshot: Snapshot, replicas: ReplicaStates, state: JobState, stop: PendingStop) -> JobState:
    members, signal = with_agents(replicas), snapshot.job.settings.checkpoint_signal
    restarted = next((each for each in members if _was_restarted(each, stop)), None)
    saving = [each for each in members if signal and each is not restarted and _is_saving(snapshot, each)]
    if saving and snapshot.now < stop.until:
        return state
    outcome = _outcome(snapshot, [each for each in members if each is not restarted], saving, stop) if signal else ""
    if stop.reason is StopReason.DEADLINE:
        decided = _stop_for_deadline(snapshot, replicas, state, stop, outcome)
    else:
        decided = _restart_for_disruption(snapshot, replicas, state, stop, restarted=restarted is not None)
    ledger = decided.ledger
    if ledger.incidents != state.ledger.incidents:
        ledger = replace(amend_last_incident(ledger, checkpoint=outcome), pending_stop=None)
    # The commands have exited, and a kubelet that restarted one would have the training go on.
    return evolve(decided, ledger=replace(ledger, stop_pods=True) if decided.terminal else ledger)


def _stop_for_deadline(
    snapshot: Snapshot, replicas: ReplicaStates, state: JobState, stop: PendingStop, outcome: str
) -> JobState:
    members, is_due = with_agents(replicas), is_over(until_checkpoint_notice(snapshot, state))
    if _is_uncaught(members) and not is_over(until_deadline(snapshot, state)):
        if not is_due:
            return evolve(state, ledger=replace(state.ledger, pending_stop=None))
        # The agents keep trying, since code that has only just started may have no handler yet.
        has_ended = any(each.agent and each.agent.exit for each in members) or any(replicas.in_phase(*_DOWN))
        return evolve(state, ledger=replace(state.ledger, pending_stop=replace(stop, uncaught=has_ended)))
    if is_due:
        message = f"The job was stopped for its deadline of {format_duration(snapshot.job.deadline or 0)}. {outcome}"
        return fail_job(snapshot, state, EndReason.DEADLINE, message)
    moved = Failure(cause=Cause.DISRUPTION, message="The ranks had stopped for a deadline that was then moved")
    return restart_job(snapshot, replicas, state, moved, charged=False)


def _restart_for_disruption(
    snapshot: Snapshot, replicas: ReplicaStates, state: JobState, stop: PendingStop, *, restarted: bool
) -> JobState:
    """Every rank may have been told to exit, so all of them restart, whatever the restart scope."""
    failed = sort_by_root_cause(failed_replica(snapshot, each) for each in replicas.in_phase(*_DOWN))
    failed.sort(key=lambda each: each.failure.pod != stop.pod)
    if failed and failed[0].failure.pod == stop.pod:
        return RecreateAllPods().recover(snapshot, replicas, state, failed)
    if restarted:
        cause = Failure(cause=Cause.CRASH, message=f"{stop.message}, and the kubelet restarted its container")
        if can_restart(snapshot.job, state.ledger):
            return restart_job(snapshot, replicas, state, cause, charged=True)
        return fail_job(snapshot, state, EndReason.OUT_OF_RESTARTS, out_of_restarts(snapshot.job), cause=cause)
    # The pod's kubelet has yet to say why it stopped the pod. If it never does, its node has died meanwhile.
    if told := next(
        (each for each in replicas.in_phase(ReplicaPhase.UNSEEN, *LIVE) if each.pod_name == stop.pod), None
    ):
        if told.pod is None or snapshot.seconds_since(stop.until) < _KUBELET_SECONDS:
            return state
        return RecreateAllPods().recover(snapshot, replicas, state, [on_lost_node(snapshot, told)])
    removed = Failure(cause=Cause.DISRUPTION, message=f"{stop.message}, and is no longer part of the job")
    return restart_job(snapshot, replicas, state, removed, charged=False)


def _was_restarted(replica: Replica, stop: PendingStop) -> bool:
    """Whether the kubelet had stopped only the pod's container, as it does for a failed probe."""
    has_new_agent = replica.agent is not None and not is_leaving(replica)
    return replica.pod_name == stop.pod and replica.phase is ReplicaPhase.RUNNING and has_new_agent


def _is_saving(snapshot: Snapshot, replica: Replica) -> bool:
    """An agent that has fallen silent is taken to go on with what it did last."""
    agent, pod = replica.agent, replica.pod
    if agent is None or pod is None:
        return may_answer(snapshot, replica)
    is_alive = replica.occupied and not (pod.ended or has_exited(pod, replica.group.main_container))
    return is_alive and is_running_command(replica) and agent.checkpoint is not SignalDelivery.UNCAUGHT


def _is_uncaught(members: Sequence[Replica]) -> bool:
    return {each.agent.checkpoint for each in members if each.agent} - {None} == {SignalDelivery.UNCAUGHT}


def uncaught_message(signal: str) -> str:
    return f"No process has a handler for {signal}, so no checkpoint was asked for"


def _outcome(snapshot: Snapshot, members: Sequence[Replica], saving: Sequence[Replica], stop: PendingStop) -> str:
    """We see only that the ranks exit, and not what they wrote."""
    signal = snapshot.job.settings.checkpoint_signal
    if _is_uncaught(members):
        return uncaught_message(signal)
    exits = {each.pod_name: each.agent.exit for each in members if each.agent and each.agent.exit}
    errors = sorted((exit_.at, exit_.code, pod) for pod, exit_ in exits.items() if exit_.code)
    if saving or (errors and (stop.until - errors[0][0]).total_seconds() < _NEARLY_OVER_SECONDS):
        allowed = format_duration(max((stop.until - stop.since).total_seconds(), 0))
        return f"The checkpoint did not fit in the {allowed} between {signal} and the stop"
    if errors:
        return f"After {signal}, pod {errors[0][2]} exited with code {errors[0][1]}, so the checkpoint may be missing"
    unheard = (each for each in members if each.agent is None or not (each.agent.exit or each.agent.checkpoint))
    if not exits or any(each.occupied and each.phase is not ReplicaPhase.PENDING for each in unheard):
        return f"Not every rank was heard from after {signal}, so the checkpoint may be missing"
    seconds = (max(exit_.at for exit_ in exits.values()) - stop.since).total_seconds()
    return f"All ranks got {signal} for a checkpoint, and exited cleanly within {format_duration(max(seconds, 1))}"
