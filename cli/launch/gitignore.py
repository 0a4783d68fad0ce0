"""`.gitignore` files, as git reads them, whether or not there is a repository."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


class Rule(NamedTuple):
    """One line of the file in `folder`."""

    folder: Path
    pattern: GitIgnoreSpecPattern
    text: str

    def matches(self, parts: Sequence[str], *, is_folder: bool) -> bool:
        """pathspec also matches all that lies below a match, so `!build/` would bring back an ignored `build/a.o`."""
        steps = self.text.strip().removeprefix("!").rstrip("/")
        if "/" not in steps:
            parts = parts[-1:]
        elif "**" not in steps and len(steps.lstrip("/").split("/")) != len(parts):
            return False
        return self.pattern.match_file("/".join(parts) + "/" * is_folder) is not None


def patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    """The default backend, RE2, cannot take a file name that is not UTF-8."""
    return GitIgnoreSpec([rule.pattern for rule in _rules(Path(), lines)], backend="simple")


def read_rules(folder: Path, name: str = ".gitignore") -> list[Rule]:
    if not (folder / name).is_file():
        return []
    return list(_rules(folder, (folder / name).read_text("utf-8-sig", errors="surrogateescape").split("\n")))


def _rules(folder: Path, lines: Iterable[str]) -> Iterator[Rule]:
    for line in lines:
        # git passes over a line that is no pattern, where pathspec would refuse the whole file.
        with suppress(ValueError):
            if (pattern := GitIgnoreSpecPattern(line)).include is not None:
                yield Rule(folder, pattern, line)


def inherited_rules(root: Path) -> list[Rule]:
    """Return the rules of the repository that a folder lies in, outermost first."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), None)
    if top is None:
        return []
    parents = (parent for parent in reversed(root.parents) if parent.is_relative_to(top))
    rules = [*read_rules(top, ".git/info/exclude"), *(rule for parent in parents for rule in read_rules(parent))]
    # Someone who launches from a folder that the repository ignores, such as scratch/, means to ship it.
    return [] if root != top and is_ignored(root, rules, is_folder=True) else rules


def is_ignored(path: Path, rules: Sequence[Rule], *, is_folder: bool) -> bool:
    """The last rule that matches decides. Whether a folder above the path is ignored is for the caller to ask."""
    parts = path.parts
    matching = (rule for rule in reversed(rules) if rule.matches(parts[len(rule.folder.parts) :], is_folder=is_folder))
    return next((bool(rule.pattern.include) for rule in matching), False)
