"""A TrainJob's status, to and from the engine's state.

The SDK reports a job as running only while it has no condition at all, so the only conditions are `Suspended`, while
it is, and the final one.
"""

from collections.abc import Mapping
from datetime import datetime

from shunter.controller.api.ledger import dump_ledger, load_ledger
from shunter.controller.api.state import JobState, ReplicaCounts, TerminalCondition
from shunter.controller.api.values import JsonObject, format_time, parse_time, shorten
from shunter.controller.kinds.trainjob.layout import RuntimeRole

_SUSPENDED, _COMPLETE, _FAILED = "Suspended", "Complete", "Failed"
_START_TIME = "startTime"
_AT_REST = {"ready": 0, "active": 0, "suspended": 0}
_MAX_MESSAGE = 32768


def read_state(body: JsonObject) -> JobState:
    status = body.get("status") or {}
    stored = status.get("shunter") or {}
    ledger = load_ledger(stored)
    conditions = _conditions_by_type(status)
    suspension = conditions.get(_SUSPENDED, {})
    # Kubeflow's controller keeps the time of a resume in this condition.
    resumed_at = suspension.get("lastTransitionTime") if suspension.get("status") == "False" else None
    started_at = parse_time(stored.get(_START_TIME)) or parse_time(resumed_at) or _created_at(body)
    if _holds(suspension) and not stored:
        # We are taking over a suspended job from Kubeflow. It counts as not started, and is validated like a new one.
        started_at = None
    final = next((entry for entry in map(conditions.get, (_FAILED, _COMPLETE)) if _holds(entry)), None)
    return JobState(
        ledger=ledger,
        started_at=started_at,
        suspended=_holds(suspension),
        terminal=_terminal_condition(final, started_at) if final else None,
    )


def _conditions_by_type(status: JsonObject) -> dict[str, JsonObject]:
    return {condition.get("type"): condition for condition in status.get("conditions") or ()}


def _holds(condition: JsonObject | None) -> bool:
    return condition is not None and condition.get("status") == "True"


def _created_at(body: JsonObject) -> datetime | None:
    return parse_time((body.get("metadata") or {}).get("creationTimestamp"))


def _terminal_condition(condition: JsonObject, started_at: datetime | None) -> TerminalCondition:
    return TerminalCondition(
        succeeded=condition["type"] == _COMPLETE,
        reason=condition.get("reason", ""),
        message=condition.get("message", ""),
        at=parse_time(condition.get("lastTransitionTime")) or started_at or datetime.fromisoformat("1970-01-01T00:00Z"),
    )


def write_status(
    body: JsonObject,
    roles: Mapping[str, RuntimeRole],
    state: JobState,
    replica_counts: Mapping[str, ReplicaCounts],
    now: datetime,
) -> JsonObject:
    old = body.get("status") or {}
    old_conditions = _conditions_by_type(old)
    had_ended = any(_holds(old_conditions.get(final)) for final in (_COMPLETE, _FAILED))

    counters = old.get("jobsStatus") or []
    if roles and not had_ended:
        counters = [_count(role, state, replica_counts) for role in roles.values()]
    elif state.suspended:
        counters = [entry | {"ready": 0, "active": 0} for entry in counters]
    if state.terminal:
        counters = [entry | _AT_REST for entry in counters]

    stored = dump_ledger(state.ledger)
    if state.started_at and state.started_at.replace(microsecond=0) != _created_at(body):
        stored[_START_TIME] = format_time(state.started_at)
    restarted = state.ledger.attempt > (old.get("shunter") or {}).get("attempt", 0)
    status = old | {
        "conditions": old["conditions"] if had_ended else _conditions(old_conditions, state, now),
        "jobsStatus": counters,
        "shunter": stored,
        "trainerStatus": None if restarted else old.get("trainerStatus"),
    }
    return {key: value for key, value in status.items() if value}


def _conditions(old: Mapping[str, JsonObject], state: JobState, now: datetime) -> list[JsonObject]:
    """The last one is what `kubectl get` shows."""
    conditions = [entry for type_, entry in old.items() if type_ not in (_SUSPENDED, _COMPLETE, _FAILED)]
    if state.suspended:
        fresh = _condition(_SUSPENDED, _SUSPENDED, "TrainJob is suspended", now)
        conditions.append(old[_SUSPENDED] if _holds(old.get(_SUSPENDED)) else fresh)
    if terminal := state.terminal:
        type_, reason = (_COMPLETE, "AllJobsCompleted") if terminal.succeeded else (_FAILED, terminal.reason)
        conditions.append(_condition(type_, reason, terminal.message, terminal.at))
    return conditions


def _condition(type_: str, reason: str, message: str, at: datetime) -> JsonObject:
    return {
        "type": type_,
        "status": "True",
        "reason": str(reason),
        "message": shorten(message, _MAX_MESSAGE),
        "lastTransitionTime": format_time(at),
    }


def _count(role: RuntimeRole, state: JobState, replica_counts: Mapping[str, ReplicaCounts]) -> JsonObject:
    """Count groups, not pods, and each under at most one of ready, succeeded and failed: Kueue adds them up."""
    groups = dict.fromkeys(("ready", "succeeded", "failed", "active", "suspended"), 0)
    if not role.size:
        # Kueue waits until every replica of every role is ready, even one that has no pods.
        groups["suspended" if state.suspended else "ready"] = role.spec.replicas
    for name in role.group_names():
        counts = replica_counts.get(name)
        if state.terminal and name in state.terminal.failed_groups:
            groups["failed"] += 1
        elif counts and counts.complete:
            groups["succeeded"] += 1
        elif counts:
            groups["ready"] += counts.ready + counts.succeeded >= role.size
            groups["active"] += counts.live > 0
            groups["suspended"] += state.suspended and counts.unblocked
    return {"name": role.name, **groups}
