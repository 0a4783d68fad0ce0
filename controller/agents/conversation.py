"""One agent's connection to the leader: lines in and lines out, whatever carries them.

It is driven by calls rather than by a task of its own, because a thousand heartbeats must cost next to nothing.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

import anyio
import structlog
from anyio.abc import TaskGroup

from shunter.controller.agents.admission import Admission
from shunter.controller.agents.capacity import Capacity
from shunter.controller.agents.lines import Peer
from shunter.controller.agents.messages import (
    ACCEPTED,
    EMPTY_LINE,
    AgentRefusedError,
    Hello,
    Message,
    Reason,
    directive_line,
    parse_message,
    parse_progress,
    refusal_line,
)
from shunter.controller.agents.registry import PULSE_SECONDS, AgentRecord, AgentRegistry
from shunter.controller.agents.reports import PrintedProgress, ProgressSource
from shunter.controller.api.agents import HEARTBEAT_SECONDS, UNHEARD_SECONDS, CommandPhase, Directive
from shunter.controller.api.owned_objects import Pod
from shunter.controller.progress.protocol import ReportTarget

log = structlog.get_logger()

HELLO_SECONDS = 5.0
ADMISSION_SECONDS = 5.0
"""Just less than an agent waits for our first line."""
MESSAGES_PER_SECOND = 5
MESSAGE_BURST = 200
BYTES_PER_MESSAGE = 16 * 1024
"""A longer line counts as several messages."""
RELAY_SILENCE_SECONDS = 2 * HEARTBEAT_SECONDS


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    """What all conversations share."""

    registry: AgentRegistry
    admission: Admission
    capacity: Capacity
    progress: PrintedProgress
    tasks: TaskGroup
    on_refusal: Callable[[str], None]
    now: Callable[[], datetime]


@dataclass(frozen=True, slots=True)
class _Session:
    target: ReportTarget
    pod: Pod
    record: AgentRecord
    progress: ProgressSource


class Conversation:
    def __init__(self, services: Services, peer: Peer, *, relayed: bool) -> None:
        self._services = services
        self._peer = peer
        self._relayed = relayed
        self._open = True
        self._greeted = False
        self._checking = anyio.CancelScope()
        self._session: _Session | None = None
        self._early: list[tuple[Message, datetime]] = []
        """What came while the token was being checked."""
        self._directive: Directive | None = None
        self._sent_at = anyio.current_time()
        # These are counted in pulses, which stop while this process does. So our own stall is nobody's silence.
        self._agent_silence = self._peer_silence = 0.0
        self._allowance_full_at = -math.inf

    # What the transport and the server call.

    def receive(self, line: bytes) -> None:
        if not self._open:
            return
        try:
            self._spend_allowance(len(line))
            self._peer_silence = 0
            if line:
                self._take(parse_message(line))
        except AgentRefusedError as refusal:
            self.refuse(refusal.reason, str(refusal))

    def connection_lost(self) -> None:
        # A standby says so before it hangs up for the agent's sake.
        self._close(relay_lost=self._relayed)

    def pulse(self, moment: float) -> None:
        self._agent_silence += PULSE_SECONDS
        self._peer_silence += PULSE_SECONDS
        if not self._greeted and self._agent_silence > HELLO_SECONDS:
            self.refuse(Reason.TIMEOUT, f"no hello came within {HELLO_SECONDS:g} seconds")
        elif self._relayed and self._session and self._peer_silence > RELAY_SILENCE_SECONDS:
            self._close(relay_lost=True)
        elif self._session and self._agent_silence > UNHEARD_SECONDS:
            self.refuse(Reason.TIMEOUT, f"nothing came for {UNHEARD_SECONDS:g} seconds")
        elif self._session and moment - self._sent_at >= HEARTBEAT_SECONDS - PULSE_SECONDS:
            self._sent_at = moment
            self._peer.send(EMPTY_LINE)

    def refuse(self, reason: Reason, message: str) -> None:
        if self._open:
            self._services.on_refusal(reason)
            log.debug("agent_refused", reason=reason, error=message)
            self._peer.send(refusal_line(reason, message))
            self._close()

    # What the registry calls.

    def direct(self, directive: Directive) -> None:
        if directive != self._directive:
            self._directive, self._sent_at = directive, anyio.current_time()
            self._peer.send(directive_line(directive))

    def hang_up(self) -> None:
        self.refuse(Reason.SUPERSEDED, "the pod has a newer connection, or another owner")

    def pod_deleted(self) -> None:
        if session := self._end_session():
            self._start_check(lambda: self._dismiss(session))

    # The rest.

    def _spend_allowance(self, size: int) -> None:
        moment, cost = anyio.current_time(), (1 + size // BYTES_PER_MESSAGE) / MESSAGES_PER_SECOND
        self._allowance_full_at = max(self._allowance_full_at, moment) + cost
        if self._allowance_full_at - moment > MESSAGE_BURST / MESSAGES_PER_SECOND:
            raise AgentRefusedError(Reason.TOO_MANY_REQUESTS, f"send at most {MESSAGES_PER_SECOND} messages a second")

    def _take(self, message: Message) -> None:
        if self._relayed and message.agent_lost:
            self._close()
        elif self._session:
            self._hear(self._session, message, self._services.now())
        elif self._greeted:
            self._early.append((message, self._services.now()))
        elif message.hello:
            self._greet(message.hello)
        elif message.state or message.heartbeat:
            raise AgentRefusedError(Reason.INVALID, "the first message must be a hello")

    def _greet(self, hello: Hello) -> None:
        self._greeted = True
        target = self._services.admission.target_of(hello)
        self._services.capacity.assign(self, target)
        self._start_check(lambda: self._admit(target, hello.token))

    def _start_check(self, check: Callable[[], Awaitable[None]]) -> None:
        scope = self._checking = anyio.CancelScope(deadline=anyio.current_time() + ADMISSION_SECONDS)

        async def run() -> None:
            try:
                with scope:
                    await check()
            except AgentRefusedError as refusal:
                self.refuse(refusal.reason, str(refusal))
            except Exception:
                log.exception("agent_check_failed")
                self.refuse(Reason.UNAVAILABLE, "the pod could not be checked; see the operator's log")
            if scope.cancelled_caught:
                self.refuse(Reason.UNAVAILABLE, f"the pod was not checked within {ADMISSION_SECONDS:g} seconds")

        self._services.tasks.start_soon(run)

    async def _admit(self, target: ReportTarget, token: str) -> None:
        services = self._services
        pod, job_finished = await services.admission.admit(target, token)
        if not self._open:
            return
        services.capacity.admit(self)
        # An agent takes any line but a refusal to mean that it is heard, so this one is the first.
        self._peer.send(EMPTY_LINE)
        if self._relayed:
            self._peer.send(ACCEPTED)
        record = services.registry.connect(target, pod, self, job_finished=job_finished)
        self._session = _Session(target, pod, record, services.progress.source(target, pod))
        self._agent_silence = self._peer_silence = 0
        early, self._early = self._early, []
        for message, received_at in early:
            self._hear(self._session, message, received_at)
        self._peer.trust()

    async def _dismiss(self, session: _Session) -> None:
        await self._services.admission.refuse_if_gone(session.target, session.pod)
        raise AgentRefusedError(Reason.UNAVAILABLE, f"the operator no longer sees pod {session.pod.name} in any job")

    def _hear(self, session: _Session, message: Message, received_at: datetime) -> None:
        registry, record = self._services.registry, session.record
        self._agent_silence = 0
        if message.state:
            registry.hear_state(record, message.state.as_agent(received_at))
        if (heartbeat := message.heartbeat) and (state := record.state):
            registry.hear_heartbeat(record, heartbeat.quiet_seconds, received_at)
            progress = parse_progress(heartbeat.progress) if heartbeat.progress else None
            session.progress.hear(state.attempt, progress, final=state.phase is CommandPhase.EXITED)
            if state.phase is not CommandPhase.RUNNING:
                session.progress.withdraw()

    def _end_session(self) -> _Session | None:
        session, self._session = self._session, None
        if session:
            session.progress.withdraw()
        return session

    def _close(self, *, relay_lost: bool = False) -> None:
        if not self._open:
            return
        self._open = False
        self._checking.cancel()
        self._services.capacity.remove(self)
        if session := self._end_session():
            self._services.registry.disconnect(session.record, self, relay_lost=relay_lost)
        self._peer.close()
