"""Letting all ranks save a checkpoint before a stop that we can see coming.

The stop is stored before any rank gets the signal. From then on no exit counts as a success or a crash, even of a rank
that never got the signal and only followed its peers. A suspension needs no such record, since it retires every pod.
"""

from collections.abc import Sequence
from dataclasses import replace as evolve
from datetime import datetime, timedelta

from msgspec.structs import replace

from shunter.controller.api.agents import CommandPhase, SignalDelivery
from shunter.controller.api.ledger import Cause, Failure, PendingStop, StopReason
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import format_duration
from shunter.controller.planning.agents import is_running_command, may_answer, with_agents
from shunter.controller.planning.failures import failed_replica
from shunter.controller.planning.ledger_updates import amend_last_incident
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.recovery import can_restart, fail_job, out_of_restarts, restart_job
from shunter.controller.planning.replicas import Replica, ReplicaStates
from shunter.controller.planning.restart_strategies import RecreateAllPods
from shunter.controller.planning.root_cause import sort_by_root_cause
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.timeouts import until_deadline

_LONGEST_GRACE_SECONDS = 24 * 3600
_KUBELET_SECONDS = 10
"""How long after a pod's grace period we still wait for its kubelet to say why it stopped the pod."""
_NEARLY_OVER_SECONDS = 4
"""An agent passes SIGTERM on just before the grace period ends, so an error this late means that time ran out."""


def until_checkpoint_notice(snapshot: Snapshot, state: JobState) -> float | None:
    job, left = snapshot.job, until_deadline(snapshot, state)
    if left is None or not job.settings.checkpoint_signal or state.ledger.pending_stop:
        return None
    # A notice that is longer than the whole deadline would stop the job as soon as it started.
    return left - min(job.settings.checkpoint_notice, (job.deadline or 0) / 2)


def planned_stop(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> PendingStop | None:
    """Return the stop that calls for a checkpoint now, if there is one and all ranks are still there to save it."""
    if not snapshot.job.settings.checkpoint_signal or state.ledger.at_barrier:
        return None
    members = with_agents(replicas)
    leaving = [each for each in members if _is_leaving(each)]
    notice, deadline = until_checkpoint_notice(snapshot, state), until_deadline(snapshot, state) or 0
    if not leaving and not (notice is not None and notice <= 0 < deadline):
        return None
    down = {each.id for each in replicas.in_phase(ReplicaPhase.FAILED, ReplicaPhase.STOPPING)}
    training = [each for each in members if not each.command_succeeded]
    if not training or down - {each.id for each in leaving} or not all(_can_save(snapshot, each) for each in training):
        return None
    if leaving:
        until = min(_end_of_grace(snapshot, each) for each in leaving)
        message = f"Pod {leaving[0].pod_name} was told to stop"
        return PendingStop(reason=StopReason.DISRUPTION, since=snapshot.now, until=until, message=message)
    until = snapshot.now + timedelta(seconds=deadline)
    return PendingStop(reason=StopReason.DEADLINE, since=snapshot.now, until=until, message="The deadline is near")


def _is_leaving(replica: Replica) -> bool:
    """When the kubelet itself evicts a pod, the API server learns of it only afterwards. The agent tells us first."""
    told = (replica.pod and replica.pod.grace_seconds) or (replica.agent and replica.agent.terminating)
    return bool(told) and not replica.command_succeeded


def _can_save(snapshot: Snapshot, replica: Replica) -> bool:
    return may_answer(snapshot, replica) and (replica.agent is None or is_running_command(replica))


def _end_of_grace(snapshot: Snapshot, replica: Replica) -> datetime:
    assert replica.pod, "only a pod can be leaving"
    grace = timedelta(seconds=min(replica.pod.termination_grace_seconds, _LONGEST_GRACE_SECONDS))
    return replica.pod.deletion_at or snapshot.now + grace


def await_checkpoint(snapshot: Snapshot, replicas: ReplicaStates, state: JobState, stop: PendingStop) -> JobState:
    members = with_agents(replicas)
    saving = [each for each in members if _is_saving(snapshot, each)]
    if saving and snapshot.now < stop.until:
        return state
    outcome = _outcome(snapshot, members, saving, stop)
    if stop.reason is StopReason.DEADLINE:
        if _is_uncaught(members):
            return evolve(state, ledger=replace(state.ledger, pending_stop=replace(stop, uncaught=True)))
        message = f"The job was stopped for its deadline of {format_duration(snapshot.job.deadline or 0)}. {outcome}"
        return fail_job(snapshot, state, EndReason.DEADLINE, message)

    down = replicas.in_phase(ReplicaPhase.FAILED, ReplicaPhase.STOPPING)
    failed = sort_by_root_cause(failed_replica(snapshot, each) for each in down)
    failed.sort(key=lambda each: (not _is_leaving(each.replica), not each.failure.is_disruption))
    explained = failed and (_is_leaving(failed[0].replica) or failed[0].failure.is_disruption)
    awaits_kubelet = snapshot.seconds_since(stop.until) < _KUBELET_SECONDS
    if not explained and (awaits_kubelet or any(replicas.in_phase(ReplicaPhase.UNSEEN))):
        return state
    if failed:
        # Every rank has been told to exit, so all of them restart, whatever the restart scope.
        decided = RecreateAllPods().recover(snapshot, replicas, state, failed)
    else:
        # The pod is still there, so the kubelet has only restarted its container, as it does for a failed probe.
        cause = Failure(cause=Cause.CRASH, message=f"{stop.message}, and its container was stopped", at=stop.since)
        if can_restart(snapshot.job, state.ledger):
            decided = restart_job(snapshot, replicas, state, cause, charged=True)
        else:
            decided = fail_job(snapshot, state, EndReason.OUT_OF_RESTARTS, out_of_restarts(snapshot.job), cause=cause)
    return evolve(decided, ledger=replace(amend_last_incident(decided.ledger, checkpoint=outcome), pending_stop=None))


def _is_saving(snapshot: Snapshot, replica: Replica) -> bool:
    agent = replica.agent
    is_done = agent is not None and (agent.phase is CommandPhase.EXITED or agent.checkpoint is SignalDelivery.UNCAUGHT)
    return may_answer(snapshot, replica) and not is_done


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
    if not exits or any(each.occupied for each in unheard):
        return f"Not every rank was heard from after {signal}, so the checkpoint may be missing"
    seconds = (max(exit_.at for exit_ in exits.values()) - stop.since).total_seconds()
    return f"All ranks got {signal} for a checkpoint, and exited cleanly within {format_duration(max(seconds, 1))}"
