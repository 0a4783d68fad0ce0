"""Which objects a job should be rid of, and which pods should only be stopped."""

import math
from collections.abc import Iterator
from datetime import datetime
from enum import Enum, auto
from itertools import chain, islice
from typing import NamedTuple

from shunter.controller.api.description import CleanPodPolicy, Job, Lifetime, ReplicaId
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject, Pod
from shunter.controller.api.state import JobState
from shunter.controller.planning.agents import restart_grace
from shunter.controller.planning.clocks import is_over
from shunter.controller.planning.creation import MAX_WRITES_PER_SYNC, blocking_pods
from shunter.controller.planning.node_timeout import pods_on_dead_nodes
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase, pod_phase
from shunter.controller.planning.pod_status import has_exited
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.controller.planning.snapshot import ReadNodeLost, Snapshot
from shunter.controller.planning.timeouts import until_stop_after_success
from shunter.informers.resources import SERVICES

STOP_DEADLINE_SECONDS = 1


class DeleteMode(Enum):
    GRACEFUL = auto()
    STOP = auto()
    """Give the pod an `activeDeadlineSeconds` that has passed. The kubelet then stops it, and its logs stay."""
    FORCE = auto()
    ORPHAN = auto()
    """Delete an owner, and leave what it owns."""


class Delete(NamedTuple):
    key: ObjectKey
    uid: str
    mode: DeleteMode = DeleteMode.GRACEFUL
    grace_seconds: int | None = None
    """For a GRACEFUL delete, if the pod gets less time than its own grace period."""


class _CleanUp(NamedTuple):
    delete: list[Pod]
    stop: list[Pod]
    keep_services: set[ReplicaId] | None
    """The replicas that keep their Service. None means all of them."""


def plan_deletes(snapshot: Snapshot, replicas: ReplicaStates, state: JobState, *, expired: bool) -> tuple[Delete, ...]:
    """`expired` says that the job's time to live is over."""
    clean_up = (
        _after_end(snapshot, state, expired=expired) if state.terminal else _before_end(snapshot, replicas, state)
    )
    unwanted = chain(
        clean_up.delete,
        (pod for _, pod in replicas.retired),
        replicas.duplicates,
        # Only a kubelet can stop a pod, and one that was never scheduled has no logs to keep anyway.
        (pod for pod in clean_up.stop if not pod.node and pod.phase == "Pending"),
        (o for o in snapshot.owned_objects if _is_unwanted(snapshot.job, state, o, clean_up, expired=expired)),
    )
    deleted = {each.uid: each for each in unwanted if not each.terminating}
    stopped = (pod for pod in clean_up.stop if _can_stop(pod) and pod.uid not in deleted)
    overdue = (pod for pod in overdue_pods(snapshot, replicas) if snapshot.result_of(ReadNodeLost(pod.node), False))
    forced = iter({pod.uid: pod for pod in chain(overdue, pods_on_dead_nodes(snapshot, replicas))}.values())
    grace = _shortened_grace(snapshot.job, replicas, state)
    by_mode = {DeleteMode.GRACEFUL: iter(deleted.values()), DeleteMode.STOP: stopped, DeleteMode.FORCE: forced}
    return tuple(
        Delete(each.key, each.uid, mode, grace.get(each.uid) if mode is DeleteMode.GRACEFUL else None)
        for mode, objects in by_mode.items()
        for each in islice(objects, MAX_WRITES_PER_SYNC)
    )


def _shortened_grace(job: Job, replicas: ReplicaStates, state: JobState) -> dict[str, int]:
    """`restart-grace` is for pods that a failure has retired, and not for a suspension or a smaller size."""
    if job.settings.restart_grace is None:
        return {}
    replaced = (pod for (name, index), pod in replicas.retired if index in state.ledger.group(name).replacing)
    # With no time at all, the pod's object would be gone before its processes were.
    allowed = ((pod, max(math.ceil(restart_grace(job, state.ledger, pod)), 1)) for pod in replaced)
    return {pod.uid: seconds for pod, seconds in allowed if seconds < pod.termination_grace_seconds}


def _can_stop(pod: Pod) -> bool:
    return not (pod.ended or pod.terminating or pod.deadline_seconds == STOP_DEADLINE_SECONDS)


