"""The real operator, running against a fake cluster on virtual time."""

import asyncio
from contextlib import asynccontextmanager

import anyio

from shunter.controller.api.options import Options
from shunter.controller.operator import Operator, OperatorConfig
from shunter.informers.resources import LEASES

QUIET_SECONDS = 1.5
"""Longer than the operator holds anything back in order to merge it."""
PATIENCE_SECONDS = 120


class RunningController:
    def __init__(self, cluster, operator, transport):
        self.cluster, self.operator, self.transport = cluster, operator, transport

    def _last_call(self):
        calls = reversed(self.cluster.server.calls)
        return next((call for call in calls if call.resource not in (None, LEASES) and call.verb != "watch"), None)

    async def settle(self):
        """Return once the operator has been quiet for a moment. This takes a few virtual seconds."""
        for _ in range(int(PATIENCE_SECONDS / QUIET_SECONDS)):
            before = self._last_call(), self.cluster.store.version
            await asyncio.sleep(QUIET_SECONDS)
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


@asynccontextmanager
async def running_controller(cluster, options=None, *, client="operator", wait_ready=True, **config):
    """`config` holds further fields of OperatorConfig. Leaving the block stops the operator wherever it is."""
    transport = cluster.transport(client)
    operator = Operator(OperatorConfig(options=options or Options(), **config), transport, now=cluster.now)
    failure = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(operator.run)
        try:
            if wait_ready:
                with anyio.fail_after(PATIENCE_SECONDS):
                    await operator.wait_ready()
            yield RunningController(cluster, operator, transport)
        except Exception as error:
            # Raised outside the task group, which would wrap a failed assertion in an ExceptionGroup.
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure
