"""Agents' connections to two real replicas of the operator, with the real API server's tokens."""

import asyncio
import json
import socket
import ssl
from base64 import b64decode
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import Mock

import anyio
import pytest

from shunter.controller.agents.capacity import Capacity
from shunter.controller.agents.messages import AGENT_PROTOCOL, MAX_LINE_BYTES, RELAY_PROTOCOL
from shunter.controller.agents.relay import Relay, Route, relay_context
from shunter.informers.resources import PODS, SECRETS
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.agent_server.scripted import CRASHED, RUNNING, agent_job
from tests.progress.harness import new_certificate, post, report, request_token, strict_context
from tests.progress.test_with_operator import total, wait_for_pod
from tests.support.fake.agents import audience_of
from tests.support.operator_process import OperatorProcess
from tests.support.waiting import wait_for


class Line:
    def __init__(self, port, context):
        plain = socket.create_connection((LOOPBACK, port), timeout=60)
        self.socket = context.wrap_socket(plain, server_hostname=LOOPBACK)
        self._reader = self.socket.makefile("rb")

    def send(self, **message):
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self):
        """Return the next message, and meanwhile answer each heartbeat with one."""
        while (line := self._reader.readline()) == b"\n":
            self.send(heartbeat={})
        return json.loads(line)

    def close(self):
        self._reader.close()
        self.socket.close()


@dataclass
class Replicas:
    namespace: str
    operators: list
    ports: list
    ca: str
    cleanup: ExitStack

    def dial(self, replica, protocol=AGENT_PROTOCOL):
        context = strict_context(self.ca)
        context.set_alpn_protocols([protocol])
        line = Line(self.ports[replica], context)
        self.cleanup.callback(line.close)
        return line

    def start_job(self, name):
        """Return its one pod, and the hello of that pod's agent."""
        self.namespace.create(agent_job(name, pods=1, namespace=self.namespace))
        pod = self.namespace.set_pod_status(wait_for_pod(self.namespace, name)["metadata"]["name"])
        self.namespace.wait_for_status("PyTorchJob", name, lambda status: status["shunter"]["phase"] == "Running", name)
        token = request_token(self.namespace, audience_of(pod), pod)
        return pod, {"path": f"/apis/{audience_of(pod)}", "token": token}

    def greet(self, replica, hello, state=RUNNING):
        line = self.dial(replica)
        line.send(hello=hello)
        line.send(state=state)
        return line


LEADER, STANDBY = 0, 1
either_way = pytest.mark.parametrize("replica", [LEADER, STANDBY], ids=["direct", "relayed"])


@pytest.fixture(scope="module")
def replicas(cluster, tmp_path_factory):
    namespace, folder = cluster.new_namespace(manual=True), tmp_path_factory.mktemp("replicas")
    ports, operators = [free_port(), free_port()], []
    with ExitStack() as stack:
        stack.callback(namespace.clear)
        for port in ports:
            flags = [
                "--leader-elect",
                "--enable-scheme=PyTorchJob",
                "--status-server=true",
                f"--status-server-bind-address={LOOPBACK}:{port}",
                f"--status-server-url=https://{LOOPBACK}:{ports[LEADER]}",
                "--status-server-secret=tls",
            ]
            environment = {"MY_POD_NAMESPACE": namespace, "POD_IP": LOOPBACK}
            operator = OperatorProcess(cluster.operator_kubeconfig, folder / str(port), [namespace], flags, environment)
            stack.callback(operator.kill)
            operators.append(operator.start())
            wait_for(lambda: {"leading", "standing_by"} & {each["event"] for each in operators[-1].log_records()}, "it")
        ca = b64decode(namespace.get(SECRETS, "tls")["data"]["ca.crt"]).decode()
        yield Replicas(namespace, operators, ports, ca, stack)


def told(line):
    directive = line.receive()["directive"]
    return directive["action"], directive["attempt"]


