"""What the engine needs from a kind of job."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol

from shunter.controller.api.description import Job
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject, Pod
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.api.values import JsonObject
from shunter.informers.resources import Resource

MULTIKUEUE = "kueue.x-k8s.io/multikueue"
"""The `managedBy` of a job that another cluster runs."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StatusEndpoint:
    """Where pods report their progress."""

    base_url: str
    ca: str = ""
    error: str = ""
    """Why there is no CA."""
    serving_since: datetime | None = None


def token_audience(api_version: str, kind: str, namespace: str, name: str) -> str:
    """Return the audience of the tokens with which a job reports, which is also its path below `/apis/`."""
    return f"{api_version}/namespaces/{namespace}/{kind.lower()}s/{name}/status"


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """What a description may depend on besides the job itself. The defaults suit a job that is only a file."""

    options: Options = field(default_factory=Options)
    state: JobState = field(default_factory=JobState)
    pods: Collection[Pod] = ()
    owned_objects: Collection[OwnedObject] = ()
    """The job's Services and dependent objects."""
    lookup: Callable[[Resource, str, str], JsonObject | None] = lambda resource, namespace, name: None
    """Finds one of the kind's references. The namespace is ignored for a cluster-wide resource."""
    can_see: Callable[[Resource], bool] = lambda resource: False
    """Whether that resource is installed and watched, so that an absent object really is absent."""
    status_endpoint: StatusEndpoint | None = None

    @property
    def has_started(self) -> bool:
        return bool(self.state.ledger.attempt_started_at or self.pods)


@dataclass(frozen=True, slots=True)
class Reference:
    """Objects that jobs read but do not own. Waiting jobs are synced again when one changes."""

    resource: Resource
    obsolete_finalizer: str = ""
    """A finalizer of the operator that we replace, which nobody else would remove."""


class LabelRequirement(NamedTuple):
    """A label must have one of these values."""

    key: str
    values: Sequence[str]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return labels.get(self.key) in self.values

    def __str__(self) -> str:
        return f"{self.key}={self.values[0]}" if len(self.values) == 1 else f"{self.key} in ({','.join(self.values)})"


class RuntimeSource(NamedTuple):
    """Where the runtime of a job is found: in its own snapshot, or until that exists, in the live object."""

    snapshot: ObjectKey
    live: ObjectKey


class Kind(Protocol):
    """Translates both ways. The methods do no I/O, never change `body`, and accept any JSON in its `spec`."""

    @property
    def resource(self) -> Resource: ...

    @property
    def framework(self) -> str:
        """The `framework` label of the `training_operator_jobs_*` metrics."""

    @property
    def component(self) -> str:
        """The source of its events."""

    @property
    def pod_label(self) -> LabelRequirement:
        """The label by which its pods and its replicas' Services are watched."""

    @property
    def name_label(self) -> str:
        """The label that holds the job's name on each of its pods."""

    @property
    def foreign_owner(self) -> Resource | None:
        """If a job owns such an object under its own name, another controller is running it."""

    def dependent_resources(self, options: Options) -> Sequence[Resource]: ...

    def references(self, options: Options) -> Sequence[Reference]: ...

    def runtime_source(self, body: JsonObject) -> RuntimeSource | None:
        """Say what a caller without caches must fetch for `describe`. None if the job's own body is enough."""

    def is_ours(self, body: JsonObject) -> bool:
        """False if `managedBy` hands the job to another controller: we then write nothing at all."""

    def suspension_patch(self, *, suspend: bool) -> JsonObject:
        """Return the merge patch to `spec` that suspends or resumes a job."""

    def read_state(self, body: JsonObject) -> JobState:
        """Raises UnreadableLedgerError."""

    def describe(self, body: JsonObject, context: Context) -> Job: ...

    def write_status(
        self, body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
    ) -> JsonObject:
        """Return the whole new status. It must equal the old one when nothing has changed."""


def is_managed(kind: Kind, job: JsonObject) -> bool:
    """False for a job that is being deleted, or is handed to another controller."""
    return kind.is_ours(job) and not job["metadata"].get("deletionTimestamp")
