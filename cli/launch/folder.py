"""Which files of the user's folder go to the pods."""

import os
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from shunter.cli.jobs.terminal import CommandError
from shunter.cli.launch.credentials import has_credential_name, holds_credential
from shunter.cli.launch.gitignore import Rule, inherited_rules, is_ignored, patterns, read_rules

MAX_FILES = 10_000
MAX_UNPACKED_BYTES = 200_000_000
_NAMED_IN_A_REFUSAL = 5
_REMEDY = "list them in .gitignore or give --exclude, and keep data on a --volume"
_NEVER_NEEDED = patterns(
    [".git", ".hg/", ".svn/", "__pycache__/", ".ipynb_checkpoints/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/"]
)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class Entry(NamedTuple):
    name: str
    """Its path within the folder."""
    mode: int
    size: int = 0
    link: str = ""
    """Where a symbolic link points."""


@dataclass(slots=True)
class Folder:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    credentials: list[str] = field(default_factory=list)
    """These are left out, and so are `environments`."""
    environments: list[str] = field(default_factory=list)
    outward_links: list[str] = field(default_factory=list)
    """These are shipped, but what they point at is not."""

    def find(self, name: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.name == name), None)

    @property
    def files(self) -> list[Entry]:
        return [entry for entry in self.entries if not stat.S_ISDIR(entry.mode)]

    def too_large(self, excess: str) -> CommandError:
        largest = sorted(self.files, key=lambda entry: -entry.size)[:_NAMED_IN_A_REFUSAL]
        named = ", ".join(f"{entry.name} ({decimal(entry.size)})" for entry in largest)
        return CommandError(f"{self.root} {excess}. Its largest files are {named}; {_REMEDY}")

    def too_many(self) -> CommandError:
        counts = Counter(entry.name.partition("/")[0] + "/" if "/" in entry.name else "./" for entry in self.entries)
        named = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_NAMED_IN_A_REFUSAL))
        return CommandError(f"{self.root} has more than {MAX_FILES:,} files. Most are in {named}; {_REMEDY}")


def read_folder(root: Path, *, exclude: Sequence[str] = (), include: Sequence[str] = ()) -> Folder:
    """Raises CommandError if the folder is past a limit, and OSError if a part of it cannot be read."""
    folder = Folder(root.resolve())
    walk = _Walk(folder, exclude, include)
    walk.add(folder.root, inherited_rules(folder.root))
    if (size := sum(entry.size for entry in folder.entries)) > MAX_UNPACKED_BYTES:
        raise folder.too_large(f"holds {decimal(size)}, and the limit is {decimal(MAX_UNPACKED_BYTES)} uncompressed")
    searched = (entry.name for entry in folder.entries if entry.size and not walk.names_exactly(entry.name))
    found = {name for name in searched if holds_credential(folder.root / name)}
    folder.entries = [entry for entry in folder.entries if entry.name not in found]
    folder.credentials = sorted({*folder.credentials, *found})
    return folder


class _Walk:
    def __init__(self, folder: Folder, exclude: Sequence[str], include: Sequence[str]) -> None:
        self._folder = folder
        self._excluded, self._included = (patterns(map(_anchored, each)) for each in (exclude, include))
        self._included_paths = [_anchored(pattern).strip("/").split("/") for pattern in include]

    def add(self, parent: Path, rules: Sequence[Rule], *, parent_is_ignored: bool = False) -> None:
        folder = self._folder
        rules = [*rules, *read_rules(parent)]
        for path in sorted(parent.iterdir()):
            status, name = path.lstat(), str(path.relative_to(folder.root))
            is_folder = stat.S_ISDIR(status.st_mode)
            shown = f"{name}/" if is_folder else name
            unwanted = parent_is_ignored or is_ignored(path, rules, is_folder=is_folder)
            unwanted |= _NEVER_NEEDED.match_file(shown)
            ignored = self._excluded.match_file(shown) or (unwanted and not self._included.match_file(shown))
            asked_for = self.names_exactly(name) or (is_folder and self._leads_to_included(name))
            if ignored and not asked_for:
                continue
            if has_credential_name(shown) and not asked_for:
                folder.credentials.append(shown)
            elif is_folder and _is_environment(path) and not self.names_exactly(name):
                folder.environments.append(shown)
            elif is_folder:
                folder.entries.append(Entry(name, status.st_mode))
                self.add(path, rules, parent_is_ignored=ignored)
            elif stat.S_ISLNK(status.st_mode):
                folder.entries.append(Entry(name, status.st_mode, link=self._link_target(path, name)))
            elif stat.S_ISREG(status.st_mode):
                folder.entries.append(Entry(name, status.st_mode, status.st_size))
            if len(folder.entries) > MAX_FILES:
                raise folder.too_many()

    def names_exactly(self, name: str) -> bool:
        """A pattern such as `*.json` must not take a credential along."""
        return name.split("/") in self._included_paths

    def _leads_to_included(self, name: str) -> bool:
        parts = name.split("/")
        return any(len(path) > len(parts) and all(map(fnmatchcase, parts, path)) for path in self._included_paths)

    def _link_target(self, link: Path, name: str) -> str:
        """The folder has another path in the pod, so a link within it has to be relative."""
        target = os.path.realpath(link)
        if Path(target).is_relative_to(self._folder.root):
            return os.path.relpath(target, link.parent)
        self._folder.outward_links.append(name)
        return str(link.readlink())


def _anchored(pattern: str) -> str:
    """A shell completes a path as `./data`, which in a .gitignore would match nothing."""
    return pattern.removeprefix(".") if pattern.startswith("./") else pattern


def _is_environment(path: Path) -> bool:
    return any((path / marker).exists() for marker in _ENVIRONMENT_MARKERS)
