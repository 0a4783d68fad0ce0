"""Small value types and formats that the whole controller uses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec

JsonObject = dict[str, Any]
T = TypeVar("T")

_DURATION = re.compile(r"(?:(\d{1,6})h)?(?:(\d{1,8})m)?(?:(\d{1,9}(?:\.\d{1,9})?)s)?", re.ASCII)
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
MAX_LABEL_LENGTH = 63


@dataclass(frozen=True, slots=True)
class Problem:
    """One invalid field. The message says what to change."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def deep_copy(value: T) -> T:
    """Copy JSON data, several times faster than `copy.deepcopy`."""
    copied: T = msgspec.json.decode(msgspec.json.encode(value))
    return copied


def parse_count(text: str | None) -> int | None:
    """Return the number in one to nine ASCII digits, or None for anything else."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


def parse_duration(text: str) -> float:
    """Return the seconds in `90s`, `10m` or `1h30m`."""
    match = _DURATION.fullmatch(text)
    if not text or not match:
        raise ValueError(f"{shorten(text, 40)!r} is not a duration; write it like 90s, 10m or 1h30m")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return hours * 3600 + minutes * 60 + seconds


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{amount}{unit}" for amount, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if amount) or "0s"


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: object) -> datetime | None:
    """Return the moment in an RFC 3339 string, or None for anything else."""
    try:
        moment = datetime.fromisoformat(text) if isinstance(text, str) else None
    except ValueError:
        return None
    return moment if moment and moment.tzinfo else None


def is_dns_label(text: str) -> bool:
    """The rule for the name of a namespace or a container."""
    return len(text) <= MAX_LABEL_LENGTH and _DNS_LABEL.fullmatch(text) is not None


def is_dns_1035_label(text: str) -> bool:
    """The rule for the name of a Service, which may not begin with a digit."""
    return is_dns_label(text) and text[0].isalpha()


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean X?" if a known word is close, else nothing."""
    close = get_close_matches(shorten(word, 100), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
