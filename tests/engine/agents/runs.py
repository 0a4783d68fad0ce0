"""A training whose pods start, run and stop by themselves."""

import asyncio
from contextlib import AsyncExitStack

from shunter.controller.kinds.registry import KINDS
from tests.engine.trainings import Training
from tests.support import jobs
from tests.support.fake.agent_nodes import AgentNodes, rank_of
from tests.support.fake.agents import ENDPOINT
from tests.support.fake.controller import running_controller
from tests.support.fake.ranks import clock
from tests.support.invariants import slot_of

PATTERN = r"step (?P<step>\d+)"


def manifests(kind, name, size, settings, *, deadline=None):
    """The job comes last. It restarts in place, five times, unless `settings` say otherwise."""
    settings = {"restart_scope": "in-place", "max_restarts": 5} | settings
    settings = {key.replace("_", "-"): value for key, value in settings.items() if value is not None}
    if kind == "TrainJob":
        job = jobs.train_job(name, nodes=size, runtime=name, settings=settings, active_deadline_seconds=deadline)
        return [jobs.training_runtime(name), job]
    policy = {"restart_policy": "OnFailure", "active_deadline_seconds": deadline, "clean_pod_policy": "Running"}
    job = jobs.pytorch_job(name, workers=size - 1, settings=settings, **policy)
    for spec in jobs.pod_specs(job):
        spec["containers"][0]["command"] = ["python", "train.py"]
    return [job]


def with_role(name, awaited_until):
    """Give a runtime a role without an agent, on which the trainers depend."""

    def edit(runtime):
        roles = runtime["spec"]["template"]["spec"]["replicatedJobs"]
        pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": name, "image": jobs.IMAGE}]}}
        roles[0]["dependsOn"] = [{"name": name, "status": awaited_until}]
        roles.insert(0, {"name": name, "template": {"spec": {"template": pod}}})

    return edit


def suspension(kind, suspend):
    return {"spec": {"suspend": suspend} if kind == "TrainJob" else {"runPolicy": {"suspend": suspend}}}


class Run(Training):
    size = 3

    def __init__(self, cluster, kind):
        super().__init__(cluster)
        self.kind, self.controller, self._operator = kind, None, AsyncExitStack()
        self.nodes = AgentNodes(cluster)
        self.nodes.operator = lambda: self.controller
        self.gang = self.nodes.gang(self.name, self.size)

    async def start_operator(self):
        operator = running_controller(self.cluster, kinds=[KINDS[self.kind]], status_endpoint=ENDPOINT)
        self.controller = await self._operator.enter_async_context(operator)

    async def stop_operator(self):
        self.controller = None
        await self._operator.aclose()

    def submit(self, *, deadline=None, edit=lambda body: None, **settings):
        """`edit` gets the object that holds the pods' templates."""
        bodies = manifests(self.kind, self.name, self.size, settings, deadline=deadline)
        edit(bodies[0])
        for body in bodies:
            self.cluster.create(body)

    def pod_of_role(self, role):
        return next(pod for pod in self.cluster.pods(self.name) if slot_of(pod)[0] == f"{role}-0")

    async def start(self, **settings):
        self.submit(**settings)
        await self.trains(attempt=0)

    async def until(self, condition, *, within=60):
        """Return how many seconds it took."""
        began = clock()
        while not condition():
            assert clock() - began < within, f"not within {within} s; the ledger is {self.ledger}"
            await asyncio.sleep(0.05)
        return clock() - began

    async def trains(self, attempt, *, within=60):
        """Wait until this attempt has made a few steps."""
        gang = self.gang
        await self.until(lambda: gang.training and gang.members[0].attempt == attempt, within=within)
        first = gang.step
        await self.until(lambda: gang.step >= first + 3)
        assert (self.ledger.get("attempt", 0), self.ledger["phase"]) == (attempt, "Running")

    def agent(self, rank):
        return self.nodes.pod(self.name, rank)

    def suspend(self, suspend):
        self.cluster.patch("jobs", self.name, suspension(self.kind, suspend))

    def rank_of(self, pod):
        return rank_of(pod)

    @property
    def uids_by_rank(self):
        return [self.agent(rank).uid for rank in range(self.size)]

    def replaced_since(self, uids):
        return [rank for rank, uid in enumerate(uids) if uid != self.agent(rank).uid]

    def events(self, reason):
        return [event["message"] for event in self.cluster.events(self.name, reason)]
