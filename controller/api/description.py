"""The one description of a job that the engine runs. Every kind is translated into it.

A job is groups of replicas. A group's pod failure policy decides whether a failed pod is replaced or fails the group.
The job's failure policy decides whether a failed group restarts or fails the job. A description is rebuilt on every
sync, so anything costly, such as rendering a pod, sits behind a callable.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.ledger import Failure, Waiting
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject, Pod
from shunter.controller.api.settings import JobSettings
from shunter.controller.api.state import EndReason, TerminalCondition
from shunter.controller.api.values import JsonObject, Problem, parse_time
from shunter.informers.resources import GroupKind, Resource, group_kind

JOB_BUDGET = "job"
"""The budget that whole-job restarts spend. Groups may share it; any other budget is refilled by a restart."""


@dataclass(frozen=True, slots=True)
class JobRef:
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    created_at: datetime | None = None
    resource_version: str = ""
    generation: int = 0

    @property
    def group_kind(self) -> GroupKind:
        return group_kind(self.api_version, self.kind)

    @classmethod
    def of(cls, resource: Resource, body: JsonObject) -> "JobRef":
        """A manifest read from a file has no UID or time, and perhaps no namespace."""
        metadata = body.get("metadata") or {}
        return cls(
            resource.api_version,
            resource.kind,
            metadata.get("namespace") or "default",
            metadata.get("name") or "",
            metadata.get("uid") or "",
            parse_time(metadata.get("creationTimestamp")),
            metadata.get("resourceVersion") or "",
            metadata.get("generation") or 0,
        )


class ReplicaId(NamedTuple):
    """One replica's place in a job."""

    group: str
    position: int


class PodRevision(NamedTuple):
    """Which of a replica's successive pods is meant."""

    generation: int = 0
    """Rises with each replacement, restart and suspension, and never repeats for a replica."""
    attempt: int = 0
    """Whole-job restarts so far."""
    waits_at_barrier: bool = False
    """Whether the pod joins others that restart in place, so that its agent must wait until it is told to run."""


class PodFailureAction(Enum):
    """Named after the actions of a Job's `podFailurePolicy`."""

    COUNT = auto()
    """Replace the pod, and charge the group's budget."""
    IGNORE = auto()
    """Replace the pod at no charge."""
    FAIL_INDEX = auto()
    """Keep the pod and give up on this index; the other indexes go on."""
    FAIL_GROUP = auto()


class PodFailureDecision(NamedTuple):
    action: PodFailureAction
    reason: str = ""
    """For FATAL: becomes the group failure's reason and message."""
    message: str = ""
    free_disruption: bool = False
    """For IGNORE: it spends one of `max-disruptions`."""


class GroupFailureReason(StrEnum):
    """Why a group fails. The first four are the reasons of Kubernetes' Job, which failure policies match."""

    OUT_OF_RETRIES = "BackoffLimitExceeded"
    DEADLINE = "DeadlineExceeded"
    FAILED_INDEXES = "FailedIndexes"
    TOO_MANY_FAILED_INDEXES = "MaxFailedIndexesExceeded"
    REPLICA_FAILED = "ReplicaFailed"
    PERMANENT_EXIT_CODE = "PermanentExitCode"


class GroupFailure(NamedTuple):
    group: str
    reason: str
    message: str


class FailurePolicyAction(Enum):
    FAIL = auto()
    RESTART_JOB = auto()
    RESTART_GROUP = auto()
    IGNORE = auto()


@dataclass(frozen=True, slots=True)
class FailureDecision:
    """What a job does about a failed group."""

    action: FailurePolicyAction
    failure: GroupFailure
    reason: str = ""
    """For FAIL, the terminal condition's reason; for a restart, the event's."""
    charged: bool = True
    """Whether a restart spends JOB_BUDGET. With none left, the job ends as OUT_OF_RESTARTS."""


class EarlySuccess(NamedTuple):
    """A group is complete once `needed` of `indexes` (None: any index) have succeeded."""

    needed: int
    indexes: frozenset[int] | None = None


class Dependency(NamedTuple):
    group: str
    complete: bool
    """Wait until that group is complete; otherwise, until it is ready or complete."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    name: str
    """Stable, since it keys the ledger."""
    size: int
    pod_name: Callable[[int, PodRevision], str]
    render_pod: Callable[[int, PodRevision], JsonObject]
    """Gives fresh `metadata` and `spec`, which the engine may change. It adds the name, namespace and owner."""
    pod_inputs: JsonObject = field(default_factory=dict)
    """The parts of the job's spec that its pods are made from, as far as they can be edited while it runs."""
    render_service: Callable[[int], JsonObject] | None = None
    """Gives the replica's own Service, with its name and with labels that `Job.locate` understands."""
    main_container: str
    first_rank: int | None = None
    """The rank of index 0, where ranks mean something."""
    added_init_containers: Collection[str] = ()
    """The names of the init containers that are ours rather than the user's. Their failures cost the job nothing."""
    takes_agent: bool = True
    """Whether its pods get the agent when the job's settings need one."""

    pod_failure_policy: Callable[[Failure, Pod | None], PodFailureDecision]
    waits_for_exit: bool = False
    """Whether a pod deleted from outside must end first, because `pod_failure_policy` reads its exit code."""
    budget: str = JOB_BUDGET
    retries_per_index: int | None = None
    """An index that needs more replacements than this is abandoned."""
    max_abandoned: int | None = None

    early_success: Sequence[EarlySuccess] = ()
    """Any one completes the group, as does the success of every index."""
    after: Sequence[Dependency] = ()
    deadline: float | None = None
    exempt_from_clean_up: bool = False
    """Whether its pods are stopped and kept when the job ends, whatever the job's `clean_pod_policy`."""

    def rank_of(self, index: int) -> int | None:
        return None if self.first_rank is None else self.first_rank + index


