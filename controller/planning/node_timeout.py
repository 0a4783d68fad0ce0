"""Noticing a dead node by its agents' silence, minutes before Kubernetes would evict their pods.

Silence alone could be our own fault, so it needs a witness: the node's Lease has stopped too, or most of the job's
other agents have been heard all along.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from shunter.controller.api.agents import UNHEARD_SECONDS
from shunter.controller.api.ledger import Cause
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.values import format_duration
from shunter.controller.planning.agents import is_heard, silent_since, with_agents
from shunter.controller.planning.clocks import is_over, latest, observed_time_left
from shunter.controller.planning.failures import FailedReplica, failed_replica, on_lost_node
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase
from shunter.controller.planning.pod_status import AGENT_LOST
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.snapshot import ReadNodeLease, Snapshot

MAX_LEASES_READ = 64
RECONNECT_SECONDS = 60
"""An agent that lost its connection through us may first try a replica that is gone, and more than once."""
_LEASE_LEAD_SECONDS = 14
"""It takes about this long to see that a Lease has stopped, so we begin that much before the timeout."""
_AFTER_OUTAGE_SECONDS = 45
"""No kubelet can renew during an outage. This lets it come back, and lets us look at its Lease once more."""
_POLL_SECONDS = 5.0


def _watched(snapshot: Snapshot, replicas: ReplicaStates) -> Iterator[tuple[Pod, datetime]]:
    """Give each pod with an agent that is on a node, and since when it has shown no sign of life."""
    if not snapshot.job.settings.node_timeout:
        return
    containers = {group.name: group.main_container for group in snapshot.job.groups}
    current = ((each.id, each.pod) for each in with_agents(replicas) if each.occupied)
    for (name, _), pod in (*current, *replicas.retired):
        if pod and pod.agent_mode and pod.node and not pod.ended:
            since = silent_since(snapshot, pod, containers.get(name, ""))
            # The scheduler goes on sending pods to a dead node for most of a minute, and their agents never start.
            if since := since or (pod.created_at if pod.phase == "Pending" or pod.terminating else None):
                yield pod, since


def _until_lease_is_read(snapshot: Snapshot, since: datetime) -> float:
    timeout = snapshot.job.settings.node_timeout or 0
    return observed_time_left(snapshot, max(timeout - _LEASE_LEAD_SECONDS, UNHEARD_SECONDS), since)


def lease_reads(snapshot: Snapshot, replicas: ReplicaStates) -> list[ReadNodeLease]:
    silent = [pod for pod, since in _watched(snapshot, replicas) if is_over(_until_lease_is_read(snapshot, since))]
    # Pods that are still starting come last, because a large job may have many of them for a good reason.
    nodes = dict.fromkeys(pod.node for pod in sorted(silent, key=lambda pod: (pod.phase == "Pending", pod.node)))
    return [ReadNodeLease(node) for node in nodes][:MAX_LEASES_READ]


def node_timers(snapshot: Snapshot, replicas: ReplicaStates) -> Iterator[float]:
    if since := min((since for _, since in _watched(snapshot, replicas)), default=None):
        to_read = _until_lease_is_read(snapshot, since)
        yield to_read if to_read > 0 else _POLL_SECONDS
        yield observed_time_left(snapshot, snapshot.job.settings.node_timeout or 0, since)


def _timed_out(snapshot: Snapshot, replicas: ReplicaStates) -> list[tuple[Pod, datetime]]:
    timeout = snapshot.job.settings.node_timeout or 0
    watched = _watched(snapshot, replicas)
    return [(pod, since) for pod, since in watched if is_over(observed_time_left(snapshot, timeout, since))]


def _is_lease_stale(snapshot: Snapshot, node: str) -> bool | None:
    """None until we have looked. One missed renewal, as when a kubelet restarts, is not enough."""
    if (lease := snapshot.result_of(ReadNodeLease(node), None)) is None:
        return None
    if lease.stopped_at is None:
        return False
    long_enough = (snapshot.job.settings.node_timeout or 0) - UNHEARD_SECONDS
    if any(end is None or end > lease.stopped_at for _, end in snapshot.outages):
        long_enough = max(long_enough, _AFTER_OUTAGE_SECONDS)
    return is_over(observed_time_left(snapshot, long_enough, lease.stopped_at))


def lost_replicas(snapshot: Snapshot, replicas: ReplicaStates) -> list[FailedReplica]:
    """Return the replicas whose pods are to be given up although Kubernetes still takes them for alive."""
    if not (timed_out := {pod.uid: since for pod, since in _timed_out(snapshot, replicas)}):
        return []
    timeout, lost = snapshot.job.settings.node_timeout or 0, []
    witnessed_since = _witnessed_since(snapshot, replicas)
    live = [(each, each.pod) for each in replicas.in_phase(*LIVE) if each.pod and each.pod.agent_mode]
    is_stale = {pod.node: _is_lease_stale(snapshot, pod.node) for _, pod in live if pod.uid in timed_out}
    for replica, pod in live:
        agent, stale = replica.agent, is_stale.get(pod.node)
        # The agents of one node fall silent a moment apart. Giving them up one by one would restart the job each time.
        if stale and not is_heard(snapshot, replica):
            lost.append(on_lost_node(snapshot, replica))
        if stale is not False or pod.uid not in timed_out:
            continue
        patience = max(timeout, RECONNECT_SECONDS) if agent and agent.relay_lost_at else timeout
        left = observed_time_left(snapshot, patience, latest(timed_out[pod.uid], witnessed_since))
        # An agent that we have never heard may be kept from us by a network policy, as its replacement would be.
        fell_silent = agent is not None and witnessed_since is not None and is_over(left)
        if fell_silent and replica.phase is ReplicaPhase.RUNNING:
            message = f"its agent did not answer for {format_duration(patience)}"
            failure = failed_replica(snapshot, replica).failure
            failure = replace(failure, cause=Cause.DISRUPTION, reason=AGENT_LOST, message=message)
            lost.append(FailedReplica(replica, failure))
    return lost


def _witnessed_since(snapshot: Snapshot, replicas: ReplicaStates) -> datetime | None:
    """Return since when at least half of the running agents have been connected without a break."""
    running = [each for each in with_agents(replicas) if each.phase is ReplicaPhase.RUNNING]
    connected = sorted(each.agent.connected_at for each in running if each.agent and is_heard(snapshot, each))
    half = (len(running) + 1) // 2
    return connected[half - 1] if 0 < half <= len(connected) else None


def pods_on_dead_nodes(snapshot: Snapshot, replicas: ReplicaStates) -> list[Pod]:
    """Return the deleted pods whose end no kubelet will ever confirm."""
    deleted = (pod for pod, _ in _timed_out(snapshot, replicas) if pod.grace_seconds)
    return [pod for pod in deleted if _is_lease_stale(snapshot, pod.node)]


def has_silent_agent(snapshot: Snapshot, replicas: ReplicaStates) -> bool:
    """Whether the node timeout is running for some pod. It will then explain more than any other trouble would."""
    running = (since for pod, since in _watched(snapshot, replicas) if pod.phase == "Running")
    silent = (since for since in running if snapshot.seconds_since(since) >= UNHEARD_SECONDS)
    return any(observed_time_left(snapshot, longest_verdict(snapshot), since) > 0 for since in silent)


def longest_verdict(snapshot: Snapshot) -> float:
    """Return how long after an agent's last word its pod is given up at the latest, if it is at all."""
    return max(snapshot.job.settings.node_timeout or 0, RECONNECT_SECONDS) + _AFTER_OUTAGE_SECONDS
