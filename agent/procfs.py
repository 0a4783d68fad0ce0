"""What Linux tells of the agent's descendants. A process may end at any moment, and then reads as empty."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Iterator

PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.folder = PROC / str(pid)
        self.children: list[Process] = []

    def descendants(self) -> Iterator[Process]:
        """Parents come before their children."""
        pending = list(self.children)
        while pending:
            process = pending.pop()
            yield process
            pending += process.children

    def send(self, *signals: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.kill(self.pid, number)

    def stat(self) -> list[bytes]:
        """Return the fields from the state on. The name before them may hold any character."""
        return _read(self.folder / "stat").rpartition(b")")[2].split()

    def is_stopped(self) -> bool:
        return self.stat()[:1] in ([b"T"], [b"t"])

    def has_ended(self) -> bool:
        return self.stat()[:1] in ([], [b"Z"], [b"X"])

    def catches(self, number: int) -> bool:
        mask = _read(self.folder / "status").partition(b"\nSigCgt:")[2].split()[:1]
        return bool(mask) and bool(int(mask[0], 16) >> (number - 1) & 1)

    def arguments(self) -> list[str]:
        return _read(self.folder / "cmdline").decode(errors="replace").rstrip("\0").split("\0")

    def environment(self) -> dict[bytes, bytes]:
        """Return the environment with which it was started. Its own later changes do not show."""
        entries = (entry.partition(b"=") for entry in _read(self.folder / "environ").split(b"\0"))
        return {name: value for name, equals, value in entries if name and equals}

    def link(self, name: str) -> str:
        try:
            return os.readlink(self.folder / name)
        except OSError:
            return ""

    def is_python(self) -> bool:
        return any(Path(name).name.startswith(("python", "pypy")) for name in (self.link("exe"), self.arguments()[0]))

    def thread_names(self) -> list[bytes]:
        try:
            return [_read(task / "comm") for task in (self.folder / "task").iterdir()]
        except OSError:
            return []


def own_tree() -> Process:
    """Return the agent's process with its descendants, whatever their group or session."""
    children = defaultdict(list)
    for pid in sorted(int(entry.name) for entry in PROC.iterdir() if entry.name.isdigit()):
        process = Process(pid)
        if stat := process.stat():
            children[int(stat[1])].append(process)
    agent = Process(os.getpid())
    pending = [agent]
    while pending:
        process = pending.pop()
        process.children = children.pop(process.pid, [])
        pending += process.children
    return agent


def count_oom_kills() -> int:
    """Return how many processes of this container the kernel has killed for lack of memory, under cgroup v1 or v2."""
    entries = [line.split(":", 2) for line in os.fsdecode(_read(PROC / "self/cgroup")).splitlines()]
    paths = {controller: entry[-1].lstrip("/") for entry in entries for controller in entry[1].split(",")}
    for controller, name in (("memory", "memory.oom_control"), ("", "memory.events")):
        # A container usually has its own cgroup mounted as the root.
        for path in (paths.get(controller, ""), ""):
            if count := _read(_CGROUPS / controller / path / name).partition(b"oom_kill ")[2].split():
                return int(count[0])
    return 0


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
