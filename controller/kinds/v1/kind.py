"""A framework as a kind of job, and the translation of its jobs into descriptions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from shunter.controller.api.description import (
    JOB_BUDGET,
    CleanPodPolicy,
    FailureDecision,
    FailurePolicyAction,
    Group,
    GroupFailure,
    GroupFailureReason,
    Job,
    JobRef,
    PodFailureAction,
    PodFailureDecision,
    ReplicaId,
)
from shunter.controller.api.events import Event
from shunter.controller.api.fields import Fields
from shunter.controller.api.gang import PRIORITY_CLASSES, provider_for_scheduler
from shunter.controller.api.kind import MULTIKUEUE, Context, LabelRequirement, Reference
from shunter.controller.api.ledger import Cause, Failure, Waiting
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.pod_spec import container_named
from shunter.controller.api.restart_request import attempt_to_end
from shunter.controller.api.settings import Restriction
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.api.values import MAX_LABEL_LENGTH, JsonObject, Problem, is_dns_1035_label, parse_count
from shunter.controller.frameworks.base import Framework, Role, Workload
from shunter.controller.kinds.agent_injection import agent_config_maps, without_command
from shunter.controller.kinds.job_settings import SettingsReader
from shunter.controller.kinds.progress_injection import blocked_by, tls_config_maps
from shunter.controller.kinds.size_limits import storage_problem
from shunter.controller.kinds.v1 import kueue, labels, status
from shunter.controller.kinds.v1.pod_group import SchedulingPolicy
from shunter.controller.kinds.v1.pods import render_pod, render_service
from shunter.controller.kinds.v1.roles import at_size_so_far, read_replica_map
from shunter.informers.resources import CONFIG_MAPS, NAMESPACES, Resource

F = TypeVar("F", bound=Framework)

FIRST_SIGNAL_EXIT_CODE = 128


class V1Kind:
    foreign_owner = None
    name_label = labels.JOB

    def __init__(self, framework: type[Framework]) -> None:
        self._framework = framework
        self.resource = framework.resource()
        self.framework = framework.metric_label
        self.component = labels.controller_name(framework.kind)
        self.pod_label = LabelRequirement(labels.OPERATOR, [self.component])

    def dependent_resources(self, options: Options) -> Sequence[Resource]:
        provider = provider_for_scheduler(options.gang_scheduler)
        optional = (CONFIG_MAPS if options.status_server else None, provider.resource if provider else None)
        return list(dict.fromkeys((*self._framework.dependent_resources, *filter(None, optional))))

    def references(self, options: Options) -> Sequence[Reference]:
        return [Reference(NAMESPACES), *([Reference(PRIORITY_CLASSES)] if options.gang_scheduler else [])]

    def runtime_source(self, body: JsonObject) -> None:
        return None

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
        return describe_within_limits(self._framework, body, context)[1]

    def write_status(
        self, body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
    ) -> JsonObject:
        return status.write_status(self._framework, body, job, state, replica_counts, now)


def describe_within_limits(framework_type: type[F], body: JsonObject, context: Context) -> tuple[F, Job]:
    """A job that has started, and is scaled beyond what can be stored, goes on at the size that it has."""
    framework, usable = read_job(framework_type, body, context)
    job = describe(framework, usable)
    if not (too_large := storage_problem(body, job, context, f"spec.{framework_type.replica_map}")):
        return framework, job
    if context.has_started:
        framework, usable = read_job(framework_type, body, context, may_grow=False)
        job = describe(framework, usable)
    return framework, replace(job, problems=[*job.problems, too_large])


def read_job(framework_type: type[F], body: JsonObject, context: Context, *, may_grow: bool = True) -> tuple[F, bool]:
    """Return the framework's instance for this job, and whether we can tell which pods the user wants."""
    ref = JobRef.of(framework_type.resource(), body)
    metadata = body.get("metadata") or {}
    problems: list[Problem] = []
    spec = Fields(body, "", problems).section("spec")
    roles, usable = read_replica_map(framework_type, spec, context)
    roles = roles if may_grow else at_size_so_far(roles, context)
    roles = kueue.at_admitted_size(roles, ref.generation, context, spec, framework_type.replica_map)
    policy = spec.raw.get("runPolicy")
    has_budget = isinstance(policy, dict) and policy.get("backoffLimit") is not None
    reader = SettingsReader(
        metadata,
        context,
        main_containers={role.main_container for role in roles.values()},
        restrictions=[*framework_type.restrictions(spec), *_roles_without_command(roles)],
        own_budget="spec.runPolicy.backoffLimit" if has_budget else "",
    )
    problems += reader.problems
    workload = Workload(
        ref=ref,
        spec=spec,
        roles=roles,
        settings=reader.settings,
        context=context,
        selector_of=partial(labels.role_selector, ref.kind, ref.name),
        metadata=metadata,
        setting_warnings=reader.warnings,
    )
    framework = framework_type(workload)
    problems += _name_problems(framework)
    return framework, usable


