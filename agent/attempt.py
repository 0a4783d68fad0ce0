"""What has become of the command in one attempt. No I/O."""

from __future__ import annotations

import math
from signal import SIGTERM
from typing import NamedTuple

from .protocol import JsonObject

TERMINATED = 128 + SIGTERM


class Exit(NamedTuple):
    code: int
    out_of_memory: bool = False


class Attempt:
    """All that is forgotten when a later attempt is heard of."""

    def __init__(self, number: int, action: str) -> None:
        self.number = number
        self.action = action
        self.started_at: float | None = None
        self.exit: Exit | None = None
        self.exited_at = math.inf
        self.log: str | None = None
        self.checkpoint: str | None = None
        self.stacks: list[JsonObject] | None = None
        self.frozen = False
        self.got_sigterm = False

    @property
    def running(self) -> bool:
        return self.started_at is not None and self.exit is None

    @property
    def dumping(self) -> bool:
        return self.frozen and self.stacks is None

    @property
    def ended_by_operator(self) -> bool:
        return self.frozen or self.checkpoint == "signalled"

    @property
    def exit_code(self) -> int:
        """A command that was interrupted has not finished its work, whatever it says."""
        if self.exit is None:
            return TERMINATED
        return self.exit.code or (TERMINATED if self.ended_by_operator or self.got_sigterm else 0)
