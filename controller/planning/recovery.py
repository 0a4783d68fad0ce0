"""What can be done about failed pods: replace them, give them up, restart their groups, or fail the job.

A restart strategy chooses among these. Each function returns the job's next state, and pods follow from that state.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import (
    JOB_BUDGET,
    FailureDecision,
    FailurePolicyAction,
    Group,
    GroupFailure,
    GroupFailureReason,
    Job,
    PodFailureAction,
    PodFailureDecision,
)
from shunter.controller.api.ledger import Cause, Failure, Ledger
from shunter.controller.api.state import EndReason, JobState, TerminalCondition
from shunter.controller.api.values import counted, format_duration
from shunter.controller.planning.failures import FailedReplica, failed_replica
from shunter.controller.planning.in_place import restart_in_place
from shunter.controller.planning.ledger_updates import (
    record_abandonment,
    record_incident,
    record_new_pods,
    record_replacements,
    with_next_attempt,
)
from shunter.controller.planning.pod_phases import LIVE, ReplicaPhase
from shunter.controller.planning.pod_status import restart_count, was_restarted_by_node
from shunter.controller.planning.replicas import Replica, ReplicaStates, groups_to_restart
from shunter.controller.planning.root_cause import RootCause, latest_crashes, new_incident, sort_by_root_cause
from shunter.controller.planning.snapshot import Snapshot

Decisions = Sequence[tuple[FailedReplica, PodFailureDecision]]

# Users match this text in failure policies, so it is the one that Kubernetes' Job controller writes.
OUT_OF_RETRIES = PodFailureDecision(
    PodFailureAction.FAIL_GROUP, GroupFailureReason.OUT_OF_RETRIES, "Job has reached the specified backoff limit"
)


def apply_pod_failure_policies(job: Job, ledger: Ledger, failed: Sequence[FailedReplica]) -> Decisions:
    """Disruptions are free while `max-disruptions` lasts. Every other failure goes to its group's policy."""
    free = (job.settings.max_disruptions or 0) - ledger.disruptions
    decisions = []
    for each in failed:
        if each.failure.is_disruption and free > 0:
            free -= 1
            decisions.append((each, PodFailureDecision(PodFailureAction.IGNORE, free_disruption=True)))
        else:
            decisions.append((each, each.replica.group.pod_failure_policy(each.failure, each.replica.pod)))
    return decisions


def enforce_retry_limits(job: Job, ledger: Ledger, decisions: Decisions) -> Decisions:
    """Turn down each charged replacement that its budget cannot pay for once the earlier ones are paid."""
    spent, limited = Counter(ledger.retries), []
    for failed, decision in decisions:
        group = failed.replica.group
        if decision.action is PodFailureAction.COUNT:
            record = ledger.group(group.name).replicas.get(failed.replica.index)
            if group.retries_per_index is not None and (record.retries if record else 0) >= group.retries_per_index:
                decision = PodFailureDecision(PodFailureAction.FAIL_INDEX)
            elif group.budget in job.budgets and spent[group.budget] >= job.budgets[group.budget]:
                decision = OUT_OF_RETRIES
            else:
                spent[group.budget] += 1
        limited.append((failed, decision))
    return limited


def with_action(decisions: Decisions, *actions: PodFailureAction) -> Decisions:
    return [(failed, decision) for failed, decision in decisions if decision.action in actions]


def apply_decisions(
    snapshot: Snapshot,
    replicas: ReplicaStates,
    state: JobState,
    failed: Sequence[FailedReplica],
    decisions: Decisions,
    *,
    groups_restart_alone: bool,
) -> JobState:
    """Deal with each pod as decided, unless a group has failed and the job's failure policy acts on that."""
    job = snapshot.job
    ledger = _abandon(snapshot, state.ledger, with_action(decisions, PodFailureAction.FAIL_INDEX))
    state = evolve(state, ledger=ledger)

    looping = [failed_replica(snapshot, replica, restarted=True) for replica in _crash_looping(job, replicas, ledger)]
    fatal = [*with_action(decisions, PodFailureAction.FAIL_GROUP), *((each, OUT_OF_RETRIES) for each in looping)]
    failures: dict[str, GroupFailure] = {}
    for failure in (*(group_failure(*each) for each in fatal), *_failed_records(snapshot, replicas, ledger)):
        failures.setdefault(failure.group, failure)
    if failures and (decided := job.failure_policy(list(failures.values()))).action is not FailurePolicyAction.IGNORE:
        cause = (
            sort_by_root_cause([*failed, *(container_crashes(snapshot, replicas) or looping)]) if looping else failed
        )
        return apply_failure_policy(snapshot, replicas, state, decided, cause, alone=groups_restart_alone)

    replaced = with_action(decisions, PodFailureAction.COUNT, PodFailureAction.IGNORE)
    return evolve(state, ledger=_replace_pods(snapshot, ledger, replaced))


