"""The container's command as real processes."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from contextlib import suppress

from .attempt import Exit
from .output import Output
from .procfs import Process, count_oom_kills, own_tree
from .progress import Progress
from .protocol import MAX_LOG_BYTES, JsonObject
from .ranks import checkpoint_receivers
from .stacks import StackDump

NOT_EXECUTABLE, NOT_FOUND = 126, 127
_PR_SET_CHILD_SUBREAPER = 36
_DRAIN_SECONDS = 0.2
_HANDLER_SEARCH_SECONDS = 0.5


class ContainerCommand:
    """Implements `supervisor.Command`. Every orphan becomes the agent's child, so no process gets away."""

    def __init__(self, arguments: list[str], output: Output, progress: Progress) -> None:
        self._arguments = arguments
        self._output = output
        self._progress = progress
        self._child: subprocess.Popen[bytes] | None = None
        self._exit: Exit | None = None
        self._dump: StackDump | None = None
        self._started_at = 0.0
        self._uncaught_at: float | None = None
        self._oom_kills = 0
        if os.getpid() != 1 and not _become_subreaper():
            output.say("this Python has no ctypes, so a process that outlives its parent will not be stopped")

    def start(self, attempt: int) -> None:
        self._output.drain(_DRAIN_SECONDS)
        self._output.tail.take()
        self._progress.restart()
        stdout, stderr = self._output.start_attempt(attempt)
        self._exit, self._dump, self._uncaught_at = None, None, None
        self._started_at, self._oom_kills = time.monotonic(), count_oom_kills()
        try:
            self._child = subprocess.Popen(
                self._arguments,
                env=_environment(attempt),
                stdout=stdout,
                stderr=stderr,
                close_fds=False,
                # A script's `kill 0` must not reach the agent.
                start_new_session=True,
            )
        except OSError as error:
            message = f"cannot run {self._arguments[0]!r}: {error.strerror}"
            self._output.say(message)
            self._output.tail.append(f"{message}\n".encode())
            self._exit = Exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE)

    def poll(self) -> Exit | None:
        self.reap()
        return self._exit

    def has_processes(self) -> bool:
        # A process can be reaped only when its last thread has closed its files, and so given its GPU back.
        return self.reap()

    def reap(self) -> bool:
        """Collect the children that have ended, and return whether any others remain."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if self._child and pid == self._child.pid:
                code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self._exit = Exit(code, code != 0 and count_oom_kills() > self._oom_kills)
                self._child.returncode = code
                self._child = None

    def forward(self, number: int) -> None:
        if self._child:
            Process(self._child.pid).send(number)

    def terminate(self) -> None:
        for process in [Process(self._child.pid)] if self._child else own_tree().children:
            process.send(signal.SIGTERM, signal.SIGCONT)

    def terminate_all(self) -> None:
        for process in own_tree().descendants():
            process.send(signal.SIGTERM, signal.SIGCONT)

    def kill_all(self) -> None:
        if self._dump:
            self._dump.cancel()
        if self.has_processes():
            for process in own_tree().descendants():
                process.send(signal.SIGKILL)

    def send_checkpoint_signal(self, name: str) -> bool:
        # The supervisor asks at each tick until a handler is there, and a look at every process is costly.
        if self._uncaught_at is not None and time.monotonic() < self._uncaught_at + _HANDLER_SEARCH_SECONDS:
            return False
        number = signal.Signals.__members__.get(name if name.startswith("SIG") else f"SIG{name}")
        receivers = checkpoint_receivers(own_tree(), number) if number else []
        if not (number and receivers):
            if self._uncaught_at is None:
                self._output.say(f"no rank has a handler for the checkpoint signal {name}, so it was not sent")
            self._uncaught_at = time.monotonic()
            return False
        for process in receivers:
            process.send(number)
        return True

    def start_stack_dump(self) -> None:
        self._dump = StackDump(self._output)
        self._output.say("the job makes no progress, so each rank is aborted to make it print its stack")

    def stacks(self) -> list[JsonObject] | None:
        return self._dump.result() if self._dump else None

    def log(self) -> str:
        self._output.drain(_DRAIN_SECONDS)
        return self._output.tail.read()[-MAX_LOG_BYTES:].decode(errors="replace")

    def last_output_at(self) -> float:
        return max([self._started_at, *(stream.written_at for stream in self._output.streams)])


def _environment(attempt: int) -> dict[bytes, bytes]:
    # Python changes its own environment as it starts, for instance by setting LC_CTYPE. The kernel has the original.
    container = Process(os.getpid()).environment() or os.environb
    return {b"PYTHONFAULTHANDLER": b"1", b"PYTHONUNBUFFERED": b"1", **container, b"SHUNTER_ATTEMPT": b"%d" % attempt}


def _become_subreaper() -> bool:
    with suppress(ImportError, OSError):
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    return False
