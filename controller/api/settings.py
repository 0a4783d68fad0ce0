"""The `shunter.dev/` annotations that a job of any kind may carry, and the values that each of them takes."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from shunter.controller.api.progress_patterns import PATTERNS
from shunter.controller.api.values import format_duration, is_dns_label, parse_duration, shorten, suggestion

PREFIX = "shunter.dev/"
NONE = "none"
"""The value that hides whatever a setting would inherit."""
FREE_DISRUPTIONS_OF_A_GANG = 100
RESTART_GRACE_IN_PLACE = 5.0
CHECKPOINT_NOTICE = 60.0
MAX_PATTERN_LENGTH = 1024

# A job's ledger holds a profile by its name, so changing one of these would change the jobs that are running.
PROFILES: Mapping[str, Mapping[str, str]] = {
    "resilient": {"restart-scope": "in-place", "max-restarts": "10", "silence-timeout": "30m", "node-timeout": "60s"},
}
AGENT_SETTINGS = ("restart-scope", "silence-timeout", "progress-pattern", "checkpoint-signal", "node-timeout")
"""The settings that switch the agent on. Of the scopes, only `in-place` does."""

# The others cannot be caught, or the kernel sends them for reasons of its own, such as a fault or a closed pipe.
_SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "URG", "XCPU", "WINCH")
# Python compiles a range character by character, so hundreds of wide ones would hold the operator up for seconds.
_WIDE_RANGE = re.compile(r"-\\?[^\x00-\xff]|-\\[uUN]")
_MAX_WIDE_RANGES = 8
_ESCAPE_OR_SET = re.compile(r"\\[^z]|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_NEWER_SYNTAX = re.compile(r"\(\?>|[*+?]\+|\{[0-9,]+\}\+|\\z")


class RestartScope(StrEnum):
    POD = "pod"
    JOB = "job"
    IN_PLACE = "in-place"


class Defaults(Struct, frozen=True):
    """The settings that jobs inherit from one source. This is also how the ledger stores them."""

    source: str
    """Such as `namespace team-a`."""
    settings: dict[str, str]
    """As they were written, by their names without the prefix."""


class Restriction(NamedTuple):
    """Settings that one job cannot have. Scope `in-place` then becomes `job`, and any other setting is off."""

    settings: Sequence[str]
    reason: str
    """Follows a setting's name, as in `needs the status server`."""
    refuses: bool = True
    """Whether a job that asks for such a setting itself is invalid. One that only inherits it gets a warning."""


