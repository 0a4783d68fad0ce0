"""When an entry of a job's timeline begins to run, when it stalls, and what ends it."""

from datetime import datetime, timedelta

from shunter.controller.api.ledger import Cause, Failure, StopReason
from shunter.controller.api.owned_objects import Container
from shunter.controller.api.state import JobState
from shunter.controller.api.usage import FAILED, RESTARTED, SUCCEEDED, SUSPENDED, AttemptEnd, Bucket, Steps, Usage
from shunter.controller.api.values import shorten
from shunter.controller.planning.clocks import latest
from shunter.controller.planning.edits import was_restarted_on_request
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.recovery import container_crashes
from shunter.controller.planning.replicas import Replica, ReplicaStates
from shunter.controller.planning.root_cause import summarize
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.usage import WORKING

MAX_MESSAGE = 240


def _main_container(replica: Replica) -> Container | None:
    containers = replica.pod.containers if replica.pod else ()
    return next((each for each in containers if each.name == replica.group.main_container), None)


def _awaits_restart(replica: Replica) -> bool:
    """Whether its container has crashed, and the kubelet is to start it again in the same pod."""
    if replica.phase is not ReplicaPhase.RUNNING or replica.pod is None or replica.pod.restart_policy == "Never":
        return False
    main = _main_container(replica)
    exit_ = (main.state.terminated or main.last_state.terminated) if main and not main.state.running else None
    return exit_ is not None and exit_.exit_code != 0


def container_restarts(replicas: ReplicaStates) -> int:
    """Count a restart from the moment of the crash, which comes before the kubelet's own count rises."""
    members = (each for group in replicas.groups.values() for each in group)
    restartable = (each for each in members if each.pod and each.pod.restart_policy != "Never")
    return sum(main.restart_count + _awaits_restart(each) for each in restartable if (main := _main_container(each)))


def started_at(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> datetime | None:
    """Return since when every pod that is due has been running its command, or None if one has not got that far."""
    job, ledger = snapshot.job, state.ledger
    due = [group.name for group in job.groups if replicas.is_unblocked(group)]
    if state.suspended or ledger.at_barrier or not any(name in due for name in job.running_groups):
        return None
    moments = [ledger.in_place.released_at if ledger.in_place else None]
    for replica in (each for name in due for each in replicas.groups[name]):
        if replica.phase is ReplicaPhase.ABANDONED:
            continue
        if replica.phase not in (ReplicaPhase.RUNNING, ReplicaPhase.SUCCEEDED) or _awaits_restart(replica):
            return None
        main = _main_container(replica)
        run = (main.state.running or main.state.terminated) if main else None
        moments.append(run.started_at if run else None)
    return latest(*moments) or snapshot.now


def attempt_end(snapshot: Snapshot, replicas: ReplicaStates, state: JobState, usage: Usage) -> AttemptEnd | None:
    """Return what ends the present entry in this sync, if anything does. `usage` is counted until now."""
    old, new, now = snapshot.state.ledger, state.ledger, snapshot.now
    if state.terminal and state.terminal.succeeded:
        return AttemptEnd(at=_succeeded_at(snapshot, replicas, usage), reason=SUCCEEDED)
    if state.terminal and not new.failed_by_incident:
        return AttemptEnd(at=now, reason=FAILED, message=shorten(state.terminal.message, MAX_MESSAGE))
    if state.suspended:
        return None if usage.bucket is Bucket.QUEUED else AttemptEnd(at=now, reason=SUSPENDED)
    if was_restarted_on_request(snapshot.job, old, new):
        return AttemptEnd(at=now, reason=RESTARTED)
    # A pod that fails before the job has got going again is part of the same recovery.
    is_working = usage.bucket in WORKING
    if state.terminal or (new.restarts != old.restarts and (is_working or new.attempt != old.attempt)):
        return _fault(new.incidents[-1].first, new.incidents[-1].summary, now)
    if is_working and container_restarts(replicas) > usage.container_restarts:
        crashes = [each.failure for each in container_crashes(snapshot, replicas)]
        since = usage.attempts[-1].started_at.replace(microsecond=0)
        crash = next((each for each in crashes if each.at is None or each.at >= since), None)
        crash = crash or Failure(cause=Cause.CRASH, message="The kubelet restarted a container")
        return _fault(crash, summarize(crash), now)
    return None


def _fault(failure: Failure, summary: str, now: datetime) -> AttemptEnd:
    return AttemptEnd(at=now, reason=failure.cause.value, message=shorten(summary, MAX_MESSAGE), node=failure.node)


def _succeeded_at(snapshot: Snapshot, replicas: ReplicaStates, usage: Usage) -> datetime:
    """A job that finished while no operator was running did not train until one came back."""
    mains = (_main_container(each) for name in replicas.complete for each in replicas.groups[name])
    finished_at = latest(*(main.state.terminated.finished_at for main in mains if main and main.state.terminated))
    if finished_at and snapshot.observed_since and finished_at < snapshot.observed_since:
        return max(finished_at, usage.attempts[-1].started_at)
    return snapshot.now


def stalled_since(snapshot: Snapshot, state: JobState, steps: Steps | None) -> datetime | None:
    """Return the last sign of progress before a fault."""
    old, new = snapshot.state.ledger, state.ledger
    if old.pending_stop and old.pending_stop.reason is not StopReason.HANG:
        # It was training until it was told to save, however rarely it reports.
        return latest(old.pending_stop.since, steps.last.at if steps else None)
    if steps:
        return steps.last.at
    if new.incidents == old.incidents:
        return None
    first, settings = new.incidents[-1].first, snapshot.job.settings
    if first.cause is not Cause.HANG:
        return first.at
    timeouts = [each for each in (settings.progress_timeout, settings.silence_timeout) if each]
    return snapshot.progressed_at or (first.at or snapshot.now) - timedelta(seconds=min(timeouts, default=0))
