"""Between the engine's state and a v1 job's status."""

from collections.abc import Mapping
from datetime import UTC, datetime

from shunter.controller.api.description import GroupFailureReason, Job
from shunter.controller.api.ledger import Phase, dump_ledger, load_ledger
from shunter.controller.api.state import EndReason, JobState, ReplicaCounts, TerminalCondition
from shunter.controller.api.values import JsonObject, format_time, parse_time
from shunter.controller.frameworks.base import Framework
from shunter.controller.kinds.v1 import labels

_REPLACES = {"Running": "Restarting", "Restarting": "Running"}


def read_state(body: JsonObject) -> JobState:
    status = body.get("status") or {}
    true = {entry.get("type"): entry for entry in status.get("conditions") or () if entry.get("status") == "True"}
    return JobState(
        ledger=load_ledger(status.get("shunter")),
        started_at=parse_time(status.get("startTime")),
        suspended="Suspended" in true,
        terminal=_terminal_condition(body, true.get("Succeeded") or true.get("Failed")),
    )


def _terminal_condition(body: JsonObject, condition: JsonObject | None) -> TerminalCondition | None:
    if condition is None:
        return None
    # Training Operator leaves some failed jobs without a completionTime.
    times = (
        body["status"].get("completionTime"),
        condition.get("lastTransitionTime"),
        body["metadata"].get("creationTimestamp"),
    )
    return TerminalCondition(
        succeeded=condition["type"] == "Succeeded",
        reason=condition.get("reason", ""),
        message=condition.get("message", ""),
        at=next(filter(None, map(parse_time, times)), datetime.fromtimestamp(0, UTC)),
    )


def has_ended(body: JsonObject) -> bool:
    conditions = (body.get("status") or {}).get("conditions") or ()
    return any(each.get("type") in ("Succeeded", "Failed") and each.get("status") == "True" for each in conditions)


def write_status(
    framework: type[Framework],
    body: JsonObject,
    job: Job,
    state: JobState,
    replica_counts: Mapping[str, ReplicaCounts],
    now: datetime,
) -> JsonObject:
    old = body.get("status") or {}
    conditions = _Conditions(job, old.get("conditions") or [], now)
    had_ended = has_ended(body)
    status = old | {"shunter": dump_ledger(state.ledger)}
    if not had_ended:
        status["conditions"] = conditions.updated(state, always_running=framework.always_reports_running)
    if state.started_at:
        status["startTime"] = format_time(state.started_at)
    if state.terminal:
        status["completionTime"] = format_time(state.terminal.at)
    if state.ledger.attempt > (old.get("shunter") or {}).get("attempt", 0):
        status.pop("trainerStatus", None)

    roles = old.get("replicaStatuses") or {}
    if had_ended or state.suspended:
        roles = {role: _frozen(entry, state, replica_counts.get(role)) for role, entry in roles.items()}
    elif state.started_at:
        roles = {role: _counts(job, role, counts, state, framework.scalable) for role, counts in replica_counts.items()}
    if roles:
        status["replicaStatuses"] = framework.reported_counts(roles, ended=state.terminal is not None)
    return status


def _counts(job: Job, role: str, counts: ReplicaCounts, state: JobState, selectors: bool) -> JsonObject:
    entry: JsonObject = {"active": counts.running, "succeeded": counts.succeeded, "failed": counts.failed}
    if selectors:
        entry["selector"] = labels.role_selector(job.ref.kind, job.ref.name, role)
    return _frozen(entry, state, counts) if state.terminal else without_zeros(entry)


def _frozen(entry: JsonObject, state: JobState, counts: ReplicaCounts | None) -> JsonObject:
    """The counts of a job that is not running: they stay, except that `active` ends."""
    if state.terminal and state.terminal.succeeded:
        entry = entry | {"active": 0, "succeeded": entry.get("succeeded", 0) + entry.get("active", 0)}
    elif not (state.terminal and counts and counts.live):
        entry = entry | {"active": 0}
    return without_zeros(entry)


def without_zeros(entry: JsonObject) -> JsonObject:
    return {key: value for key, value in entry.items() if value != 0}


class _Conditions:
    """Clients read the last entry as the job's state, so an entry that changes moves to the end."""

    def __init__(self, job: Job, entries: list[JsonObject], now: datetime) -> None:
        self._kind = job.ref.kind
        self._entries = {entry.get("type"): entry for entry in entries}
        self._now = format_time(now)

    def is_true(self, type_: str) -> bool:
        return type_ in self._entries and self._entries[type_].get("status") == "True"

    def updated(self, state: JobState, *, always_running: bool) -> list[JsonObject]:
        if "Created" not in self._entries:
            self._set("Created", True, "Created", "The job is created")
            self._entries = {"Created": self._entries["Created"]} | self._entries
        if state.suspended:
            if self.is_true("Running"):
                self._set("Running", False, "Suspended", "The job is suspended")
            self._set("Suspended", True, "Suspended", "The job is suspended")
        elif self.is_true("Suspended"):
            self._set("Suspended", False, "Resumed", "The job is resumed")

        if state.terminal:
            if always_running and state.terminal.reason in (EndReason.COMPLETED, GroupFailureReason.REPLICA_FAILED):
                self._set("Running", True, "Running", "The job is running")
            if "Running" in self._entries:
                self._entries["Running"] = self._entries["Running"] | {"status": "False"}
            outcome = "Succeeded" if state.terminal.succeeded else "Failed"
            self._set(outcome, True, outcome, state.terminal.message)
        elif state.ledger.phase is Phase.RESTARTING:
            incidents = state.ledger.incidents
            self._set("Restarting", True, "Restarting", incidents[-1].summary if incidents else "A replica failed")
        elif state.ledger.phase is Phase.RUNNING:
            self._set("Running", True, "Running", "The job is running")
        return list(self._entries.values())

    def _set(self, type_: str, true: bool, reason: str, message: str) -> None:
        new = {"type": type_, "status": str(true), "reason": self._kind + reason}
        old = self._entries.get(type_, {})
        if new.items() <= old.items():
            return
        since = old.get("lastTransitionTime") if old.get("status") == new["status"] else None
        self._entries.pop(type_, None)
        self._entries.pop(_REPLACES.get(type_, type_), None)
        self._entries[type_] = new | {
            "message": message,
            "lastUpdateTime": self._now,
            "lastTransitionTime": since or self._now,
        }