NO_AGENT_UNDER_MPI = Restriction(AGENT_SETTINGS, "needs the agent, which cannot supervise ranks that mpirun starts")


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSettings:
    worker_services: bool
    sidecars: frozenset[str]
    restart_scope: RestartScope = RestartScope.POD
    max_disruptions: int | None = None
    startup_timeout: float | None = None
    progress_timeout: float | None = None
    report_progress: bool = False
    max_restarts: int | None = None
    restart_grace: float | None = None
    silence_timeout: float | None = None
    progress_pattern: str = ""
    checkpoint_signal: str = ""
    checkpoint_notice: float = CHECKPOINT_NOTICE
    node_timeout: float | None = None
    in_effect: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The text of each of the job's own annotations that these settings come from, by its name without the prefix."""
    inherited: tuple[Defaults, ...] = field(default=(), compare=False)
    """The nearest source first."""
    fallbacks: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By its name, why a setting does not hold for this job."""
    unavailable: frozenset[str] = field(default=frozenset(), compare=False)
    """The settings that this job cannot have, whether or not it asks for them."""

    @property
    def needs_agent(self) -> bool:
        watches = self.silence_timeout or self.progress_pattern or self.checkpoint_signal or self.node_timeout
        return self.restart_scope is RestartScope.IN_PLACE or bool(watches)


def _one_of(choices: Mapping[str, object]) -> Callable[[str], object]:
    def parse(text: str) -> object:
        if text not in choices:
            raise ValueError(f"{shorten(text, 40)!r} is not allowed; use {' or '.join(choices)}")
        return choices[text]

    return parse


def parse_container_names(text: str) -> frozenset[str]:
    names = frozenset(name.strip() for name in text.split(",")) - {""}
    for name in sorted(names):
        if not is_dns_label(name):
            raise ValueError(f"{shorten(name, 70)!r} is not a container name; separate names with commas")
    return names


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError(f"{shorten(text, 40)!r} is not a count; use a whole number, 0 or more")
    return int(text)


def _at_least(shortest: float, otherwise: str = "write none to have no timeout") -> Callable[[str], float]:
    def parse(text: str) -> float:
        seconds = parse_duration(text)
        if seconds < shortest:
            raise ValueError(f"must be at least {format_duration(shortest)}; {otherwise}")
        return seconds

    return parse


def _signal(text: str) -> str:
    name = text.removeprefix("SIG")
    if name not in _SIGNALS:
        allowed = ", ".join(f"SIG{each}" for each in _SIGNALS)
        raise ValueError(f"{shorten(text, 40)!r} is not a signal that training code can act on; use one of {allowed}")
    return f"SIG{name}"


def _progress_pattern(text: str) -> str:
    if text in PATTERNS:
        return PATTERNS[text]
    if len(text) > MAX_PATTERN_LENGTH:
        raise ValueError(f"must have at most {MAX_PATTERN_LENGTH} characters")
    if len(_WIDE_RANGE.findall(text)) > _MAX_WIDE_RANGES:
        raise ValueError(f"must have at most {_MAX_WIDE_RANGES} ranges of characters that go beyond Latin-1")
    try:
        # Python's warnings about a user's pattern have no place in the operator's log.
        with warnings.catch_warnings(action="ignore"):
            groups = re.compile(text).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {shorten(str(error), 100)}") from error
    if "step" not in groups:
        hint = suggestion(text, PATTERNS)
        raise ValueError(rf"needs a group such as (?P<step>\d+), or must be one of {', '.join(PATTERNS)}{hint}")
    if newer := _NEWER_SYNTAX.search(_ESCAPE_OR_SET.sub("x", text)):
        raise ValueError(f"must not use {shorten(newer[0], 20)}, since the pod's Python may be as old as 3.8")
    return text


_boolean = _one_of({"true": True, "false": False})

PARSERS: Mapping[str, Callable[[str], object]] = {
    "profile": _one_of(PROFILES),
    "restart-scope": _one_of({scope.value: scope for scope in RestartScope}),
    "max-restarts": _count,
    "max-disruptions": _count,
    "restart-grace": parse_duration,
    "startup-timeout": _at_least(1),
    "silence-timeout": _at_least(1),
    "progress-timeout": _at_least(1),
    "progress-pattern": _progress_pattern,
    "report-progress": _boolean,
    "checkpoint-signal": _signal,
    "checkpoint-notice": _at_least(1, "it is the time that a checkpoint may take"),
    "node-timeout": _at_least(10),
    "sidecars": parse_container_names,
    "worker-services": _boolean,
}


def parse_setting(name: str, text: str) -> object:
    """Return None for a setting that is switched off. Raises ValueError for a bad name or value."""
    if name not in PARSERS:
        raise ValueError(f"unknown annotation{suggestion(name, PARSERS)}")
    # `sidecars: none` has always been a list of one name, which replaces the operator's list.
    return None if text == NONE and name != "sidecars" else PARSERS[name](text)


def settings_in(annotations: Mapping[str, object] | None) -> dict[str, str]:
    return {key.removeprefix(PREFIX): str(text) for key, text in (annotations or {}).items() if key.startswith(PREFIX)}


def annotation_path(name: str) -> str:
    return f"metadata.annotations[{PREFIX}{name}]"
