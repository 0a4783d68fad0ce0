"""What each failed pod costs, and when a group has failed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shunter.controller.api.description import (
    Group,
    GroupFailure,
    GroupFailureReason,
    PodFailureAction,
    PodFailureDecision,
)
from shunter.controller.api.ledger import Ledger
from shunter.controller.api.values import format_duration
from shunter.controller.planning.census import LIVE, Census, Replica
from shunter.controller.planning.first_cause import Casualty
from shunter.controller.planning.outcome import Stage, restart_count
from shunter.controller.planning.snapshot import Snapshot

# Users match this text in failure policies, so it is Kubernetes' own.
OUT_OF_RETRIES = PodFailureDecision(
    PodFailureAction.FAIL_GROUP, GroupFailureReason.OUT_OF_RETRIES, "Job has reached the specified backoff limit"
)


class Ruling(NamedTuple):
    casualty: Casualty
    judgement: PodFailureDecision
    free_disruption: bool = False

    @property
    def replica(self) -> Replica:
        return self.casualty.replica

    @property
    def action(self) -> PodFailureAction:
        return self.judgement.action

    def as_group_failure(self) -> GroupFailure:
        return GroupFailure(self.replica.group.name, self.judgement.reason, self.judgement.message)


def rule_on(snapshot: Snapshot, ledger: Ledger, casualties: Sequence[Casualty]) -> Iterator[Ruling]:
    """Judge each in turn, as if the earlier ones had been charged already."""
    job = snapshot.job
    free = (job.settings.max_disruptions or 0) - ledger.disruptions
    spent = Counter(ledger.retries)
    for casualty in casualties:
        replica, group = casualty.replica, casualty.replica.group
        if casualty.failure.is_disruption and free > 0:
            free -= 1
            yield Ruling(casualty, PodFailureDecision(PodFailureAction.IGNORE), free_disruption=True)
            continue
        judgement = group.pod_failure_policy(casualty.failure, replica.pod)
        # A gang's retries spend the job's budget, which the restart itself checks.
        if judgement.action is PodFailureAction.COUNT and not job.settings.restarts_together:
            record = ledger.group(group.name).replicas.get(replica.index)
            if group.retries_per_index is not None and (record.retries if record else 0) >= group.retries_per_index:
                judgement = PodFailureDecision(PodFailureAction.FAIL_INDEX)
            elif group.budget in job.budgets and spent[group.budget] >= job.budgets[group.budget]:
                judgement = OUT_OF_RETRIES
            else:
                spent[group.budget] += 1
        yield Ruling(casualty, judgement)


def crash_looping(snapshot: Snapshot, census: Census) -> list[Replica]:
    """Return the replicas whose restarts in place have used up a budget."""
    job = snapshot.job
    if not job.budgets:
        return []
    restarted = [
        (each, count) for each in census.at(*LIVE) if each.pod and (count := restart_count(each.pod, job.settings))
    ]
    totals: Counter[str] = Counter()
    for replica, count in restarted:
        totals[replica.group.budget] += count
    spent = {budget for budget, total in totals.items() if budget in job.budgets and total >= job.budgets[budget]}
    return [replica for replica, _ in restarted if replica.group.budget in spent]


def group_failure(snapshot: Snapshot, census: Census, ledger: Ledger, group: Group) -> GroupFailure | None:
    """Return the failure that a group's record, rather than any one pod, amounts to."""
    record, abandoned = ledger.group(group.name), len(ledger.group(group.name).abandoned)
    if group.max_abandoned is not None and abandoned > group.max_abandoned:
        message = "Job has exceeded the specified maximal number of failed indexes"
        return GroupFailure(group.name, GroupFailureReason.TOO_MANY_FAILED_INDEXES, message)
    if abandoned and abandoned + census.stages[group.name][Stage.SUCCEEDED] >= group.size:
        return GroupFailure(group.name, GroupFailureReason.FAILED_INDEXES, "Job has failed indexes")
    if group.deadline is not None and record.started_at and snapshot.seconds_since(record.started_at) >= group.deadline:
        message = f"Job was active longer than specified deadline ({format_duration(group.deadline)})"
        return GroupFailure(group.name, GroupFailureReason.DEADLINE, message)
    return None
