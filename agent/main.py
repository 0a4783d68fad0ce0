"""Run a container's command, and stop or start it again as the operator directs."""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from .command import ContainerCommand
from .connection import Connection
from .options import Options, parse_options
from .output import Output
from .progress import Progress
from .protocol import HEARTBEAT_SECONDS, encode, encode_state, read_directive, read_refusal
from .supervisor import Supervisor

_TICK_SECONDS = 1.0
_FIRST_STEP_TICK_SECONDS = 0.2
_BUSY_TICK_SECONDS = 0.05
_LAST_STATE_SECONDS = 2.0
_LAST_KILL_SECONDS = 2.0
_LAST_OUTPUT_SECONDS = 30.0
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_FORWARDED_SIGNALS = (
    *_ENDING_SIGNALS,
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH, signal.SIGCONT, signal.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)


class Signals:
    """Turns signals into bytes on a pipe, so that one `select` waits for everything."""

    def __init__(self) -> None:
        self.pipe, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        # The command would inherit a signal that is ignored or blocked, but does not inherit a handler.
        ignored = [number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN]
        for number in (signal.SIGTERM, signal.SIGCHLD, *_FORWARDED_SIGNALS, *ignored):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def take(self) -> bytes:
        try:
            return os.read(self.pipe, 4096)
        except BlockingIOError:
            return b""


class Agent:
    def __init__(self, options: Options) -> None:
        self._signals = Signals()
        self._output = Output()
        self._progress = Progress(self._output)
        self._command = ContainerCommand(options.command, self._output, self._progress)
        self._supervisor = Supervisor(
            self._command,
            time.monotonic,
            attempt=options.attempt,
            grace_period=options.grace_period,
            in_place=options.in_place,
            wait=options.wait,
        )
        self._supervisor.tick()
        self._connection = Connection(options.server, options.credentials, self._signals.wake, self._output.say)
        self._reported: object = None
        self._heartbeat_at = 0.0

    def run(self) -> int:
        while self._supervisor.exit_code is None:
            self._report()
            self._wait()
            self._take_signals()
            self._command.reap()
            self._supervisor.tick()
            self._take_messages()
            self._progress.scan_if_due()
        self._kill_leftovers()
        self._output.drain(_BUSY_TICK_SECONDS)
        self._deliver_last_state()
        self._output.flush(_LAST_OUTPUT_SECONDS)
        return self._supervisor.exit_code

    def _wait(self) -> None:
        connection = self._connection
        timeout = _FIRST_STEP_TICK_SECONDS if self._progress.awaits_first_step else _TICK_SECONDS
        timeout = _BUSY_TICK_SECONDS if self._supervisor.is_busy else timeout
        events = select.poll()
        events.register(self._signals.pipe, select.POLLIN)
        if connection.socket:
            events.register(connection.socket, select.POLLIN | (select.POLLOUT if connection.unsent else 0))
            if not connection.unsent:
                timeout = min(timeout, max(self._heartbeat_at - time.monotonic(), 0))
        events.poll(1000 * timeout)

    def _take_signals(self) -> None:
        for number in self._signals.take():
            # An image may name another signal than SIGTERM to be stopped with.
            if number == signal.SIGTERM or (number in _ENDING_SIGNALS and self._supervisor.phase != "running"):
                self._supervisor.terminate()
            elif number in _FORWARDED_SIGNALS:
                self._command.forward(number)

    def _take_messages(self) -> None:
        for message in self._connection.receive():
            if (read_refusal(message) or {}).get("reason") == "PodGone" and self._supervisor.exit_code is None:
                self._output.say("this pod has been deleted and may have a replacement, so its command is killed")
            self._supervisor.receive(message)
        self._progress.use_pattern(self._supervisor.directive.progress_pattern)

    def _report(self) -> None:
        supervisor, connection = self._supervisor, self._connection
        connection.send()
        # Nothing queues up behind a slow operator: it gets the latest state when it reads again.
        if connection.socket is None or connection.unsent:
            return
        lines = b""
        if self._reported != (connection.failures, supervisor.revision):
            self._reported = connection.failures, supervisor.revision
            lines = encode_state(supervisor.state())
        elif time.monotonic() < self._heartbeat_at:
            return
        self._heartbeat_at = time.monotonic() + HEARTBEAT_SECONDS
        connection.send(lines + self._heartbeat())

    def _heartbeat(self) -> bytes:
        heartbeat, phase = self._supervisor.heartbeat(), self._supervisor.phase
        if self._connection.accepted and phase in ("running", "exited"):
            if phase == "exited":
                self._output.drain(_BUSY_TICK_SECONDS)
            if progress := self._progress.take_report(final=phase == "exited"):
                heartbeat["progress"] = progress
        return encode("heartbeat", heartbeat)

    def _kill_leftovers(self) -> None:
        deadline = time.monotonic() + _LAST_KILL_SECONDS
        while self._command.has_processes() and time.monotonic() < deadline:
            self._command.kill_all()
            time.sleep(0.01)

    def _deliver_last_state(self) -> None:
        connection = self._connection
        deadline, failures = time.monotonic() + _LAST_STATE_SECONDS, connection.failures
        while connection.unsent or not connection.directed:
            if time.monotonic() > deadline or connection.failures > failures:
                return
            self._report()
            self._wait()
            self._signals.take()
            for message in connection.receive():
                if directive := read_directive(message):
                    self._progress.use_pattern(directive.progress_pattern)
        self._heartbeat_at = 0.0
        self._report()
        while connection.unsent and time.monotonic() < deadline:
            self._wait()
            connection.send()
        connection.close(0.25)


def main() -> NoReturn:
    code = Agent(parse_options(sys.argv)).run()
    # The threads that copy output never end, and the interpreter need not be taken apart.
    os._exit(code)
