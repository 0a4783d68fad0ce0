"""The whole operator, and the agent's real supervisor in every pod, on virtual time."""

import pytest

from tests.engine.agents.runs import Run


@pytest.fixture(params=["PyTorchJob", "TrainJob"])
def kind(request):
    return request.param


@pytest.fixture
async def run(cluster, kind):
    """Whatever a test is about, it also fails if two attempts ever run at once."""
    run = Run(cluster, kind)
    async with run.nodes.running():
        await run.start_operator()
        try:
            yield run
        finally:
            await run.stop_operator()
    assert [overlap for gang in run.nodes.gangs.values() for overlap in gang.overlaps] == []