@either_way
def test_an_agent_is_led_through_a_restart_and_told_when_its_pod_is_gone(replicas, replica):
    pod, hello = replicas.start_job(f"restart-{replica}")
    line = replicas.greet(replica, hello)
    assert told(line) == ("run", 0)
    assert total(replicas.operators[STANDBY], "shunter_agent_relays") == replica

    line.send(state=CRASHED)
    assert told(line) == ("wait", 1)
    line.send(state={"attempt": 1, "phase": "waiting"})
    assert told(line) == ("run", 1)

    unreviewed = hello | {"token": request_token(replicas.namespace, audience_of(pod), pod)}
    path = PODS.path(replicas.namespace, pod["metadata"]["name"])
    replicas.namespace.cluster.api.request("DELETE", path, {"gracePeriodSeconds": 0})
    messages = iter(line.receive, None)
    assert next(each["refused"]["reason"] for each in messages if "refused" in each) == "PodGone"
    assert replicas.greet(replica, unreviewed).receive()["refused"]["reason"] == "PodGone"


@either_way
def test_a_line_may_be_as_long_as_the_limit_and_no_longer(replicas, replica):
    name = f"long-{replica}"
    _, hello = replicas.start_job(name)
    padding = MAX_LINE_BYTES - len(json.dumps({"state": CRASHED | {"padding": ""}}))

    line = replicas.greet(replica, hello, CRASHED | {"padding": "x" * padding})
    assert ("wait", 1) in (told(line) for _ in range(2))
    line.send(state=CRASHED | {"padding": "x" * (padding + 1)})

    assert line.receive() == {"refused": {"reason": "Invalid", "message": "a line has at most 262144 bytes"}}


def test_agents_and_progress_reports_share_the_port(replicas):
    _, hello = replicas.start_job("crowded")
    agent = replicas.greet(LEADER, hello)
    assert told(agent) == ("run", 0)
    context = strict_context(replicas.ca)
    context.set_alpn_protocols([AGENT_PROTOCOL])
    for count in range(64):
        replicas.cleanup.callback(Line(replicas.ports[LEADER], context).close)
        if count % 16 == 0:
            agent.send(heartbeat={})

    context.set_alpn_protocols(["h2", "http/1.1"])
    url = f"https://{LOOPBACK}:{replicas.ports[LEADER]}{hello['path']}"
    assert post(url, context, hello["token"], report(5))[0] == 200
    agent.send(state=CRASHED)
    assert told(agent) == ("wait", 1)


def test_what_has_been_relayed_is_not_relayed_again(replicas):
    assert replicas.dial(STANDBY, RELAY_PROTOCOL).receive()["refused"]["reason"] == "NoLeader"


async def test_a_relay_sends_nothing_to_a_server_with_another_certificate(tmp_path):
    ours, theirs, callers = new_certificate("ops"), new_certificate("ops"), []
    (tmp_path / "pair.pem").write_bytes(theirs["tls.crt"] + theirs["tls.key"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pair.pem")
    agent = Mock()

    async with await asyncio.start_server(lambda *ends: callers.append(ends), LOOPBACK, ssl=context) as server:
        route = Route(
            leader_address=lambda: f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}",
            context=lambda: relay_context(ours["ca.crt"].decode()),
            server_name="shunter.ops.svc",
        )
        async with anyio.create_task_group() as tasks:
            relay = Relay(agent, route, Capacity(1), lambda reason: None)
            relay.start(tasks)
            relay.receive(b"a token")

    assert b"CERTIFICATE_VERIFY_FAILED" in agent.send.call_args.args[0]
    assert callers == []


def test_a_standby_that_takes_over_drops_its_relays_and_serves_agents_itself(replicas):
    """It stops the leader, so it comes last."""
    _, hello = replicas.start_job("takeover")
    relayed = replicas.greet(STANDBY, hello)
    assert told(relayed) == ("run", 0)

    assert replicas.operators[LEADER].stop() == 0

    assert relayed.receive()["refused"]["reason"] == "NoLeader"
    wait_for(lambda: total(replicas.operators[STANDBY], "shunter_leader"), "the standby to lead")
    assert told(replicas.greet(STANDBY, hello)) == ("run", 0)
    assert total(replicas.operators[STANDBY], "shunter_agents_connected") == 1
