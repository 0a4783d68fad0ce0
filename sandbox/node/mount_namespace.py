"""Run a command that sees this machine's files, and its volumes at their mount paths. No other process sees those.

Usage: python -I -S mount_namespace.py ROOT DIRECTORY MOUNTS COMMAND...

ROOT is an empty folder to work in. MOUNTS is a JSON list of [source, target, read-only]. The command starts in
DIRECTORY. Standard input is the socket of guard.py, on which a failure is told in the same way.

A mount path such as /checkpoints seldom exists here, and must not be created. So the command gets a root folder in
memory, into which everything in the real one is bound. This script runs once per container, so it imports little.
"""

import ctypes
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

OWNER = 0
START_FAILED = 128
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_UNBINDABLE, MS_SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x20000, 0x80000
# statvfs and mount give these the same numbers. In a user namespace, a remount that drops one is refused.
LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, subject: object) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(subject))


def mount(source: Path | str, target: Path, flags: int, filesystem: bytes | None = None) -> None:
    check(libc.mount(os.fsencode(source), os.fsencode(target), filesystem, ctypes.c_ulong(flags), None), target)


def unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    # Root needs no user namespace, and in one it could not read other users' files.
    check(libc.unshare(CLONE_NEWNS | (CLONE_NEWUSER if user else 0)), "unshare")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # Otherwise our mounts would spread to the machine's own namespace.
    mount("", Path("/"), MS_REC | MS_SLAVE)


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def bind(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    mount(source, target, MS_BIND | MS_REC)


def mirror(folder: Path, copy: Path) -> None:
    """Put a folder in memory at `copy`, with the same entries. What is then added to it does not reach `folder`."""
    mount("tmpfs", copy, 0, b"tmpfs")
    # The copy lies within one of the entries, and must not be bound into itself.
    mount("", copy, MS_UNBINDABLE)
    # What this user may not read, or what has just been deleted, is left out.
    with suppress(PermissionError):
        for entry in folder.iterdir():
            with suppress(PermissionError, FileNotFoundError):
                if entry.is_symlink():
                    (copy / entry.name).symlink_to(entry.readlink())
                else:
                    bind(entry, copy / entry.name)


def enter(root: Path, mounts: list[tuple[Path, Path, bool]]) -> None:
    unshare()
    # os.path.exists, unlike Path.exists, does not raise for a path within a folder that we may not read.
    exists = os.path.exists
    lacking = {next(filter(exists, target.parents)) for _, target, _ in mounts if not exists(target)}
    for folder in sorted({Path("/"), *lacking}):
        mirror(folder, under(root, folder))
    # A mount may lie within another, so the outer one comes first, and stays writable until all are there.
    for source, target, _ in sorted(mounts, key=lambda each: each[1]):
        bind(source, under(root, target))
    for path in (under(root, target) for _, target, read_only in mounts if read_only):
        mount("", path, MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(path).f_flag & LOCKED_FLAGS)
    os.chroot(root)


def main(root: str, directory: str, mounts: str, *command: str) -> int:
    try:
        enter(Path(root), [(Path(source), Path(target), flag) for source, target, flag in json.loads(mounts)])
        os.chdir(directory)
        os.execv(command[0], command)
    except OSError as error:
        os.write(OWNER, f"{error.strerror}: {str(error.filename).removeprefix(root)}\n".encode(errors="replace"))
        return START_FAILED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
