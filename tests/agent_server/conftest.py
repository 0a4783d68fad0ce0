"""The real operator against the fake API server, on virtual time, with scripted agents and no socket."""

import pytest

from shunter.controller.kinds.registry import KINDS
from tests.agent_server.scripted import Stage
from tests.engine.conftest import cluster  # noqa: F401
from tests.support.fake.agents import ENDPOINT
from tests.support.fake.controller import running_controller
from tests.support.virtual_time import pytest_asyncio_loop_factories  # noqa: F401


@pytest.fixture
async def stage(cluster):  # noqa: F811
    async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]], status_endpoint=ENDPOINT) as controller:
        stage = Stage(controller)
        yield stage
        stage.close()