class Lifetime(Enum):
    WHILE_RUNNING = auto()
    """Deleted on suspension and at the end."""
    FROM_START = auto()
    """Created when the job first runs, then kept until the job is deleted."""
    UNTIL_TTL = auto()
    """Created even while suspended, and deleted when the time to live is over."""
    WITH_JOB = auto()
    """Created even while suspended, and kept until the job is deleted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DependentObject:
    """An object that the pods need, such as a ConfigMap. A job's are written in order, before any pod."""

    resource: Resource
    name: str
    render: Callable[[], JsonObject]
    """Gives its content and any labels or annotations. Unless `updated`, it is called only to create."""
    render_largest: Callable[[], JsonObject] | None = None
    """For content that grows as pods start: gives it as it will be once all of them run."""
    lifetime: Lifetime
    updated: bool = False
    """Patch it whenever its content differs from `render()`."""
    independent: bool = False
    """It need not wait for the dependent objects before it."""
    owned: bool = True
    essential: bool = True
    """Whether the pods wait while it cannot be written."""
    reuse: Callable[[JsonObject], str | None] | None = None
    """Lets an existing object of this name serve, whoever owns it. Returns why that one cannot, if so."""
    blocks_pods: Callable[[OwnedObject], Waiting | None] | None = None
    """Says why no pod may be created yet."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.resource, self.name)


Support = DependentObject
"""Its former name, kept for the frameworks whose hooks use it."""


class CleanPodPolicy(StrEnum):
    NONE = "None"
    RUNNING = "Running"
    ALL = "All"


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    ref: JobRef
    settings: JobSettings
    groups: Sequence[Group] = ()
    """In start order."""
    locate: Callable[[Mapping[str, str]], ReplicaId | None]
    """Finds the replica that a pod's or Service's labels name."""
    selector: Mapping[str, str]
    """Labels on all its pods. An ownerless object in our way is adopted only if it has them."""
    dependent_objects: Sequence[DependentObject] = ()
    former_owner: ObjectKey | None = None
    """The object through which the operator that we replace ran some of the job's pods. We take those pods from it."""

    problems: Sequence[Problem] = ()
    """Invalid fields. They fail a job that never started; one that has started goes on without them."""
    invalid_reason: str = EndReason.INVALID
    blocked_reason: Waiting | None = None
    """Why this description is incomplete. Outcomes are still recorded, but nothing is created or pruned."""
    warnings: Sequence[Event] = ()
    """Warnings to give once, at the start."""

    running_groups: Sequence[str] = ()
    """The job counts as running while one of these has a running pod."""
    running_awaits_all: bool = False
    """Whether it also has to have no pod that is still to start."""
    success_groups: Sequence[str] = ()
    success_needs_all: bool = True
    success_beats_failure: bool = False
    """Whether the job succeeds when a success and a failed pod are seen in the same sync."""
    budgets: Mapping[str, int] = field(default_factory=dict)
    """Retries allowed, by the budget's name. A budget that is not here has no limit."""
    failure_policy: Callable[[Sequence[GroupFailure]], FailureDecision]
    """Gets the failed groups, earliest first."""
    attempts_overlap: bool = False
    """Whether a group may start again while another group's old pods are still stopping."""

    admitted_generation: int = 0
    """To be stored in the ledger's field of that name."""
    attempt_to_end: int | None = None
    """The attempt that the user has last asked to restart."""
    suspend: bool = False
    suspension_keeps_successes: bool = False
    """Whether a replica that succeeded before a suspension is spared from running again after it."""
    deadline: float | None = None
    """Seconds from `JobState.started_at`."""
    clean_pod_policy: CleanPodPolicy = CleanPodPolicy.NONE
    stops_pods_on_failure: bool = False
    """Whether the live pods that `clean_pod_policy` keeps are stopped, which keeps their logs."""
    stops_pods_after_success: float | None = None
    """The seconds after which the same is done to the pods of a job that has succeeded."""
    ttl: float | None = None
    ttl_deletes_job: bool = True
    """Otherwise the time to live takes only the pods and the UNTIL_TTL dependent objects."""

    event_reasons: Mapping[EventReason, str] = field(default_factory=dict)
    """Where this kind's event reasons differ from the usual ones."""
    failure_is_warning: Callable[[TerminalCondition], bool] = lambda terminal: True
    """The type of the event for a failed job."""

    def event(self, reason: EventReason, message: str, *, warning: bool = False, object_kind: str = "Pod") -> Event:
        return Event(reason.text(self.ref.kind, self.event_reasons, object_kind), message, warning)

    def dependent_object(self, key: ObjectKey) -> DependentObject | None:
        return next((each for each in self.dependent_objects if each.key == key), None)
