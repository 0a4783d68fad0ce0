"""Background programs that end when this process does, however it ends."""

import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

from shunter.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
# From 32768 up the kernel hands ports to outgoing connections, which could take ours before its program binds it.
# Training frameworks favour 23456 and 29400 to 29500.
PORTS = range(11000, 23000)
POLL_SECONDS = 0.05
GUARD = Path(__file__).resolve().with_name("guard.py")

_ports_given: set[int] = set()


def free_port() -> int:
    """Return a loopback port that is free now and that this process has not been given before."""
    for port in random.SystemRandom().sample(PORTS, 1000):
        if port not in _ports_given:
            with socket.socket() as probe, suppress(OSError):
                probe.bind((LOOPBACK, port))
                _ports_given.add(port)
                return port
    raise SandboxError(f"no free port between {PORTS.start} and {PORTS.stop}")


def http_status(address: str, path: str) -> int | None:
    """Return the status of a plain GET, or None if nothing answers."""
    with suppress(OSError, HTTPException), closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status
    return None


def guarded(command: Sequence[str | Path]) -> list[str]:
    """Return the command wrapped in guard.py, which says what it expects on standard input."""
    return [sys.executable, "-I", "-S", str(GUARD), *map(str, command)]


def started_pid(answer: bytes) -> int:
    """Read the guard's answer."""
    if not answer.strip().isdigit():
        raise SandboxError(answer.decode(errors="replace").strip() or "the process ended before it started")
    return int(answer)


class Process:
    """A running program, with its output appended to `log`. Its descendants end with it."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self.log = log
        self._lifeline, theirs = socket.socketpair()
        with theirs, log.open("ab") as output:
            # A session of its own keeps the terminal's Ctrl-C away, so that we stop things in order.
            self._guard = subprocess.Popen(
                guarded(command),
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        try:
            with self._lifeline.makefile("rb") as answer:
                self.pid = started_pid(answer.readline())
        except BaseException:
            self.kill()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def exit_code(self) -> int | None:
        """None while it runs; 128 + N if signal N ended it."""
        return self._guard.poll()

    def send_signal(self, number: signal.Signals) -> None:
        with suppress(OSError):
            self._lifeline.send(bytes([number]))

    def wait(self, timeout: float | None = None) -> int:
        return self._guard.wait(timeout)

    def kill(self) -> int:
        self._lifeline.close()
        return self._guard.wait()

    def stop(self, grace: float = 30.0) -> int:
        """Send SIGTERM, then SIGKILL after `grace` seconds. Return the exit code."""
        self.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._guard.wait(grace)
        return self.kill()

    def log_tail(self, lines: int = 20) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def check_running(self) -> None:
        if (code := self.exit_code) is not None:
            raise SandboxError(f"{self.name} exited with code {code}. Its last lines:\n{self.log_tail()}")

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 180.0) -> None:
        """Block until the condition holds. If the program exits first, say so at once, with the end of its log."""
        deadline = time.monotonic() + timeout
        while not condition():
            self.check_running()
            if time.monotonic() > deadline:
                raise SandboxError(f"waited {timeout:g} s for {what}. Last lines of {self.name}:\n{self.log_tail()}")
            time.sleep(POLL_SECONDS)
