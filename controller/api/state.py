"""A job's state in the engine's terms. Each kind reads it from its status and writes it back."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from shunter.controller.api.ledger import Ledger
from shunter.controller.api.owned_objects import digest
from shunter.controller.api.values import JsonObject


class EndReason(StrEnum):
    """Why the engine itself ends a job. A kind's failure policy supplies further reasons."""

    COMPLETED = "Completed"
    INVALID = "InvalidSpec"
    DEADLINE = "DeadlineExceeded"
    OUT_OF_RESTARTS = "ReachedMaxRestarts"
    STARTUP_TIMEOUT = "StartupTimeout"
    PROGRESS_TIMEOUT = "ProgressTimeout"
    SILENCE_TIMEOUT = "SilenceTimeout"
    """Only in `failureReasons`. The job's condition has PROGRESS_TIMEOUT for every hang."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TerminalCondition:
    succeeded: bool
    reason: str
    message: str
    at: datetime
    failed_groups: frozenset[str] = frozenset()
    """Known only in the sync that ends the job."""


@dataclass(frozen=True, slots=True, kw_only=True)
class JobState:
    ledger: Ledger = field(default_factory=Ledger)
    started_at: datetime | None = None
    """When its deadline began to run: the first start, or the last resume."""
    suspended: bool = False
    terminal: TerminalCondition | None = None
    """None until the job has succeeded or failed."""

    @property
    def active(self) -> bool:
        return not (self.terminal or self.suspended)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaCounts:
    """One group's replicas, counted. Pods out of range and pods that we retired are left out."""

    live: int
    """Pending or running."""
    running: int
    ready: int
    succeeded: int
    failed: int
    """Failed for good, or being replaced with the failed pod still there."""
    complete: bool
    """The group's success rule is met."""
    unblocked: bool
    """It has pods, or the groups that it waits for allow them."""


# Every kind stores the ledger and the progress report in the same two fields of its status.


def peek_ledger(body: JsonObject) -> JsonObject:
    """Return the ledger unparsed, which is cheap enough for a pass over all jobs."""
    stored = (body.get("status") or {}).get("shunter")
    return stored if isinstance(stored, dict) else {}


def progress_report(body: JsonObject) -> JsonObject:
    return (body.get("status") or {}).get("trainerStatus") or {}


def report_id(body: JsonObject) -> str:
    report = progress_report(body)
    return digest({"report": report}) if report else ""


def without_report(body: JsonObject) -> JsonObject:
    """Return the job without the parts that storing a progress report changes."""
    return body | {"status": _without(_without_in_ledger(body.get("status") or {}, "steps"), "trainerStatus")}


def without_usage(status: JsonObject) -> JsonObject:
    return _without_in_ledger(status, "usage", "steps")


def _without_in_ledger(status: JsonObject, *keys: str) -> JsonObject:
    ledger = status.get("shunter")
    return status | {"shunter": _without(ledger, *keys)} if isinstance(ledger, dict) else status


def _without(fields: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in fields.items() if key not in keys}
