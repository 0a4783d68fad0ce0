"""The real operator, running against a fake cluster on virtual time."""

import asyncio
from collections import defaultdict, deque
from contextlib import asynccontextmanager, contextmanager

import anyio
from structlog.testing import capture_logs

from shunter.controller.api.options import Options
from shunter.controller.operator import Operator, OperatorConfig
from shunter.informers.resources import LEASES
from tests.support.fake.faults import Fault

QUIET_SECONDS = 1.5
"""Longer than the operator holds anything back in order to merge it."""
PATIENCE_SECONDS = 120


class RunningController:
    def __init__(self, cluster, operator, transport):
        self.cluster, self.operator, self.transport = cluster, operator, transport
        self._scope = anyio.CancelScope()
        # A task of its own rather than a task group, which a fixture could not hold across its yield.
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        with self._scope:
            await self.operator.run()

    async def stop(self):
        """Stop it wherever it is, and raise what it has died of, if anything."""
        self._scope.cancel()
        await self.task

    async def wait_ready(self):
        ready = asyncio.create_task(self.operator.wait_ready())
        await asyncio.wait([ready, self.task], timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        assert not ready.cancel(), "the operator did not get ready"

    def _last_call(self):
        calls = reversed(self.cluster.server.calls)
        return next((call for call in calls if call.resource not in (None, LEASES) and call.verb != "watch"), None)

    async def settle(self):
        """Return once the operator has been quiet for a moment. This takes a few virtual seconds."""
        for _ in range(int(PATIENCE_SECONDS / QUIET_SECONDS)):
            before = self._last_call(), self.cluster.store.version
            await asyncio.sleep(QUIET_SECONDS)
            assert not self.task.done(), f"the operator has stopped: {self.task.exception()!r}"
            changes = self.cluster.store.history[::-1][: self.cluster.store.version - before[1]]
            changed = any(change.resource != LEASES for change in changes)
            if self._last_call() is before[0] and not changed and self.operator.idle:
                return
        raise AssertionError(f"the operator does not come to rest: {self.cluster.server.calls[-10:]}")

    async def advance(self, seconds):
        """Let exactly this much time pass."""
        await asyncio.sleep(seconds)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = (sample for family in self.operator.metrics.registry.collect() for sample in family.samples)
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def no_crashes():
    """A worker survives any exception, so a bug would otherwise show only in the log. Prints the end of that log."""
    with capture_logs() as records:
        try:
            yield records
        finally:
            print(*records[-40:], sep="\n")
    for record in records:
        if isinstance(record.get("exc_info"), BaseException):
            raise record["exc_info"]


@contextmanager
def no_busy_loops(cluster):
    """Fail if a client repeats one request fifty times in a second. It is then slowed, so that the test can end."""
    recent, loops = defaultdict(lambda: deque(maxlen=50)), {}

    def brake(call):
        key = call.client, call.verb, call.resource, call.name, call.subresource
        times = recent[key]
        times.append(call.at)
        if call.name and len(times) == times.maxlen and call.at - times[0] < 1:
            loops.setdefault(key, call)
        return Fault(delay=5) if key in loops else None

    cluster.server.fault_sources.insert(0, brake)
    yield
    assert not loops, f"the operator spins on {list(loops.values())}"


@asynccontextmanager
async def running_controller(
    cluster, options=None, *, client="operator", wait_ready=True, status_endpoint=None, **config
):
    """`config` holds further fields of OperatorConfig. Leaving the block stops the operator wherever it is."""
    transport = cluster.transport(client)
    config = OperatorConfig(options=options or Options(), **config)
    operator = Operator(config, transport, now=cluster.now, status_endpoint=status_endpoint)
    controller = RunningController(cluster, operator, transport)
    try:
        if wait_ready:
            await controller.wait_ready()
        yield controller
    finally:
        await controller.stop()
