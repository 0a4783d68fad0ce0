"""Which pod stands for each replica, and what phase the replica is in."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from shunter.controller.api.agents import Agent
from shunter.controller.api.description import Group, Job, PodRevision, ReplicaId
from shunter.controller.api.ledger import GroupRecord, Ledger
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.state import ReplicaCounts
from shunter.controller.planning.command_exits import command_succeeded, with_failed_command
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase, pod_phase
from shunter.controller.planning.pod_status import was_told_to_stop
from shunter.controller.planning.snapshot import ReadPod, Snapshot


@dataclass(slots=True)
class Replica:
    group: Group
    index: int
    revision: PodRevision
    """Of its current pod, or of the next one."""
    occupied: bool
    """Whether any pod holds its place, even one that the ledger has accounted for already."""
    pod: Pod | None = None
    """Its current pod. If that failed, it may be gone already."""
    phase: ReplicaPhase = ReplicaPhase.ABSENT
    agent: Agent | None = None
    command_failed: bool = False
    """Its agent lives on after the failure, and `pod` shows the command's exit as the container's."""
    command_succeeded: bool = False
    """Its agent says so, and the kubelet does not yet."""

    @property
    def id(self) -> ReplicaId:
        return ReplicaId(self.group.name, self.index)

    @property
    def pod_name(self) -> str:
        return self.pod.name if self.pod else self.group.pod_name(self.index, self.revision)

    @property
    def read_pod(self) -> ReadPod:
        return ReadPod(self.pod_name, self.revision.generation)


def exists_live(snapshot: Snapshot, replica: Replica) -> bool:
    """Whether a live read has found the replica's pod, either owned by the job or free for it to adopt."""
    job, pod = snapshot.job, snapshot.result_of(replica.read_pod, None)
    if pod is None:
        return False
    return pod.owner.uid == job.ref.uid if pod.owner else job.selector.items() <= pod.labels.items()


@dataclass(frozen=True, slots=True)
class ReplicaStates:
    groups: Mapping[str, list[Replica]]
    phases: Mapping[str, Counter[ReplicaPhase]]
    complete: frozenset[str]
    """Groups whose success rule is met."""
    complete_with_commands: frozenset[str]
    """The groups that will be complete once the agents whose commands have succeeded exit."""
    retired: list[tuple[ReplicaId, Pod]]
    """Pods of an older generation than their replica's. The ledger has accounted for them, and they are to go."""
    duplicates: list[Pod]
    """Live pods that claim a replica which has another pod. They are to go too."""
    orphans: list[tuple[Replica, Pod]]
    """Pods that have no owner, and the labels of one of the job's replicas. They are to be adopted."""
    surplus: list[tuple[ReplicaId, Pod]]
    """Pods of replicas that the job no longer has, which the ledger has not accounted for yet."""
    surplus_orphans: list[Pod]
    """Live pods that have no owner, and an index beyond their group's size. They would try to join, so they go."""

    def in_phase(self, *phases: ReplicaPhase) -> Iterator[Replica]:
        """Groups that are complete are left out, since nothing that happens in them matters any more."""
        for name, replicas in self.groups.items():
            if name not in self.complete and any(self.phases[name][phase] for phase in phases):
                yield from (replica for replica in replicas if replica.phase in phases)

    def is_running(self, job: Job) -> bool:
        return any(self.phases[name][ReplicaPhase.RUNNING] for name in job.running_groups if name in self.phases)

    def is_unblocked(self, group: Group) -> bool:
        """A group's dependencies gate only its start: one that later turns unready stops nothing."""
        if not group.after or self.phases[group.name][ReplicaPhase.ABSENT] < group.size:
            return True
        if any(replica.occupied for replica in self.groups[group.name]):
            return False
        return self.meets_dependencies(group)

    def meets_dependencies(self, group: Group) -> bool:
        return all(self._satisfies(name, complete=complete) for name, complete in group.after)

    def counts(self, group: Group, record: GroupRecord) -> ReplicaCounts:
        phases, replicas = self.phases[group.name], self.groups[group.name]
        replacing = (replicas[index] for index in record.replacing if index < group.size)
        being_replaced = sum(1 for each in replacing if each.phase is ReplicaPhase.ABSENT and each.occupied)
        return ReplicaCounts(
            live=phases[ReplicaPhase.PENDING] + phases[ReplicaPhase.RUNNING] + phases[ReplicaPhase.UNSEEN],
            running=phases[ReplicaPhase.RUNNING],
            ready=self._ready(group.name),
            succeeded=phases[ReplicaPhase.SUCCEEDED],
            failed=phases[ReplicaPhase.FAILED] + phases[ReplicaPhase.ABANDONED] + being_replaced,
            complete=group.name in self.complete,
            unblocked=self.is_unblocked(group),
        )

    def _ready(self, name: str) -> int:
        running = (each.pod for each in self.groups[name] if each.phase is ReplicaPhase.RUNNING)
        return sum(1 for pod in running if pod and pod.condition("Ready"))

    def _satisfies(self, name: str, *, complete: bool) -> bool:
        size = len(self.groups.get(name, ()))
        if not size or name in self.complete:
            return True
        return not complete and self._ready(name) + self.phases[name][ReplicaPhase.SUCCEEDED] == size


