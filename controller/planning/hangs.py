"""The two timeouts that end a hang, and what happens when one is over."""

from collections import Counter
from dataclasses import replace as evolve
from datetime import datetime, timedelta

from msgspec.structs import replace

from shunter.controller.api.agents import HEARTBEAT_SECONDS, UNHEARD_SECONDS
from shunter.controller.api.description import PodFailureAction, ReplicaId
from shunter.controller.api.ledger import Cause, Failure, Ledger, PendingStop, StopReason
from shunter.controller.api.options import FailureLog
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import format_duration
from shunter.controller.planning.agents import is_heard, is_running_command, may_answer, with_agents
from shunter.controller.planning.clocks import is_over, latest, observed_time_left
from shunter.controller.planning.failures import unreachable_replicas
from shunter.controller.planning.ledger_updates import amend_last_incident
from shunter.controller.planning.node_timeout import has_silent_agent
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.recovery import can_restart, fail_job, restart_job
from shunter.controller.planning.replicas import Replica, ReplicaStates
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.stacks import explain_hang

STACKS_SECONDS = 15
"""How long the agents get to take their ranks' stacks."""
_CRASHES_OF_A_LOOP = 3
_NOT_TRAINING = (ReplicaPhase.ABSENT, ReplicaPhase.UNSEEN, ReplicaPhase.PENDING, ReplicaPhase.STOPPING)