def describe(framework: Framework, usable: bool) -> Job:
    workload = framework.workload
    ref, spec, roles, settings, context = (
        workload.ref,
        workload.spec,
        workload.roles,
        workload.settings,
        workload.context,
    )
    problems, policy = spec.problems, spec.section("runPolicy")
    policy.choice("managedBy", (*framework.managers, MULTIKUEUE))
    backoff_limit = policy.integer("backoffLimit")
    budget = backoff_limit if settings.max_restarts is None else settings.max_restarts
    agent = agent_config_maps(ref, settings, context)
    endpoint = context.status_endpoint if settings.report_progress or agent else None
    scheduling = SchedulingPolicy(framework, policy.section("schedulingPolicy"))
    clean_pod_policy = policy.choice("cleanPodPolicy", list(CleanPodPolicy)) or framework.default_clean_pod_policy
    leaders = [framework.leading_role] if framework.leading_role in roles else []
    dependent_objects = [*framework.dependent_objects(), *scheduling.dependent_objects()] if usable else []
    blocked_reason = blocked_by(endpoint, context) if endpoint else None
    dependent_objects += [*tls_config_maps(ref, endpoint, context), *agent] if endpoint else []
    if not usable:
        blocked_reason = Waiting(
            reason="InvalidSpec", message=f"no pod is created until {spec.path_of(framework.replica_map)} is mended"
        )
    suspend = policy.get("suspend", bool) or False
    if uncounted := kueue.uncounted_roles(framework, suspend=suspend):
        problems += uncounted
        blocked_reason = Waiting(reason="InvalidSpec", message=str(uncounted[0]))

    admitted = kueue.is_admitted(roles)
    deadline = policy.integer("activeDeadlineSeconds")
    ttl = policy.integer("ttlSecondsAfterFinished")
    return Job(
        ref=ref,
        settings=settings,
        groups=[_group(framework, role) for role in roles.values()],
        locate=partial(_locate, framework, {name.lower(): name for name in (*framework.role_names, *roles)}),
        selector=labels.job_labels(ref.kind, ref.name),
        dependent_objects=dependent_objects,
        problems=problems,
        blocked_reason=blocked_reason,
        warnings=[
            *_restart_policy_warnings(framework),
            *framework.warnings(),
            *scheduling.warnings(),
            *workload.setting_warnings,
        ],
        running_groups=leaders,
        success_groups=leaders,
        success_beats_failure=True,
        budgets={} if budget is None else {JOB_BUDGET: budget},
        failure_policy=_failure_policy,
        attempt_to_end=attempt_to_end(workload.metadata),
        suspend=suspend,
        deadline=deadline,
        clean_pod_policy=CleanPodPolicy(clean_pod_policy),
        # Kueue gives a job's quota to others as soon as the job has ended.
        stops_pods_on_failure=admitted or kueue.names_a_queue(workload),
        stops_pods_after_success=framework.seconds_to_finish if admitted else None,
        admitted_generation=kueue.admitted_generation(workload),
        # As under Training Operator, suspending a job that has ended keeps it from being deleted.
        ttl=None if suspend else ttl,
        event_reasons=framework.event_reasons,
        failure_is_warning=lambda terminal: (
            framework.failure_is_warning or terminal.reason == GroupFailureReason.PERMANENT_EXIT_CODE
        ),
    )


def _group(framework: Framework, role: Role) -> Group:
    return Group(
        name=role.name,
        size=role.replicas,
        pod_name=lambda index, _: framework.pod_name(role, index),
        render_pod=partial(render_pod, framework, role),
        pod_inputs=_pod_inputs(framework, role),
        render_service=partial(render_service, framework, role) if framework.has_service(role) else None,
        main_container=role.main_container,
        first_rank=framework.first_rank(role),
        added_init_containers=framework.added_init_containers(role),
        pod_failure_policy=partial(_pod_failure_policy, framework, role),
        early_success=framework.early_success(role),
    )


