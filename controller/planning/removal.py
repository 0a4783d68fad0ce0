"""Which objects a job should be rid of, and which pods only stopped."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain

from shunter.controller.api.description import CleanPodPolicy, Job, Lifetime, ReplicaId
from shunter.controller.api.owned_objects import OwnedObject, Pod
from shunter.controller.api.state import JobState
from shunter.controller.planning.census import LIVE, Census
from shunter.controller.planning.outcome import Stage, stage_of
from shunter.controller.planning.snapshot import Inquiry, Question, Snapshot
from shunter.controller.planning.timeouts import is_over, until_ttl
from shunter.informers.resources import SERVICES

STOP_DEADLINE_SECONDS = 1
"""An `activeDeadlineSeconds` that has passed makes the kubelet stop a pod and keep its logs."""


@dataclass(frozen=True, slots=True)
class Removals:
    deletes: list[OwnedObject] = field(default_factory=list)
    stops: list[Pod] = field(default_factory=list)
    forced: list[Pod] = field(default_factory=list)
    job: bool = False

    def __bool__(self) -> bool:
        return bool(self.deletes or self.stops or self.forced or self.job)


def removals(snapshot: Snapshot, census: Census, state: JobState) -> Removals:
    expired = is_over(until_ttl(snapshot, state))
    if expired and snapshot.job.ttl_deletes_job:
        return Removals(job=True)
    if state.terminal:
        doomed, stops, kept = _at_the_end(snapshot, census, state, expired=expired)
    else:
        doomed, stops, kept = _while_unfinished(snapshot, census, state)
    doomed += [pod for _, pod in census.retired]
    owned_objects = [
        child for child in snapshot.owned_objects if _is_unwanted(snapshot.job, state, child, kept, expired=expired)
    ]

    # A pod that no kubelet has can be stopped by nobody, and has no logs to keep.
    doomed += [pod for pod in stops if not pod.node and pod.phase == "Pending"]
    deletes = {child.uid: child for child in (*doomed, *owned_objects) if not child.terminating}
    return Removals(
        deletes=list(deletes.values()),
        stops=[pod for pod in stops if _can_stop(pod) and pod.uid not in deletes],
        forced=[pod for pod in overdue_pods(snapshot, census) if snapshot.answers.get(node_inquiry(pod))],
    )


def _can_stop(pod: Pod) -> bool:
    return not (pod.ended or pod.terminating or pod.deadline_seconds == STOP_DEADLINE_SECONDS)


def _while_unfinished(
    snapshot: Snapshot, census: Census, state: JobState
) -> tuple[list[Pod], list[Pod], set[ReplicaId] | None]:
    """Return the pods to delete, the pods to stop, and the replicas that keep their Service (None: all)."""
    doomed, stops = [], []
    for name, replicas in census.groups.items():
        for replica in replicas:
            if replica.pod is None or replica.pod.ended:
                continue
            if replica.stage in (Stage.SUCCEEDED, Stage.ABANDONED):
                stops.append(replica.pod)  # Only its sidecars still run.
            elif name in census.complete and replica.stage in LIVE:
                doomed.append(replica.pod)
    if state.suspended:
        if not snapshot.job.suspension_keeps_successes:
            doomed += [pod for _, pod in census.surplus]
        return doomed, stops, set()
    if snapshot.job.blocked_reason:
        return doomed, stops, None
    return (
        doomed,
        stops,
        {ReplicaId(name, index) for name, replicas in census.groups.items() for index in range(len(replicas))},
    )


def _at_the_end(
    snapshot: Snapshot, census: Census, state: JobState, *, expired: bool
) -> tuple[list[Pod], list[Pod], set[ReplicaId] | None]:
    job = snapshot.job
    if expired or job.clean_pod_policy is CleanPodPolicy.ALL:
        return list(snapshot.pods), [], set()

    finished: dict[ReplicaId | None, Pod] = {}
    live, stops = [], []
    groups = {group.name: group for group in job.groups}
    for pod in snapshot.pods:
        replica_id = job.locate(pod.labels)
        group = groups.get(replica_id.group) if replica_id else None
        if pod.ended or (group and stage_of(pod, group, job.settings) not in LIVE):
            finished[replica_id] = pod
            stops.append(pod)
        else:
            live.append(pod)

    failed = state.terminal is not None and not state.terminal.succeeded
    if state.ledger.stop_pods or (failed and snapshot.options.stop_failed_pods):
        finished |= {job.locate(pod.labels): pod for pod in live}
        live, stops = [], stops + live
    if job.clean_pod_policy is CleanPodPolicy.NONE:
        return [], stops, None
    return live, stops, {replica_id for replica_id, pod in finished.items() if replica_id and not pod.terminating}


def _is_unwanted(job: Job, state: JobState, child: OwnedObject, kept: set[ReplicaId] | None, *, expired: bool) -> bool:
    dependent = next(
        (each for each in job.dependent_objects if (each.resource.kind, each.name) == (child.kind, child.name)), None
    )
    if dependent is not None:
        if dependent.lifetime is Lifetime.WHILE_RUNNING:
            return state.suspended or state.terminal is not None
        return expired and dependent.lifetime is Lifetime.UNTIL_TTL
    if child.kind == SERVICES.kind and (replica_id := job.locate(child.labels)):
        return kept is not None and replica_id not in kept
    return job.blocked_reason is None and not job.problems and state.terminal is None


def stuck_pods(census: Census) -> Iterator[tuple[Pod, datetime]]:
    """The terminating pods that a replacement waits for, each with the time by which it should be gone."""
    pods = chain((pod for _, pod in census.retired), (replica.pod for replica in census.at(Stage.STOPPING)))
    return ((pod, pod.deletion_at) for pod in pods if pod and pod.deletion_at)


def overdue_pods(snapshot: Snapshot, census: Census) -> list[Pod]:
    wait = snapshot.options.force_delete_after
    if wait is None:
        return []
    # With no grace left, only a finalizer holds the pod, and forcing would change nothing.
    return [
        pod for pod, due in stuck_pods(census) if pod.node and pod.grace_seconds and snapshot.seconds_since(due) >= wait
    ]


def node_inquiry(pod: Pod) -> Inquiry:
    return Inquiry(Question.NODE_LOST, pod.node)
