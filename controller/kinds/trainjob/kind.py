"""TrainJob as a kind, and its translation into a description, with one group for each replica of each role."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from shunter.controller.api.description import JOB_BUDGET, CleanPodPolicy, Dependency, Group, Job, JobRef, PodRevision
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.fields import read
from shunter.controller.api.gang import PRIORITY_CLASSES
from shunter.controller.api.kind import Context, Kind, LabelRequirement, Reference
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import KIND_LABEL
from shunter.controller.api.pod_spec import container_named
from shunter.controller.api.restart_request import attempt_to_end
from shunter.controller.api.settings import JobSettings
from shunter.controller.api.state import EndReason, JobState, ReplicaCounts
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.kinds.agent_injection import agent_config_maps
from shunter.controller.kinds.job_settings import SettingsReader
from shunter.controller.kinds.progress_injection import blocked_by, tls_config_maps
from shunter.controller.kinds.size_limits import storage_problem
from shunter.controller.kinds.trainjob.dependents import CLAIMS, claims, services
from shunter.controller.kinds.trainjob.group_policies import failure_policy, pod_failure_policy, usable_rules
from shunter.controller.kinds.trainjob.job_checks import job_problems, size_path, size_problem
from shunter.controller.kinds.trainjob.kueue import check_reservation, is_queued, without_empty_lists
from shunter.controller.kinds.trainjob.layout import Layout, RuntimeRole, lay_out
from shunter.controller.kinds.trainjob.names import NAME_LABEL, locate, pod_name
from shunter.controller.kinds.trainjob.original_spec import restore
from shunter.controller.kinds.trainjob.pod_group import (
    POD_GROUPS,
    PodGroup,
    missing_gang_warnings,
    remaining_pod_groups,
)
from shunter.controller.kinds.trainjob.pods import PodRenderer
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP, STEP_LABEL, FailurePolicy
from shunter.controller.kinds.trainjob.settings import read_settings
from shunter.controller.kinds.trainjob.snapshot import RuntimeSnapshot, find_snapshot, runtime_source
from shunter.controller.kinds.trainjob.spec import (
    CLUSTER_TRAINING_RUNTIMES,
    CONTROLLER,
    GROUP,
    TRAIN_JOBS,
    TRAINING_RUNTIMES,
    JobSpec,
)
from shunter.controller.kinds.trainjob.status import read_state, write_status
from shunter.informers.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICES, Resource

_DEFAULT_BACKOFF_LIMIT = 6
_EVENT_REASONS = {EventReason.CREATE_FAILED: "TrainJobResourcesCreationFailed"}
_IN_USE_FINALIZER = f"{GROUP}/resource-in-use"


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainJob(Job):
    roles: Mapping[str, RuntimeRole] = field(default_factory=dict)
    """Empty while the runtime is unknown. `jobsStatus` lists even the roles that have no group."""


def describe(body: JsonObject, context: Context) -> TrainJob:
    ref = JobRef.of(TRAIN_JOBS, body)
    metadata = body.get("metadata") or {}
    problems: list[Problem] = []
    spec = read(JobSpec, body.get("spec"), "spec", problems)
    # These fields do not depend on the runtime. They are enough to suspend the job, end it and clean up after it.
    outline = partial(
        TrainJob,
        ref=ref,
        locate=locate,
        selector={NAME_LABEL: ref.name},
        failure_policy=partial(failure_policy, None),
        attempt_to_end=attempt_to_end(metadata),
        suspend=spec.suspend,
        suspension_keeps_successes=True,
        deadline=spec.active_deadline_seconds,
        clean_pod_policy=CleanPodPolicy.RUNNING,
        ttl_deletes_job=False,
        event_reasons=_EVENT_REASONS,
    )

    def blocked(cause: Waiting | Problem, invalid_reason: str = EndReason.INVALID) -> TrainJob:
        """A problem fails only a job that never started. Any other keeps its pods, and gets no new ones."""
        blocked_reason = cause if isinstance(cause, Waiting) else Waiting(reason=EndReason.INVALID, message=str(cause))
        reader = read_settings(metadata, context)
        return outline(
            settings=reader.settings,
            problems=[*reader.problems, *problems],
            blocked_reason=blocked_reason,
            groups=list(_remembered_groups(ref, context)),
            dependent_objects=tuple(remaining_pod_groups(context)),
            invalid_reason=invalid_reason,
        )

    resource = spec.runtime_ref.resource
    if resource is None:
        problems.append(Problem("spec.runtimeRef", f"name a TrainingRuntime or a ClusterTrainingRuntime of {GROUP}"))
        return blocked(problems[-1], "TrainingRuntimeNotSupported")
    if not spec.runtime_ref.name:
        problems.append(Problem("spec.runtimeRef.name", "name the job's runtime"))
        return blocked(problems[-1])
    snapshot = find_snapshot(ref, resource, spec, context)
    if isinstance(snapshot, Waiting):
        return blocked(snapshot)
    problems += snapshot.runtime.problems
    if snapshot.runtime.problems and not snapshot.stored:
        return blocked(snapshot.runtime.problems[0])

    kept, undone = restore(spec, snapshot.original) if snapshot.original else (spec, [])
    # A problem would fail a job that has not started, so it is told of these edits only once it has.
    problems += undone if context.has_started else ()
    queued = is_queued(body, spec, context)
    layout = lay_out(ref, without_empty_lists(kept) if queued else kept, snapshot.runtime, problems)
    if too_large := size_problem(layout, context.options.max_replicas):
        problems.append(too_large)
        return blocked(too_large)
    problems += job_problems(layout)
    if pod_group := PodGroup.of(layout, metadata, context):
        problems += pod_group.problems()
    over_quota, held = check_reservation(layout, spec.trainer, context) if queued else ([], None)
    problems += over_quota
    reader = read_settings(metadata, context, layout)
    outline = partial(outline, problems=[*reader.problems, *problems])
    job = _complete(outline, layout, snapshot, pod_group, reader, context)
    if too_large := storage_problem(body, job, context, size_path(layout)):
        problems.append(too_large)
        return blocked(too_large)
    return replace(job, blocked_reason=held) if held else job


def _remembered_groups(ref: JobRef, context: Context) -> Iterator[Group]:
    """Without a runtime, the ledger still knows enough to record the pods' outcomes and to suspend them."""
    for name, record in context.state.ledger.groups.items():
        yield Group(
            name=name,
            size=record.size,
            pod_name=partial(pod_name, ref, name),
            render_pod=_cannot_render,
            main_container=NODE,
            pod_failure_policy=partial(pod_failure_policy, (), ()),
            budget=name,
        )


