"""The agent's side of its protocol, which `docs/protocols.md` describes. No I/O."""

from __future__ import annotations

import json
import math
from typing import Any, Dict, NamedTuple

ALPN_PROTOCOL = "shunter-agent/1"
HEARTBEAT_SECONDS = 2.0
UNHEARD_SECONDS = 6.0
MAX_MESSAGE_BYTES = 256 * 1024
MAX_LOG_BYTES = 32 * 1024
MAX_STACKS = 64
MAX_FRAMES = 32

JsonObject = Dict[str, Any]

WAIT, RUN, CHECKPOINT, DUMP_STACKS, FINISH = _ACTIONS = "wait", "run", "checkpoint", "dump-stacks", "finish"


class Directive(NamedTuple):
    attempt: int
    action: str
    restart_grace_seconds: float = 0.0
    checkpoint_signal: str = ""
    progress_pattern: str = ""


def read_directive(message: JsonObject) -> Directive | None:
    """Return the message's directive, unless it has none that this version understands."""
    try:
        fields = message["directive"]
        directive = Directive(
            int(fields["attempt"]),
            fields["action"],
            float(fields["restartGraceSeconds"]),
            str(fields.get("checkpointSignal") or ""),
            str(fields.get("progressPattern") or ""),
        )
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return directive if directive.action in _ACTIONS and math.isfinite(directive.restart_grace_seconds) else None


def read_refusal(message: JsonObject) -> JsonObject | None:
    refusal = message.get("refused")
    return refusal if isinstance(refusal, dict) else None


def decode(line: bytes) -> JsonObject:
    """The operator's heartbeat, like any line that we cannot read, is an empty message."""
    try:
        message = json.loads(line or b"{}")
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def encode(kind: str, body: object) -> bytes:
    return json.dumps({kind: body}, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"


def encode_state(state: JsonObject) -> bytes:
    """Shorten the log and the stacks until the message fits, since the operator would refuse it for ever."""
    state, frames = dict(state), MAX_FRAMES
    while len(encode("log", state.get("log", ""))) > 2 * MAX_LOG_BYTES:
        state["log"] = state["log"][len(state["log"]) // 2 :]
    while len(line := encode("state", state)) > MAX_MESSAGE_BYTES and frames:
        frames //= 2
        state["stacks"] = [{**stack, "frames": stack["frames"][:frames]} for stack in state["stacks"]]
    return line
