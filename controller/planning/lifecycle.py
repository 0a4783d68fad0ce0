"""A job's next state: validation, suspension, success, failure and timeouts, in that order."""

from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import Job
from shunter.controller.api.ledger import Phase
from shunter.controller.api.state import EndReason, JobState, TerminalCondition
from shunter.controller.api.values import shorten
from shunter.controller.planning.census import Census
from shunter.controller.planning.incidents import fail_job
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.records import record_observations, record_suspension
from shunter.controller.planning.recovery import recover
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.timeouts import enforce_timeouts, track_reports, track_startup

MAX_PROBLEMS = 10


def advance(snapshot: Snapshot, census: Census) -> JobState:
    job, state = snapshot.job, snapshot.state
    if state.terminal:
        return state
    problems = tuple(shorten(str(problem), 400) for problem in job.problems[:MAX_PROBLEMS])
    state = evolve(state, ledger=replace(state.ledger, problems=problems))
    if _has_started(snapshot):
        state = mark_started(snapshot, state)
    elif problems:
        return fail_job(snapshot, state, job.invalid_reason, f"The job is invalid: {'; '.join(problems)}")

    state = evolve(state, ledger=record_observations(snapshot, census, state.ledger))
    succeeded = _has_succeeded(job, census) and not state.suspended
    # Even before suspension: finished training must not be thrown away and run again.
    if succeeded and job.success_beats_failure:
        return _succeed(snapshot, state)
    if job.suspend:
        return _suspend(snapshot, census, state)
    if state.suspended:
        state = _resume(snapshot, state)

    recovered = recover(snapshot, census, state)
    if recovered.terminal or recovered.ledger.attempt > state.ledger.attempt:
        return recovered
    if succeeded and not any(census.at(Stage.FAILED)):
        return _succeed(snapshot, state)
    if recovered.ledger.groups != state.ledger.groups:
        return recovered  # The census is out of date; the timeouts get the next sync.
    return enforce_timeouts(snapshot, census, track_startup(snapshot, census, track_reports(snapshot, recovered)))


def _has_started(snapshot: Snapshot) -> bool:
    state = snapshot.state
    inherited_at_rest = state.ledger.phase is None and state.suspended and state.started_at
    return bool(state.ledger.attempt_started_at or snapshot.pods or inherited_at_rest)


def mark_started(snapshot: Snapshot, state: JobState) -> JobState:
    if state.ledger.attempt_started_at and state.started_at:
        return state
    ledger = replace(state.ledger, attempt_started_at=state.ledger.attempt_started_at or snapshot.now)
    return evolve(state, ledger=ledger, started_at=state.started_at or snapshot.now)


def _has_succeeded(job: Job, census: Census) -> bool:
    done = [name in census.complete for name in job.success_groups if census.groups.get(name)]
    return bool(done) and (all(done) if job.success_needs_all else any(done))


def _succeed(snapshot: Snapshot, state: JobState) -> JobState:
    terminal = TerminalCondition(
        succeeded=True, reason=EndReason.COMPLETED, message="The job has succeeded", at=snapshot.now
    )
    return evolve(state, terminal=terminal)


def _suspend(snapshot: Snapshot, census: Census, state: JobState) -> JobState:
    keep = snapshot.job.suspension_keeps_successes
    groups = {
        name: record_suspension(state.ledger.group(name), replicas, keep_outcomes=keep)
        for name, replicas in census.groups.items()
    }
    ledger = replace(
        state.ledger,
        groups=state.ledger.groups | groups,
        starting_since=None,
        all_started=False,
        unexplained_since=None,
    )
    return evolve(state, ledger=ledger, suspended=True)


def _resume(snapshot: Snapshot, state: JobState) -> JobState:
    started = snapshot.now if state.ledger.attempt_started_at else None
    ledger = replace(state.ledger, attempt_started_at=started)
    return evolve(state, ledger=ledger, suspended=False, started_at=snapshot.now if state.started_at else None)


def phase_of(job: Job, census: Census, state: JobState) -> Phase:
    if state.terminal:
        return Phase.SUCCEEDED if state.terminal.succeeded else Phase.FAILED
    if state.suspended:
        return Phase.SUSPENDED
    if any(state.ledger.group(name).replacing for name in census.groups if name not in census.complete):
        return Phase.RESTARTING
    return Phase.RUNNING if census.is_running(job) else Phase.WAITING
