"""The lines that pass between an agent and the operator, and their limits. No I/O.

A message whose shape is wrong ends the connection. But text and figures that come from the training code are cut,
cleaned or dropped, because an agent that could never be heard again would be taken for lost.
"""

import re
from datetime import datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from shunter.controller.api.agents import (
    Agent,
    CommandExit,
    CommandPhase,
    Directive,
    Frame,
    ProcessStack,
    SignalDelivery,
)
from shunter.controller.api.usage import Step
from shunter.controller.api.values import shorten
from shunter.controller.planning.log_tail import one_line

AGENT_PROTOCOL = "shunter-agent/1"
RELAY_PROTOCOL = "shunter-relay/1"
MAX_LINE_BYTES = 256 * 1024
MAX_LOG_BYTES = 32 * 1024
MAX_STACKS = 64
MAX_FRAMES = 32
MAX_TEXT_LENGTH = 200
_MAX_INT32 = 2**31 - 1

EMPTY_LINE = b"\n"
AGENT_LOST = b'{"agentLost":true}\n'
ACCEPTED = b'{"accepted":true}\n'
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")

_Age = Annotated[float, Meta(ge=0, le=10 * 365 * 24 * 3600)]


class Reason(StrEnum):
    FORBIDDEN = "Forbidden"
    INVALID = "Invalid"
    NO_LEADER = "NoLeader"
    POD_GONE = "PodGone"
    SUPERSEDED = "Superseded"
    TIMEOUT = "Timeout"
    TOO_MANY_REQUESTS = "TooManyRequests"
    UNAVAILABLE = "Unavailable"


class AgentRefusedError(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Hello(Struct, gc=False):
    path: str
    token: str


class _Exit(Struct, rename="camel", gc=False):
    code: Annotated[int, Meta(ge=0, le=255)]
    seconds_ago: _Age = 0
    out_of_memory: bool = False

    def as_of(self, received_at: datetime) -> CommandExit:
        at = received_at - timedelta(seconds=self.seconds_ago)
        return CommandExit(code=self.code, at=at, out_of_memory=self.out_of_memory)


class State(Struct, rename="camel", gc=False):
    attempt: Annotated[int, Meta(ge=0, le=_MAX_INT32)]
    phase: CommandPhase
    started_seconds_ago: _Age | None = None
    exit: _Exit | None = None
    log: str | None = None
    terminating: bool = False
    checkpoint: SignalDelivery | None = None
    stacks: tuple[ProcessStack, ...] | None = None

    def __post_init__(self) -> None:
        if self.phase is CommandPhase.EXITED and self.exit is None:
            raise ValueError("the phase `exited` needs an `exit`")

    def as_agent(self, received_at: datetime) -> Agent:
        age = self.started_seconds_ago
        return Agent(
            attempt=self.attempt,
            phase=self.phase,
            heard_at=received_at,
            connected_at=received_at,
            started_at=None if age is None else received_at - timedelta(seconds=age),
            exit=self.exit.as_of(received_at) if self.exit else None,
            # Its control characters stay, as in a log from the kubelet. `read_tail` needs them, and removes them.
            log=(self.log or "").encode()[-MAX_LOG_BYTES:].decode(errors="ignore"),
            terminating=self.terminating,
            checkpoint=self.checkpoint,
            stacks=None if self.stacks is None else tuple(map(_clean_stack, self.stacks[:MAX_STACKS])),
        )


class Heartbeat(Struct, rename="camel", gc=False):
    quiet_seconds: _Age | None = None
    progress: msgspec.Raw = msgspec.Raw()


_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Progress(Struct, rename="camel", gc=False):
    step: _Count
    step_seconds_ago: _Age = 0
    first_step: _Count | None = None
    first_step_seconds_ago: _Age = 0
    total: _Count | None = None
    seconds_left: float | None = None
    metrics: dict[str, str] | None = None

    def steps(self, received_at: datetime) -> list[Step]:
        ages = ((self.first_step, self.first_step_seconds_ago), (self.step, self.step_seconds_ago))
        return [Step(number=step, at=received_at - timedelta(seconds=age)) for step, age in ages if step is not None]


class Message(Struct, rename="camel", gc=False):
    hello: Hello | None = None
    state: State | None = None
    heartbeat: Heartbeat | None = None
    agent_lost: bool = False
    """From a standby: the relay is sound, and it is the agent's own connection that has ended."""


_decode_message = msgspec.json.Decoder(Message).decode
_decode_progress = msgspec.json.Decoder(Progress).decode


def parse_message(line: bytes) -> Message:
    try:
        return _decode_message(line)
    except (ValueError, RecursionError):
        # A path or a log may hold bytes that are not UTF-8, which Python writes as lone surrogates.
        mended = _SURROGATE.sub(rb"\\ufffd", line).decode(errors="replace")
    try:
        return _decode_message(mended)
    except (ValueError, RecursionError) as error:
        raise AgentRefusedError(Reason.INVALID, f"the line is not a message: {clean_text(str(error))}") from error


def parse_progress(raw: msgspec.Raw) -> Progress | None:
    """Return None for figures that cannot be progress. A user's pattern may match anything."""
    try:
        return _decode_progress(raw)
    except (ValueError, RecursionError):
        return None


def directive_line(directive: Directive) -> bytes:
    return msgspec.json.encode({"directive": directive}) + b"\n"


def refusal_line(reason: Reason, message: str) -> bytes:
    return msgspec.json.encode({"refused": {"reason": reason, "message": message}}) + b"\n"


def clean_text(text: str, limit: int = MAX_TEXT_LENGTH) -> str:
    return shorten(one_line(text[: 2 * limit]), limit)


def _clean_stack(stack: ProcessStack) -> ProcessStack:
    rank = stack.rank if stack.rank is not None and 0 <= stack.rank <= _MAX_INT32 else None
    return ProcessStack(stack.state, rank, clean_text(stack.command), _clean_frames(stack.frames[:MAX_FRAMES]))


# Most ranks of a job that hangs stand at the same place.
@lru_cache(maxsize=16)
def _clean_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return tuple(
        Frame(
            # The end of a path says most.
            clean_text(frame.file[-MAX_TEXT_LENGTH:]),
            frame.line if 0 <= frame.line <= _MAX_INT32 else 0,
            clean_text(frame.function),
            clean_text(frame.code),
        )
        for frame in frames
    )
