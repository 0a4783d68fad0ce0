"""Which pod stands for each replica, and what stage it is at."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shunter.controller.api.description import Group, Job, PodRevision, ReplicaId
from shunter.controller.api.ledger import GroupRecord, Ledger
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.state import ReplicaCounts
from shunter.controller.planning.outcome import Stage, stage_of
from shunter.controller.planning.snapshot import Inquiry, Question, Snapshot

LIVE = (Stage.PENDING, Stage.RUNNING)
UNSTARTED = (Stage.ABSENT, Stage.UNSEEN, Stage.PENDING)


@dataclass(slots=True)
class Replica:
    group: Group
    index: int
    revision: PodRevision
    """Of its current pod, or of the next one."""
    stage: Stage
    pod: Pod | None = None
    """Its current pod. If that failed, it may be gone already."""
    occupied: bool = False
    """Whether any pod, even a retired one, holds its place."""

    @property
    def pod_name(self) -> str:
        return self.pod.name if self.pod else self.group.pod_name(self.index, self.revision)

    @property
    def existence(self) -> Inquiry:
        return Inquiry(Question.POD_EXISTS, self.pod_name, str(self.revision.generation))


@dataclass(frozen=True, slots=True)
class Census:
    groups: Mapping[str, list[Replica]]
    stages: Mapping[str, Counter[Stage]]
    complete: frozenset[str]
    """Groups whose success rule is met."""
    retired: list[tuple[ReplicaId, Pod]]
    """Pods that the ledger has accounted for."""
    surplus: list[tuple[ReplicaId, Pod]]
    """Pods of replicas that the job no longer has, not accounted for yet."""

    def at(self, *stages: Stage) -> Iterator[Replica]:
        """The replicas at these stages, in the groups that still have work to do."""
        for name, replicas in self.groups.items():
            if name not in self.complete and any(self.stages[name][stage] for stage in stages):
                yield from (replica for replica in replicas if replica.stage in stages)

    def is_running(self, job: Job) -> bool:
        return any(self.stages[name][Stage.RUNNING] for name in job.running_groups if name in self.stages)

    def ready(self, name: str) -> int:
        return sum(
            1 for each in self.groups[name] if each.stage is Stage.RUNNING and each.pod and each.pod.condition("Ready")
        )

    def is_unblocked(self, group: Group) -> bool:
        """Dependencies gate only the start: one that later turns unready stops nothing."""
        if not group.after or self.stages[group.name][Stage.ABSENT] < group.size:
            return True
        if any(replica.occupied for replica in self.groups[group.name]):
            return False
        return all(self._satisfies(name, complete=complete) for name, complete in group.after)

    def _satisfies(self, name: str, *, complete: bool) -> bool:
        size = len(self.groups.get(name, ()))
        if not size or name in self.complete:
            return True
        return not complete and self.ready(name) + self.stages[name][Stage.SUCCEEDED] == size


def take_census(snapshot: Snapshot, ledger: Ledger) -> Census:
    job = snapshot.job
    sizes = {group.name: group.size for group in job.groups}
    current: dict[str, dict[int, Pod]] = defaultdict(dict)
    occupied: set[ReplicaId] = set()
    retired, surplus = [], []

    for pod in snapshot.pods:
        if (replica_id := job.locate(pod.labels)) is None:
            continue
        occupied.add(replica_id)
        if pod.generation < ledger.group(replica_id.group).generation_of(replica_id.position):
            retired.append((replica_id, pod))
        elif replica_id.position >= sizes.get(replica_id.group, 0):
            surplus.append((replica_id, pod))
        elif (foreign_owner := current[replica_id.group].get(replica_id.position)) is None or _seniority(
            pod
        ) < _seniority(foreign_owner):
            current[replica_id.group][replica_id.position] = pod

    departed: dict[ReplicaId, Pod] = {}
    for pod in snapshot.last_seen.values():
        replica_id = job.locate(pod.labels)
        if replica_id and pod.generation >= ledger.group(replica_id.group).generation_of(replica_id.position):
            departed[replica_id] = pod

    groups: dict[str, list[Replica]] = {}
    for group in job.groups:
        record, pods = ledger.group(group.name), current[group.name]
        groups[group.name] = replicas = []
        for index in range(group.size):
            replica_id = ReplicaId(group.name, index)
            revision = PodRevision(record.generation_of(index), ledger.attempt)
            replica = Replica(group, index, revision, Stage.ABSENT, pods.get(index), replica_id in occupied)
            _settle_stage(replica, snapshot, record, departed.get(replica_id))
            replicas.append(replica)

    stages = {name: Counter(replica.stage for replica in replicas) for name, replicas in groups.items()}
    complete = frozenset(group.name for group in job.groups if _is_complete(group, groups[group.name]))
    return Census(groups, stages, complete, retired, surplus)


def _seniority(pod: Pod) -> tuple[int, float, str]:
    """Among pods that claim one place, such as a copy made for debugging, the original counts."""
    return (-pod.generation, pod.created_at.timestamp() if pod.created_at else 0.0, pod.name)


def _settle_stage(replica: Replica, snapshot: Snapshot, record: GroupRecord, departed: Pod | None) -> None:
    settings, cached = snapshot.job.settings, replica.pod
    if replica.index in record.succeeded:
        replica.stage = Stage.SUCCEEDED
    elif replica.index in record.abandoned:
        replica.stage = Stage.ABANDONED
    elif pod := (snapshot.last_seen.get(cached.uid, cached) if cached else departed):
        replica.pod = pod
        replica.stage = stage_of(pod, replica.group, settings, gone=cached is None)
    elif replica.index in record.launched:
        replica.stage = Stage.FAILED if snapshot.answers.get(replica.existence) == "" else Stage.UNSEEN


def _is_complete(group: Group, replicas: list[Replica]) -> bool:
    succeeded = {replica.index for replica in replicas if replica.stage is Stage.SUCCEEDED}
    # A group scaled to zero is at rest, not done.
    return bool(succeeded) and (
        len(succeeded) == group.size
        or any(
            len(succeeded if among is None else succeeded & among) >= needed for needed, among in group.early_success
        )
    )


def counts(census: Census, group: Group, ledger: Ledger) -> ReplicaCounts:
    stages, replicas = census.stages[group.name], census.groups[group.name]
    replacing = (replicas[index] for index in ledger.group(group.name).replacing if index < group.size)
    being_replaced = sum(1 for replica in replacing if replica.stage is Stage.ABSENT and replica.occupied)
    return ReplicaCounts(
        live=stages[Stage.PENDING] + stages[Stage.RUNNING] + stages[Stage.UNSEEN],
        running=stages[Stage.RUNNING],
        ready=census.ready(group.name),
        succeeded=stages[Stage.SUCCEEDED],
        failed=stages[Stage.FAILED] + stages[Stage.ABANDONED] + being_replaced,
        complete=group.name in census.complete,
        unblocked=census.is_unblocked(group),
    )