def _before_end(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> _CleanUp:
    delete, stop = [], []
    for name, members in replicas.groups.items():
        for replica in members:
            if replica.pod is None or replica.pod.ended:
                continue
            if replica.phase in (ReplicaPhase.SUCCEEDED, ReplicaPhase.ABANDONED):
                stop.append(replica.pod)  # Its work is over, and only its sidecars still run.
            elif name in replicas.complete and replica.phase in LIVE:
                delete.append(replica.pod)
    if state.suspended:
        if not snapshot.job.suspension_keeps_successes:
            delete += [pod for _, pod in replicas.surplus]
        return _CleanUp(delete, stop, set())
    if snapshot.job.blocked_reason:
        return _CleanUp(delete, stop, None)
    delete += replicas.surplus_orphans
    return _CleanUp(delete, stop, {replica.id for members in replicas.groups.values() for replica in members})


def _after_end(snapshot: Snapshot, state: JobState, *, expired: bool) -> _CleanUp:
    job = snapshot.job
    if expired:
        return _CleanUp(list(snapshot.pods), [], set())

    groups, fail_fast = {group.name: group for group in job.groups}, strategy_of(job).fail_fast
    failed = state.terminal is not None and not state.terminal.succeeded
    stop_all = state.ledger.stop_pods or (failed and snapshot.options.stop_failed_pods)
    others, kept, exiting = [], [], set()
    for pod in snapshot.pods:
        place = job.locate(pod.labels)
        group = groups.get(place.group) if place else None
        finished = pod.ended or (
            group and pod_phase(pod, group, job.settings.sidecars, fail_fast=fail_fast) not in LIVE
        )
        exempt = group is not None and group.exempt_from_clean_up
        if group and _is_about_to_exit(snapshot, pod, group.main_container):
            exiting.add(pod.uid)
        if exempt or ((finished or stop_all or pod.uid in exiting) and job.clean_pod_policy is not CleanPodPolicy.ALL):
            kept.append((place, pod))
        else:
            others.append(pod)
    stop = [pod for _, pod in kept if pod.uid not in exiting]
    if job.clean_pod_policy is CleanPodPolicy.NONE:
        is_due = job.stops_pods_on_failure if failed else is_over(until_stop_after_success(snapshot, state))
        return _CleanUp([], stop + others if is_due else stop, None)
    return _CleanUp(others, stop, {place for place, pod in kept if place and not pod.terminating})


def _is_about_to_exit(snapshot: Snapshot, pod: Pod, main_container: str) -> bool:
    """An agent whose command has exited only waits for our word. Its pod then ends with the command's own code."""
    agent = snapshot.agents.get(pod.uid)
    return bool(agent and agent.exit) and pod.restart_policy == "Never" and not has_exited(pod, main_container)


def _is_unwanted(job: Job, state: JobState, owned: OwnedObject, clean_up: _CleanUp, *, expired: bool) -> bool:
    if dependent := job.dependent_object(owned.key):
        if dependent.lifetime is Lifetime.WHILE_RUNNING:
            return not state.active
        return expired and dependent.lifetime is Lifetime.UNTIL_TTL
    if owned.resource == SERVICES and (place := job.locate(owned.labels)):
        return clean_up.keep_services is not None and place not in clean_up.keep_services
    # The description no longer names this object. That proves it unwanted only if the description is whole and valid.
    return job.blocked_reason is None and not job.problems and state.terminal is None


def terminating_pods(snapshot: Snapshot, replicas: ReplicaStates) -> Iterator[tuple[Pod, datetime]]:
    """Give the terminating pods that a replacement waits for, each with the time by which it should be gone."""
    stopping = (replica.pod for replica in replicas.in_phase(ReplicaPhase.STOPPING))
    earlier = blocking_pods(snapshot) if snapshot.state.active else ()
    pods = chain((pod for _, pod in replicas.retired), stopping, earlier)
    return ((pod, pod.deletion_at) for pod in pods if pod and pod.deletion_at)


def overdue_pods(snapshot: Snapshot, replicas: ReplicaStates) -> list[Pod]:
    """Return the pods that `--force-delete-after` applies to if their node is lost."""
    wait = snapshot.options.force_delete_after
    terminating = terminating_pods(snapshot, replicas)
    late = (pod for pod, due in terminating if wait is not None and snapshot.seconds_since(due) >= wait)
    # A pod with no grace period left is held only by a finalizer, so forcing it would change nothing.
    return [pod for pod in late if pod.node and pod.grace_seconds]
