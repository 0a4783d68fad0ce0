"""A standby passes each agent's lines to the leader and back, over a connection of its own. It checks no token.

The leader must tell a silent agent from a lost standby. So the standby sends empty lines while the agent is silent, and
says when the agent has hung up.
"""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from shunter.controller.agents.capacity import Capacity
from shunter.controller.agents.lines import LineProtocol, Peer
from shunter.controller.agents.messages import ACCEPTED, AGENT_LOST, EMPTY_LINE, RELAY_PROTOCOL, Reason, refusal_line
from shunter.controller.agents.registry import PULSE_SECONDS
from shunter.controller.api.agents import HEARTBEAT_SECONDS, UNHEARD_SECONDS
from shunter.metrics.address import parse_bind_address

CONNECT_SECONDS = 3.0


def relay_context(ca: str) -> ssl.SSLContext:
    """Trusts only the CA that the replicas share, since an agent's token goes wherever the relay does."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols([RELAY_PROTOCOL])
    context.set_ecdh_curve("prime256v1")
    return context


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    leader_address: Callable[[], str]
    """Empty while no other replica is known to lead."""
    context: Callable[[], ssl.SSLContext]
    server_name: str
    """What the certificate of every replica names."""


class Relay:
    def __init__(self, agent: Peer, route: Route, capacity: Capacity, on_refusal: Callable[[str], None]) -> None:
        self._agent = agent
        self._route = route
        self._capacity = capacity
        self._on_refusal = on_refusal
        self._address = route.leader_address()
        self._leader: LineProtocol | None = None
        self._unsent: list[bytes] = []
        self._open = True
        self._sent_at = anyio.current_time()
        self._leader_silence = 0.0

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._connect)

    async def _connect(self) -> None:
        leader = LineProtocol(lambda _: _FromLeader(self))
        try:
            host, port = parse_bind_address(self._address) or ("", 0)
            with anyio.fail_after(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: leader, host or "", port, ssl=self._route.context(), server_hostname=self._route.server_name
                )
        except (OSError, ValueError) as error:
            self.refuse(Reason.NO_LEADER, f"the leader could not be reached: {str(error) or 'timed out'}")
            return
        if not self._open:
            leader.abort()
            return
        self._leader = leader
        leader.trust()
        self._send(b"".join(self._unsent))
        self._unsent.clear()

    def receive(self, line: bytes) -> None:
        if self._leader:
            self._send(line + b"\n")
        else:
            self._unsent.append(line + b"\n")

    def connection_lost(self) -> None:
        self._send(AGENT_LOST)
        self.close()

    def pulse(self, moment: float) -> None:
        self._leader_silence += PULSE_SECONDS
        if self._route.leader_address() != self._address:
            self.refuse(Reason.NO_LEADER, "the leader has changed")
        elif self._leader_silence > UNHEARD_SECONDS:
            self.refuse(Reason.NO_LEADER, "the leader does not answer")
        elif moment - self._sent_at > HEARTBEAT_SECONDS + PULSE_SECONDS:
            self._send(EMPTY_LINE)

    def refuse(self, reason: Reason, message: str) -> None:
        if self._open:
            self._on_refusal(reason)
            self._agent.send(refusal_line(reason, message))
            if reason is Reason.INVALID:
                self._send(AGENT_LOST)
            self.close()

    def pass_back(self, line: bytes) -> None:
        self._leader_silence = 0
        if line + b"\n" == ACCEPTED:
            self._capacity.admit(self)
            self._agent.trust()
            return
        self._agent.send(line + b"\n")
        if line.startswith(b'{"refused"'):
            self.close()

    def close(self) -> None:
        if self._open:
            self._open = False
            self._capacity.remove(self)
            self._agent.close()
            if self._leader:
                self._leader.close()

    def _send(self, data: bytes) -> None:
        if self._leader and data:
            self._sent_at = anyio.current_time()
            self._leader.send(data)


@dataclass(frozen=True, slots=True)
class _FromLeader:
    relay: Relay

    def receive(self, line: bytes) -> None:
        self.relay.pass_back(line)

    def connection_lost(self) -> None:
        self.relay.refuse(Reason.NO_LEADER, "the connection to the leader was lost")

    def refuse(self, reason: Reason, message: str) -> None:
        self.connection_lost()
