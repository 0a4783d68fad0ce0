"""Reads any JSON into a typed view, leaving out each field that does not fit and saying which."""

import re
from typing import Any, TypeVar

import msgspec

from shunter.controller.api.fields import locate_error
from shunter.controller.api.values import JsonObject, Problem, shorten

View = TypeVar("View")

_MAX_PROBLEMS = 20
_MAX_DEPTH = 64
_UNKNOWN = re.compile(r"object contains unknown field `(.*)`", re.DOTALL)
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
    try:
        return msgspec.convert(written, view)
    except msgspec.ValidationError:
        return msgspec.convert(pruned(view, written, path, problems), view)


def pruned(view: type, written: object, path: str, problems: list[Problem]) -> JsonObject:
    """Return the JSON itself, without the parts that contradict the view."""
    remains: JsonObject = without_nulls({} if written is None else written)
    positions: dict[int, list[int]] = {}
    for _ in range(_MAX_PROBLEMS):
        try:
            msgspec.convert(remains, view)
            return remains
        except msgspec.ValidationError as error:
            steps, message = _explain(error)
        try:
            problems.append(Problem(path + _remove(remains, written, steps, positions), message))
        except (LookupError, TypeError):
            # A key that holds a backtick can make msgspec's sentence look like a path that does not exist.
            steps = []
            problems.append(Problem(path, message))
        if not steps:
            break
    return {}


def _explain(error: msgspec.ValidationError) -> tuple[list[str | int], str]:
    path, message = locate_error(error)
    # msgspec writes `[...]` in place of a map's key, so the whole map has to go.
    steps: list[str | int] = [name or int(position) for name, position in _STEP.findall(path.partition("[...]")[0])]
    if unknown := _UNKNOWN.fullmatch(message):
        return [*steps, unknown[1]], _ADVICE.get(unknown[1], "is not supported here; remove it")
    return steps, shorten(message, 200)


def _remove(remains: Any, written: Any, steps: list[str | int], positions: dict[int, list[int]]) -> str:
    """Remove the value at the end of the steps, and return its path in what the user wrote.

    Removing an item moves the later ones up, so `positions` keeps where each list's remaining items stood at first.
    """
    path = ""
    for depth, step in enumerate(steps, start=1):
        is_last = depth == len(steps)
        if isinstance(step, int):
            kept = positions.setdefault(id(written), [at for at, item in enumerate(written) if item is not None])
            position = kept.pop(step) if is_last else kept[step]
            path, written = f"{path}[{position}]", written[position]
        else:
            path, written = f"{path}.{shorten(step, 64)}", written[step]
        remains = remains.pop(step) if is_last else remains[step]
    return path