def groups_to_restart(job: Job, replicas: ReplicaStates) -> list[str]:
    """A restart of the job spares finished preparation, such as a download that the others waited for."""
    preparation = {dependency.group for group in job.groups for dependency in group.after if dependency.complete}
    return [group.name for group in job.groups if group.name not in preparation & replicas.complete]


def replica_states(snapshot: Snapshot, ledger: Ledger, *, fail_fast: bool) -> ReplicaStates:
    job = snapshot.job
    sizes = {group.name: group.size for group in job.groups}
    claimants: dict[ReplicaId, list[Pod]] = defaultdict(list)
    retired, surplus = [], []

    def is_retired(place: ReplicaId, pod: Pod) -> bool:
        return pod.generation < ledger.group(place.group).generation_of(place.position)

    for place, pod in _located(job, snapshot.pods):
        if is_retired(place, pod):
            retired.append((place, pod))
        elif place.position >= sizes.get(place.group, 0):
            surplus.append((place, pod))
        else:
            claimants[place].append(pod)
    for rivals in (pods for pods in claimants.values() if len(pods) > 1):
        rivals.sort(key=_seniority)
    duplicates = [pod for pods in claimants.values() for pod in pods[1:] if not pod.ended]
    ownerless = list(_located(job, _adoptable_pods(snapshot)))
    adoptable = {place for place, _ in ownerless}
    occupied = claimants.keys() | {place for place, _ in retired} | adoptable
    deleted = {place: pod for place, pod in _located(job, snapshot.deleted_pods.values()) if not is_retired(place, pod)}

    def replica_at(group: Group, record: GroupRecord, index: int) -> Replica:
        place = ReplicaId(group.name, index)
        revision = PodRevision(record.generation_of(index), ledger.attempt, ledger.at_barrier)
        replica = Replica(group, index, revision, place in occupied)
        if pods := claimants.get(place):
            replica.pod = pods[0]
        cached = replica.pod
        if index in record.succeeded:
            replica.phase = ReplicaPhase.SUCCEEDED
        elif index in record.abandoned:
            replica.phase = ReplicaPhase.ABANDONED
        elif pod := (snapshot.deleted_pods.get(cached.uid, cached) if cached else deleted.get(place)):
            replica.pod = pod
            replica.phase = pod_phase(pod, group, job.settings.sidecars, fail_fast=fail_fast, gone=cached is None)
            if pod.agent_mode:
                _add_agent(replica, pod, snapshot.agents.get(pod.uid), ledger)
        elif index in record.launched:
            lost = replica.read_pod in snapshot.live_results and not exists_live(snapshot, replica)
            replica.phase = ReplicaPhase.FAILED if lost and place not in adoptable else ReplicaPhase.UNSEEN
        return replica

    groups = {
        group.name: [replica_at(group, ledger.group(group.name), index) for index in range(group.size)]
        for group in job.groups
    }
    phases = {name: Counter(replica.phase for replica in replicas) for name, replicas in groups.items()}
    complete = frozenset(group.name for group in job.groups if _is_complete(group, groups[group.name]))
    will_complete = (each.name for each in job.groups if _is_complete(each, groups[each.name], with_commands=True))
    with_commands = frozenset(will_complete) if snapshot.agents else complete
    # A replica adopts one pod at a time, the one that counts first, so that no other is ever taken for it.
    foremost = dict(sorted(ownerless, key=lambda located: _seniority(located[1]), reverse=True))
    orphans = [(groups[name][index], pod) for (name, index), pod in foremost.items() if index < sizes.get(name, 0)]
    beyond = [pod for (name, index), pod in ownerless if name in sizes and index >= sizes[name] and not pod.ended]
    return ReplicaStates(groups, phases, complete, with_commands, retired, duplicates, orphans, surplus, beyond)


