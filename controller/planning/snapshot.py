"""Everything that a plan may depend on: the caches, the answers to live reads, and how the last creates went."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from shunter.controller.api.agents import Agent
from shunter.controller.api.description import Job
from shunter.controller.api.events import Event
from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject, Pod
from shunter.controller.api.state import JobState
from shunter.controller.api.usage import Step
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.log_tail import LogTail
from shunter.informers.resources import Resource

R = TypeVar("R")
D = TypeVar("D")


class LiveRead(Generic[R]):
    """A request for a fact that the caches lack. A plan names it, and a later snapshot has its result, of type R."""

    refresh_seconds: ClassVar[float] = math.inf
    """After how long the read is made again, if plans still ask for it. A result of None is final."""


@dataclass(frozen=True)
class ReadPod(LiveRead[Pod | None]):
    """The pod that has this name now. The generation keeps a result from being taken for a later pod's."""

    name: str
    generation: int
    refresh_seconds = 5


@dataclass(frozen=True)
class ReadPodPending(LiveRead[bool]):
    """Whether the pod exists and has not started."""

    name: str
    refresh_seconds = 5


@dataclass(frozen=True)
class ReadPodLog(LiveRead[LogTail | None]):
    """The end of a container's log, or None if it cannot be had quickly."""

    name: str
    uid: str
    container: str


@dataclass(frozen=True)
class ReadPodWarnings(LiveRead[tuple[Event, ...]]):
    """A pod's Warning Events, latest first. They are the only place where a failed mount shows."""

    uid: str
    refresh_seconds = 30


@dataclass(frozen=True)
class ReadEvictions(LiveRead[Mapping[str, str]]):
    """By UID, the message of the Evicted Event of each of these pods that has one."""

    uids: frozenset[str]


@dataclass(frozen=True)
class ReadReused(LiveRead[bool]):
    """Whether a dependent object that the job uses without owning it is still there, and is not being deleted."""

    key: ObjectKey
    refresh_seconds = 30


@dataclass(frozen=True)
class ReadNodeLost(LiveRead[bool]):
    """Whether a node is known to be deleted or unreachable."""

    name: str
    refresh_seconds = 15


class NodeLease(NamedTuple):
    stopped_at: datetime | None = None
    """Its last renewal, by the node's clock, if the kubelet has been seen to miss one. None if it cannot be read."""


@dataclass(frozen=True)
class ReadNodeLease(LiveRead[NodeLease]):
    """Whether a node's kubelet still renews its Lease. Each look takes about 12 seconds."""

    node: str
    refresh_seconds = 3


@dataclass(frozen=True)
class ReadOwnerUids(LiveRead[frozenset[str] | None]):
    """The owners of the object that has the job's name, or None if we may not read it. Each job version asks anew."""

    resource: Resource
    job_version: str
    refresh_seconds = 600


@dataclass(frozen=True)
class ReadFormerOwner(LiveRead[OwnedObject | None]):
    """The object that `Job.former_owner` names, if it exists."""

    key: ObjectKey
    refresh_seconds = 0.5


class Refusal(NamedTuple):
    """A write that cannot succeed as things stand."""

    key: ObjectKey
    waiting: Waiting
    invalid_in: int | None = None
    """If the API server named a field of the object as invalid: the `metadata.generation` of the job at that time."""


class CreateResult(NamedTuple):
    """How a plan's creates went."""

    refusal: Refusal | None = None
    reused: frozenset[ObjectKey] = frozenset()
    """Dependent objects that exist without belonging to the job, so that no cache will show them."""
    error: Exception | None = None
    """A failure that says nothing about the job, such as a timeout."""


class Outage(NamedTuple):
    """A time in which this process could not count on the API server, and so neither could the pods."""

    start: datetime
    end: datetime | None = None
    """None while it lasts."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    job: Job
    state: JobState
    now: datetime
    has_status: bool = False
    options: Options = field(default_factory=Options)
    pods: Collection[Pod] = ()
    other_pods: Collection[Pod] = ()
    """Pods with the job's labels that it does not own, such as those of an earlier job of the same name."""
    owned_objects: Collection[OwnedObject] = ()
    """Its Services and dependent objects."""
    foreign_owner: Resource | None = None
    """The kind's `foreign_owner`, if the cluster serves it."""

    deleted_pods: Mapping[str, Pod] = field(default_factory=dict)
    """By UID, the state that says most about each pod that is being deleted or is gone."""
    live_results: Mapping[LiveRead[Any], object] = field(default_factory=dict)
    last_create: CreateResult | None = None
    """None if the previous plan had nothing to create, or this process has made no plan for the job yet."""
    reused: Collection[ObjectKey] = ()

    observed_since: datetime | None = None
    """Since when this process has been the leader and has seen the job. None until it has reached the API server."""
    outages: Sequence[Outage] = ()
    """Oldest first."""
    status_endpoint: StatusEndpoint | None = None
    report_id: str = ""
    """Identifies the stored progress report, if there is one."""
    progressed_at: datetime | None = None
    """When this process last saw that report advance."""
    report: JsonObject = field(default_factory=dict)
    unstored_steps: Sequence[Step] = ()
    """Those that this process has been told of, and has not written to the job yet."""
    agents: Mapping[str, Agent] = field(default_factory=dict)
    """By the UID of its pod, each agent that this process has heard since it became the leader."""

    def seconds_since(self, moment: datetime) -> float:
        return (self.now - moment).total_seconds()

    def result_of(self, read: LiveRead[R], default: D) -> R | D:
        return cast("R | D", self.live_results.get(read, default))
