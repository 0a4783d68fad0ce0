"""The clocks that run against a job. Each `until_` function gives the seconds left, or None if its clock is stopped."""

from collections import Counter
from dataclasses import replace as evolve
from datetime import datetime, timedelta
from itertools import islice

from msgspec.structs import replace

from shunter.controller.api.description import PodFailureAction, ReplicaId
from shunter.controller.api.ledger import Cause, Failure, Ledger
from shunter.controller.api.state import EndReason, JobState, peek_ledger, progress_report, report_id
from shunter.controller.api.values import JsonObject, format_duration
from shunter.controller.planning.failures import unreachable_replica
from shunter.controller.planning.ledger_updates import is_backing_off
from shunter.controller.planning.recovery import can_restart, fail_job, restart_job
from shunter.controller.planning.replicas import Replica, ReplicaPhase, ReplicaStates
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.snapshot import ReadPodPending, Snapshot

_OUTAGE_POLL_SECONDS = 2.0
_CRASHES_OF_A_LOOP = 3
_NOT_TRAINING = (ReplicaPhase.ABSENT, ReplicaPhase.UNSEEN, ReplicaPhase.PENDING, ReplicaPhase.STOPPING)


def until_deadline(snapshot: Snapshot, state: JobState) -> float | None:
    deadline = snapshot.job.deadline
    return None if deadline is None or state.started_at is None else deadline - snapshot.seconds_since(state.started_at)


def until_ttl(snapshot: Snapshot, state: JobState) -> float | None:
    ttl = snapshot.job.ttl
    return None if ttl is None or state.terminal is None else ttl - snapshot.seconds_since(state.terminal.at)


def until_stop_after_success(snapshot: Snapshot, state: JobState) -> float | None:
    wait, terminal = snapshot.job.stops_pods_after_success, state.terminal
    return wait - snapshot.seconds_since(terminal.at) if wait is not None and terminal and terminal.succeeded else None


def until_startup_timeout(snapshot: Snapshot, ledger: Ledger) -> float | None:
    timeout = snapshot.job.settings.startup_timeout
    return _observed_time_left(snapshot, timeout, ledger.starting_since) if timeout and ledger.starting_since else None


