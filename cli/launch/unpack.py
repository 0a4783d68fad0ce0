"""Runs in the pod as `unpack.py FOLDER COMMAND...`: unpacks the archive beside it, and becomes the command.

It runs on the image's own Python, so it uses only the standard library of 3.8. It is no init container, because a
TrainJob cannot add one to its runtime.
"""

from __future__ import annotations

import fcntl
import io
import os
import signal
import sys
import tarfile
import time
from pathlib import Path

_MARKER = ".shunter-unpacked"
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


def unpack_once(parts: Path, folder: Path) -> None:
    """A restart in place keeps what the training has written there, and mpirun starts several ranks at once."""
    with (folder / _MARKER).open("ab") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        if os.fstat(marker.fileno()).st_size:
            return
        content = b"".join(part.read_bytes() for part in sorted(parts.glob("part-*")))
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:gz") as archive:
            # Newer Pythons would refuse the user's own link to a volume.
            archive.extraction_filter = lambda member, _: member
            now = time.time()
            for member in archive:
                member.mtime = now
            archive.extractall(folder)
        marker.write(b"done\n")


def main(folder: str, *command: str) -> int:
    try:
        unpack_once(Path(__file__).parent, Path(folder))
        os.chdir(folder)
    except (OSError, EOFError, tarfile.TarError) as error:
        print(f"shunter: cannot unpack the folder: {error}", file=sys.stderr)
        return 1
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, {"PYTHONUNBUFFERED": "1", **os.environ, "PWD": folder})
    except OSError as error:
        print(f"shunter: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
