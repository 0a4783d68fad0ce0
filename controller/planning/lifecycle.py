"""A job's next state."""

from dataclasses import replace as evolve
from typing import Any

from msgspec.structs import replace

from shunter.controller.api.description import Job
from shunter.controller.api.ledger import Phase, StopReason
from shunter.controller.api.state import EndReason, JobState, TerminalCondition
from shunter.controller.api.values import shorten
from shunter.controller.planning.agents import awaits_first_word, current_attempt, until_finished
from shunter.controller.planning.checkpoints import await_checkpoint, planned_stop
from shunter.controller.planning.edits import is_restart_requested, restart_on_request
from shunter.controller.planning.failures import failed_replica, unreachable_replicas
from shunter.controller.planning.hangs import await_stacks
from shunter.controller.planning.in_place import advance_barrier
from shunter.controller.planning.ledger_updates import record_observations, record_suspension
from shunter.controller.planning.node_timeout import has_silent_agent, longest_verdict, lost_replicas
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.recovery import fail_job
from shunter.controller.planning.replicas import ReplicaStates, meets_success_rule
from shunter.controller.planning.reports import non_finite_loss
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.root_cause import logs_to_read, may_be_aftermath, sort_by_root_cause
from shunter.controller.planning.snapshot import LiveRead, Snapshot
from shunter.controller.planning.timeouts import enforce_deadline, enforce_timeouts

MAX_PROBLEMS = 10
WAIT_FOR_CAUSE_SECONDS = 10


def next_state(snapshot: Snapshot, replicas: ReplicaStates) -> JobState:
    """Consider validity, suspension, a restart or a stop, failed pods, success and timeouts, in that order."""
    job, state = snapshot.job, snapshot.state
    if state.terminal:
        return state
    problems = tuple(shorten(str(problem), 400) for problem in job.problems[:MAX_PROBLEMS])
    described = {"settings": dict(job.settings.in_effect), "admitted_generation": job.admitted_generation}
    described |= {"inherited_settings": job.settings.inherited, "fallbacks": dict(job.settings.fallbacks)}
    state = evolve(state, ledger=replace(state.ledger, problems=problems, **described))
    if _has_started(snapshot):
        state = mark_started(snapshot, state)
    elif problems:
        return _fail_as_invalid(snapshot, state, "; ".join(problems))

    ledger = record_observations(snapshot, replicas, state.ledger)
    loss = "" if snapshot.report_id == ledger.stale_report else non_finite_loss(snapshot.report)
    state = evolve(state, ledger=replace(ledger, attempt=current_attempt(replicas, ledger), non_finite_loss=loss))
    if refused := _invalid_object(snapshot):
        return _fail_as_invalid(snapshot, state, refused, stop_pods=True)
    succeeded = meets_success_rule(job, replicas, replicas.complete) and not state.suspended
    # This comes even before a suspension, which would throw the finished training away and run it again later.
    if succeeded and job.success_beats_failure:
        return _succeed(snapshot, state)
    if not succeeded and (until_finished(snapshot, replicas) or 0) > 0:
        return state
    if job.suspend:
        return _suspend(snapshot, replicas, state)
    if state.suspended:
        state = _resume(snapshot, state)
    if not succeeded and is_restart_requested(job, state.ledger):
        return restart_on_request(snapshot, replicas, state)

    if stop := state.ledger.stopping:
        wait = await_stacks if stop.reason is StopReason.HANG else await_checkpoint
        return enforce_deadline(snapshot, wait(snapshot, replicas, state, stop))
    if not succeeded and (stop := planned_stop(snapshot, replicas, state)):
        return evolve(state, ledger=replace(state.ledger, pending_stop=stop))
    if (advanced := advance_barrier(snapshot, replicas, state)) is not state:
        return advanced

    recovered = _recover(snapshot, replicas, state)
    if _ends_attempt(state, recovered):
        return recovered
    if succeeded and not any(replicas.in_phase(ReplicaPhase.FAILED)):
        return _succeed(snapshot, state)
    if recovered.ledger.groups != state.ledger.groups:
        # The timeouts would go by the replicas as they were before this recovery, so they wait for the next sync.
        return recovered
    return enforce_timeouts(snapshot, replicas, recovered)


def _has_started(snapshot: Snapshot) -> bool:
    state = snapshot.state
    # Another operator started this job and then suspended it, so it has no pods and no ledger.
    inherited_suspended = state.ledger.phase is None and state.suspended and state.started_at
    return bool(state.ledger.attempt_started_at or snapshot.pods or snapshot.deleted_pods or inherited_suspended)


def mark_started(snapshot: Snapshot, state: JobState) -> JobState:
    if state.ledger.attempt_started_at and state.started_at:
        return state
    ledger = replace(state.ledger, attempt_started_at=state.ledger.attempt_started_at or snapshot.now)
    return evolve(state, ledger=ledger, started_at=state.started_at or snapshot.now)


