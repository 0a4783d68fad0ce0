"""A framework as a kind of job."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from shunter.controller.api.description import Job
from shunter.controller.api.gang import PRIORITY_CLASSES, provider_for_scheduler
from shunter.controller.api.kind import MULTIKUEUE, Context, Reference
from shunter.controller.api.options import Options
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.base import Framework
from shunter.controller.kinds.v1 import labels, status
from shunter.controller.kinds.v1.describe import describe
from shunter.informers.resources import CONFIG_MAPS, Resource


class V1Kind:
    foreign_owner = None

    def __init__(self, framework: type[Framework]) -> None:
        self._framework = framework
        self.resource = framework.resource()
        self.framework = framework.metric_label
        self.component = labels.controller_name(framework.kind)
        self.pod_label = (labels.OPERATOR, self.component)

    def dependent_resources(self, options: Options) -> Sequence[Resource]:
        provider = provider_for_scheduler(options.gang_scheduler)
        optional = (CONFIG_MAPS if options.status_server else None, provider.resource if provider else None)
        return list(dict.fromkeys((*self._framework.dependent_resources, *filter(None, optional))))

    def references(self, options: Options) -> Sequence[Reference]:
        return [Reference(PRIORITY_CLASSES)] if options.gang_scheduler else []

    def runtime_source(self, body: JsonObject) -> None:
        return None

    def selector(self, name: str) -> Mapping[str, str]:
        return labels.job_labels(self.resource.kind, name)

    def is_ours(self, body: JsonObject) -> bool:
        # Only MultiKueue can take a job from us. Any other value is a typo, and we keep the job in order to report it.
        spec = body.get("spec")
        policy = spec.get("runPolicy") if isinstance(spec, dict) else None
        return not (isinstance(policy, dict) and policy.get("managedBy") == MULTIKUEUE)

    def suspension_patch(self, *, suspend: bool) -> JsonObject:
        return {"runPolicy": {"suspend": suspend}}

    def read_state(self, body: JsonObject) -> JobState:
        return status.read_state(body)

    def describe(self, body: JsonObject, context: Context) -> Job:
        return describe(self._framework, body, context)

    def write_status(
        self, body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
    ) -> JsonObject:
        return status.write_status(self._framework, body, job, state, replica_counts, now)
