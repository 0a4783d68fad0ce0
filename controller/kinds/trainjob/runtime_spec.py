"""A runtime's `spec`, typed. A pod template is typed only as far as we read it; the API server checks the rest."""

# ruff: noqa: RUF012 (msgspec gives each instance its own copy of an empty default)

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.policy import NODE, Positive, Resources, StrictStruct

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Seconds = Annotated[int, Meta(ge=1, le=2**63 - 1)]
STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
TRAINER_STEP = "trainer"
CONTAINER_OF_STEP = {
    TRAINER_STEP: NODE,
    "dataset-initializer": "dataset-initializer",
    "model-initializer": "model-initializer",
}
FailureAction = Literal[
    "FailJobSet", "RestartJobSet", "RestartJobSetAndIgnoreMaxRestarts", "RestartJob", "RestartJobAndIgnoreMaxRestarts"
]
FailureReason = Literal[
    "BackoffLimitExceeded", "DeadlineExceeded", "FailedIndexes", "MaxFailedIndexesExceeded", "PodFailurePolicy"
]


class _Partial(Struct, frozen=True, kw_only=True, rename="camel"):
    """A part of a manifest that may have further fields."""


class Metadata(_Partial, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Named(_Partial, frozen=True):
    name: str


class _Mount(_Named, frozen=True):
    mount_path: str


class _Port(_Partial, frozen=True):
    container_port: int
    protocol: str = "TCP"


class _Container(_Named, frozen=True):
    image: str = ""
    command: list[str] = []
    env: list[_Named] = []
    env_from: list[JsonObject] = []
    ports: list[_Port] = []
    volume_mounts: list[_Mount] = []
    resources: Resources = Resources()
    security_context: JsonObject = {}


class _PodSpec(_Partial, frozen=True):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    volumes: list[_Named] = []
    image_pull_secrets: list[JsonObject] = []
    scheduling_gates: list[_Named] = []
    tolerations: list[JsonObject] = []
    node_selector: dict[str, str] = {}
    affinity: JsonObject = {}
    security_context: JsonObject = {}
    resources: Resources = Resources()
    restart_policy: str = ""
    priority_class_name: str = ""


class PodTemplate(_Partial, frozen=True):
    metadata: Metadata = Metadata()
    spec: _PodSpec = _PodSpec()


class _ContainerPatch(StrictStruct, frozen=True):
    name: str
    env: list[_Named] = []
    volume_mounts: list[_Mount] = []
    security_context: JsonObject = {}


class _PodSpecPatch(StrictStruct, frozen=True):
    service_account_name: str = ""
    termination_grace_period_seconds: Count = 0
    volumes: list[_Named] = []
    image_pull_secrets: list[_Named] = []
    containers: list[_ContainerPatch] = []
    init_containers: list[_ContainerPatch] = []
    security_context: JsonObject = {}
    node_selector: dict[str, str] = {}
    affinity: JsonObject = {}
    tolerations: list[JsonObject] = []
    scheduling_gates: list[_Named] = []


class PodTemplatePatch(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _PodSpecPatch = _PodSpecPatch()


class _ExitCodes(StrictStruct, frozen=True):
    container_name: str | None = None
    operator: Literal["In", "NotIn"] = "In"
    values: frozenset[int] = frozenset()


class _ConditionPattern(StrictStruct, frozen=True):
    type: str
    status: Literal["True", "False", "Unknown"] = "True"


class PodFailureRule(StrictStruct, frozen=True):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: list[_ConditionPattern] = []


class _PodFailurePolicy(StrictStruct, frozen=True):
    rules: Annotated[list[PodFailureRule], Meta(max_length=20)] = []


class SuccessRule(StrictStruct, frozen=True):
    succeeded_indexes: Annotated[str, Meta(max_length=65536)] | None = None
    succeeded_count: Positive | None = None


class _GroupSuccessPolicy(StrictStruct, frozen=True):
    rules: Annotated[list[SuccessRule], Meta(max_length=20)] = []


class GroupSpec(StrictStruct, frozen=True):
    """A batch Job's spec. A field that is not here, such as `selector`, is refused."""

    template: JsonObject = {}
    parallelism: Count | None = None
    completion_mode: Literal["Indexed", "NonIndexed"] = "Indexed"
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    max_failed_indexes: Count | None = None
    pod_failure_policy: _PodFailurePolicy = _PodFailurePolicy()
    success_policy: _GroupSuccessPolicy = _GroupSuccessPolicy()
    pod_replacement_policy: Literal["TerminatingOrFailed", "Failed"] = "TerminatingOrFailed"
    active_deadline_seconds: Seconds | None = None
    managed_by: str = "kubernetes.io/job-controller"
    manual_selector: bool = False
    # The group's size and the TrainJob's `suspend` take the place of these two.
    completions: Count | None = None
    suspend: bool = False


class _GroupTemplate(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: GroupSpec = GroupSpec()


class DependsOn(StrictStruct, frozen=True):
    name: str
    status: Literal["Ready", "Complete"]


class RoleSpec(StrictStruct, frozen=True):
    name: str
    group_name: str = "default"
    replicas: Count = 1
    depends_on: Annotated[list[DependsOn], Meta(max_length=5)] = []
    template: _GroupTemplate = _GroupTemplate()

    @property
    def step(self) -> str:
        """Which section of a TrainJob feeds this role, if any."""
        return self.template.metadata.labels.get(STEP_LABEL, "")


class _Network(StrictStruct, frozen=True):
    enable_dns_hostnames: bool = field(name="enableDNSHostnames", default=True)
    subdomain: str = ""
    publish_not_ready_addresses: bool = True


class _SuccessPolicy(StrictStruct, frozen=True):
    operator: Literal["All", "Any"] = "All"
    target_replicated_jobs: list[str] = []


class FailureRule(StrictStruct, frozen=True):
    action: FailureAction
    name: str = ""
    on_job_failure_reasons: list[FailureReason] = []
    on_job_failure_message_patterns: Annotated[list[Annotated[str, Meta(max_length=1024)]], Meta(max_length=20)] = []
    target_replicated_jobs: list[str] = []


class FailurePolicy(StrictStruct, frozen=True):
    max_restarts: Count = 0
    restart_strategy: Literal["Recreate", "BlockingRecreate", "InPlaceRestart"] = "Recreate"
    rules: Annotated[list[FailureRule], Meta(max_length=50)] = []


class _StartupPolicy(StrictStruct, frozen=True):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class _Coordinator(StrictStruct, frozen=True):
    replicated_job: str
    job_index: Count = 0
    pod_index: Count = 0


class ClaimTemplate(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: JsonObject = {}
    # Serializers write these three into a template too.
    api_version: str = ""
    kind: str = ""
    status: JsonObject = {}


class _Retention(StrictStruct, frozen=True):
    when_deleted: Literal["Delete", "Retain"] = "Delete"


class _ClaimPolicy(StrictStruct, frozen=True):
    templates: Annotated[list[ClaimTemplate], Meta(max_length=50)] = []
    retention_policy: _Retention = _Retention()


class TemplateSpec(StrictStruct, frozen=True):
    replicated_jobs: Annotated[list[RoleSpec], Meta(max_length=100)] = []
    network: _Network = _Network()
    success_policy: _SuccessPolicy = _SuccessPolicy()
    failure_policy: FailurePolicy | None = None
    startup_policy: _StartupPolicy = _StartupPolicy()
    coordinator: _Coordinator | None = None
    volume_claim_policies: Annotated[list[_ClaimPolicy], Meta(max_length=50)] = []
    ttl_seconds_after_finished: Count | None = None
    managed_by: str = "jobset.sigs.k8s.io/jobset-controller"
    suspend: bool = False

    def claim_names(self) -> list[str]:
        return [claim.metadata.name for policy in self.volume_claim_policies for claim in policy.templates]


class _Template(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: TemplateSpec = TemplateSpec()


class _Coscheduling(StrictStruct, frozen=True):
    schedule_timeout_seconds: Count = 60


class _NetworkTopology(StrictStruct, frozen=True):
    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Count = 1


class _Volcano(StrictStruct, frozen=True):
    network_topology: _NetworkTopology | None = None


class _PodGroupPolicy(StrictStruct, frozen=True):
    coscheduling: _Coscheduling | None = None
    volcano: _Volcano | None = None


class NodeCount(StrictStruct, frozen=True):
    """`mlPolicy` without its framework's field."""

    num_nodes: Positive = 1


class RuntimeSpec(StrictStruct, frozen=True):
    ml_policy: JsonObject | None = None
    pod_group_policy: _PodGroupPolicy = _PodGroupPolicy()
    template: _Template = _Template()
