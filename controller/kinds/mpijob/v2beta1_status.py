"""Where a v2beta1 job's status differs from a v1 job's: a few conditions, and the counters."""

from collections.abc import Mapping
from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from shunter.controller.api.description import JOB_BUDGET, GroupFailureReason, Job
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.mpi_v2beta1 import LAUNCHER, WORKER, MpiV2beta1
from shunter.controller.kinds.mpijob.v2beta1 import EVICTED
from shunter.controller.kinds.v1 import status as v1

_OWN_REASONS = (GroupFailureReason.OUT_OF_RETRIES, GroupFailureReason.DEADLINE, EVICTED)
"""Any other failure has the reason MPIJobFailed."""


def read_state(body: JsonObject) -> JobState:
    state = v1.read_state(body)
    if state.ledger.phase is not None:
        return state
    # A job that we take over keeps the retries that it has spent. If no launcher runs, we will count the last failure.
    launcher = _stored_counts(body).get(LAUNCHER) or {}
    spent = launcher.get("failed", 0) - (not launcher.get("active"))
    retries = {JOB_BUDGET: spent} if spent > 0 else {}
    return evolve(state, ledger=replace(state.ledger, api_version=MpiV2beta1.api_version, retries=retries))


def write_status(
    body: JsonObject, job: Job, state: JobState, replica_counts: Mapping[str, ReplicaCounts], now: datetime
) -> JsonObject:
    status = v1.write_status(MpiV2beta1, body, job, state, replica_counts, now)
    if v1.has_ended(body):
        return status | {"replicaStatuses": _stored_counts(body)}
    counts = {role: v1.without_zeros(entry) for role, entry in _counts(state, replica_counts).items()}
    return status | {"conditions": _conditions(status["conditions"], state), "replicaStatuses": counts}


def _stored_counts(body: JsonObject) -> JsonObject:
    return (body.get("status") or {}).get("replicaStatuses") or {}


def _counts(state: JobState, replica_counts: Mapping[str, ReplicaCounts]) -> JsonObject:
    now = {
        role: {"active": each.running, "succeeded": each.succeeded, "failed": each.failed}
        for role, each in replica_counts.items()
    }
    # As in a batch Job, the launcher's count of failures includes the pods that were replaced.
    replaced = state.ledger.retries.get(JOB_BUDGET, 0)
    if state.terminal is None:
        return {LAUNCHER: now.get(LAUNCHER, {}) | {"failed": replaced}, WORKER: now.get(WORKER, {})}
    # Workers only idle, so they have no outcome of their own. A launcher that has not succeeded is stopped.
    unfinished = len(state.ledger.group(LAUNCHER).launched)
    return {LAUNCHER: {"succeeded": int(state.terminal.succeeded), "failed": replaced + unfinished}, WORKER: {}}


def _conditions(conditions: list[JsonObject], state: JobState) -> list[JsonObject]:
    """The last condition is the job's present state."""
    *earlier, last = conditions
    if state.terminal and (reason := next((r for r in state.ledger.failure_reasons if r in _OWN_REASONS), None)):
        last = last | {"reason": str(reason)}
    if not state.active and all(each["type"] != "Running" for each in conditions):
        reason = "MPIJobRunning" if state.terminal else "MPIJobSuspended"
        earlier.append(last | {"type": "Running", "status": "False", "reason": reason})
    return [*earlier, last]