def group_failure(failed: FailedReplica, decision: PodFailureDecision) -> GroupFailure:
    return GroupFailure(failed.replica.group.name, decision.reason, decision.message)


def _crash_looping(job: Job, replicas: ReplicaStates, ledger: Ledger) -> list[Replica]:
    """Return the replicas whose containers the kubelet has restarted so often that a budget is used up."""
    live = replicas.in_phase(*LIVE) if job.budgets else ()
    sidecars = job.settings.sidecars
    restarted = [(each, n) for each in live if each.pod and (n := restart_count(each.pod, each.group, sidecars))]
    if ledger.disruptions < (job.settings.max_disruptions or 0):
        restarted = [(each, n - bool(each.pod and was_restarted_by_node(each.pod))) for each, n in restarted]
    totals: Counter[str] = Counter()
    for replica, count in restarted:
        totals[replica.group.budget] += count
    spent = {budget for budget, total in totals.items() if budget in job.budgets and total >= job.budgets[budget]}
    return [replica for replica, count in restarted if count and replica.group.budget in spent]


def container_crashes(snapshot: Snapshot, replicas: ReplicaStates) -> list[FailedReplica]:
    """The rank that caused the last restarts may not have been restarted itself yet, so look at every live pod."""
    live = (failed_replica(snapshot, replica, restarted=True) for replica in replicas.in_phase(*LIVE))
    crashed = {each.failure.pod: each for each in live if each.failure.exit_code}
    return [crashed[failure.pod] for failure in latest_crashes([each.failure for each in crashed.values()])]


def _failed_records(snapshot: Snapshot, replicas: ReplicaStates, ledger: Ledger) -> Iterator[GroupFailure]:
    """Find the groups that have failed by their history in the ledger, rather than through any one pod."""
    for group in (group for group in snapshot.job.groups if group.name not in replicas.complete):
        abandoned = len(ledger.group(group.name).abandoned)
        if group.max_abandoned is not None and abandoned > group.max_abandoned:
            message = "Job has exceeded the specified maximal number of failed indexes"
            yield GroupFailure(group.name, GroupFailureReason.TOO_MANY_FAILED_INDEXES, message)
        elif abandoned and abandoned + replicas.phases[group.name][ReplicaPhase.SUCCEEDED] >= group.size:
            yield GroupFailure(group.name, GroupFailureReason.FAILED_INDEXES, "Job has failed indexes")
        elif (left := until_group_deadline(snapshot, ledger, group)) is not None and left <= 0:
            message = f"Job was active longer than specified deadline ({format_duration(group.deadline or 0)})"
            yield GroupFailure(group.name, GroupFailureReason.DEADLINE, message)


def until_group_deadline(snapshot: Snapshot, ledger: Ledger, group: Group) -> float | None:
    started_at = ledger.group(group.name).started_at
    return None if group.deadline is None or started_at is None else group.deadline - snapshot.seconds_since(started_at)


def _abandon(snapshot: Snapshot, ledger: Ledger, decisions: Decisions) -> Ledger:
    if not decisions:
        return ledger
    indexes = defaultdict(list)
    for (replica, _), _ in decisions:
        indexes[replica.group.name].append(replica.index)
    groups = {name: record_abandonment(ledger.group(name), lost) for name, lost in indexes.items()}
    response = f"Went on without {counted(len(decisions), 'replica')}"
    incident = new_incident(snapshot, ledger, [failed for failed, _ in decisions], response)
    return replace(record_incident(ledger, incident), groups=ledger.groups | groups)


def _replace_pods(snapshot: Snapshot, ledger: Ledger, decisions: Decisions) -> Ledger:
    if not decisions:
        return ledger
    by_group: dict[str, list[tuple[Replica, bool]]] = defaultdict(list)
    retries = Counter(ledger.retries)
    for (replica, _), decision in decisions:
        charged = decision.action is PodFailureAction.COUNT
        by_group[replica.group.name].append((replica, charged))
        retries[replica.group.budget] += charged
    groups = {name: record_replacements(ledger.group(name), each, snapshot.now) for name, each in by_group.items()}
    failed = [each for each, _ in decisions]
    incident = new_incident(snapshot, ledger, failed, f"Replaced {counted(len(failed), 'pod')}")
    return replace(
        record_incident(ledger, incident, (each.failure.cause for each in failed)),
        groups=ledger.groups | groups,
        retries={budget: spent for budget, spent in retries.items() if spent},
        disruptions=ledger.disruptions + sum(decision.free_disruption for _, decision in decisions),
    )


