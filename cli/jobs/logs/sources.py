"""Which containers' logs are wanted, and how to ask for one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shunter.cli.jobs.options import DEFAULT_MAX_STREAMS
from shunter.cli.jobs.terminal import CommandError
from shunter.controller.api.description import Group, Job, ReplicaId
from shunter.controller.api.owned_objects import Container, Pod
from shunter.controller.api.values import shorten
from shunter.controller.view.job import replica_name
from shunter.informers.resources import PODS
from shunter.informers.transport import Request


class Source(NamedTuple):
    """One container of one replica, whichever pod that is at present. Sources sort in the job's order."""

    order: tuple[int, int]
    label: str
    container: str


@dataclass(frozen=True, slots=True, kw_only=True)
class LogOptions:
    ranks: frozenset[int] = frozenset()
    replicas: Sequence[str] = ()
    """Such as `worker-1`, or `worker` for all of them."""
    container: str | None = None
    all_containers: bool = False
    tail: int | None = None
    since: float | None = None
    previous: bool = False
    attempt: int | None = None
    timestamps: bool = False
    prefix: bool = True
    max_streams: int = DEFAULT_MAX_STREAMS

    def check(self, job: Job, pods: Sequence[Pod]) -> None:
        """Refuse a choice that the job can never meet, rather than print nothing."""
        self._check_container(pods)
        if job.blocked_reason or job.problems:
            return
        groups = [group for group in job.groups if group.size]
        replica_ids = [(group, ReplicaId(group.name, index)) for group in groups for index in range(group.size)]
        replicas = shorten(", ".join(map(_span, groups)), 300)
        if missing := self.ranks - {_rank(group, replica_id) for group, replica_id in replica_ids}:
            raise CommandError(f"{job.ref.name} has no rank {min(missing)}; --replica takes {replicas}")
        for wanted in self.replicas:
            if not any(_is_named(replica_id, wanted) for _, replica_id in replica_ids):
                raise CommandError(f"{job.ref.name} has no replica {wanted}; it has {replicas}")

    def _check_container(self, pods: Sequence[Pod]) -> None:
        names = {container.name for pod in pods for container in pod.all_containers}
        if self.container and names and self.container not in names:
            raise CommandError(f"the pods have no container {self.container}; they have {', '.join(sorted(names))}")

    def selects(self, job: Job, replica_id: ReplicaId) -> bool:
        group = next((group for group in job.groups if group.name == replica_id.group), None)
        named = any(_is_named(replica_id, wanted) for wanted in self.replicas)
        return named or _rank(group, replica_id) in self.ranks or not (self.ranks or self.replicas)

    def sources(self, job: Job, pod: Pod) -> list[Source]:
        replica_id = job.locate(pod.labels)
        if replica_id is None or not self.selects(job, replica_id):
            return []
        position, group = next(((at, g) for at, g in enumerate(job.groups) if g.name == replica_id.group), (0, None))
        order, label = (position, replica_id.position), replica_name(replica_id)
        names = [container.name for container in pod.all_containers]
        if self.all_containers:
            return [Source(order, f"{label}/{name}", name) for name in names]
        if self.container:
            return [Source(order, label, name) for name in names if name == self.container]
        working = [each.name for each in pod.containers if each.name not in job.settings.sidecars]
        main = [group.main_container] if group and group.main_container in names else working[:1]
        return [Source(order, label, name) for name in main]


def _rank(group: Group | None, replica_id: ReplicaId) -> int | None:
    return group.rank_of(replica_id.position) if group else None


def _is_named(replica_id: ReplicaId, wanted: str) -> bool:
    return f"{replica_name(replica_id)}-".startswith(f"{wanted.lower()}-")


def _span(group: Group) -> str:
    first, last = (replica_name(ReplicaId(group.name, index)) for index in (0, group.size - 1))
    return first if first == last else f"{first} to {last}"


def container_of(pod: Pod, name: str) -> Container | None:
    return next((each for each in pod.all_containers if each.name == name), None)


def has_log(container: Container | None) -> bool:
    if container is None:
        return False
    ended = container.state.terminated or container.last_state.terminated
    return bool(container.state.running or (ended and ended.reason != "ContainerStatusUnknown"))


def log_request(pod: Pod, container: str, query: Mapping[str, str]) -> Request:
    path = PODS.path(pod.namespace, pod.name, "log")
    return Request("GET", path, {"container": container, "timestamps": "true", **query}, accept="*/*", timeout=None)
