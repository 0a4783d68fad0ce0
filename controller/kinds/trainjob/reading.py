"""Reads any JSON into a typed view, leaving out each field that does not fit and saying which."""

import re
from typing import Any, TypeVar

import msgspec

from shunter.controller.api.values import JsonObject, Problem, shorten

View = TypeVar("View")

_MAX_PROBLEMS = 20
_MAX_DEPTH = 64
_ERROR = re.compile(r"(?P<message>.*?)(?: - at (?:`key` in )?`\$(?P<path>[^`]*)`)?", re.DOTALL)
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")

_REMOVED_IN_2_2 = "was removed from the API; use spec.runtimePatches"
_ADVICE = {
    "podTemplateOverrides": _REMOVED_IN_2_2,
    "podSpecOverrides": _REMOVED_IN_2_2,
    "labels": _REMOVED_IN_2_2,
    "annotations": _REMOVED_IN_2_2,
    "numProcPerNode": "was removed from the API; use the TrainJob's spec.trainer.numProcPerNode",
    "elasticPolicy": "was removed from the API; an elastic job is a PyTorchJob",
}


def without_nulls(value: Any, depth: int = 0) -> Any:
    """Copy JSON as the API server would store it. Nothing that we read is nested beyond the depth that is kept."""
    if isinstance(value, dict | list) and depth > _MAX_DEPTH:
        return type(value)()
    if isinstance(value, dict):
        return {str(key): without_nulls(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item, depth + 1) for item in value if item is not None]
    return value


def read(view: type[View], written: object, path: str, problems: list[Problem]) -> View:
    """Return the view, all of whose top-level fields must have defaults."""
    return _conform(view, written, path, problems)[0]


def pruned(view: type, written: object, path: str, problems: list[Problem]) -> JsonObject:
    """Return the JSON itself, without the parts that contradict the view."""
    return _conform(view, without_nulls(written), path, problems)[1]


def _conform(view: type[View], written: Any, path: str, problems: list[Problem]) -> tuple[View, JsonObject]:
    try:
        return msgspec.convert(written, view), written
    except msgspec.ValidationError:
        remains = without_nulls({} if written is None else written)
    for _ in range(_MAX_PROBLEMS):
        try:
            return msgspec.convert(remains, view), remains
        except msgspec.ValidationError as error:
            steps, message = _explain(str(error))
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{shorten(step, 64)}" for step in steps)
        problems.append(Problem(path + where, message))
        if not _remove(remains, steps):
            break
    return view(), {}


def _explain(error: str) -> tuple[list[str | int], str]:
    match = _ERROR.fullmatch(error)
    assert match, "the pattern fits any text"
    # msgspec writes `[...]` for a key of a map; the whole map goes then.
    path = (match["path"] or "").partition("[...]")[0]
    steps: list[str | int] = [name or int(position) for name, position in _STEP.findall(path)]
    message = match["message"]
    if unknown := _UNKNOWN.fullmatch(message):
        return [*steps, unknown[1]], _ADVICE.get(unknown[1], "is not supported here; remove it")
    return steps, shorten(message[:1].lower() + message[1:], 200)


def _remove(document: Any, steps: list[str | int]) -> bool:
    try:
        for step in steps[:-1]:
            document = document[step]
        del document[steps[-1]]
    except (LookupError, TypeError):
        return False
    return True
