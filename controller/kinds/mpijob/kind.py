"""MPIJob as one kind, which hands each job to the rules of its version."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from shunter.controller.api.description import Job
from shunter.controller.api.kind import Context, LabelRequirement
from shunter.controller.api.options import Options
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.mpi import Mpi
from shunter.controller.frameworks.mpi_v2beta1 import OPERATOR_NAME, MpiV2beta1
from shunter.controller.kinds.mpijob import v2beta1, v2beta1_status
from shunter.controller.kinds.mpijob.version import is_v2beta1, other_versions_fields
from shunter.controller.kinds.v1 import labels
from shunter.controller.kinds.v1.kind import V1Kind
from shunter.informers.resources import Resource


class MpiJobKind(V1Kind):
    def __init__(self) -> None:
        super().__init__(Mpi)
        self.pod_label = LabelRequirement(labels.OPERATOR, [self.component, OPERATOR_NAME])

    def dependent_resources(self, options: Options) -> Sequence[Resource]:
        return list(dict.fromkeys((*super().dependent_resources(options), *MpiV2beta1.dependent_resources)))

    def read_state(self, body: JsonObject) -> JobState:
        return v2beta1_status.read_state(body) if is_v2beta1(body) else super().read_state(body)

    def describe(self, body: JsonObject, context: Context) -> Job:
        newer = is_v2beta1(body)
        job = v2beta1.describe(body, context) if newer else super().describe(body, context)
        # Kueue knows an MPIJob's pods only by an owner of that version. It would queue any others a second time.
        ref = replace(job.ref, api_version=MpiV2beta1.api_version) if job.admitted_generation else job.ref
        return replace(job, ref=ref, warnings=[*job.warnings, *other_versions_fields(body, v2beta1=newer)])

    def write_status(
        self, body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
    ) -> JsonObject:
        write = v2beta1_status.write_status if is_v2beta1(body) else super().write_status
        return write(body, job, state, replica_counts, now)
