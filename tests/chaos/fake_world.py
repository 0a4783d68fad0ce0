"""A storm on the fake API server: two operators under leader election, on virtual time."""

import asyncio
import io
import itertools
import random
from contextlib import redirect_stdout, suppress

import anyio

from shunter.controller.operator import LeaderElection
from shunter.controller.progress.estimates import TimeLeft
from shunter.controller.sync.leader import LeadershipLostError, LeaseTimings
from shunter.controller.sync.tracker import JobKey
from shunter.informers.client import ApiClient
from shunter.metrics.collectors import Metrics
from tests.chaos.scripts import NODE
from tests.chaos.storm import RequestFaults, draw_scripts, run_storm
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import no_busy_loops, no_crashes, running_controller
from tests.support.fake.memory import held_by
from tests.support.virtual_time import run_virtual

_EXPIRE_LATER = (Metrics, TimeLeft)
_TIMINGS = LeaseTimings(retry=4)
_SILENCE = faults.Fault(delay=1000, lands=False)


class FakeWorld:
    namespace = "default"
    pace = 2

    def __init__(self, seed, patience, **operator_config):
        self.patience, self._operator_config = patience, operator_config
        self.cluster = cluster = FakeCluster()
        self.client = ApiClient(cluster.transport("test"))
        self.now = cluster.now
        self.request_faults = RequestFaults(seed)
        self._operators = {}
        self._outages = {}
        """A fault for every request of one client, or under None of all operators."""
        self._serials = itertools.count()
        # The storm brings a kubelet of its own.
        cluster.kubelet.dead_nodes.add(NODE)
        cluster.server.fault_sources.append(self._spoil)

    def _spoil(self, call):
        if call.client == "test":
            return None
        return self._outages.get(call.client) or self._outages.get(None) or self.request_faults.draw()

    async def keep_an_operator_running(self):
        while True:
            name = f"operator-{next(self._serials)}"
            election = LeaderElection("default", "shunter", _TIMINGS, identity=name)
            try:
                async with running_controller(
                    self.cluster, client=name, wait_ready=False, leader_election=election, **self._operator_config
                ) as it:
                    self._operators[name] = it
                    await asyncio.wait([it.task])
            except* LeadershipLostError:
                pass
            del self._operators[name]
            await asyncio.sleep(1)

    @property
    def operators(self):
        return list(self._operators.values())

    def _leader(self):
        return max(self._operators, key=lambda name: self._operators[name].operator.leading, default=None)

    def _watches(self, chance, client=None):
        watches = [watch for watch in self.cluster.server.watches if watch.client != "test"]
        if client:
            return [watch for watch in watches if watch.client == client]
        return chance.sample(watches, len(watches) // chance.choice([1, 2]))

    async def kill_operator(self, chance):
        if controller := self._operators.get(self._leader()):
            # Like a killed process, it neither releases the Lease nor sends its last events.
            controller.transport.reachable = False
            with suppress(ExceptionGroup):  # Its supervisor gets the same error.
                await controller.stop()

    async def pause_leader(self, chance):
        """One event loop cannot stop a part of itself, so the leader is cut off from the world instead."""
        if leader := self._leader():
            self._outages[leader] = _SILENCE
            for watch in self._watches(chance, leader):
                watch.stalled = True
            await asyncio.sleep(chance.uniform(2, 25))
            del self._outages[leader]

    async def restart_api_server(self, chance):
        self._outages[None] = faults.LOST_REQUEST
        for name in self._operators:
            for watch in self._watches(chance, name):
                watch.cut()
        await asyncio.sleep(chance.uniform(1, 15))
        self.cluster.compact()
        del self._outages[None]

    async def compact_etcd(self, chance):
        self.cluster.compact()

    async def cut_watches(self, chance):
        for watch in self._watches(chance):
            watch.cut()

    async def stall_watches(self, chance):
        for watch in self._watches(chance):
            watch.stalled = True

    async def remembered(self, job_uids):
        """Search everything that the operators refer to for a trace of these jobs."""
        found = set()
        for value in held_by(*(each.operator for each in self._operators.values()), passing_over=_EXPIRE_LATER):
            if isinstance(value, str):
                found.update({value} & job_uids)
            elif isinstance(value, JobKey) and not self.cluster.find("jobs", value.name):
                found.add(str(value))
        return sorted(found)


def fake_storm(seed, scripts=None, *, patience=400, **settings):
    async def storm():
        world = FakeWorld(seed, patience)
        with no_crashes(), no_busy_loops(world.cluster):
            async with anyio.create_task_group() as operators:
                for _ in range(2):
                    operators.start_soon(world.keep_an_operator_running)
                result = await run_storm(world, seed, scripts or draw_scripts(seed, 6), **settings)
                operators.cancel_scope.cancel()
        return result

    settings = {"seconds": 60, "fault_rate": (0.02, 0.1, 0.2)[seed % 3]} | settings
    # The operator's own jitter.
    random.seed(seed)
    return run_virtual(storm())


def quiet_fake_storm(seed):
    with redirect_stdout(io.StringIO()):
        return fake_storm(seed)
