"""What the engine knows of a pod's agent, and what it can tell that agent. `docs/protocols.md` has the wire form.

Both directions carry whole states rather than steps, so a message that is lost or repeated does no harm.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

HEARTBEAT_SECONDS = 2.0
UNHEARD_SECONDS = 3 * HEARTBEAT_SECONDS
"""An agent that has been silent for this long is no longer taken to be in touch."""


class AgentMode(StrEnum):
    """The value of a pod's `shunter.dev/agent` annotation."""

    IN_PLACE = "in-place"
    """The agent outlives its command, and can start it again."""
    SINGLE_RUN = "single-run"
    """The agent exits with its command."""


class CommandPhase(StrEnum):
    """Where the command stands in the attempt that the agent knows. It passes through these in order."""

    STOPPING = "stopping"
    """Processes of an earlier attempt remain."""
    WAITING = "waiting"
    """The container has no process but the agent."""
    RUNNING = "running"
    EXITED = "exited"


class SignalDelivery(StrEnum):
    SIGNALLED = "signalled"
    UNCAUGHT = "uncaught"
    """No process has a handler for the checkpoint signal. It would only kill them, so it was not sent."""


class ProcessState(StrEnum):
    ANSWERED = "answered"
    STOPPED = "stopped"
    """A signal such as SIGSTOP had stopped the process before the agent looked."""
    UNRESPONSIVE = "unresponsive"
    """It gave no stack, as when it is stuck inside the kernel."""
    NOT_PYTHON = "not-python"


class Frame(Struct, frozen=True, gc=False):
    file: str
    line: int
    function: str
    code: str = ""


class ProcessStack(Struct, frozen=True, gc=False):
    """The main thread of one rank's process."""

    state: ProcessState
    rank: int | None = None
    """None unless a launcher gave the process a rank of its own."""
    command: str = ""
    frames: tuple[Frame, ...] = ()
    """Innermost first."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandExit:
    code: int
    """128 plus its number, if a signal killed the command."""
    at: datetime
    out_of_memory: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Agent:
    """An agent as it was last heard. Agents send ages rather than times, so every time here is by our own clock."""

    attempt: int
    """The latest attempt that it has heard of. It will never start an earlier one."""
    phase: CommandPhase
    heard_at: datetime
    connected_at: datetime
    relay_lost_at: datetime | None = None
    """Set if it is silent because the standby that relayed its calls went away."""

    started_at: datetime | None = None
    output_at: datetime | None = None
    """When the command last wrote anything, or else when it started."""
    exit: CommandExit | None = None
    log: str = ""
    """The end of this attempt's output, once the command has failed or its stacks have been taken."""
    terminating: bool = False
    """The kubelet has sent it SIGTERM."""
    checkpoint: SignalDelivery | None = None
    stacks: tuple[ProcessStack, ...] | None = None


class Action(StrEnum):
    WAIT = "wait"
    RUN = "run"
    CHECKPOINT = "checkpoint"
    DUMP_STACKS = "dump-stacks"
    FINISH = "finish"
    """No further attempt will run in this pod, so the agent exits as soon as its command has."""


class Directive(Struct, frozen=True, gc=False, kw_only=True, rename="camel", omit_defaults=True):
    attempt: int
    """Unless the action is FINISH, the agent stops any command of an earlier attempt."""
    action: Action
    restart_grace_seconds: float
    checkpoint_signal: str = ""
    progress_pattern: str = ""
