"""Showing a container its volumes: as real mounts, or on a machine that forbids those, by rewriting their paths."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from shunter.sandbox.processes import GUARD

_SCRIPT = Path(__file__).with_name("mount_namespace.py")


class Mount(NamedTuple):
    source: Path
    path: Path
    read_only: bool


@cache
def can_mount() -> bool:
    """Ubuntu since 24.04, and most containers, do not let a user make a mount namespace."""
    with TemporaryDirectory(prefix="shunter-mount-") as root:
        command = with_mounts([sys.executable, "-I", "-S", "-c", ""], [], Path(root), "/")
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0


def with_mounts(command: Sequence[str], mounts: Sequence[Mount], root: Path, directory: str | None) -> list[str]:
    """Return the command wrapped in mount_namespace.py. Without a directory, it starts in ours."""
    resolved = [mount._replace(path=Path(os.path.realpath(mount.path))) for mount in mounts]
    # A volume at /home or /tmp would hide these. They are read-only, since a program may well empty its volume.
    needed = {path.resolve() for path in (Path(sys.prefix), Path(sys.base_prefix), GUARD)}
    if not directory:
        needed.add(Path.cwd())
    resolved += [Mount(path, path, True) for path in needed if any(mount.path in path.parents for mount in resolved)]
    arguments = [str(root), directory or str(Path.cwd()), json.dumps(resolved, default=str)]
    return [sys.executable, "-I", "-S", str(_SCRIPT), *arguments, *command]


def replace_paths(text: str, mounts: Sequence[Mount]) -> str:
    sources = {str(mount.path): str(mount.source) for mount in mounts}
    # The longest comes first, since one mount may lie inside another.
    paths = "|".join(map(re.escape, sorted(sources, key=len, reverse=True)))
    return re.sub(rf"(?<![-\w./])(?:{paths})(?![-\w.])", lambda match: sources[match[0]], text) if paths else text
