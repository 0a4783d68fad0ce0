"""One seeded run of jobs with agents, on the fake API server. The agents' real supervisor runs in every pod.

Beside the operator's mishaps, the agents' connections are cut and delayed, and pods that have no say send false news.
"""

import asyncio
import io
import random
from collections import Counter
from contextlib import redirect_stdout

import anyio

from tests.chaos.fake_world import FakeWorld
from tests.chaos.storm import MISHAPS, Result, strike, what_stays
from tests.engine.agents.runs import PATTERN, manifests, suspension
from tests.support import jobs
from tests.support.fake.agent_nodes import AgentNodes
from tests.support.fake.agents import ENDPOINT, AgentConnection, audience_of
from tests.support.fake.controller import no_busy_loops, no_crashes
from tests.support.invariants import Invariant, Invariants, ledger_of, stored_slots
from tests.support.virtual_time import run_virtual

STEPS = ("crash", "crash", "kill_agent", "hang", "evict", "pressure", "delete", "cut_power", "cut_network", "suspend")
AGENT_MISHAPS = (*MISHAPS, "cut_connections", "forge_messages", "forge_messages")


class AgentWorld(FakeWorld):
    def __init__(self, seed, patience):
        super().__init__(seed, patience, status_endpoint=ENDPOINT)
        chance = random.Random(f"network {seed}")
        self.nodes = AgentNodes(self.cluster)
        self.nodes.operator = lambda: chance.choice([None, *self.operators, *self.leaders])
        self.nodes.latency = lambda: chance.choice([0.001, 0.001, 0.05, 0.5])

    @property
    def leaders(self):
        return [each for each in self.operators if each.operator.leading]

    async def cut_connections(self, chance):
        for pod in self.nodes.pods:
            if chance.random() < 0.5:
                pod.drop_connection()

    async def forge_messages(self, chance):
        """Pods that are gone, and pods of other jobs, claim that their command has ended or is at the barrier."""
        for pod in chance.sample(self.nodes.pods, min(len(self.nodes.pods), 6)) if self.leaders else ():
            victim = chance.choice(self.nodes.pods)
            if pod.current and pod.job == victim.job:
                continue
            attempt = self.cluster.ledger(victim.job).get("attempt", 0) + chance.choice([0, 0, 1])
            exited = {"phase": "exited", "exit": {"code": chance.choice([0, 1]), "secondsAgo": 0}}
            connection = AgentConnection(self.leaders[0])
            connection.hello(pod.body, audience=audience_of(victim.body))
            connection.send(state={"attempt": attempt} | chance.choice([exited, {"phase": "waiting"}]))


