"""What a check has to say."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

_MAX_NAMED = 10


class Status(StrEnum):
    """From the best to the worst."""

    OK = "ok"
    NOTE = "note"
    WARNING = "warning"
    UNCHECKED = "unchecked"
    PROBLEM = "problem"


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    reason: str
    """One word for scripts, as in a condition. It stays when the message is reworded."""
    message: str
    remedy: str = ""


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=list(Status).index, default=Status.OK)


def listed(names: Collection[str]) -> str:
    shown = ", ".join(sorted(names)[:_MAX_NAMED])
    return f"{shown} and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else shown


def values_without(kinds: Iterable[str]) -> str:
    """Return the chart values that switch these kinds off."""
    return ",".join(f"kinds.{kind.lower()}=false" for kind in sorted(kinds))