def apply_failure_policy(
    snapshot: Snapshot,
    replicas: ReplicaStates,
    state: JobState,
    decision: FailureDecision,
    failed: Sequence[FailedReplica],
    *,
    alone: bool,
) -> JobState:
    """Act on a failed group. Unless it may restart `alone`, restarting it restarts the whole job."""
    job, failure = snapshot.job, decision.failure
    message = f"{failure.group}: {failure.message}"
    cause: RootCause = failed
    if failure.reason == GroupFailureReason.DEADLINE:
        cause = ()
    elif not failed and state.ledger.incidents:
        cause = state.ledger.incidents[-1].first

    reason = decision.reason
    if decision.action is not FailurePolicyAction.FAIL:
        if not decision.charged or can_restart(job, state.ledger):
            whole_job = decision.action is FailurePolicyAction.RESTART_JOB or not alone
            names = list(replicas.groups) if whole_job else [failure.group]
            cause = cause or Failure(cause=Cause.CRASH, group=failure.group, message=message)
            return restart_groups(
                snapshot, replicas, state, names, cause, charged=decision.charged, whole_job=whole_job, policy=reason
            )
        reason, message = EndReason.OUT_OF_RESTARTS, f"{out_of_restarts(job)}. {message}"
    return fail_job(snapshot, state, reason, message, cause=cause, groups=[failure.group], detail=failure.reason)


def can_restart(job: Job, ledger: Ledger) -> bool:
    return JOB_BUDGET not in job.budgets or ledger.retries.get(JOB_BUDGET, 0) < job.budgets[JOB_BUDGET]


def out_of_restarts(job: Job) -> str:
    allowed = job.budgets[JOB_BUDGET]
    return f"The job has used its {counted(allowed, 'restart')}" if allowed else "The job may not restart"


def restart_job(
    snapshot: Snapshot, replicas: ReplicaStates, state: JobState, cause: RootCause, *, charged: bool
) -> JobState:
    names = groups_to_restart(snapshot.job, replicas)
    return restart_groups(snapshot, replicas, state, names, cause, charged=charged, whole_job=True)


def restart_groups(
    snapshot: Snapshot,
    replicas: ReplicaStates,
    state: JobState,
    names: Collection[str],
    cause: RootCause,
    *,
    charged: bool,
    whole_job: bool,
    policy: str = "",
) -> JobState:
    ledger, in_place, response = state.ledger, None, f"Restarted {', '.join(names)}"
    if whole_job:
        in_place, response = restart_in_place(snapshot, replicas, ledger, names, cause)
    incident = replace(new_incident(snapshot, ledger, cause, response), policy=policy)
    refilled = {group.budget for group in snapshot.job.groups if group.name in names} - {JOB_BUDGET}
    retries = {budget: spent for budget, spent in ledger.retries.items() if budget not in refilled}
    if charged:
        retries[JOB_BUDGET] = retries.get(JOB_BUDGET, 0) + 1
    ledger = in_place or record_new_pods(ledger, replicas, names, snapshot.now)
    ledger = replace(record_incident(ledger, incident, [incident.first.cause]), retries=retries)
    return evolve(state, ledger=with_next_attempt(snapshot, ledger) if whole_job else ledger)


def fail_job(
    snapshot: Snapshot,
    state: JobState,
    reason: str,
    message: str,
    *,
    detail: str = "",
    cause: RootCause = (),
    groups: Iterable[str] = (),
    stop_pods: bool = False,
) -> JobState:
    """`detail` is a more specific reason than the one that the job's condition shows."""
    reasons = tuple(dict.fromkeys(filter(None, (detail, reason))))
    verdict = {"stop_pods": stop_pods, "failure_reasons": reasons, "failed_by_incident": bool(cause)}
    ledger = replace(state.ledger, pending_stop=None, **verdict)
    if cause:
        incident = new_incident(snapshot, ledger, cause, "Failed the job")
        ledger = record_incident(ledger, incident)
        message = f"{message}. {incident.summary}"
    terminal = TerminalCondition(
        succeeded=False, reason=reason, message=message, at=snapshot.now, failed_groups=frozenset(groups)
    )
    return evolve(state, ledger=ledger, terminal=terminal)
