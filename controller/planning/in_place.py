"""Restarting a job inside its pods. The agents stop their commands, meet at a barrier, and start them again.

There are two status writes. The first stores the new attempt, and the second releases it. Agents hear of each only
once it is stored, so a new leader goes on where the last one stopped.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.agents import AgentMode, CommandPhase
from shunter.controller.api.ledger import Cause, Failure, InPlaceRestart, Ledger
from shunter.controller.api.settings import RestartScope
from shunter.controller.api.state import JobState
from shunter.controller.api.values import counted
from shunter.controller.planning import reports
from shunter.controller.planning.agents import is_heard, is_leaving, may_answer, restart_grace, with_agents
from shunter.controller.planning.clocks import is_over, latest, observed_time_left
from shunter.controller.planning.ledger_updates import (
    QUICK_REPEAT,
    amend_last_incident,
    is_backing_off,
    record_new_pods,
    record_replacements_at_barrier,
    record_restart_in_place,
)
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase
from shunter.controller.planning.pod_status import AGENT_LOST, container_started_at, has_exited
from shunter.controller.planning.replicas import Replica, ReplicaStates
from shunter.controller.planning.root_cause import AFTERMATH_SECONDS, RootCause
from shunter.controller.planning.snapshot import Snapshot

MAX_RESTARTS_WITHOUT_PROGRESS = 3
BARRIER_SECONDS = 30
"""How long an agent may take to reach the barrier, beyond the time that its processes get to stop."""


def restart_in_place(
    snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger, names: Collection[str], cause: RootCause
) -> tuple[Ledger | None, str]:
    """Return the ledger with these groups restarted in place, or None if they need new pods, and the response."""
    job = snapshot.job
    if job.settings.restart_scope is not RestartScope.IN_PLACE:
        return None, "Restarted the job"
    failures = [cause] if isinstance(cause, Failure) else [each.failure for each in cause]
    members = [each for name in names for each in replicas.groups[name]]
    faulty = {each.pod for each in failures if each.is_disruption or each.node_fault or each.reason == AGENT_LOST}
    lost = {each.id for each in members if _needs_new_pod(each) or (each.pod and each.pod.name in faulty)}

    before = ledger.in_place or InPlaceRestart(streak=0)
    progressed = _made_progress(snapshot, ledger, before, failures[0])
    streak = (0 if progressed else before.streak) + (not failures[0].is_disruption)
    if len(lost) == len(members):
        return None, "Restarted the job in new pods, since none of its pods could be kept"
    if not any(may_answer(snapshot, each) for each in members if each.id not in lost):
        return None, "Restarted the job in new pods, since none of its agents could be reached"
    if streak > MAX_RESTARTS_WITHOUT_PROGRESS:
        return None, f"Restarted the job in new pods, since {before.streak} restarts in place made no progress"

    groups = {}
    for name in names:
        record = replace(ledger.group(name), backoff=None) if progressed else ledger.group(name)
        replaced = [each for each in replicas.groups[name] if each.id in lost]
        groups[name] = record_restart_in_place(record, replaced, ledger.attempt + 1, snapshot.now)
    restart = InPlaceRestart(streak=streak, furthest=max(before.furthest, reports.position(snapshot.report)))
    response = "Restarted the job in place" + (f", and replaced {counted(len(lost), 'pod')}" if lost else "")
    return replace(ledger, groups=ledger.groups | groups, in_place=restart), response


def _needs_new_pod(replica: Replica) -> bool:
    if replica.phase in (ReplicaPhase.ABSENT, ReplicaPhase.UNSEEN):
        return False
    if replica.pod is None or replica.pod.agent_mode != AgentMode.IN_PLACE:
        return True
    if replica.pod.terminating or is_leaving(replica):
        return True
    if replica.command_failed:
        return False
    return replica.phase not in LIVE or has_exited(replica.pod, replica.group.main_container)


def _made_progress(snapshot: Snapshot, ledger: Ledger, restart: InPlaceRestart, first: Failure) -> bool:
    """An attempt has made progress if it got further than any before it, or at least worked for a good while."""
    settings, started_at = snapshot.job.settings, restart.released_at if ledger.in_place else ledger.attempt_started_at
    hung_for = max(settings.silence_timeout or 0, settings.progress_timeout or 0) if first.cause is Cause.HANG else 0
    worked_for = snapshot.seconds_since(started_at) - hung_for if started_at else 0
    return reports.position(snapshot.report) > restart.furthest or worked_for >= QUICK_REPEAT.total_seconds()


def advance_barrier(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    """Release the attempt once every agent is waiting for it, and replace the pods of those that never will be."""
    ledger = state.ledger
    if not (ledger.in_place and ledger.at_barrier):
        return state
    late = [each for each, seconds_left in _awaited(snapshot, replicas, ledger) if is_over(seconds_left)]
    unheard = not any(is_heard(snapshot, each) for each in with_agents(replicas))
    if late and (unheard or any(_is_replacement(ledger, each) for each in late)):
        return evolve(state, ledger=_recreate_all_pods(snapshot, replicas, ledger))
    # An older pod's agent would start its command unasked, and we cannot wait for that: see `_is_initializing`.
    unstarted = (each for each in with_agents(replicas) if _is_initializing(each) and not _is_replacement(ledger, each))
    if gone := [*late, *unstarted, *_fallen_with_last_attempt(snapshot, replicas, ledger)]:
        groups = {
            name: record_replacements_at_barrier(
                ledger.group(name), [each for each in gone if each.group.name == name], ledger.attempt
            )
            for name in {each.group.name for each in gone}
        }
        return evolve(state, ledger=replace(ledger, groups=ledger.groups | groups))
    if _may_release(snapshot, replicas, ledger):
        return evolve(state, ledger=replace(ledger, in_place=replace(ledger.in_place, released_at=snapshot.now)))
    return state


def barrier_timers(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> Iterator[float]:
    if ledger.at_barrier:
        yield from (seconds_left for _, seconds_left in _awaited(snapshot, replicas, ledger))
        backoffs = (record.backoff for record in ledger.groups.values())
        yield from (-snapshot.seconds_since(backoff.until) for backoff in backoffs if backoff)


def has_arrived(replica: Replica, ledger: Ledger) -> bool:
    agent = replica.agent
    return agent is not None and agent.attempt >= ledger.attempt and agent.phase is not CommandPhase.STOPPING


def _awaited(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> Iterator[tuple[Replica, float]]:
    """Give each started agent that is not at the barrier, with the seconds that it has left to get there."""
    for replica in replicas.in_phase(ReplicaPhase.RUNNING):
        pod, agent = replica.pod, replica.agent
        if pod and pod.agent_mode and not (has_arrived(replica, ledger) and is_heard(snapshot, replica)):
            arrived_and_left = agent.heard_at if agent and has_arrived(replica, ledger) else None
            started_at = container_started_at(pod, replica.group.main_container)
            patience = restart_grace(snapshot.job, ledger, pod) + BARRIER_SECONDS
            since = latest(ledger.attempt_started_at, started_at, arrived_and_left)
            yield replica, observed_time_left(snapshot, patience, since)


def _is_initializing(replica: Replica) -> bool:
    """An init container may be waiting for another rank to listen, so the barrier must not wait for it in turn."""
    pod = replica.pod if replica.phase is ReplicaPhase.PENDING and replica.agent is None else None
    return pod is not None and any(each.state.running for each in pod.init_containers)


def _is_replacement(ledger: Ledger, replica: Replica) -> bool:
    record = ledger.group(replica.group.name).replicas.get(replica.index)
    return record is not None and record.attempt == ledger.attempt


def _fallen_with_last_attempt(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> list[Replica]:
    """A drain takes its pods one after another. They are one incident, as they would be if all pods were recreated."""
    if ledger.attempt_started_at is None or snapshot.seconds_since(ledger.attempt_started_at) > AFTERMATH_SECONDS:
        return []
    return [each for each in replicas.in_phase(ReplicaPhase.FAILED) if not _is_replacement(ledger, each)]


def _may_release(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> bool:
    def is_ready(replica: Replica) -> bool:
        if replica.pod is None or replica.phase not in LIVE:
            return False
        arrived = has_arrived(replica, ledger) and is_heard(snapshot, replica) and not is_leaving(replica)
        return arrived or _is_initializing(replica) or not replica.pod.agent_mode

    due = [each for each in snapshot.job.groups if each.name not in replicas.complete and replicas.is_unblocked(each)]
    members = [each for group in due for each in replicas.groups[group.name]]
    backing_off = (is_backing_off(ledger.group(each.group.name), each.index, snapshot.now) for each in members)
    old_pods_remain = any(not pod.ended for _, pod in (*replicas.retired, *replicas.surplus))
    in_order = all(replicas.meets_dependencies(group) for group in due if group.takes_agent)
    return not old_pods_remain and in_order and all(map(is_ready, members)) and not any(backing_off)


def _recreate_all_pods(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> Ledger:
    """New pods wait at no barrier, so they train even if their agents cannot reach us. It is still the same restart."""
    names = (name for name in replicas.groups if name not in replicas.complete)
    response = "Restarted the job in new pods, since its agents did not reach the barrier"
    return amend_last_incident(record_new_pods(ledger, replicas, names, snapshot.now), response=response)
