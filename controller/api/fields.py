"""Reading a user's JSON into typed values, so that one bad field costs only itself and is reported by its path."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from shunter.controller.api.values import JsonObject, Problem, shorten, suggestion

T = TypeVar("T")
_LOCATED = re.compile(r"(.*) - at `(?:key` in `)?\$([^`]*)`", re.DOTALL)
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


def locate_error(error: msgspec.ValidationError) -> tuple[str, str]:
    """Return the path within the value, like `.env[0]`, and the message. msgspec gives them only as one sentence."""
    located = _LOCATED.fullmatch(str(error))
    message, path = located.groups() if located else (str(error), "")
    return path, message[:1].lower() + message[1:]


class Fields:
    """One JSON object. A field that is absent, null or bad reads as None; a bad one is also added to `problems`."""

    def __init__(self, raw: JsonObject, path: str, problems: list[Problem]) -> None:
        self.raw = raw
        self.path = path
        self.problems = problems

    def path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def refuse(self, name: str, message: str) -> None:
        self.problems.append(Problem(self.path_of(name), message))

    def get(self, name: str, type_: type[T]) -> T | None:
        value = self.raw.get(name)
        if value is None or type(value) is type_:
            return value
        try:
            return msgspec.convert(value, type_)
        except msgspec.ValidationError as error:
            inner, message = locate_error(error)
            self.refuse(name + inner, message)
            return None

    def section(self, name: str) -> "Fields":
        raw: dict[str, Any] | None = self.get(name, dict)
        return Fields(raw or {}, self.path_of(name), self.problems)

    def integer(self, name: str, *, minimum: int = 0, maximum: int = 2**63 - 1) -> int | None:
        value = self.get(name, int)
        if value is None or minimum <= value <= maximum:
            return value
        self.refuse(name, f"must be at least {minimum}" if value < minimum else f"must be at most {maximum}")
        return None

    def choice(self, name: str, allowed: Collection[str]) -> str | None:
        value = self.get(name, str)
        if value is None or value in allowed:
            return value
        self.refuse(name, f"{shorten(value, 60)!r} is not one of {', '.join(allowed)}{suggestion(value, allowed)}")
        return None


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
