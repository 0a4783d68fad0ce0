"""The clocks that run against a job. Each function gives the seconds left, or None if that clock is not running."""

from dataclasses import replace as evolve
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from shunter.controller.api.description import PodFailureAction
from shunter.controller.api.ledger import Cause, Failure, Ledger
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import format_duration
from shunter.controller.planning.census import UNSTARTED, Census
from shunter.controller.planning.incidents import fail_job
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.records import is_backing_off
from shunter.controller.planning.restart import can_restart, gang, restart
from shunter.controller.planning.snapshot import Inquiry, Question, Snapshot


def until_deadline(snapshot: Snapshot, state: JobState) -> float | None:
    deadline = snapshot.job.deadline
    return None if deadline is None or state.started_at is None else deadline - snapshot.seconds_since(state.started_at)


def until_ttl(snapshot: Snapshot, state: JobState) -> float | None:
    job = snapshot.job
    if job.ttl is None or state.terminal is None or (job.suspend and job.ttl_deletes_job):
        return None
    return job.ttl - snapshot.seconds_since(state.terminal.at)


def until_startup_timeout(snapshot: Snapshot, ledger: Ledger) -> float | None:
    timeout = snapshot.job.settings.startup_timeout
    return _watched_time_left(snapshot, timeout, ledger.starting_since) if timeout and ledger.starting_since else None


def until_progress_timeout(snapshot: Snapshot, census: Census, ledger: Ledger) -> float | None:
    timeout = snapshot.job.settings.progress_timeout
    if not timeout or not census.is_running(snapshot.job):
        return None
    if snapshot.report in ("", ledger.stale_report):
        return timeout  # The first report starts no sync, so look again.
    return _watched_time_left(snapshot, timeout, snapshot.progressed_at)


def _watched_time_left(snapshot: Snapshot, timeout: float, since: datetime | None) -> float:
    """Time while we were away proves nothing, so the count begins again when we return."""
    if snapshot.present_since is None:
        return timeout
    return timeout - snapshot.seconds_since(max(snapshot.present_since, since or snapshot.present_since))


def is_over(seconds_left: float | None) -> bool:
    return seconds_left is not None and seconds_left <= 0


def track_startup(snapshot: Snapshot, census: Census, state: JobState) -> JobState:
    """Time how long pods that are due have not been started. Our own backoff and dependencies do not count.

    Once all have started, the attempt is training, and no pod that is added or replaced later can end it this way.
    """
    job, ledger = snapshot.job, state.ledger
    if not job.settings.startup_timeout or ledger.all_started:
        return evolve(state, ledger=replace(ledger, starting_since=None))
    due = {group.name for group in job.groups if census.is_unblocked(group)}
    unstarted = list(census.at(*UNSTARTED))
    starting = (job.blocked_reason is not None and not job.groups) or any(
        each.group.name in due and not is_backing_off(ledger.group(each.group.name), each.index, snapshot.now)
        for each in unstarted
    )
    since = (ledger.starting_since or snapshot.now) if starting else None
    all_started = not unstarted and any(census.at(Stage.RUNNING))
    return evolve(state, ledger=replace(ledger, starting_since=since, all_started=all_started))


def startup_inquiries(snapshot: Snapshot, census: Census, ledger: Ledger) -> list[Inquiry]:
    """Before failing a job for a pod that the cache shows as pending, make sure that the cache is not behind."""
    late = census.at(Stage.PENDING, Stage.UNSEEN) if is_over(until_startup_timeout(snapshot, ledger)) else ()
    return [Inquiry(Question.POD_PAST_PENDING, replica.pod_name) for replica in islice(late, 1)]


def track_reports(snapshot: Snapshot, state: JobState) -> JobState:
    """Until an attempt has pods, any report is an earlier attempt's, and must not start the clock."""
    if not snapshot.job.settings.progress_timeout or any(record.launched for record in state.ledger.groups.values()):
        return state
    return evolve(state, ledger=replace(state.ledger, stale_report=snapshot.report))


def enforce_timeouts(snapshot: Snapshot, census: Census, state: JobState) -> JobState:
    job, ledger = snapshot.job, state.ledger
    if is_over(until_deadline(snapshot, state)):
        message = f"The job was active for longer than its deadline of {format_duration(job.deadline or 0)}"
        return fail_job(snapshot, state, EndReason.DEADLINE, message)
    confirmed = all(snapshot.answers.get(each) == "" for each in startup_inquiries(snapshot, census, ledger))
    if is_over(until_startup_timeout(snapshot, ledger)) and confirmed:
        message = f"The pods did not all start within {format_duration(job.settings.startup_timeout or 0)}"
        message += f": {ledger.waiting.message}" if ledger.waiting else ""
        return fail_job(snapshot, state, EndReason.STARTUP_TIMEOUT, message, stop_pods=True)
    if is_over(until_progress_timeout(snapshot, census, ledger)):
        return _answer_hang(snapshot, census, state)
    return state


def _answer_hang(snapshot: Snapshot, census: Census, state: JobState) -> JobState:
    """No one pod is to blame for a hang, so they all restart whatever the scope."""
    job = snapshot.job
    message = f"Training reported no progress for {format_duration(job.settings.progress_timeout or 0)}"
    hang = Failure(cause=Cause.HANG, message=message, at=snapshot.now)
    leader = next(group for group in job.groups if group.name in job.running_groups)
    if leader.pod_failure_policy(hang, None).action in (
        PodFailureAction.COUNT,
        PodFailureAction.IGNORE,
    ) and can_restart(job, state.ledger):
        return restart(snapshot, census, state, gang(job, census), hang, charged=True)
    message = "The job hung and may not restart"
    return fail_job(
        snapshot, state, EndReason.PROGRESS_TIMEOUT, message, cause=hang, groups=[leader.name], stop_pods=True
    )