def until_progress_timeout(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> float | None:
    timeout = snapshot.job.settings.progress_timeout
    endpoint = snapshot.status_endpoint
    if not timeout or not replicas.is_running(snapshot.job) or (endpoint and endpoint.error):
        return None
    # The clock starts with the attempt's first report. A report causes no sync, so we have to look again later.
    looping = _replaced_in_vain(snapshot, ledger)
    if snapshot.report_id in ("", ledger.stale_report) or _waits_for_a_pod(snapshot, replicas, ledger, looping):
        return timeout
    running = (each for each in replicas.in_phase(ReplicaPhase.RUNNING) if each.id not in looping)
    starts = (_last_start(snapshot, replica) for replica in running)
    moments = (snapshot.progressed_at, endpoint.serving_since if endpoint else None, *starts)
    return _observed_time_left(snapshot, timeout, max(filter(None, moments), default=None))


def _replaced_in_vain(snapshot: Snapshot, ledger: Ledger) -> set[ReplicaId]:
    """Return the replicas whose new pods keep crashing before any progress. They must not hold off the clock for ever.

    That is what happens when the other ranks are stuck in a collective, and never let the new pod join.
    """
    since = snapshot.progressed_at or snapshot.observed_since
    recent = (each.first for each in ledger.incidents if since and each.ended_at > since)
    crashes = Counter(ReplicaId(each.group, each.index or 0) for each in recent if each.cause is Cause.CRASH)
    return {replica for replica, count in crashes.items() if count >= _CRASHES_OF_A_LOOP}


def _waits_for_a_pod(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger, looping: set[ReplicaId]) -> bool:
    """Ranks that wait for a missing peer are not hung.

    An elastic job trains on without that peer. Once a job has done so for a whole timeout, it is not waiting.
    """
    timeout = timedelta(seconds=snapshot.job.settings.progress_timeout or 0)
    lost_at = ledger.incidents[-1].ended_at if ledger.incidents else ledger.attempt_started_at
    due = {group.name for group in snapshot.job.groups if replicas.is_unblocked(group)}
    for replica in replicas.in_phase(*_NOT_TRAINING):
        if replica.group.name not in due or replica.id in looping:
            continue
        since = snapshot.now if replica.phase is ReplicaPhase.STOPPING else replica.pod and replica.pod.created_at
        missing_since, progressed_at = since or lost_at, snapshot.progressed_at
        if not (missing_since and progressed_at and progressed_at - missing_since > timeout):
            return True
    return False


def _last_start(snapshot: Snapshot, replica: Replica) -> datetime | None:
    """A rank that has just started needs time to load its checkpoint, so the count begins anew with its start."""
    pod = replica.pod
    main = next((each for each in pod.containers if each.name == replica.group.main_container), None) if pod else None
    if pod is None or main is None:
        return None
    previous = main.last_state.terminated or main.state.terminated
    progressed_at = snapshot.progressed_at or snapshot.observed_since
    crash_looping = previous and previous.started_at and progressed_at and previous.started_at > progressed_at
    if main.state.running and not crash_looping:
        return main.state.running.started_at
    # A crash loop must not hold off the clock for ever. Even then, the time before the pod's first run does not count.
    if previous and main.restart_count <= 1:
        return previous.started_at
    initialized = pod.condition("Initialized")
    return initialized.last_transition_time if initialized else None


def _observed_time_left(snapshot: Snapshot, timeout: float, since: datetime | None) -> float:
    """While the API server was away, pods could not start or report, so that time is left out.

    Nor does the time count before this process first saw the job, since it cannot know what happened then.
    """
    if snapshot.observed_since is None:
        return timeout
    since = max(snapshot.observed_since, since or snapshot.observed_since)
    overlaps = (((end or snapshot.now) - max(start, since)).total_seconds() for start, end in snapshot.outages)
    left = timeout - snapshot.seconds_since(since) + sum(seconds for seconds in overlaps if seconds > 0)
    # The clock stands still during an outage. With a moment left, the job would be synced again every moment.
    return max(left, _OUTAGE_POLL_SECONDS) if snapshot.outages and snapshot.outages[-1].end is None else left


def is_over(seconds_left: float | None) -> bool:
    return seconds_left is not None and seconds_left <= 0


def made_progress(old: JsonObject, new: JsonObject) -> bool:
    """Whether the report in the new version of a job restarts the progress timeout."""
    before, after = progress_report(old), progress_report(new)
    if before == after:
        return False
    first_of_attempt = not before or peek_ledger(old).get("staleReport") == report_id(old)
    # A hung job may go on sending the same figures with a new time, so the time alone is no progress.
    return first_of_attempt or before | {"lastUpdatedTime": ""} != after | {"lastUpdatedTime": ""}


def startup_reads(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> list[ReadPodPending]:
    """Before failing a job for a pod that the cache shows as pending, make sure that the cache is not behind."""
    overdue = is_over(until_startup_timeout(snapshot, ledger))
    late = replicas.in_phase(ReplicaPhase.PENDING, ReplicaPhase.UNSEEN) if overdue else ()
    unsettled = (replica for replica in late if not (replica.pod and replica.pod.ended))
    return [ReadPodPending(replica.pod_name) for replica in islice(unsettled, 1)]


def enforce_timeouts(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    job, ledger = snapshot.job, _with_startup_clock(snapshot, replicas, state.ledger)
    if job.settings.progress_timeout and not any(record.launched for record in ledger.groups.values()):
        # This attempt has no pods yet, so the stored report is an earlier attempt's and must not start the clock.
        ledger = replace(ledger, stale_report=snapshot.report_id)
    state = evolve(state, ledger=ledger)

    if is_over(until_deadline(snapshot, state)):
        message = f"The job was active for longer than its deadline of {format_duration(job.deadline or 0)}"
        return fail_job(snapshot, state, EndReason.DEADLINE, message)
    confirmed = all(snapshot.result_of(read, False) for read in startup_reads(snapshot, replicas, ledger))
    if is_over(until_startup_timeout(snapshot, ledger)) and confirmed:
        message = f"The pods did not all start within {format_duration(job.settings.startup_timeout or 0)}"
        message += f": {ledger.waiting.message}" if ledger.waiting else ""
        return fail_job(snapshot, state, EndReason.STARTUP_TIMEOUT, message, stop_pods=True)
    if is_over(until_progress_timeout(snapshot, replicas, ledger)):
        return _recover_from_hang(snapshot, replicas, state)
    return state


def _with_startup_clock(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> Ledger:
    """Run the clock while a pod that is due has not started. A pod that waits for a backoff or a dependency is not due.

    Once all pods have started, the attempt is training. A pod that is added or replaced later does not start the clock
    again, because failing the job for it would throw that training away.
    """
    job = snapshot.job
    if not job.settings.startup_timeout or ledger.all_started:
        return replace(ledger, starting_since=None)
    due = {group.name for group in job.groups if replicas.is_unblocked(group)}
    unstarted = list(replicas.in_phase(ReplicaPhase.ABSENT, ReplicaPhase.UNSEEN, ReplicaPhase.PENDING))
    starting = (job.blocked_reason is not None and not job.groups) or any(
        each.group.name in due and not is_backing_off(ledger.group(each.group.name), each.index, snapshot.now)
        for each in unstarted
    )
    since = (ledger.starting_since or snapshot.now) if starting else None
    all_started = not unstarted and any(replicas.in_phase(ReplicaPhase.RUNNING))
    return replace(ledger, starting_since=since, all_started=all_started)


def _recover_from_hang(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    """We cannot tell which pod hangs, so all of them restart, whatever the restart scope."""
    job = snapshot.job
    if unreachable := unreachable_replica(snapshot, replicas.in_phase(ReplicaPhase.RUNNING)):
        # A node that vanishes closes no connection, so its peers hang. That is a disruption, and is charged as one.
        state = strategy_of(job).recover(snapshot, replicas, state, [unreachable])
        return evolve(state, ledger=replace(state.ledger, stop_pods=True)) if state.terminal else state
    message = f"Training reported no progress for {format_duration(job.settings.progress_timeout or 0)}"
    hang = Failure(cause=Cause.HANG, message=message, at=snapshot.now)
    leader = next(group for group in job.groups if group.name in job.running_groups)
    may_retry = leader.pod_failure_policy(hang, None).action in (PodFailureAction.COUNT, PodFailureAction.IGNORE)
    if may_retry and can_restart(job, state.ledger):
        return restart_job(snapshot, replicas, state, hang, charged=True)
    message = "The job hung and may not restart"
    return fail_job(
        snapshot, state, EndReason.PROGRESS_TIMEOUT, message, cause=hang, groups=[leader.name], stop_pods=True
    )