def _add_agent(replica: Replica, pod: Pod, agent: Agent | None, ledger: Ledger) -> None:
    replica.agent = agent
    if replica.phase is ReplicaPhase.SUCCEEDED:
        # This attempt has not begun, or its ranks were told to stop, so no exit can mean that its work is done.
        if ledger.at_barrier or ledger.stopping:
            replica.phase = ReplicaPhase.FAILED
    elif failed := with_failed_command(pod, replica.group.main_container, agent, ledger):
        replica.pod, replica.phase, replica.command_failed = failed, ReplicaPhase.FAILED, True
    elif command_succeeded(agent, ledger):
        replica.command_succeeded = replica.phase in LIVE
        # Its work was done before it was told to stop, though the kubelet saw the container exit only afterwards.
        if not replica.command_succeeded and was_told_to_stop(pod) and len(pod.containers) == 1:
            replica.phase = ReplicaPhase.SUCCEEDED


def meets_success_rule(job: Job, replicas: ReplicaStates, complete: Collection[str]) -> bool:
    done = [name in complete for name in job.success_groups if replicas.groups.get(name)]
    return bool(done) and (all(done) if job.success_needs_all else any(done))


def _adoptable_pods(snapshot: Snapshot) -> list[Pod]:
    """Ended pods count only as part of a run that is still going. A run that is over must not decide a new job."""
    ownerless = [pod for pod in snapshot.other_pods if not (pod.owner or pod.terminating)]
    live = [pod for pod in ownerless if not pod.ended]
    if live and not snapshot.pods:
        return ownerless
    # A former owner's pod may have ended while no operator ran. One that is no older than the job is of this run.
    since = snapshot.job.ref.created_at if snapshot.job.former_owner else None
    return [pod for pod in ownerless if not pod.ended or (since and pod.created_at and pod.created_at >= since)]


def _located(job: Job, pods: Collection[Pod]) -> Iterator[tuple[ReplicaId, Pod]]:
    return ((place, pod) for pod in pods if (place := job.locate(pod.labels)))


def _seniority(pod: Pod) -> tuple[bool, float, str]:
    """When several pods claim one replica, as they can after a restore from a backup, the original counts.

    A failed pod gives way to any later one, since a former owner may have kept it after replacing it.
    """
    failed, created = pod.phase == "Failed", pod.created_at.timestamp() if pod.created_at else 0.0
    return (failed, -created if failed else created, pod.name)


def _is_complete(group: Group, replicas: list[Replica], *, with_commands: bool = False) -> bool:
    succeeded = {replica.index for replica in replicas if replica.phase is ReplicaPhase.SUCCEEDED}
    if with_commands:
        succeeded |= {replica.index for replica in replicas if replica.command_succeeded}
    # At least one replica must have succeeded, because a group that is scaled to zero is paused rather than done.
    return bool(succeeded) and (
        len(succeeded) == group.size
        or any(
            len(succeeded if among is None else succeeded & among) >= needed for needed, among in group.early_success
        )
    )
