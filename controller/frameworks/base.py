"""What a framework supplies to become a `kubeflow.org/v1` kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from shunter.controller.api.description import CleanPodPolicy, DependentObject, EarlySuccess, JobRef
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.fields import Fields
from shunter.controller.api.kind import Context
from shunter.controller.api.pod_spec import append
from shunter.controller.api.settings import JobSettings, Restriction
from shunter.controller.api.values import JsonObject
from shunter.informers.resources import Resource

API_VERSION = "kubeflow.org/v1"
TRAINING_OPERATOR = "kubeflow.org/training-operator"
RESTART_POLICIES = ("Always", "OnFailure", "Never", "ExitCode")
LONGEST_VARIABLE = 128 * 1024
"""Linux starts no program that has a longer environment variable, unless its pages are larger than 4 KiB."""


class Port(NamedTuple):
    name: str
    number: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Role:
    """One entry of the replica map, with defaults applied."""

    name: str
    """In canonical letter case."""
    replicas: int
    restart_policy: str
    template: JsonObject
    """As the user wrote it. Empty if it is unusable, in which case nothing is rendered."""
    main_container: str
    port: int
    """The main container's port that has the framework's port name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """A v1 job, with its roles and settings parsed."""

    ref: JobRef
    spec: Fields
    roles: Mapping[str, Role]
    settings: JobSettings
    context: Context
    selector_of: Callable[[str], str]
    """Gives the label selector for a role's pods."""
    metadata: JsonObject = field(default_factory=dict)
    setting_warnings: Sequence[Event] = ()

    @property
    def total_replicas(self) -> int:
        return sum(role.replicas for role in self.roles.values())

    def replicas(self, role: str) -> int:
        return self.roles[role].replicas if role in self.roles else 0

    def address(self, role: str, index: int) -> str:
        """The name of a replica's Service."""
        return f"{self.ref.name}-{role.lower()}-{index}"

    def addresses(self, role: str) -> list[str]:
        return [self.address(role, index) for index in range(self.replicas(role))]


def add_to_every_container(spec: JsonObject, env: Sequence[JsonObject]) -> None:
    """Add variables after the user's. Of two with one name, the later takes effect."""
    for container in spec["containers"]:
        append(container, "env", env)


def long_variable_warnings(name: str, length: int) -> list[Event]:
    if length < LONGEST_VARIABLE:
        return []
    message = (
        f"{name} lists every replica and needs about {length // 1024} KiB, but most nodes start no program with a "
        f"variable over {LONGEST_VARIABLE // 1024} KiB; use fewer replicas or a shorter name"
    )
    return [Event("VariableTooLong", message, warning=True)]