def _pod_inputs(framework: Framework, role: Role) -> JsonObject:
    workload = framework.workload
    unrelated = (framework.replica_map, "runPolicy", "successPolicy")
    return {
        "template": role.template,
        "restartPolicy": role.restart_policy,
        "shared": {key: value for key, value in workload.spec.raw.items() if key not in unrelated},
        "sizes": {name: each.replicas for name, each in workload.roles.items() if not framework.scales_live(each)},
    }


def _locate(framework: Framework, roles: Mapping[str, str], pod_labels: Mapping[str, str]) -> ReplicaId | None:
    label = pod_labels.get(labels.ROLE, "")
    # If the user removes a custom role from the spec, only its pods' label still names it. We must find them to delete.
    role = roles.get(label, label if framework.any_role else "")
    index = 0 if role in framework.unindexed_roles else parse_count(pod_labels.get(labels.INDEX))
    return ReplicaId(role, index) if role and index is not None else None


def _pod_failure_policy(framework: Framework, role: Role, failure: Failure, pod: Pod | None) -> PodFailureDecision:
    policy, main_container = role.restart_policy, role.main_container
    if failure.cause is Cause.VANISHED or policy in ("OnFailure", "Always"):
        return PodFailureDecision(PodFailureAction.COUNT)
    if policy == "Never" and framework.tolerates_failure(role):
        return PodFailureDecision(PodFailureAction.FAIL_INDEX)
    if policy == "Never":
        return PodFailureDecision(
            PodFailureAction.FAIL_GROUP,
            GroupFailureReason.REPLICA_FAILED,
            "A replica failed and its restartPolicy is Never",
        )
    ended = next((c.state.terminated for c in pod.containers if c.name == main_container), None) if pod else None
    # If the cluster stopped the pod, the exit code says only how the code takes SIGTERM.
    stopped = failure.is_disruption or (pod is not None and pod.reason)
    if stopped or ended is None or ended.exit_code >= FIRST_SIGNAL_EXIT_CODE:
        return PodFailureDecision(PodFailureAction.COUNT)
    return PodFailureDecision(
        PodFailureAction.FAIL_GROUP,
        GroupFailureReason.PERMANENT_EXIT_CODE,
        f"Exit code {ended.exit_code} is final under restartPolicy ExitCode",
    )


def _failure_policy(failures: Sequence[GroupFailure]) -> FailureDecision:
    # In a v1 job, only failures that the framework tolerates leave failed indexes, so those do not fail the job.
    fatal = next((failure for failure in failures if failure.reason != GroupFailureReason.FAILED_INDEXES), None)
    return (
        FailureDecision(FailurePolicyAction.FAIL, fatal, fatal.reason)
        if fatal
        else FailureDecision(FailurePolicyAction.IGNORE, failures[0])
    )


def _name_problems(framework: Framework) -> list[Problem]:
    workload = framework.workload
    if not is_dns_1035_label(workload.ref.name):
        rule = "must be at most 63 lower-case letters, digits and '-', start with a letter and not end with '-'"
        return [Problem("metadata.name", rule)]
    names = (framework.pod_name(role, max(framework.most_replicas(role) - 1, 0)) for role in workload.roles.values())
    longest = max(names, key=len, default="")
    if (excess := len(longest) - MAX_LABEL_LENGTH) > 0:
        return [Problem("metadata.name", f"must be {excess} shorter, so that {longest} fits in a DNS label")]
    return []


def _roles_without_command(roles: Mapping[str, Role]) -> Iterator[Restriction]:
    for role in roles.values():
        main = container_named(role.template.get("spec") or {}, role.main_container)
        if role.replicas and main and not main.get("command"):
            yield without_command(role.main_container, role.name)


def _restart_policy_warnings(framework: Framework) -> list[Event]:
    return [
        Event(
            f"{framework.template_event_prefix}RestartPolicy",
            f"The restartPolicy in {role.name}'s template is ignored; the replica's, {role.restart_policy}, applies",
            warning=True,
        )
        for role in framework.workload.roles.values()
        if role.template and role.template["spec"].get("restartPolicy")
    ]
