"""The `shunter.dev/` annotations that a job of any kind may carry."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum
from typing import Any

from shunter.controller.api.options import Options
from shunter.controller.api.values import Problem, is_dns_label, parse_duration, shorten, suggestion

PREFIX = "shunter.dev/"
FREE_DISRUPTIONS_OF_A_GANG = 100


class RestartScope(StrEnum):
    POD = "pod"
    JOB = "job"
    IN_PLACE = "in-place"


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
    checkpoint_notice: float = 60
    node_timeout: float | None = None
    in_effect: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The text of each annotation that these settings come from, by its name without the prefix."""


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


def _timeout(text: str) -> float:
    seconds = parse_duration(text)
    if seconds < 1:
        raise ValueError("must be at least 1s; remove the annotation to have no timeout")
    return seconds


_boolean = _one_of({"true": True, "false": False})

PARSERS: Mapping[str, Callable[[str], object]] = {
    "worker-services": _boolean,
    "sidecars": parse_container_names,
    "restart-scope": _one_of({scope.value: scope for scope in RestartScope}),
    "max-disruptions": _count,
    "startup-timeout": _timeout,
    "progress-timeout": _timeout,
    "report-progress": _boolean,
}


def annotation_path(name: str) -> str:
    return f"metadata.annotations[{PREFIX}{name}]"


def read_settings(
    annotations: Mapping[str, str] | None,
    options: Options,
    last_valid: Mapping[str, str] | None = None,
    main_containers: Collection[str] = (),
) -> tuple[JobSettings, list[Problem]]:
    """Return the settings and what was bad. A bad value gives way to the `last_valid` one, or to the default."""
    written = {
        key.removeprefix(PREFIX): str(text) for key, text in (annotations or {}).items() if key.startswith(PREFIX)
    }
    values: dict[str, Any] = {"worker_services": options.worker_services, "sidecars": options.sidecars}
    in_effect, problems = {}, []

    def accept(name: str, text: str) -> None:
        value: Any = PARSERS[name](text)
        if name == "sidecars" and (training := sorted((value - options.sidecars).intersection(main_containers))):
            raise ValueError(f"must not name {training[0]}, which trains")
        values[name.replace("-", "_")], in_effect[name] = value, text

    spoilt = []
    for name, text in written.items():
        if name not in PARSERS:
            problems.append(Problem(annotation_path(name), f"unknown annotation{suggestion(name, PARSERS)}"))
            # An edit may have put a typo into the name, rather than into the value.
            spoilt += get_close_matches(shorten(name, 100), PARSERS, n=1)
            continue
        try:
            accept(name, text)
        except ValueError as error:
            problems.append(Problem(annotation_path(name), str(error)))
            spoilt.append(name)
    for name in spoilt:
        if last_valid and name in last_valid and name not in in_effect:
            with suppress(ValueError):
                accept(name, last_valid[name])
    if values.get("restart_scope") is RestartScope.JOB:
        values.setdefault("max_disruptions", FREE_DISRUPTIONS_OF_A_GANG)
    return JobSettings(**values, in_effect=in_effect), problems
