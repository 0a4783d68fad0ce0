"""Nodes for pods that have an agent. The agent's real supervisor talks with the real operator, on virtual time."""

import asyncio
from collections import deque
from contextlib import asynccontextmanager

from shunter.agent.protocol import HEARTBEAT_SECONDS
from shunter.agent.supervisor import Supervisor
from shunter.controller.api.owned_objects import AGENT_ANNOTATION
from shunter.controller.api.values import format_time
from shunter.controller.sync.node_leases import NODE_LEASE_NAMESPACE
from shunter.informers.resources import LEASES, PODS
from tests.support import jobs
from tests.support.fake import pod_status, sequences
from tests.support.fake.agents import AgentConnection
from tests.support.fake.ranks import Gang, Rank, clock
from tests.support.invariants import slot_of

TICK_SECONDS = 0.25
START_SECONDS = 1
_RENEWAL_SECONDS = 10


def rank_of(pod):
    return int(jobs.env(pod).get("RANK") or slot_of(pod)[1])


class AgentNodes:
    """Each pod gets a node a moment after it is created, and by default one of its own."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.operator = lambda: None
        """Gives the running controller that an agent's next connection reaches, if any."""
        self.latency = lambda: 0.001
        self.has_room = True
        self.may_start = lambda pod: True
        self.node_for = lambda pod: None
        self.gangs = {}
        """By their job's name."""
        self.pods = []
        self._pending = {}
        cluster.store.listeners.append(self._observe)

    def gang(self, job, size):
        return self.gangs.setdefault(job, Gang(size))

    def pod(self, job, rank):
        """The latest for this rank."""
        return next(each for each in reversed(self.pods) if (each.job, each.rank.number) == (job, rank))

    def _observe(self, change):
        if change.resource == PODS and change.type == "ADDED":
            self._pending[change.body["metadata"]["uid"]] = change.body, clock() + START_SECONDS

    @asynccontextmanager
    async def running(self):
        task = asyncio.create_task(self._run())
        try:
            yield self
        finally:
            if not task.cancel():
                task.result()

    async def _run(self):
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for body, due_at in list(self._pending.values()):
                if self.has_room and clock() >= due_at and self.may_start(body):
                    self._start(body)
            for gang in self.gangs.values():
                gang.tick()
            for pod in self.pods:
                pod.tick()

    def _start(self, body):
        metadata, node = body["metadata"], self.node_for(body) or f"node-{len(self.pods)}"
        del self._pending[metadata["uid"]]
        current = self.cluster.store.find(PODS, metadata["namespace"], metadata["name"])
        if not (current and current["metadata"]["uid"] == metadata["uid"]):
            return
        if AGENT_ANNOTATION not in metadata.get("annotations", {}):
            self.cluster.start_pod(body, "plain-node")
        else:
            # The cluster's plain kubelet must leave this pod to us.
            self.cluster.kubelet.dead_nodes.add(node)
            self.cluster.start_pod(body, node)
            self.pods.append(AgentPod(self, body, node))