class Framework(ABC):
    """The class holds a kind's facts; an instance serves one job for one sync.

    A subclass reads its own fields from `workload.spec` in `__init__`, which reports the bad ones. It must then work
    without them, because a job that has started goes on.
    """

    kind: ClassVar[str]
    api_version: ClassVar[str] = API_VERSION
    metric_label: ClassVar[str]
    replica_map: ClassVar[str]
    role_names: ClassVar[Sequence[str]]
    """In start order."""
    single_roles: ClassVar[Sequence[str]] = ()
    """Roles that must have exactly one replica."""
    required_roles: ClassVar[Sequence[str]] = ()
    unindexed_roles: ClassVar[Sequence[str]] = ()
    """Single roles whose pod has no index in its name or its labels."""
    any_role: ClassVar[bool] = False
    """Whether a job may have roles of its own, besides `role_names`."""
    default_replicas: ClassVar[Mapping[str, int]] = {}
    """The roles whose default number of replicas is not 1."""
    main_container: ClassVar[str]
    main_container_required: ClassVar[bool] = True
    """If False, the first container is the main one, whatever its name."""
    copied_metadata: ClassVar[Sequence[str]] = ("annotations", "finalizers")
    """What a pod takes from its template's metadata, besides labels."""
    port: ClassVar[Port | None]
    restart_policies: ClassVar[Sequence[str]] = RESTART_POLICIES
    default_restart_policy: ClassVar[str] = "Never"
    default_restart_policy_of: ClassVar[Mapping[str, str]] = {}
    """The roles that have another default."""
    managers: ClassVar[Sequence[str]] = (TRAINING_OPERATOR,)
    """The values of `runPolicy.managedBy` that mean us."""
    gang_inherits_settings: ClassVar[bool] = False
    """Whether a PodGroup's queue defaults to the job's annotation, and its priority class to that of the pods."""
    seconds_to_finish: ClassVar[float] = 60
    """How long the other pods of a job that Kueue manages may run on after its success, as to finish a checkpoint."""
    scalable: ClassVar[bool] = False
    """Whether it has the `scale` subresource."""
    dependent_resources: ClassVar[Sequence[Resource]] = ()
    event_reasons: ClassVar[Mapping[EventReason, str]] = {}
    template_event_prefix: ClassVar[str] = "SetPodTemplate"
    """Begins the reasons of warnings about a template's restartPolicy and schedulerName."""
    failure_is_warning: ClassVar[bool] = False
    """If False, a failed job's Event is a Warning only when a permanent exit code failed it."""
    always_reports_running: ClassVar[bool] = False
    """Whether a job that its pods ended has a Running condition even if it was never seen running."""

    def __init_subclass__(cls, **keywords: object) -> None:
        """Let a framework define a renamed hook under either of its names."""
        super().__init_subclass__(**keywords)
        for old, new in _RENAMED_HOOKS.items():
            if defined := [vars(cls)[name] for name in (new, old) if name in vars(cls)]:
                setattr(cls, old, defined[0])
                setattr(cls, new, defined[0])

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.default_clean_pod_policy = CleanPodPolicy.NONE

    @classmethod
    def resource(cls) -> Resource:
        return Resource(cls.api_version, cls.kind, f"{cls.kind.lower()}s")

    @classmethod
    def reported_counts(cls, counts: JsonObject, *, ended: bool) -> JsonObject:
        """Amend `status.replicaStatuses`."""
        return counts

    @classmethod
    def restrictions(cls, spec: Fields) -> Sequence[Restriction]:
        """Name the settings that a job with this spec cannot have."""
        return ()

    @property
    @abstractmethod
    def leading_role(self) -> str:
        """The role that decides whether the job is running and whether it has succeeded."""

    @abstractmethod
    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        """Add the framework's environment to a pod's spec."""

    def configure_restarted_pod(self, role: Role, spec: JsonObject) -> None:  # noqa: B027 (it is optional)
        """Amend what `configure_pod` has done, for a pod that a restart of the whole job creates."""

    def pod_name(self, role: Role, index: int) -> str:
        if role.name in self.unindexed_roles:
            return f"{self.workload.ref.name}-{role.name.lower()}"
        return self.workload.address(role.name, index)

    def most_replicas(self, role: Role) -> int:
        """The size that the role may be scaled to without anyone editing the job."""
        return role.replicas

    def scales_live(self, role: Role) -> bool:
        """Whether running pods cope with a change of the role's size. Otherwise their variables have the old one."""
        return False

    def is_master(self, role: Role, index: int) -> bool:
        """Whether this pod gets the label that the SDK and Katib use to find a job's logs."""
        return role.name == self.leading_role and index == 0

    def first_rank(self, role: Role) -> int | None:
        return None

    def added_init_containers(self, role: Role) -> Collection[str]:
        """The names of the init containers that `configure_pod` adds. Their failures spend no retry."""
        return ()

    def has_service(self, role: Role) -> bool:
        return True

    def gang_roles(self) -> Sequence[Role]:
        """The roles whose pods a gang scheduler has to place together."""
        return list(self.workload.roles.values())

    def early_success(self, role: Role) -> Sequence[EarlySuccess]:
        return ()

    def tolerates_failure(self, role: Role) -> bool:
        """Whether the job goes on without a pod of this role that failed under restartPolicy Never."""
        return False

    def dependent_objects(self) -> Sequence[DependentObject]:
        return ()

    def warnings(self) -> Sequence[Event]:
        return ()

    supports, advice, support_resources = dependent_objects, warnings, dependent_resources


# Former names, which frameworks written for an earlier release still use.
_RENAMED_HOOKS = {"supports": "dependent_objects", "advice": "warnings", "support_resources": "dependent_resources"}
long_variable_advice = long_variable_warnings
Notice, Settings, Support, Topic = Event, JobSettings, DependentObject, EventReason