def _invalid_object(snapshot: Snapshot) -> str | None:
    """Return the API server's complaint if it found an object that the job needs for its first start invalid.

    The same spec would be refused again. After the start, the cause is an edit, which must not end the training.
    """
    refusal = snapshot.last_create.refusal if snapshot.last_create else None
    if refusal is None or refusal.invalid_in != snapshot.job.ref.generation or snapshot.state.ledger.attempt_started_at:
        return None
    dependent = snapshot.job.dependent_object(refusal.key)
    return refusal.waiting.message if dependent is None or dependent.essential else None


def _fail_as_invalid(snapshot: Snapshot, state: JobState, why: str, *, stop_pods: bool = False) -> JobState:
    reason, message = snapshot.job.invalid_reason, f"The job is invalid: {why}"
    return fail_job(snapshot, state, reason, message, detail=EndReason.INVALID, stop_pods=stop_pods)


def _succeed(snapshot: Snapshot, state: JobState) -> JobState:
    message = "The job has succeeded"
    terminal = TerminalCondition(succeeded=True, reason=EndReason.COMPLETED, message=message, at=snapshot.now)
    return evolve(state, terminal=terminal)


def _suspend(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    keep = snapshot.job.suspension_keeps_successes
    groups = {
        name: record_suspension(state.ledger.group(name), members, keep_outcomes=keep)
        for name, members in replicas.groups.items()
    }
    clocks = {"starting_since": None, "all_started": False, "unexplained_since": None}
    ledger = replace(state.ledger, groups=state.ledger.groups | groups, in_place=None, pending_stop=None, **clocks)
    return evolve(state, ledger=ledger, suspended=True)


def _resume(snapshot: Snapshot, state: JobState) -> JobState:
    ledger = replace(state.ledger, attempt_started_at=snapshot.now if state.ledger.attempt_started_at else None)
    return evolve(state, ledger=ledger, suspended=False, started_at=snapshot.now if state.started_at else None)


def recovery_reads(snapshot: Snapshot, replicas: ReplicaStates) -> list[LiveRead[Any]]:
    """Before any failure is acted on, we must know whether missing pods are really gone, and what the logs say."""
    missing = (each for each in replicas.in_phase(ReplicaPhase.UNSEEN, ReplicaPhase.FAILED) if each.pod is None)
    return [*(each.read_pod for each in missing), *logs_to_read(snapshot, replicas.in_phase(ReplicaPhase.FAILED))]


def _recover(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    if any(read not in snapshot.live_results for read in recovery_reads(snapshot, replicas)):
        return state
    failed = sort_by_root_cause(failed_replica(snapshot, each) for each in replicas.in_phase(ReplicaPhase.FAILED))
    # A dead node breaks its peers' connections, so it comes before whatever has happened to them.
    failed = [*lost_replicas(snapshot, replicas), *failed]
    # If even the first has only lost its connection, then so have all, and the real cause is among the other pods.
    unexplained = bool(failed) and may_be_aftermath(failed[0].failure)
    if unexplained and (unreachable := unreachable_replicas(snapshot, replicas.in_phase(ReplicaPhase.RUNNING))):
        failed, unexplained = [*unreachable, *failed], False
    if failed and failed[0].replica.command_failed:
        unexplained |= awaits_first_word(snapshot, replicas)

    decided = strategy_of(snapshot.job).recover(snapshot, replicas, state, failed)
    if not failed and decided.ledger.incidents != state.ledger.incidents:
        # No pod has failed, but the kubelet's restarts of their containers have used up a budget.
        unexplained = may_be_aftermath(decided.ledger.incidents[-1].first)
    still_running = replicas.in_phase(ReplicaPhase.RUNNING, ReplicaPhase.STOPPING)
    if unexplained and _ends_attempt(state, decided) and any(still_running):
        # The pod that really failed may still be exiting. Its failure can change the decision, so we wait a little.
        since = state.ledger.unexplained_since or snapshot.now
        if snapshot.seconds_since(since) < wait_for_cause(snapshot, replicas):
            return evolve(state, ledger=replace(state.ledger, unexplained_since=since))
    return evolve(decided, ledger=replace(decided.ledger, unexplained_since=None))


def wait_for_cause(snapshot: Snapshot, replicas: ReplicaStates) -> float:
    return longest_verdict(snapshot) if has_silent_agent(snapshot, replicas) else WAIT_FOR_CAUSE_SECONDS


def _ends_attempt(before: JobState, after: JobState) -> bool:
    return after.terminal is not None or after.ledger.attempt > before.ledger.attempt


def job_phase(job: Job, replicas: ReplicaStates, state: JobState) -> Phase:
    if state.terminal:
        return Phase.SUCCEEDED if state.terminal.succeeded else Phase.FAILED
    if state.suspended:
        return Phase.SUSPENDED
    unfinished = (state.ledger.group(name) for name in replicas.groups if name not in replicas.complete)
    if state.ledger.at_barrier or any(record.replacing for record in unfinished):
        return Phase.RESTARTING
    unstarted = replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.PENDING) if job.running_awaits_all else ()
    return Phase.RUNNING if replicas.is_running(job) and not any(unstarted) else Phase.WAITING