class AgentPod:
    """A pod's agent, with the kubelet and the network of its node."""

    def __init__(self, nodes, body, node):
        self._nodes, self._cluster, self.body, self.node = nodes, nodes.cluster, body, node
        self.job, self.name, self.uid = jobs.owner_name(body), body["metadata"]["name"], body["metadata"]["uid"]
        self.rank = Rank(nodes.gangs[self.job], rank_of(body), lambda: self.current is not None, self._wake)
        self.node_answers = self.agent_reaches_operator = True
        self._container = body["spec"]["containers"][0]
        self._start_container()
        self._connection = self._reported = self._exit_code = self._ending = None
        self._connect_at = self._heartbeat_at = self._renew_at = self._heartbeats = 0
        self._in_transit = deque()

    def _start_container(self):
        flags = self._container["command"]
        self._grace = float(flags[flags.index("--grace-period") + 1])
        self._supervisor = Supervisor(
            self.rank,
            clock,
            attempt=int(flags[flags.index("--attempt") + 1]),
            grace_period=self._grace,
            in_place="--in-place" in flags,
            wait="--wait" in flags,
        )
        self.running, self._kill_at = True, None

    @property
    def current(self):
        found = self._cluster.store.find(PODS, self.body["metadata"]["namespace"], self.name)
        return found if found and found["metadata"]["uid"] == self.uid else None

    # What a test does to it.

    def cut_power(self):
        self.node_answers = self.running = False
        self.rank.end(137, silently=True)

    def cut_network(self):
        self.node_answers, self.rank.cut_off = False, True

    def restore_network(self):
        self.node_answers = True

    def evict_under_pressure(self):
        """The kubelet stops the pod first, and tells the API server afterwards."""
        self._stop(self._grace, sequences.eviction_by_pressure)

    def fail_liveness_probe(self):
        self._stop(self._grace, None)

    def kill_container(self, code=137):
        self.rank.end(code)
        self.running, self._exit_code = False, code

    def drop_connection(self):
        if self._connection:
            self._connection.close()

    # The kubelet.

    def tick(self):
        if self.node_answers:
            self._renew_lease()
            self._sync_pod()
        self._run_agent()

    def _renew_lease(self):
        if clock() >= self._renew_at:
            self._renew_at, store = clock() + _RENEWAL_SECONDS, self._cluster.store
            spec = {"leaseDurationSeconds": 4 * _RENEWAL_SECONDS, "renewTime": format_time(store.now())}
            if lease := store.find(LEASES, NODE_LEASE_NAMESPACE, self.node):
                store.put(LEASES, lease | {"spec": spec})
            else:
                store.create(LEASES, NODE_LEASE_NAMESPACE, {"metadata": {"name": self.node}, "spec": spec})

    def _sync_pod(self):
        if (pod := self.current) is None:
            # The kubelet of a node that was cut off may be slower to come back than its agents.
            if not self.rank.cut_off:
                self._stop(2, None)
        elif "deletionTimestamp" in pod["metadata"]:
            self._stop(pod["metadata"]["deletionGracePeriodSeconds"], sequences.deletion)
        elif "activeDeadlineSeconds" in pod["spec"]:
            self._stop(self._grace, sequences.deadline)
        if self.running and self._kill_at is not None and clock() >= self._kill_at and not self.rank.unkillable:
            self.kill_container()
        if pod and self._exit_code is not None:
            code, self._exit_code = self._exit_code, None
            plain_exit = sequences.container_exit(self._container["name"], code)
            self._cluster.kubelet.report(pod, (writes := self._ending(code) if self._ending else plain_exit)[0])
            self._last_write = writes[1]
            if code and not self._ending and pod["spec"]["restartPolicy"] == "OnFailure":
                self._start_container()
        elif pod and not self.running and not pod_status.has_ended(pod):
            self._cluster.kubelet.report(pod, self._last_write)
        elif pod and not self.running and "deletionTimestamp" in pod["metadata"]:
            self._cluster.delete("pods", self.name, grace=0)

    def _stop(self, grace, ending):
        if self.running and self._kill_at is None:
            self._kill_at, self._ending = clock() + grace, ending
            self._supervisor.terminate()

    # The agent's main loop.

    def _wake(self):
        asyncio.get_running_loop().call_soon(self._run_agent)

    @property
    def _is_online(self):
        return self.node_answers and self.agent_reaches_operator

    def _run_agent(self):
        if not self.running:
            return
        self._supervisor.tick()
        if self._is_online:
            self._report()
        elif self._connection:
            self._connection = None  # Nothing tells the other end.
        if self._supervisor.exit_code is not None and not self.rank.unkillable:
            self.kill_container(self._supervisor.exit_code)
            if self._connection:
                self._later(self._connection.close)

    def _report(self):
        supervisor = self._supervisor
        if not (self._connection and self._connection.open):
            if clock() < self._connect_at or not (controller := self._nodes.operator()):
                return
            self._connect_at, self._reported, self._latency = clock() + 1, None, self._nodes.latency()
            self._connection = AgentConnection(controller, lambda message: self._later(self._receive, message))
            self._in_transit = deque()
            self._later(self._connection.hello, self.body)
        if self._heartbeats != self._connection.heartbeats:
            self._heartbeats = self._connection.heartbeats
            supervisor.receive({})
        if self._reported != supervisor.revision:
            self._reported, self._heartbeat_at = supervisor.revision, 0
            self._send(state=supervisor.state())
        if clock() >= self._heartbeat_at:
            self._heartbeat_at = clock() + HEARTBEAT_SECONDS
            matched = supervisor.directive.progress_pattern and supervisor.phase in ("running", "exited")
            progress = {"progress": self.rank.progress} if matched and self.rank.progress else {}
            self._send(heartbeat=supervisor.heartbeat() | progress)

    def _send(self, **message):
        connection = self._connection
        self._later(lambda: connection.send(**message))

    def _receive(self, message):
        if self.running and self._is_online:
            self._supervisor.receive(message)
            self._run_agent()

    def _later(self, action, *arguments):
        """Timers that are due together fire in any order, so each takes the oldest message rather than its own."""
        queue = self._in_transit
        queue.append(lambda: action(*arguments))
        asyncio.get_running_loop().call_later(self._latency, lambda: queue.popleft()())
