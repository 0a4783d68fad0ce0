"""A job's next state, and the Events that announce the change."""

from collections.abc import Iterator
from dataclasses import replace as evolve
from typing import Any

from msgspec.structs import replace

from shunter.controller.api.description import Job
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.ledger import Cause, Ledger, Phase, format_indexes
from shunter.controller.api.state import EndReason, JobState, TerminalCondition
from shunter.controller.api.values import shorten
from shunter.controller.planning.failures import failed_replica, unreachable_replica
from shunter.controller.planning.ledger_updates import record_observations, record_suspension
from shunter.controller.planning.recovery import fail_job
from shunter.controller.planning.replicas import ReplicaPhase, ReplicaStates
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.root_cause import logs_to_read, may_be_aftermath, sort_by_root_cause
from shunter.controller.planning.snapshot import LiveRead, Snapshot
from shunter.controller.planning.timeouts import enforce_timeouts
from shunter.controller.planning.waiting import EXPECTED_REASONS

MAX_PROBLEMS = 10
WAIT_FOR_CAUSE_SECONDS = 10


def next_state(snapshot: Snapshot, replicas: ReplicaStates) -> JobState:
    """Consider validity, suspension, failed pods, success and timeouts, in that order."""
    job, state = snapshot.job, snapshot.state
    if state.terminal:
        return state
    problems = tuple(shorten(str(problem), 400) for problem in job.problems[:MAX_PROBLEMS])
    described = {"settings": dict(job.settings.in_effect), "admitted_generation": job.admitted_generation}
    state = evolve(state, ledger=replace(state.ledger, problems=problems, **described))
    if _has_started(snapshot):
        state = mark_started(snapshot, state)
    elif problems:
        return _fail_as_invalid(snapshot, state, "; ".join(problems))

    state = evolve(state, ledger=record_observations(snapshot, replicas, state.ledger))
    if refused := _invalid_object(snapshot):
        return _fail_as_invalid(snapshot, state, refused, stop_pods=True)
    succeeded = _has_succeeded(job, replicas) and not state.suspended
    # This comes even before a suspension, which would throw the finished training away and run it again later.
    if succeeded and job.success_beats_failure:
        return _succeed(snapshot, state)
    if job.suspend:
        return _suspend(snapshot, replicas, state)
    if state.suspended:
        state = _resume(snapshot, state)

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


def _has_succeeded(job: Job, replicas: ReplicaStates) -> bool:
    done = [name in replicas.complete for name in job.success_groups if replicas.groups.get(name)]
    return bool(done) and (all(done) if job.success_needs_all else any(done))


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
    return evolve(state, ledger=replace(state.ledger, groups=state.ledger.groups | groups, **clocks), suspended=True)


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
    # If even the first has only lost its connection, then so have all, and the real cause is among the other pods.
    unexplained = bool(failed) and may_be_aftermath(failed[0].failure)
    if unexplained and (unreachable := unreachable_replica(snapshot, replicas.in_phase(ReplicaPhase.RUNNING))):
        failed, unexplained = [unreachable, *failed], False

    decided = strategy_of(snapshot.job).recover(snapshot, replicas, state, failed)
    if not failed and decided.ledger.incidents != state.ledger.incidents:
        # No pod has failed, but the kubelet's restarts of their containers have used up a budget.
        unexplained = may_be_aftermath(decided.ledger.incidents[-1].first)
    still_running = replicas.in_phase(ReplicaPhase.RUNNING, ReplicaPhase.STOPPING)
    if unexplained and _ends_attempt(state, decided) and any(still_running):
        # The pod that really failed may still be exiting. Its failure can change the decision, so we wait a little.
        since = state.ledger.unexplained_since or snapshot.now
        if snapshot.seconds_since(since) < WAIT_FOR_CAUSE_SECONDS:
            return evolve(state, ledger=replace(state.ledger, unexplained_since=since))
    return evolve(decided, ledger=replace(decided.ledger, unexplained_since=None))


def _ends_attempt(before: JobState, after: JobState) -> bool:
    return after.terminal is not None or after.ledger.attempt > before.ledger.attempt


def job_phase(job: Job, replicas: ReplicaStates, state: JobState) -> Phase:
    if state.terminal:
        return Phase.SUCCEEDED if state.terminal.succeeded else Phase.FAILED
    if state.suspended:
        return Phase.SUSPENDED
    if any(state.ledger.group(name).replacing for name in replicas.groups if name not in replicas.complete):
        return Phase.RESTARTING
    unstarted = replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.PENDING) if job.running_awaits_all else ()
    return Phase.RUNNING if replicas.is_running(job) and not any(unstarted) else Phase.WAITING


def events_between(job: Job, before: JobState, after: JobState) -> Iterator[Event]:
    """Events follow from the change of the stored state, so each is sent once, however often a sync is repeated."""
    old, new = before.ledger, after.ledger
    if before.terminal:
        return
    if new.problems and new.problems != old.problems:
        consequence = "" if after.terminal else ". The job goes on without what is invalid"
        yield job.event(EventReason.INVALID, "; ".join(new.problems) + consequence, warning=True)
    if new.attempt_started_at and not old.attempt_started_at:
        yield from job.warnings
    if after.suspended != before.suspended:
        reason, verb = (EventReason.SUSPENDED, "suspended") if after.suspended else (EventReason.RESUMED, "resumed")
        yield job.event(reason, f"The job is {verb}")
    if new.waiting and new.waiting != old.waiting and new.waiting.reason not in EXPECTED_REASONS:
        yield Event(new.waiting.reason, new.waiting.message, warning=True)
    inherited = old.phase is None and before.started_at is not None
    if new.phase is Phase.RUNNING and old.phase is not Phase.RUNNING and not inherited:
        yield job.event(EventReason.RUNNING, "The job is running")
    yield from _pod_events(job, old, new)
    if new.restarts != old.restarts:
        incident = new.incidents[-1]
        restarting = job.event(EventReason.RESTARTING, f"{incident.response}. {incident.summary}", warning=True)
        yield evolve(restarting, reason=incident.policy or restarting.reason)
    if terminal := after.terminal:
        reason = EventReason.SUCCEEDED if terminal.succeeded else EventReason.FAILED
        yield job.event(reason, terminal.message, warning=not terminal.succeeded and job.failure_is_warning(terminal))


def _pod_events(job: Job, old: Ledger, new: Ledger) -> Iterator[Event]:
    finished = {name: record.succeeded - old.group(name).succeeded for name, record in new.groups.items()}
    if replicas := [f"{name} {format_indexes(indexes)}" for name, indexes in finished.items() if indexes]:
        yield job.event(EventReason.EXITED, f"{', '.join(replicas)} exited with code 0")
    if new.incidents != old.incidents:
        incident = new.incidents[-1]
        if incident.first.exit_code is not None:
            yield job.event(EventReason.EXITED, f"Pod {incident.first.pod} exited with code {incident.first.exit_code}")
        if incident.first.cause is Cause.DISRUPTION:
            yield job.event(EventReason.DISRUPTED, incident.summary, warning=True)
