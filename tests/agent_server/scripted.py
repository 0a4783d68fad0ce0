"""Agents that send heartbeats, and otherwise only what a test tells them to."""

import asyncio

from shunter.informers.objects import Document
from tests.settings.described import with_command
from tests.support.fake.agents import AgentConnection
from tests.support.jobs import pytorch_job

MOMENT = 0.2
RUNNING = {"attempt": 0, "phase": "running", "startedSecondsAgo": 0}
CRASHED = RUNNING | {"phase": "exited", "exit": {"code": 1, "secondsAgo": 0}, "log": "ValueError: bad batch\n"}
SYNCS = "shunter_sync_duration_seconds_count"


def agent_job(name="mnist", pods=3, settings=None, **fields):
    settings = {"restart-scope": "in-place", "max-restarts": 5} | (settings or {})
    return with_command(pytorch_job(name, workers=pods - 1, settings=settings, **fields))


class ScriptedAgent(AgentConnection):
    def __init__(self, controller, pod, **options):
        super().__init__(controller, **options)
        self.pod, self.name, self.uid = pod, pod["metadata"]["name"], pod["metadata"]["uid"]
        self.beating = asyncio.create_task(self._beat())

    async def _beat(self):
        while self.open:
            await asyncio.sleep(2)
            self.send(heartbeat={"quietSeconds": 0})

    def prints(self, step, **figures):
        self.send(heartbeat={"quietSeconds": 0, "progress": {"step": step, **figures}})

    @property
    def told(self):
        return [(directive["action"], directive["attempt"]) for directive in self.directives]

    @property
    def reason(self):
        return self.refusal and self.refusal["reason"]


class Stage:
    def __init__(self, controller):
        self.controller, self.cluster = controller, controller.cluster
        self._agents = []

    async def start(self, name="mnist", **shape):
        """Return the job's pods, once they run."""
        self.cluster.create(agent_job(name, **shape))
        await self.controller.settle()
        self.cluster.start_pods(name)
        await self.controller.settle()
        return self.cluster.pods(name)

    def dial(self, pod, **options):
        self._agents.append(ScriptedAgent(self.controller, pod, **options))
        return self._agents[-1]

    def greet(self, pod, state=RUNNING, *, relayed=False, **hello):
        agent = self.dial(pod, relayed=relayed)
        agent.hello(pod, **hello)
        agent.send(state=state)
        return agent

    async def connect(self, pod, state=RUNNING, **options):
        agent = self.greet(pod, state, **options)
        await asyncio.sleep(MOMENT)
        return agent

    async def train(self, name="mnist", **shape):
        """Return the job's agents, once they are all heard."""
        agents = [self.greet(pod) for pod in await self.start(name, **shape)]
        await self.controller.settle()
        self.cluster.forget_requests()
        return agents

    def heard(self, name="mnist"):
        return self.controller.operator.agents.agents_of(Document.of(self.cluster.job(name)))

    def writes(self):
        return [call for call in self.cluster.requests() if call.verb not in ("get", "list", "watch")]

    def close(self):
        for agent in self._agents:
            agent.beating.cancel()
