"""Starting whole groups again."""

from collections.abc import Collection, Sequence
from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import JOB_BUDGET, Job
from shunter.controller.api.ledger import Failure, Ledger
from shunter.controller.api.state import JobState
from shunter.controller.api.values import counted
from shunter.controller.planning.census import Census
from shunter.controller.planning.first_cause import Casualty
from shunter.controller.planning.incidents import incident_of, with_incident
from shunter.controller.planning.records import record_restart
from shunter.controller.planning.snapshot import Snapshot


def can_restart(job: Job, ledger: Ledger) -> bool:
    return JOB_BUDGET not in job.budgets or ledger.retries.get(JOB_BUDGET, 0) < job.budgets[JOB_BUDGET]


def out_of_restarts(job: Job) -> str:
    return (
        f"The job has used its {counted(job.budgets[JOB_BUDGET], 'restart')}"
        if job.budgets[JOB_BUDGET]
        else "The job may not restart"
    )


def gang(job: Job, census: Census) -> list[str]:
    """The groups that restart together: all but finished preparation, such as a download that the others waited for."""
    preparation = {dependency.group for group in job.groups for dependency in group.after if dependency.complete}
    return [group.name for group in job.groups if group.name not in preparation & census.complete]


def restart(
    snapshot: Snapshot,
    census: Census,
    state: JobState,
    names: Collection[str],
    cause: Sequence[Casualty] | Failure,
    *,
    charged: bool,
    whole_job: bool = True,
    policy: str = "",
) -> JobState:
    ledger = state.ledger
    response = "Restarted the job" if whole_job else f"Restarted {', '.join(names)}"
    incident = replace(incident_of(snapshot, ledger, cause, response), policy=policy)
    refilled = {group.budget for group in snapshot.job.groups if group.name in names} - {JOB_BUDGET}
    retries = {budget: spent for budget, spent in ledger.retries.items() if budget not in refilled}
    if charged:
        retries[JOB_BUDGET] = retries.get(JOB_BUDGET, 0) + 1
    groups = {name: record_restart(ledger.group(name), census.groups[name], snapshot.now) for name in names}
    ledger = replace(
        with_incident(ledger, incident, [incident.first.cause]), groups=ledger.groups | groups, retries=retries
    )
    if whole_job:
        ledger = replace(
            ledger,
            attempt=ledger.attempt + 1,
            attempt_started_at=snapshot.now,
            starting_since=None,
            all_started=False,
            stale_report=snapshot.report,
        )
    return evolve(state, ledger=ledger)