def _cannot_render(index: int, revision: PodRevision) -> JsonObject:
    raise LookupError("a pod cannot be rendered without its runtime")


def _complete(
    outline: partial[TrainJob],
    layout: Layout,
    snapshot: RuntimeSnapshot,
    pod_group: PodGroup | None,
    reader: SettingsReader,
    context: Context,
) -> TrainJob:
    template, endpoint, settings = layout.template, context.status_endpoint, reader.settings
    blocked_reason = blocked_by(endpoint, context) if endpoint else None
    dependent_objects = [snapshot.dependent, *services(layout), *claims(layout), *layout.policy.dependent_objects()]
    if endpoint:
        dependent_objects += tls_config_maps(layout.ref, endpoint, context)
        dependent_objects += agent_config_maps(layout.ref, settings, context)
    if pod_group:
        dependent_objects.append(pod_group.dependent_object())
    dependent_objects += remaining_pod_groups(context, {each.key for each in dependent_objects})

    renderer = PodRenderer(layout, pod_group, settings, context)
    names = {name: role.group_names() for name, role in layout.roles.items()}
    groups = [group for role in layout.roles.values() for group in _groups(layout, role, names, renderer, settings)]
    restarts = template.failure_policy or FailurePolicy()
    max_restarts = restarts.max_restarts if settings.max_restarts is None else settings.max_restarts
    limits = ((name, _backoff_limit(role)) for role in layout.roles.values() for name in names[role.name])
    return outline(
        settings=settings,
        roles=layout.roles,
        groups=groups,
        dependent_objects=dependent_objects,
        blocked_reason=blocked_reason or (pod_group.blocked_reason() if pod_group else None),
        warnings=[*_warnings(layout), *missing_gang_warnings(layout, context), *reader.warnings],
        running_groups=names.get(layout.runtime.trainer_role or "") or [group.name for group in groups],
        success_groups=[name for role in layout.success_roles() for name in names[role.name]],
        success_needs_all=template.success_policy.operator == "All",
        budgets={JOB_BUDGET: max_restarts} | {name: limit for name, limit in limits if limit is not None},
        failure_policy=partial(failure_policy, restarts if max_restarts else template.failure_policy),
        attempts_overlap=restarts.restart_strategy == "Recreate",
        ttl=template.ttl_seconds_after_finished,
    )


