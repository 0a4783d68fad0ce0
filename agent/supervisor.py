"""Decides when the command starts and stops, and when the agent exits. No I/O, and no clock but the one given.

The caller passes on each message and signal, and calls `tick` when a process has ended and at least once a second.
Once `exit_code` is set, it kills whatever is left and exits.
"""

from __future__ import annotations

import math
from signal import SIGKILL
from typing import Callable, Protocol

from .attempt import TERMINATED, Attempt, Exit
from .protocol import (
    CHECKPOINT,
    DUMP_STACKS,
    FINISH,
    RUN,
    UNHEARD_SECONDS,
    WAIT,
    Directive,
    JsonObject,
    read_directive,
    read_refusal,
)

HOLD_AFTER_SUCCESS_SECONDS = 60.0
HOLD_FOR_VERDICT_SECONDS = 300.0
HOLD_IF_NEVER_CONNECTED_SECONDS = 30.0
CHECKPOINT_DIRECTIVE_SECONDS = 10.0
"""How long the kubelet's SIGTERM is held back for the operator to signal all ranks together."""
END_OF_GRACE_SECONDS = 2.0
KILLED = 128 + SIGKILL


class Command(Protocol):
    """The container's command, with every process that descends from it."""

    def start(self, attempt: int) -> None: ...

    def poll(self) -> Exit | None:
        """Return how the command's own process ended, once it has."""

    def has_processes(self) -> bool: ...

    def terminate(self) -> None:
        """Send SIGTERM to the command's own process or, once that has ended, to those that it left behind."""

    def terminate_all(self) -> None: ...

    def kill_all(self) -> None: ...

    def send_checkpoint_signal(self, name: str) -> bool:
        """Signal the ranks that catch it, and return whether there were any."""

    def start_stack_dump(self) -> None: ...

    def stacks(self) -> list[JsonObject] | None:
        """Return the stacks once the dump is over, which takes a bounded time."""

    def log(self) -> str: ...

    def last_output_at(self) -> float:
        """Return when it last wrote anything, or else when it started."""


