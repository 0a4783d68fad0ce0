"""One object from a file, and where its fields stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import click

MAX_FILE_BYTES = 12 << 20
"""This has room for the largest folder that `launch --dry-run` prints, in base64."""


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class ManifestError(click.ClickException):
    def __init__(self, file: str, line: int | None, cause: str) -> None:
        super().__init__(printable(f"{file}:{line}: {cause}" if line else f"{file}: {cause}"))
        self.file, self.line, self.cause = file, line, cause


class ParseError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line, self.cause = line, cause


@dataclass(slots=True)
class Place:
    """The line of a value, and of each value within it. A list's items are keyed by their index, as text."""

    line: int
    within: dict[str, "Place"] = field(default_factory=dict)

    def find(self, path: str) -> int:
        """Return the line of a path such as `spec.roles[Worker].containers[0]`, or of its nearest parent."""
        # A key may itself hold dots or brackets, so the path is matched against the keys rather than split.
        for key in sorted((key for key in self.within if key in path), key=len, reverse=True):
            for step in (key, f".{key}", f"[{key}]"):
                rest = path.removeprefix(step)
                if rest != path and rest[:1] in ("", ".", "["):
                    return self.within[key].find(rest)
        return self.line


class Remark(NamedTuple):
    """A warning about something that kubectl accepts, but reads differently from how it looks."""

    line: int
    message: str


@dataclass(frozen=True, slots=True)
class Manifest:
    body: dict[str, Any]
    """What kubectl would send. `kind` and `apiVersion` are strings; nothing else has been checked."""
    file: str
    place: Place
    remarks: Sequence[Remark] = ()

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    @property
    def name(self) -> str:
        return self._metadata("name")

    @property
    def namespace(self) -> str:
        """Empty if the file names none."""
        return self._metadata("namespace")

    @property
    def line(self) -> int:
        return self.place.line

    def line_of(self, path: str) -> int:
        return self.place.find(path)

    def _metadata(self, key: str) -> str:
        metadata = self.body.get("metadata")
        value = metadata.get(key) if isinstance(metadata, dict) else None
        return value if isinstance(value, str) else ""
