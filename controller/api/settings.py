"""The `shunter.dev/` annotations that a job of any kind may carry."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from shunter.controller.api.options import Options
from shunter.controller.api.values import Problem, is_dns_label, parse_duration, shorten, suggestion

PREFIX = "shunter.dev/"
FREE_DISRUPTIONS_OF_A_GANG = 100


class RestartScope(StrEnum):
    POD = "pod"
    JOB = "job"


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSettings:
    worker_services: bool
    sidecars: frozenset[str]
    restart_scope: RestartScope = RestartScope.POD
    max_disruptions: int | None = None
    startup_timeout: float | None = None
    progress_timeout: float | None = None
    report_progress: bool = False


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


def read_settings(annotations: Mapping[str, str] | None, options: Options) -> tuple[JobSettings, list[Problem]]:
    """Return the settings, with the default in place of each bad value, and what was bad."""
    values: dict[str, Any] = {"worker_services": options.worker_services, "sidecars": options.sidecars}
    problems = []
    for key, text in (annotations or {}).items():
        if not key.startswith(PREFIX):
            continue
        name = key.removeprefix(PREFIX)
        if name not in PARSERS:
            problems.append(Problem(annotation_path(name), f"unknown annotation{suggestion(name, PARSERS)}"))
            continue
        try:
            values[name.replace("-", "_")] = PARSERS[name](str(text))
        except ValueError as error:
            problems.append(Problem(annotation_path(name), str(error)))
    if values.get("restart_scope") is RestartScope.JOB:
        values.setdefault("max_disruptions", FREE_DISRUPTIONS_OF_A_GANG)
    return JobSettings(**values), problems