class Supervisor:
    def __init__(
        self,
        command: Command,
        clock: Callable[[], float],
        *,
        attempt: int,
        grace_period: float,
        in_place: bool,
        wait: bool,
    ) -> None:
        self._command = command
        self._clock = clock
        self._grace_period = grace_period
        self._in_place = in_place
        self._attempt = Attempt(attempt, WAIT if wait else RUN)
        self._may_start = True
        self._heard_at: float | None = None
        self._kill_at: float | None = None
        self._terminated_at: float | None = None
        self.directive = Directive(attempt, self._attempt.action)
        """The latest that was not ignored."""
        self.exit_code: int | None = None

    @property
    def attempt(self) -> int:
        return self._attempt.number

    @property
    def phase(self) -> str:
        if self._kill_at is not None:
            return "stopping"
        if self._attempt.started_at is None:
            return "waiting"
        return "running" if self._attempt.running else "exited"

    @property
    def is_busy(self) -> bool:
        """Whether something is under way that should not wait a second for the next `tick`."""
        return self._kill_at is not None or self._terminated_at is not None or self._attempt.dumping

    @property
    def revision(self) -> object:
        """A value that changes whenever the state does, other than by growing older."""
        current = self._attempt
        return self.attempt, self.phase, self._terminated_at, current.checkpoint, current.frozen, current.stacks is None

    def state(self) -> JsonObject:
        now, current = self._clock(), self._attempt
        state: JsonObject = {"attempt": current.number, "phase": self.phase}
        if current.started_at is not None:
            state["startedSecondsAgo"] = round(now - current.started_at, 4)
        if current.exit is not None:
            age = round(now - current.exited_at, 4)
            state["exit"] = {"code": current.exit.code, "secondsAgo": age, "outOfMemory": current.exit.out_of_memory}
        # SIGTERM interrupts nothing once the command has succeeded.
        if self._terminated_at is not None and (current.exit_code or self._terminated_at <= current.exited_at):
            state["terminating"] = True
        optional = {"log": current.log, "checkpoint": current.checkpoint, "stacks": current.stacks}
        return {**state, **{name: value for name, value in optional.items() if value is not None}}

    def heartbeat(self) -> JsonObject:
        if self._attempt.started_at is None:
            return {}
        output_at = self._command.last_output_at()
        return {"quietSeconds": round(self._clock() - output_at, 3)}

    def receive(self, message: JsonObject) -> None:
        """Take a message from the operator. Its heartbeat is an empty one."""
        if self.exit_code is not None:
            return
        refusal = read_refusal(message)
        if refusal is None:
            self._heard_at = self._clock()
            if directive := read_directive(message):
                self._take(directive)
        elif refusal.get("reason") == "PodGone":
            # A replacement may be writing to the same checkpoints, so there is no grace.
            self._command.kill_all()
            self.exit_code = KILLED
        self.tick()

    def terminate(self) -> None:
        """Take the kubelet's SIGTERM."""
        if self._terminated_at is None:
            self._terminated_at = self._clock()
        self._may_start = False
        self.tick()

    def tick(self) -> None:
        if self.exit_code is not None:
            return
        self._stop_earlier_attempt()
        if self.phase == "waiting" and self._attempt.action == RUN and self._may_start:
            self._may_start = self._in_place
            self._attempt.started_at = self._clock()
            self._command.start(self.attempt)
        self._observe()
        self._checkpoint_or_dump()
        current = self._attempt
        if current.running and not (current.frozen or current.got_sigterm) and self._clock() >= self._sigterm_due_at():
            current.got_sigterm = True
            self._command.terminate()
        if self._is_done():
            self.exit_code = current.exit_code

    def _take(self, directive: Directive) -> None:
        if directive.action == FINISH:
            self._may_start = False
        elif directive.attempt < self.attempt:
            return
        elif directive.attempt > self.attempt:
            if self._kill_at is None and self._command.has_processes():
                # Processes that were frozen for their stacks must not run again.
                self._kill_at = self._clock()
                if not self._attempt.frozen:
                    self._kill_at += directive.restart_grace_seconds
                    self._command.terminate_all()
            self._attempt = Attempt(directive.attempt, directive.action)
        self._attempt.action = directive.action
        self.directive = directive

    def _stop_earlier_attempt(self) -> None:
        if self._kill_at is None:
            return
        if self._clock() >= self._kill_at:
            # This is repeated, since a process may have forked while the others were being killed.
            self._command.kill_all()
        if not self._command.has_processes():
            self._kill_at = None

    def _observe(self) -> None:
        current = self._attempt
        if current.dumping:
            current.stacks = self._command.stacks()
        # The exit that a dump causes is not reported ahead of its stacks, or it would pass for a crash.
        if current.dumping or not current.running:
            return
        if current.frozen:
            self._command.kill_all()
        current.exit = self._command.poll()
        if current.exit is None:
            return
        current.exited_at = self._clock()
        if current.exit.code and not (current.frozen or current.got_sigterm):
            current.log = self._command.log()
        if self._died_of_sigterm():
            self._command.terminate()

    def _died_of_sigterm(self) -> bool:
        """A shell dies without passing SIGTERM on. What it started is then owed the signal, and time to obey it."""
        current = self._attempt
        return current.got_sigterm and current.exit is not None and current.exit.code == TERMINATED

    def _checkpoint_or_dump(self) -> None:
        current = self._attempt
        if current.frozen:
            return
        if current.action == CHECKPOINT and current.running and current.checkpoint != "signalled":
            caught = self._command.send_checkpoint_signal(self.directive.checkpoint_signal)
            current.checkpoint = "signalled" if caught else "uncaught"
        elif current.action == DUMP_STACKS and current.running:
            current.frozen, current.stacks, current.log = True, None, self._command.log()
            self._command.start_stack_dump()
        elif current.action == DUMP_STACKS:
            current.stacks = []

    def _sigterm_due_at(self) -> float:
        if self._terminated_at is None:
            return math.inf
        current = self._attempt
        # A rank with no handler is held as well, since the peers that save may need it.
        if current.checkpoint == "signalled" or current.action == CHECKPOINT:
            return self._terminated_at + self._grace_period - END_OF_GRACE_SECONDS
        if current.checkpoint is None and self.directive.checkpoint_signal and current.action != FINISH:
            return self._terminated_at + min(CHECKPOINT_DIRECTIVE_SECONDS, self._grace_period / 2)
        return self._terminated_at

    def _is_done(self) -> bool:
        current = self._attempt
        if self.phase == "waiting":
            return not self._may_start
        if self.phase != "exited":
            return False
        if self._terminated_at is not None:
            in_grace = self._clock() < self._terminated_at + self._grace_period
            return not (in_grace and self._died_of_sigterm() and self._command.has_processes())
        if self.directive.action == FINISH or not (self._may_start or current.ended_by_operator):
            return True
        return self._clock() >= current.exited_at + self._hold_seconds()

    def _hold_seconds(self) -> float:
        if self._heard_at is None:
            return HOLD_IF_NEVER_CONNECTED_SECONDS
        # Only the operator can tell a success from a rank that followed its peers out of a planned stop.
        in_touch = self._clock() - self._heard_at < UNHEARD_SECONDS
        return HOLD_AFTER_SUCCESS_SECONDS if in_touch and not self._attempt.exit_code else HOLD_FOR_VERDICT_SECONDS