class Owner:
    """Runs one job through its steps, and keeps its own account of what they should have cost."""

    def __init__(self, world, name, chance, steps=None):
        self._cluster, self._nodes, self.name, self._chance = world.cluster, world.nodes, name, chance
        self._kind, self._size = chance.choice(["PyTorchJob", "TrainJob"]), chance.randint(2, 4)
        self._settings = {
            "restart_scope": chance.choice(["in-place", "in-place", "in-place", "job"]),
            "silence_timeout": "30s",
            "node_timeout": "60s",
            "max_restarts": 20,
            "checkpoint_signal": chance.choice([None, "SIGUSR1"]),
            "progress_pattern": chance.choice([None, PATTERN]),
        }
        self._steps = steps or chance.choices(STEPS, k=chance.randint(1, 4))
        self.gang = gang = self._nodes.gang(name, self._size)
        gang.obeys_sigterm, gang.peers_fall, gang.catches_signal = (chance.random() < 0.7 for _ in range(3))
        gang.save_seconds = chance.choice([1, 10, 100])
        self.uid, self.outcome, self._retries, self._disruptions = None, "to get through its script", 0, 0

    def __str__(self):
        return f"{self._kind} {self.name} of {self._size} pods, with {self._settings}, takes {self._steps}"

    @property
    def spent(self):
        return self._retries, self._disruptions, self._retries + self._disruptions

    async def play(self):
        await asyncio.sleep(self._chance.uniform(0, 20))
        for body in manifests(self._kind, self.name, self._size, self._settings):
            self.uid = self._cluster.create(body)["metadata"]["uid"]
        for step in self._steps:
            await self._until(self._is_training)
            await asyncio.sleep(self._chance.choice([0, 1, 5, 20]))
            await getattr(self, f"_{step}")(self._nodes.pod(self.name, self._chance.randrange(self._size)))
        await self._until(self._is_training)
        self.gang.total_steps = self.gang.step + 1
        await self._until(lambda: jobs.outcome(self._job) and not self._cluster.live_pods(self.name))
        self.outcome = "Succeeded"

    @property
    def _job(self):
        return self._cluster.job(self.name)

    def _is_training(self):
        if not (self.gang.training and self.gang.members[0].attempt >= self.spent[2]):
            return False
        job = self._job
        # A pod that is deleted before the status knows of it is replaced at no cost.
        return len(stored_slots(job, "launched")) == self._size and ledger_of(job).get("phase") == "Running"

    async def _until(self, condition):
        while not condition():  # noqa: ASYNC110 (the fake ranks announce nothing)
            await asyncio.sleep(0.5)

    async def _crash(self, pod):
        self._retries += 1
        pod.rank.end(137)

    async def _kill_agent(self, pod):
        self._retries += 1
        pod.kill_container()

    async def _hang(self, pod):
        self._retries += 1
        pod.rank.deadlocked = True

    async def _evict(self, pod):
        self._disruptions += 1
        self._cluster.evict_pod(pod.body)

    async def _pressure(self, pod):
        self._disruptions += 1
        pod.evict_under_pressure()

    async def _delete(self, pod):
        self._disruptions += 1
        self._cluster.delete("pods", pod.name, grace=0)

    async def _cut_power(self, pod):
        self._disruptions += 1
        pod.cut_power()

    async def _cut_network(self, pod):
        self._disruptions += 1
        pod.cut_network()
        await self._until(lambda: pod.current is None)
        await asyncio.sleep(self._chance.choice([0, 30]))
        pod.restore_network()
        await self._until(lambda: not pod.rank.alive)

    async def _suspend(self, pod):
        self._cluster.patch("jobs", self.name, suspension(self._kind, True))
        await self._until(lambda: ledger_of(self._job).get("phase") == "Suspended")
        await asyncio.sleep(self._chance.choice([0, 40]))
        self._cluster.patch("jobs", self.name, suspension(self._kind, False))
        await self._until(lambda: pod.current is None)


async def _storm(seed, steps, seconds, fault_rate, mishaps, patience):
    world, invariants = AgentWorld(seed, patience), Invariants()
    cluster = world.cluster
    cluster.store.listeners.append(lambda change: invariants.observe(change.type, change.resource, change.body))
    owners = [Owner(world, f"job-{number}", random.Random(f"job {seed} {number}"), steps) for number in range(3)]
    with no_crashes(), no_busy_loops(cluster):
        async with world.nodes.running(), anyio.create_task_group() as operators:
            for _ in range(2):
                operators.start_soon(world.keep_an_operator_running)
            async with anyio.create_task_group() as playing:
                for owner in owners:
                    playing.start_soon(owner.play)
                world.request_faults.rate = fault_rate
                struck = await strike(world, random.Random(f"storm {seed}"), seconds, mishaps)
                playing.cancel_scope.deadline = anyio.current_time() + world.patience
            world.request_faults.rate = 0
            story = {each.name: [str(each), str(cluster.ledger(each.name).get("incidents"))] for each in owners}
            for owner in owners:
                invariants.check_end(owner.uid, owner.outcome, owner.spent)
                invariants.require(not owner.gang.overlaps, Invariant.NO_OVERLAP, f"{owner.name} {owner.gang.overlaps}")
                cluster.delete("jobs", owner.name)
            remembered = await what_stays(world, lambda: world.remembered({owner.uid for owner in owners}))
            invariants.require(not remembered, Invariant.NO_MEMORY_LEAK, ", ".join(remembered))
            operators.cancel_scope.cancel()
    told = [line for name, lines in story.items() if name in str(invariants.violations) for line in lines]
    outcomes = Counter(owner.outcome for owner in owners)
    return Result(invariants.violations, struck + world.request_faults.struck, outcomes, len(world.nodes.pods), told)


def agent_storm(seed, steps=None, *, seconds=150, fault_rate=None, mishaps=AGENT_MISHAPS, patience=900):
    # The operator's own jitter.
    random.seed(seed)
    rate = (0.02, 0.1, 0.2)[seed % 3] if fault_rate is None else fault_rate
    return run_virtual(_storm(seed, steps, seconds, rate, mishaps, patience))


def quiet_agent_storm(seed):
    with redirect_stdout(io.StringIO()):
        return agent_storm(seed)
