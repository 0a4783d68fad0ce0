"""What a framework supplies to become a `kubeflow.org/v1` kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from shunter.controller.api.description import EarlySuccess, JobRef, Support
from shunter.controller.api.fields import Fields
from shunter.controller.api.kind import Context
from shunter.controller.api.notices import Notice, Topic
from shunter.controller.api.settings import Settings
from shunter.controller.api.values import JsonObject
from shunter.informers.resources import Resource

API_VERSION = "kubeflow.org/v1"


class Port(NamedTuple):
    name: str
    number: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Role:
    """One entry of the replica map, with defaults applied."""

    name: str
    """In canonical letter case."""
    path: str
    replicas: int
    restart_policy: str
    template: JsonObject
    """As the user wrote it. Empty if it is unusable, in which case nothing is rendered."""
    port: int
    """The main container's port that has the framework's port name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """A v1 job, read."""

    ref: JobRef
    spec: Fields
    roles: Mapping[str, Role]
    settings: Settings
    context: Context

    @property
    def total_replicas(self) -> int:
        return sum(role.replicas for role in self.roles.values())

    def replicas(self, role: str) -> int:
        return self.roles[role].replicas if role in self.roles else 0

    def address(self, role: str, index: int) -> str:
        """The name of a replica's Service."""
        return f"{self.ref.name}-{role.lower()}-{index}"


class Framework(ABC):
    """The class holds a kind's facts; an instance serves one job for one sync.

    A subclass reads its own fields from `workload.spec` in `__init__`, which reports the bad ones. It must then work
    without them, because a job that has started goes on.
    """

    kind: ClassVar[str]
    metric_label: ClassVar[str]
    replica_map: ClassVar[str]
    role_names: ClassVar[Sequence[str]]
    """In start order."""
    single_roles: ClassVar[Sequence[str]] = ()
    """Roles that must have exactly one replica."""
    main_container: ClassVar[str]
    port: ClassVar[Port | None]
    default_restart_policy: ClassVar[str] = "Never"
    scalable: ClassVar[bool] = False
    """Whether it has the `scale` subresource."""
    support_resources: ClassVar[Sequence[Resource]] = ()
    event_reasons: ClassVar[Mapping[Topic, str]] = {}

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    @classmethod
    def resource(cls) -> Resource:
        return Resource(API_VERSION, cls.kind, f"{cls.kind.lower()}s")

    @property
    @abstractmethod
    def leading_role(self) -> str:
        """The role that decides whether the job is running and whether it has succeeded."""

    @abstractmethod
    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        """Add the framework's environment to a pod's spec."""

    def pod_name(self, role: Role, index: int) -> str:
        return self.workload.address(role.name, index)

    def is_master(self, role: Role, index: int) -> bool:
        """Whether this pod gets the label that the SDK and Katib use to find a job's logs."""
        return role.name == self.leading_role and index == 0

    def first_rank(self, role: Role) -> int | None:
        return None

    def has_service(self, role: Role) -> bool:
        return True

    def early_success(self, role: Role) -> Sequence[EarlySuccess]:
        return ()

    def supports(self) -> Sequence[Support]:
        return ()

    def advice(self) -> Sequence[Notice]:
        return ()
