"""A TrainJob's `spec`, typed."""

# ruff: noqa: RUF012 (msgspec gives each instance its own copy of an empty default)

from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.policy import EnvVar, StrictStruct, Trainer
from shunter.controller.kinds.trainjob.runtime_spec import Metadata, Seconds
from shunter.informers.resources import Resource

GROUP = "trainer.kubeflow.org"
API_VERSION = f"{GROUP}/v1alpha1"
TRAIN_JOBS = Resource(API_VERSION, "TrainJob", "trainjobs")
TRAINING_RUNTIMES = Resource(API_VERSION, "TrainingRuntime", "trainingruntimes")
CLUSTER_TRAINING_RUNTIMES = Resource(API_VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes", namespaced=False)
CONTROLLER = f"{GROUP}/trainjob-controller"


class RuntimeRef(StrictStruct, frozen=True):
    name: str = ""
    api_group: str = GROUP
    kind: str = CLUSTER_TRAINING_RUNTIMES.kind

    @property
    def resource(self) -> Resource | None:
        known = (TRAINING_RUNTIMES, CLUSTER_TRAINING_RUNTIMES) if self.api_group == GROUP else ()
        return next((resource for resource in known if resource.kind == self.kind), None)


class _SecretRef(StrictStruct, frozen=True):
    name: str = ""


class Initializer(StrictStruct, frozen=True):
    storage_uri: str = ""
    env: list[EnvVar] = []
    secret_ref: _SecretRef | None = None


class _Initializers(StrictStruct, frozen=True):
    dataset: Initializer | None = None
    model: Initializer | None = None


class _JobSpecPatch(StrictStruct, frozen=True):
    template: JsonObject = {}


class _JobPatch(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _JobSpecPatch = _JobSpecPatch()


class RolePatch(StrictStruct, frozen=True):
    name: str
    template: _JobPatch = _JobPatch()


class _RolesPatch(StrictStruct, frozen=True):
    replicated_jobs: list[RolePatch] = []


class _TemplatePatch(StrictStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _RolesPatch = _RolesPatch()


class _RuntimeSpecPatch(StrictStruct, frozen=True):
    template: _TemplatePatch = _TemplatePatch()


class RuntimePatch(StrictStruct, frozen=True):
    manager: str
    time: object = None
    training_runtime_spec: _RuntimeSpecPatch = _RuntimeSpecPatch()


class JobSpec(StrictStruct, frozen=True):
    runtime_ref: RuntimeRef = RuntimeRef()
    trainer: Trainer = Trainer()
    initializer: _Initializers = _Initializers()
    runtime_patches: list[RuntimePatch] = []
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None
    managed_by: str = CONTROLLER

    def initializers(self) -> dict[str, Initializer]:
        """Return those that are given, by the name that their step, role and container share."""
        given = {"dataset-initializer": self.initializer.dataset, "model-initializer": self.initializer.model}
        return {step: initializer for step, initializer in given.items() if initializer is not None}
