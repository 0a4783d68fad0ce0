"""The clocks that run against a job. Each `until_` function gives the seconds left, or None if its clock is stopped."""

from dataclasses import replace as evolve
from itertools import islice

from msgspec.structs import replace

from shunter.controller.api.ledger import Ledger
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import format_duration
from shunter.controller.planning.clocks import is_over, observed_time_left
from shunter.controller.planning.hangs import detect_hang
from shunter.controller.planning.ledger_updates import is_backing_off
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.recovery import fail_job
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.snapshot import ReadPodPending, Snapshot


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
    return observed_time_left(snapshot, timeout, ledger.starting_since) if timeout and ledger.starting_since else None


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

    if (state := enforce_deadline(snapshot, state)).terminal:
        return state
    confirmed = all(snapshot.result_of(read, False) for read in startup_reads(snapshot, replicas, ledger))
    if is_over(until_startup_timeout(snapshot, ledger)) and confirmed:
        message = f"The pods did not all start within {format_duration(job.settings.startup_timeout or 0)}"
        message += f": {ledger.waiting.message}" if ledger.waiting else ""
        return fail_job(snapshot, _with_last_wait(state), EndReason.STARTUP_TIMEOUT, message, stop_pods=True)
    return detect_hang(snapshot, replicas, state)


def enforce_deadline(snapshot: Snapshot, state: JobState) -> JobState:
    if state.terminal or not is_over(until_deadline(snapshot, state)):
        return state
    message = f"The job was active for longer than its deadline of {format_duration(snapshot.job.deadline or 0)}"
    return fail_job(snapshot, _with_last_wait(state), EndReason.DEADLINE, message)


def _with_last_wait(state: JobState) -> JobState:
    return evolve(state, ledger=replace(state.ledger, last_wait=state.ledger.waiting))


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
    all_started = not (unstarted or ledger.at_barrier) and any(replicas.in_phase(ReplicaPhase.RUNNING))
    return replace(ledger, starting_since=since, all_started=all_started)
