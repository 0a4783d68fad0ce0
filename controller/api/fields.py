"""Reading a user's fields one at a time, so that one bad value costs only itself."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from shunter.controller.api.values import JsonObject, Problem, shorten, suggestion

T = TypeVar("T")
_LOCATED = re.compile(r"(.*) - at `(?:key` in `)?\$([^`]*)`", re.DOTALL)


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
