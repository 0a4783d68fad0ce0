"""Run a command so that nothing it starts outlives it, or outlives the process that asked for it.

Usage: python -I -S guard.py COMMAND...

Standard input is a socket to the owner. We answer once, with the command's process id or the reason it did not start.
Each byte that arrives is a signal to pass on. The end of input, which the kernel delivers however the owner dies,
means SIGKILL. We exit as the command did, or with 128 + N if signal N ended it.

Process groups would not do: torchrun, for one, puts each worker in a session of its own. This script runs once per
container, so it imports little.
"""

import _thread
import ctypes
import os
import signal
import sys
from contextlib import suppress

OWNER = 0
PR_SET_CHILD_SUBREAPER = 36
START_FAILED = 128


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def answer(text: str) -> None:
    # If the owner is gone already, obey_owner will notice.
    with suppress(OSError):
        os.write(OWNER, f"{text}\n".encode())


def obey_owner(pid: int) -> None:
    with suppress(OSError):
        while order := os.read(OWNER, 1):
            send(pid, order[0])
    send(pid, signal.SIGKILL)


def children() -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:  # noqa: PTH123
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(entry))
    return found


def kill_descendants() -> None:
    """We are a subreaper, so the children of each process that we kill become ours. Repeat until none is left."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in children():
                    send(pid, signal.SIGKILL)
                os.wait()


def main(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        pid = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP),
        )
    except (OSError, ValueError) as error:
        answer(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}")
        return START_FAILED
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: send(pid, received))
    answer(str(pid))
    _thread.start_new_thread(obey_owner, (pid,))

    ended, status = os.wait()
    while ended != pid:
        ended, status = os.wait()
    kill_descendants()
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
