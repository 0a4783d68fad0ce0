"""Serves each agent that connects: the leader talks with it, and a standby relays it to the leader.

It can be run with no socket, which is how tests drive it on virtual time. Give `Operator` a `status_endpoint` and no
`config.progress`. Then `operator.agent_server.accept(peer)` opens a connection: the operator's lines go to
`peer.send`, and the agent's to `receive` of the result. `tests/support/fake/agents.py` does this for a pod.
"""

import asyncio
import ssl
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from weakref import WeakSet

import anyio
from anyio.abc import TaskStatus

from shunter.controller.agents.admission import Admission
from shunter.controller.agents.capacity import Capacity, Handler
from shunter.controller.agents.conversation import Conversation, Services
from shunter.controller.agents.lines import LineProtocol, Peer
from shunter.controller.agents.messages import AGENT_PROTOCOL, RELAY_PROTOCOL, AgentRefusedError, Reason, refusal_line
from shunter.controller.agents.registry import PULSE_SECONDS, AgentRegistry
from shunter.controller.agents.relay import Relay, Route, relay_context
from shunter.controller.agents.reports import PrintedProgress
from shunter.controller.api.kind import Kind
from shunter.controller.progress.auth import FindJob, FindPod, TokenReviewer
from shunter.controller.progress.writer import ReportWriter
from shunter.informers.client import ApiClient
from shunter.metrics.collectors import Metrics
from shunter.metrics.open_files import connection_limits


class AgentServer:
    """Runs on every replica. It paces its own requests, so `client` needs no rate limit and no write guard."""

    def __init__(
        self,
        registry: AgentRegistry,
        client: ApiClient,
        *,
        kinds: Sequence[Kind],
        find_job: FindJob,
        find_pod: FindPod,
        leader_address: Callable[[], str],
        current_ca: Callable[[], str],
        server_name: str,
        metrics: Metrics,
        now: Callable[[], datetime],
    ) -> None:
        self._registry = registry
        self._client = client
        self._kinds = kinds
        self._find_job, self._find_pod = find_job, find_pod
        self._current_ca = current_ca
        self._relay_contexts: dict[str, ssl.SSLContext] = {}
        self._route = Route(leader_address=leader_address, context=self._relay_context, server_name=server_name)
        self._on_refusal = metrics.agent_refused
        self._now = now
        self.capacity = Capacity(connection_limits().agents)
        self._services: Services | None = None
        self._sockets: WeakSet[LineProtocol] = WeakSet()
        self._connected = anyio.Event()
        metrics.watch_agents(connected=registry.count_connected, relayed=self._count_relays, reasons=list(Reason))

    @property
    def protocols(self) -> Mapping[str, Callable[[], asyncio.Protocol]]:
        """By their names in ALPN."""
        return {AGENT_PROTOCOL: lambda: self._socket(relayed=False), RELAY_PROTOCOL: lambda: self._socket(relayed=True)}

    def accept(self, peer: Peer, *, relayed: bool = False) -> Handler | None:
        """Return what takes the connection's lines, or None if it has been refused at once."""
        services = self._services
        handler: Conversation | Relay
        try:
            if services and self._registry.may_write():
                handler = Conversation(services, peer, relayed=relayed)
                self.capacity.add(handler)
            elif services and not relayed and self._route.leader_address():
                # What has been relayed is not relayed again, so two standbys cannot pass it back and forth.
                handler = Relay(peer, self._route, self.capacity, self._on_refusal)
                self.capacity.add(handler)
                handler.start(services.tasks)
            else:
                raise AgentRefusedError(Reason.NO_LEADER, "no replica of the operator is known to lead")
        except AgentRefusedError as refusal:
            self._on_refusal(refusal.reason)
            peer.send(refusal_line(refusal.reason, str(refusal)))
            peer.close()
            return None
        self._connected.set()
        return handler

    async def run(self, writer: ReportWriter, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled, and then hang up on everyone."""
        async with anyio.create_task_group() as tasks:
            # Agents have a reviewer of their own, so that a thousand of them hold up no progress report.
            tokens = TokenReviewer(self._client, tasks, self._now)
            self._services = Services(
                registry=self._registry,
                admission=Admission(self._client, tokens, self._kinds, self._find_job, self._find_pod),
                capacity=self.capacity,
                progress=PrintedProgress(writer, self._find_job, self._now),
                tasks=tasks,
                on_refusal=self._on_refusal,
                now=self._now,
            )
            task_status.started()
            try:
                await self._pulse()
            finally:
                self._services = None
                for handler in self.capacity.handlers():
                    handler.refuse(Reason.NO_LEADER, "this replica of the operator is stopping")
                for socket in list(self._sockets):
                    socket.abort()

    async def _pulse(self) -> None:
        """One timer serves all connections, and none runs while there are none."""
        while True:
            if not self.capacity:
                self._registry.stop_pulse()
                self._connected = anyio.Event()
                await self._connected.wait()
            self._registry.pulse()
            await anyio.sleep(PULSE_SECONDS)
            moment = anyio.current_time()
            for handler in self.capacity.handlers():
                handler.pulse(moment)

    def _socket(self, *, relayed: bool) -> LineProtocol:
        socket = LineProtocol(lambda peer: self.accept(peer, relayed=relayed))
        self._sockets.add(socket)
        return socket

    def _relay_context(self) -> ssl.SSLContext:
        if (ca := self._current_ca()) not in self._relay_contexts:
            self._relay_contexts = {ca: relay_context(ca)}
        return self._relay_contexts[ca]

    def _count_relays(self) -> int:
        return sum(isinstance(handler, Relay) for handler in self.capacity.handlers())