def _groups(
    layout: Layout, role: RuntimeRole, names: Mapping[str, Sequence[str]], renderer: PodRenderer, settings: JobSettings
) -> Iterator[Group]:
    spec = role.group_spec
    rules = spec.pod_failure_policy.rules
    awaited = sorted((dependency.name, dependency.status == "Complete") for dependency in role.after)
    after = [Dependency(group, complete) for name, complete in awaited for group in names[name]]
    early_success = list(usable_rules(spec.success_policy.rules, role.size))
    ranked = role.name == layout.runtime.trainer_role and layout.policy.ranks_by_index
    main_container = _main_container(role)
    for replica, name in enumerate(names[role.name]):
        yield Group(
            name=name,
            size=role.size,
            pod_name=partial(pod_name, layout.ref, name),
            render_pod=partial(renderer.render, role, replica),
            main_container=main_container,
            first_rank=0 if ranked else None,
            added_init_containers=layout.policy.added_init_containers(role.name),
            takes_agent=role.name == layout.runtime.trainer_role,
            pod_failure_policy=partial(pod_failure_policy, rules, settings.sidecars),
            waits_for_exit=bool(rules) or spec.pod_replacement_policy == "Failed",
            budget=name,
            retries_per_index=spec.backoff_limit_per_index,
            max_abandoned=spec.max_failed_indexes,
            early_success=early_success,
            after=after,
            deadline=spec.active_deadline_seconds,
        )


def _backoff_limit(role: RuntimeRole) -> int | None:
    spec = role.group_spec
    if spec.backoff_limit is None and spec.backoff_limit_per_index is None:
        return _DEFAULT_BACKOFF_LIMIT
    return spec.backoff_limit


def _main_container(role: RuntimeRole) -> str:
    pod_spec = role.template["spec"]
    expected = CONTAINER_OF_STEP.get(role.spec.step, NODE)
    first = next((container["name"] for container in pod_spec.get("containers", ())), expected)
    return expected if container_named(pod_spec, expected) else first


def _warnings(layout: Layout) -> Iterator[Event]:
    runtime = layout.runtime
    named = f"{runtime.kind} {runtime.metadata.name}"
    if runtime.metadata.labels.get(f"{GROUP}/support") == "deprecated":
        yield Event("DeprecatedRuntime", f"{named} is deprecated and will be removed", warning=True)
    if runtime.trainer_role is None and (unused := layout.policy.unused_fields()):
        fields = ", ".join(f"spec.trainer.{name}" for name in unused)
        verb = "has" if len(unused) == 1 else "have"
        message = f"{named} has no role labelled {STEP_LABEL}: trainer, so {fields} {verb} no effect"
        yield Event("NoTrainerRole", message, warning=True)


class TrainJobKind:
    resource = TRAIN_JOBS
    framework = "trainjob"
    component = "trainer-trainjob-controller"
    pod_label = LabelRequirement(KIND_LABEL, [TRAIN_JOBS.kind])
    name_label = NAME_LABEL
    foreign_owner = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
    describe = staticmethod(describe)
    read_state = staticmethod(read_state)
    runtime_source = staticmethod(runtime_source)

    def dependent_resources(self, options: Options) -> Sequence[Resource]:
        return (CONFIG_MAPS, SERVICES, CLAIMS, SECRETS, *POD_GROUPS)

    def references(self, options: Options) -> Sequence[Reference]:
        return (
            Reference(TRAINING_RUNTIMES, _IN_USE_FINALIZER),
            Reference(CLUSTER_TRAINING_RUNTIMES, _IN_USE_FINALIZER),
            Reference(PRIORITY_CLASSES),
            Reference(NAMESPACES),
        )

    def is_ours(self, body: JsonObject) -> bool:
        spec = body.get("spec")
        return not isinstance(spec, dict) or (spec.get("managedBy") or CONTROLLER) == CONTROLLER

    def suspension_patch(self, *, suspend: bool) -> JsonObject:
        return {"suspend": suspend}

    def write_status(
        self, body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
    ) -> JsonObject:
        return write_status(body, job.roles if isinstance(job, TrainJob) else {}, state, replica_counts, now)


TRAIN_JOB: Kind = TrainJobKind()
