"""An agent's connection to the real operator, with no socket.

async with running_controller(cluster, status_endpoint=ENDPOINT) as controller:
    connection = AgentConnection(controller, on_message=print)
    connection.hello(pod)
    connection.send(state={"attempt": 0, "phase": "running", "startedSecondsAgo": 0})

As with a real agent, the operator hangs up unless something is sent every few seconds.
"""

import asyncio
import json
from datetime import timedelta

from shunter.controller.api.kind import StatusEndpoint, token_audience
from tests.support.fake import tokens
from tests.support.virtual_time import EPOCH

ENDPOINT = StatusEndpoint(base_url="https://shunter.test:10443", ca="a CA", serving_since=EPOCH)


def audience_of(pod):
    (owner,) = pod["metadata"]["ownerReferences"]
    return token_audience(owner["apiVersion"], owner["kind"], pod["metadata"]["namespace"], owner["name"])


class _OperatorsPeer:
    def __init__(self, connection):
        self._connection = connection

    def send(self, line):
        self._connection.deliver(json.loads(line) if line.strip() else None)

    def trust(self):
        pass

    def close(self):
        self._connection.open = False


class AgentConnection:
    """`on_message` is called with each message but heartbeats, in a later turn of the loop."""

    def __init__(self, controller, on_message=None, *, relayed=False):
        self._cluster, self._on_message = controller.cluster, on_message
        self.open = True
        self.directives = []
        self.refusal = None
        self.heartbeats = 0
        self._handler = controller.operator.agent_server.accept(_OperatorsPeer(self), relayed=relayed)

    def deliver(self, message):
        if message is None:
            self.heartbeats += 1
            return
        if "directive" in message:
            self.directives.append(message["directive"])
        self.refusal = message.get("refused", self.refusal)
        if self._on_message:
            asyncio.get_running_loop().call_soon(self._on_message, message)

    def hello(self, pod, *, audience=None, token=None):
        """By default, to the pod's own job and with a token such as its kubelet would give it."""
        audience = audience or audience_of(pod)
        token = token or tokens.issue(pod, audience, self._cluster.now() + timedelta(hours=1))
        self.send(hello={"path": f"/apis/{audience}", "token": token})

    def send(self, **message):
        self.send_line(json.dumps(message).encode())

    def send_line(self, line):
        if self.open:
            self._handler.receive(line)

    def close(self):
        if self.open:
            self.open = False
            self._handler.connection_lost()
