"""Which objects a job lacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from shunter.controller.api.description import DependentObject, Group, Job, Lifetime, ReplicaId
from shunter.controller.api.ledger import Ledger, Waiting
from shunter.controller.api.owned_objects import OwnedObject
from shunter.controller.api.state import JobState
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.census import Census, Replica
from shunter.controller.planning.drift import patch_for
from shunter.controller.planning.objects import build_pod, build_service, build_support
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.records import is_backing_off
from shunter.controller.planning.snapshot import Snapshot
from shunter.informers.resources import PODS, SERVICES, Resource

# Keeps a huge job from going long without a look at its spec, which may have been suspended since.
MAX_WRITES_PER_SYNC = 500


@dataclass(frozen=True, slots=True)
class Creation:
    resource: Resource
    build: Callable[[], JsonObject]
    replica_id: ReplicaId | None = None
    """For a pod."""
    dependent: DependentObject | None = None


@dataclass(frozen=True, slots=True)
class Update:
    resource: Resource
    child: OwnedObject
    merge_patch: JsonObject
    dependent: DependentObject


def is_wanted(dependent: DependentObject, state: JobState) -> bool:
    return not state.suspended or dependent.lifetime in (Lifetime.WITH_JOB, Lifetime.UNTIL_TTL)


def support_writes(snapshot: Snapshot, state: JobState) -> list[Creation | Update]:
    job, writes = snapshot.job, list[Creation | Update]()
    if state.terminal or not job.dependent_objects:
        return writes
    existing = _by_name(snapshot)
    for dependent in job.dependent_objects:
        key = (dependent.resource.kind, dependent.name)
        if not is_wanted(dependent, state) or key in snapshot.reused:
            continue
        child = existing.get(key)
        if child is None:
            writes.append(Creation(dependent.resource, partial(build_support, job, dependent), dependent=dependent))
        elif dependent.updated and not child.terminating and (patch := patch_for(child, build_support(job, dependent))):
            writes.append(Update(dependent.resource, child, patch, dependent))
    return writes


def support_gate(snapshot: Snapshot) -> Waiting | None:
    """Say which support keeps pods from being created."""
    existing = _by_name(snapshot) if snapshot.job.dependent_objects else {}
    for dependent in snapshot.job.dependent_objects:
        title = f"{dependent.resource.kind} {dependent.name}"
        child = existing.get((dependent.resource.kind, dependent.name))
        if child and child.terminating:
            return Waiting(reason="Terminating", message=f"{title} is still being deleted")
        if dependent.blocks_pods and child is None:
            return Waiting(reason="GangNotAdmitted", message=f"{title} has not been admitted yet")
        if dependent.blocks_pods and child and (waiting := dependent.blocks_pods(child)):
            return waiting
    return None


def _by_name(snapshot: Snapshot) -> dict[tuple[str, str], OwnedObject]:
    return {(child.kind, child.name): child for child in snapshot.owned_objects}


def replica_creations(snapshot: Snapshot, census: Census, state: JobState) -> list[Creation]:
    if state.terminal or state.suspended or snapshot.job.blocked_reason or support_gate(snapshot):
        return []
    return list(islice(_missing(snapshot, census, state.ledger), MAX_WRITES_PER_SYNC))


def _missing(snapshot: Snapshot, census: Census, ledger: Ledger) -> Iterator[Creation]:
    """New pods go before their Services, which are of no use until a pod has an address.

    A pod that exists has its Service first, so that a quota which refuses its peers does not cut it off.
    """
    job = snapshot.job
    groups = [group for group in job.groups if group.name not in census.complete and census.is_unblocked(group)]
    services = list(_missing_services(snapshot, census, groups))
    yield from (service for replica, service in services if replica.occupied)
    # Nothing starts while a failure awaits its verdict, which may end the attempt.
    if not (job.settings.restarts_together and any(census.at(Stage.FAILED))):
        draining = groups_draining(job, census, ledger)
        for group in (group for group in groups if group.name not in draining):
            for replica in census.groups[group.name]:
                vacant = replica.stage is Stage.ABSENT and not replica.occupied
                if vacant and not is_backing_off(ledger.group(group.name), replica.index, snapshot.now):
                    yield pod_creation(snapshot, ledger, replica)
    yield from (service for replica, service in services if not replica.occupied)


def _missing_services(snapshot: Snapshot, census: Census, groups: list[Group]) -> Iterator[tuple[Replica, Creation]]:
    job = snapshot.job
    served = {job.locate(child.labels) for child in snapshot.owned_objects if child.kind == SERVICES.kind}
    for group in groups:
        if render := group.render_service:
            for replica in census.groups[group.name]:
                if ReplicaId(group.name, replica.index) not in served:
                    yield replica, Creation(SERVICES, partial(build_service, job, render, replica.index))


def pod_creation(snapshot: Snapshot, ledger: Ledger, replica: Replica) -> Creation:
    build = partial(build_pod, snapshot.job, snapshot.options, ledger, replica.group, replica.index, replica.revision)
    return Creation(PODS, build, ReplicaId(replica.group.name, replica.index))


def groups_draining(job: Job, census: Census, ledger: Ledger) -> set[str]:
    """The groups that must wait for pods of an earlier attempt to go, lest new pods join the old ones."""
    together = job.settings.restarts_together
    old = {
        replica_id.group
        for replica_id, pod in census.retired
        if pod.generation < ledger.group(replica_id.group).generation
        or (together and replica_id.position < len(census.groups.get(replica_id.group, ())))
    }
    return set(census.groups) if old and (together or not job.attempts_overlap) else old
