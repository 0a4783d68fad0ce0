"""A job's state in the engine's terms. Each kind reads it from its status and writes it back."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from shunter.controller.api.ledger import Ledger


class EndReason(StrEnum):
    """Endings that the engine decides by itself. A kind's failure policy supplies further reasons."""

    COMPLETED = "Completed"
    INVALID = "InvalidSpec"
    DEADLINE = "DeadlineExceeded"
    OUT_OF_RESTARTS = "ReachedMaxRestarts"
    STARTUP_TIMEOUT = "StartupTimeout"
    PROGRESS_TIMEOUT = "ProgressTimeout"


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
