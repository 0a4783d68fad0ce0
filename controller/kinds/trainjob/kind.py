"""TrainJob, as the engine sees it."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from shunter.controller.api.description import Job
from shunter.controller.api.gang import GANG_PROVIDERS, PRIORITY_CLASSES
from shunter.controller.api.kind import Context, Kind, Reference, RuntimeSource
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import KIND_LABEL
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.trainjob.dependents import CLAIMS
from shunter.controller.kinds.trainjob.describe import TrainJob, describe
from shunter.controller.kinds.trainjob.names import NAME_LABEL
from shunter.controller.kinds.trainjob.snapshot import runtime_source
from shunter.controller.kinds.trainjob.spec import (
    CLUSTER_TRAINING_RUNTIMES,
    CONTROLLER,
    GROUP,
    TRAIN_JOBS,
    TRAINING_RUNTIMES,
)
from shunter.controller.kinds.trainjob.status import read_state, write_status
from shunter.informers.resources import CONFIG_MAPS, SECRETS, SERVICES, Resource

_IN_USE_FINALIZER = f"{GROUP}/resource-in-use"


class TrainJobKind:
    resource = TRAIN_JOBS
    framework = "trainjob"
    component = "trainer-trainjob-controller"
    pod_label = (KIND_LABEL, TRAIN_JOBS.kind)
    foreign_owner = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")

    def dependent_resources(self, options: Options) -> Sequence[Resource]:
        return (CONFIG_MAPS, SERVICES, CLAIMS, SECRETS, *(each.resource for each in GANG_PROVIDERS.values()))

    def references(self, options: Options) -> Sequence[Reference]:
        return (
            Reference(TRAINING_RUNTIMES, _IN_USE_FINALIZER),
            Reference(CLUSTER_TRAINING_RUNTIMES, _IN_USE_FINALIZER),
            Reference(PRIORITY_CLASSES),
        )

    def runtime_source(self, body: JsonObject) -> RuntimeSource | None:
        return runtime_source(body)

    def selector(self, name: str) -> Mapping[str, str]:
        return {NAME_LABEL: name}

    def is_ours(self, body: JsonObject) -> bool:
        spec = body.get("spec")
        return not isinstance(spec, dict) or (spec.get("managedBy") or CONTROLLER) == CONTROLLER

    def suspension_patch(self, *, suspend: bool) -> JsonObject:
        return {"suspend": suspend}

    def read_state(self, body: JsonObject) -> JobState:
        return read_state(body)

    def describe(self, body: JsonObject, context: Context) -> Job:
        return describe(body, context)

    def write_status(
        self, body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
    ) -> JsonObject:
        return write_status(body, job.roles if isinstance(job, TrainJob) else {}, state, replica_counts, now)


TRAIN_JOB: Kind = TrainJobKind()