def until_silence_timeout(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> float | None:
    timeout = snapshot.job.settings.silence_timeout
    if not timeout or ledger.at_barrier or not _leaders_have_agents(snapshot, replicas):
        return None
    if _waits_for_a_pod(snapshot, replicas, ledger, set(), timeout):
        return timeout
    active_at = latest(snapshot.progressed_at, *(each.agent.output_at for each in with_agents(replicas) if each.agent))
    return _time_left_by_agents(snapshot, replicas, ledger, timeout, active_at)


def until_progress_timeout(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> float | None:
    settings, endpoint = snapshot.job.settings, snapshot.status_endpoint
    timeout = settings.progress_timeout
    if not timeout or ledger.at_barrier or not replicas.is_running(snapshot.job) or (endpoint and endpoint.error):
        return None
    # Without a pattern, the clock starts with the attempt's first report, since the code may never send one.
    # A report causes no sync, so we have to look again later.
    by_pattern = bool(settings.progress_pattern) and _leaders_have_agents(snapshot, replicas)
    looping = _replaced_in_vain(snapshot, ledger)
    awaits_report = snapshot.report_id in ("", ledger.stale_report) and not by_pattern
    if awaits_report or _waits_for_a_pod(snapshot, replicas, ledger, looping, timeout):
        return timeout
    running = (each for each in replicas.in_phase(ReplicaPhase.RUNNING) if each.id not in looping)
    starts = (_last_start(snapshot, replica) for replica in running)
    released_at = ledger.in_place.released_at if ledger.in_place else None
    since = latest(snapshot.progressed_at, endpoint.serving_since if endpoint else None, released_at, *starts)
    if by_pattern:
        return _time_left_by_agents(snapshot, replicas, ledger, timeout, since)
    return observed_time_left(snapshot, timeout, since)


def _leaders_have_agents(snapshot: Snapshot, replicas: ReplicaStates) -> bool:
    """A setting may have been added after the pods were made. Of a pod without an agent, we see no output."""
    running = replicas.in_phase(ReplicaPhase.RUNNING)
    leaders = [each.pod for each in running if each.group.name in snapshot.job.running_groups]
    return all(pod and pod.agent_mode for pod in leaders) and bool(with_agents(replicas))


def _started(replicas: ReplicaStates) -> list[Replica]:
    return [each for each in with_agents(replicas) if each.agent or each.phase is not ReplicaPhase.PENDING]


def _time_left_by_agents(
    snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger, timeout: float, active_at: datetime | None
) -> float:
    """An agent that we do not hear may be the only one with something to say, so our own deafness must not count."""
    members = _started(replicas)
    heard = [each.agent for each in members if each.agent and is_heard(snapshot, each)]
    if not heard or any(each.agent is None for each in members):
        return timeout
    connected_at = max(agent.connected_at for agent in heard)
    since = latest(active_at, ledger.in_place.released_at if ledger.in_place else None)
    if len(heard) < len(members):
        since = latest(since, connected_at, *(each.agent.relay_lost_at for each in members if each.agent))
    # What an agent has to report arrives a moment after it has connected.
    settling = UNHEARD_SECONDS - snapshot.seconds_since(connected_at)
    # We learn of output only with the next heartbeat.
    return max(observed_time_left(snapshot, timeout + HEARTBEAT_SECONDS, since), settling)


def _replaced_in_vain(snapshot: Snapshot, ledger: Ledger) -> set[ReplicaId]:
    """Return the replicas whose new pods keep crashing before any progress. They must not hold off the clock for ever.

    That is what happens when the other ranks are stuck in a collective, and never let the new pod join.
    """
    since = snapshot.progressed_at or snapshot.observed_since
    recent = (each.first for each in ledger.incidents if since and each.ended_at > since)
    crashes = Counter(ReplicaId(each.group, each.index or 0) for each in recent if each.cause is Cause.CRASH)
    return {replica for replica, count in crashes.items() if count >= _CRASHES_OF_A_LOOP}


def _waits_for_a_pod(
    snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger, looping: set[ReplicaId], timeout: float
) -> bool:
    """Ranks that wait for a missing peer are not hung.

    An elastic job trains on without that peer. Once its reports have shown that for a whole timeout, it is not waiting.
    Output would show nothing, since ranks that wait may print too.
    """
    lost_at = ledger.incidents[-1].ended_at if ledger.incidents else ledger.attempt_started_at
    due = {group.name for group in snapshot.job.groups if replicas.is_unblocked(group)}
    for replica in replicas.in_phase(*_NOT_TRAINING):
        if replica.group.name not in due or replica.id in looping:
            continue
        since = snapshot.now if replica.phase is ReplicaPhase.STOPPING else replica.pod and replica.pod.created_at
        missing_since, progressed_at = since or lost_at, snapshot.progressed_at
        if not (missing_since and progressed_at and progressed_at - missing_since > timedelta(seconds=timeout)):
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


def detect_hang(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    settings = snapshot.job.settings
    if is_over(until_progress_timeout(snapshot, replicas, state.ledger)):
        silent, message = False, f"Training reported no progress for {format_duration(settings.progress_timeout or 0)}"
    elif is_over(until_silence_timeout(snapshot, replicas, state.ledger)):
        silent, message = True, f"No rank wrote any output for {format_duration(settings.silence_timeout or 0)}"
    else:
        return state
    if unreachable := unreachable_replicas(snapshot, replicas.in_phase(ReplicaPhase.RUNNING)):
        # A node that vanishes closes no connection, so its peers hang. That is a disruption, and is charged as one.
        state = strategy_of(snapshot.job).recover(snapshot, replicas, state, unreachable)
        return evolve(state, ledger=replace(state.ledger, stop_pods=True)) if state.terminal else state
    if has_silent_agent(snapshot, replicas):
        return state
    if any(is_running_command(each) and is_heard(snapshot, each) for each in with_agents(replicas)):
        # Taking the stacks kills the ranks, so the verdict is stored first.
        until = snapshot.now + timedelta(seconds=STACKS_SECONDS)
        stop = PendingStop(reason=StopReason.HANG, since=snapshot.now, until=until, message=message, silent=silent)
        return evolve(state, ledger=replace(state.ledger, pending_stop=stop))
    hang = Failure(cause=Cause.HANG, message=message, at=snapshot.now)
    return _end_hang(snapshot, replicas, state, hang, silent=silent)


def await_stacks(snapshot: Snapshot, replicas: ReplicaStates, state: JobState, stop: PendingStop) -> JobState:
    members = _started(replicas)
    awaited = (each for each in members if not (each.agent and each.agent.exit) and may_answer(snapshot, each))
    if any(awaited) and not is_over(observed_time_left(snapshot, STACKS_SECONDS, stop.since)):
        return state
    show_log = snapshot.options.failure_log is not FailureLog.OFF
    hang, stacks = explain_hang(members, stop.message, show_log=show_log)
    state = _end_hang(snapshot, replicas, state, replace(hang, at=stop.since), silent=stop.silent)
    return evolve(state, ledger=amend_last_incident(state.ledger, stacks=stacks))


def _end_hang(snapshot: Snapshot, replicas: ReplicaStates, state: JobState, hang: Failure, *, silent: bool) -> JobState:
    """The other ranks are stuck too, so all of them restart, whatever the restart scope."""
    job = snapshot.job
    leader = next((group for group in job.groups if group.name in job.running_groups), None)
    action = leader.pod_failure_policy(hang, None).action if leader else PodFailureAction.COUNT
    if action in (PodFailureAction.COUNT, PodFailureAction.IGNORE) and can_restart(job, state.ledger):
        return restart_job(snapshot, replicas, state, hang, charged=True)
    message, groups = "The job hung and may not restart", [leader.name] if leader else []
    detail = EndReason.SILENCE_TIMEOUT if silent else ""
    return fail_job(
        snapshot, state, EndReason.PROGRESS_TIMEOUT, message, detail=detail, cause=hang, groups=groups, stop_pods=True
    )
