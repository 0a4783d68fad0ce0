"""What the user's words become in the pod."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from shunter.cli.jobs.terminal import CommandError
from shunter.cli.launch.folder import Entry, Folder
from shunter.controller.api.values import suggestion

_MAX_STEM = 30


class Entrypoint(NamedTuple):
    launcher: list[str]
    """What starts a Python script. Empty for any other command."""
    words: list[str]


def entrypoint(command: Sequence[str], folder: Folder, *, torchrun: bool) -> Entrypoint:
    first, *arguments = command
    if first == "-m" and arguments:
        return _python(["-m"], arguments, torchrun=torchrun)
    if first.endswith(".py"):
        script = _shipped(first, folder)
        return _python([], [script.name if script else first, *arguments], torchrun=torchrun)
    if not first or first.startswith("-"):
        raise CommandError(f"{first!r} is not a script or a command; flags of launch go before the --")
    is_path = "/" in first or first.endswith(".sh") or (folder.root / first).is_file()
    if not is_path or (program := _shipped(first, folder)) is None:
        return Entrypoint([], list(command))
    if not program.mode & stat.S_IXUSR:
        raise CommandError(f"{first} is not executable; use chmod +x, or name its interpreter, as in: bash {first}")
    return Entrypoint([], [f"./{program.name}", *arguments])


def _python(flags: list[str], words: list[str], *, torchrun: bool) -> Entrypoint:
    if not torchrun:
        return Entrypoint(["python3", *(flags or ["--"])], words)
    # Without the dashes, torchrun would take an argument such as --log for an abbreviation of its own flags.
    # It also reads each word as a template, in which it would halve `$$` and fill in `$local_rank`.
    return Entrypoint(["torchrun", *flags, "--"], [word.replace("$", "$$") for word in words])


def _shipped(word: str, folder: Folder) -> Entry | None:
    """Return None for an absolute path outside the folder, which is then one of the image or of a volume."""
    # With --folder, a shell completes the path from where the user stands, and not from that folder.
    paths = [Path(os.path.realpath(each.parent), each.name) for each in (folder.root / word, Path(word))]
    names = [str(path.relative_to(folder.root)) for path in paths if path.is_relative_to(folder.root)]
    if entry := next(filter(None, map(folder.find, names)), None):
        return entry
    if left_out := next((name for name in names if (folder.root / name).exists()), None):
        cause = "looks like it holds a credential" if left_out in folder.credentials else "is ignored"
        raise CommandError(f"{left_out} {cause}, so it would not be shipped; give --include {left_out}")
    if Path(word).is_absolute():
        return None
    raise CommandError(f"{folder.root} has no {word}{suggestion(word, (entry.name for entry in folder.files))}")


def default_name(command: Sequence[str]) -> str:
    """Each launch is a job of its own, as each `sbatch` is."""
    scripts = (Path(word).stem for word in command if word.endswith((".py", ".sh")))
    stem = command[1] if command[0] == "-m" and command[1:] else next(scripts, Path(command[0]).name)
    label = re.sub(r"[^a-z0-9]+", "-", stem.lower()).lstrip("-0123456789")[:_MAX_STEM].rstrip("-")
    return f"{label or 'job'}-{token_hex(3)[:5]}"
