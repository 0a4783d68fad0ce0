"""Which agents are in touch, and what their commands have come to."""

from collections.abc import Iterator
from datetime import datetime

from shunter.controller.api.agents import UNHEARD_SECONDS, CommandPhase
from shunter.controller.api.description import Job
from shunter.controller.api.ledger import Cause, Ledger
from shunter.controller.api.owned_objects import Pod
from shunter.controller.planning.clocks import latest, observed_time_left
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.pod_status import AGENT_LOST, NODE_LOST, container_started_at, was_told_to_stop
from shunter.controller.planning.replicas import Replica, ReplicaStates, meets_success_rule
from shunter.controller.planning.snapshot import Snapshot

UNREACHABLE_SECONDS = 30
"""How long an agent may be silent before the job's status says so."""
_FINISHING_SECONDS = 30
_WITH_POD = (ReplicaPhase.PENDING, ReplicaPhase.RUNNING, ReplicaPhase.STOPPING, ReplicaPhase.FAILED)


def with_agents(replicas: ReplicaStates) -> list[Replica]:
    """Return the replicas whose pod runs its command under an agent, whether or not we have heard from it."""
    return [each for each in replicas.in_phase(*_WITH_POD) if each.pod and each.pod.agent_mode]


def is_heard(snapshot: Snapshot, replica: Replica) -> bool:
    return replica.agent is not None and snapshot.seconds_since(replica.agent.heard_at) < UNHEARD_SECONDS


def silent_since(snapshot: Snapshot, pod: Pod, main_container: str) -> datetime | None:
    """None if we expect no word from the agent, because its container is not running."""
    agent, started_at = snapshot.agents.get(pod.uid), container_started_at(pod, main_container)
    return latest(started_at, agent.heard_at, agent.relay_lost_at) if agent and started_at else started_at


def until_silent_for(snapshot: Snapshot, replica: Replica, seconds: float) -> float | None:
    since = silent_since(snapshot, replica.pod, replica.group.main_container) if replica.pod else None
    return observed_time_left(snapshot, seconds, since) if since else None


def until_unreachable(snapshot: Snapshot, replica: Replica) -> float | None:
    return until_silent_for(snapshot, replica, UNREACHABLE_SECONDS) if replica.phase is ReplicaPhase.RUNNING else None


def agent_timers(snapshot: Snapshot, replicas: ReplicaStates) -> Iterator[float | None]:
    yield until_finished(snapshot, replicas)
    for replica in with_agents(replicas):
        yield until_unreachable(snapshot, replica)
        if replica.agent is None:
            yield until_silent_for(snapshot, replica, UNHEARD_SECONDS)


def may_answer(snapshot: Snapshot, replica: Replica) -> bool:
    """Whether its agent is heard, or has not had the time to connect yet, as after a change of leader."""
    if replica.pod is None or replica.pod.ended or not replica.occupied:
        return False
    return is_heard(snapshot, replica) or (until_silent_for(snapshot, replica, UNHEARD_SECONDS) or 0) > 0


def is_running_command(replica: Replica) -> bool:
    return replica.agent is not None and replica.agent.phase is CommandPhase.RUNNING


def awaits_first_word(snapshot: Snapshot, replicas: ReplicaStates) -> bool:
    """Agents reach a new leader one by one, and the last may know what the first one's exit means."""
    return any(each.agent is None and may_answer(snapshot, each) for each in with_agents(replicas))


def is_leaving(replica: Replica) -> bool:
    """When the kubelet itself evicts a pod, the API server learns of it only afterwards. The agent tells us first."""
    return bool((replica.pod and replica.pod.grace_seconds) or (replica.agent and replica.agent.terminating))


def is_finishing(snapshot: Snapshot, replicas: ReplicaStates) -> bool:
    """Whether so many commands have exited 0 that no restart will need their pods, so that their agents may exit."""
    agents = with_agents(replicas)
    if not any(each.command_succeeded for each in agents) or awaits_first_word(snapshot, replicas):
        return False
    # Ranks that save together when one of them is told to stop exit 0 as well.
    missing = any(each.pod is None for each in replicas.in_phase(ReplicaPhase.UNSEEN, ReplicaPhase.FAILED))
    if missing or any(is_leaving(each) or (each.pod and was_told_to_stop(each.pod)) for each in agents):
        return False
    everywhere = {each.group.name for each in agents} <= replicas.complete_with_commands
    return everywhere or meets_success_rule(snapshot.job, replicas, replicas.complete_with_commands)


def until_finished(snapshot: Snapshot, replicas: ReplicaStates) -> float | None:
    """Return for how long nothing else is decided, while the kubelets report a success that we know of already."""
    if not (snapshot.agents and is_finishing(snapshot, replicas)):
        return None
    finished = (each.agent for each in with_agents(replicas) if each.command_succeeded)
    last_exit = latest(*(agent.exit.at for agent in finished if agent and agent.exit))
    return observed_time_left(snapshot, _FINISHING_SECONDS, last_exit)


def restart_grace(job: Job, ledger: Ledger, pod: Pod) -> float:
    """Return how long the pod's processes get to stop for the latest restart."""
    last, grace = ledger.incidents[-1] if ledger.incidents else None, job.settings.restart_grace
    # While an evicted pod is stopping, its peers are alive too, and code that saves on SIGTERM needs all of them.
    evicted = last and last.first.cause is Cause.DISRUPTION and last.first.reason not in (NODE_LOST, AGENT_LOST)
    return pod.termination_grace_seconds if grace is None or (last and evicted and not last.checkpoint) else grace


def current_attempt(replicas: ReplicaStates, ledger: Ledger) -> int:
    """A job that was restored without its status adopts pods whose agents would ignore any attempt below their own."""
    if ledger.attempt or ledger.incidents:
        return ledger.attempt
    return max((each.agent.attempt for each in with_agents(replicas) if each.agent), default=0)
