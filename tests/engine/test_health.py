"""What the probes say."""

import anyio
import pytest

from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.syncer import Syncer
from shunter.informers.reflector import Reflector
from tests.support.fake import faults
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job


async def hang(*_):
    await anyio.sleep_forever()


async def test_it_is_ready_only_once_the_caches_are_full(cluster):
    async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]], wait_ready=False) as controller:
        with cluster.failing(faults.SERVER_ERROR, "list", "pods"):
            await controller.advance(20)
            assert controller.operator.health.readiness_problems() == ["caches: not filled yet"]
        await controller.wait_ready()
        assert controller.operator.health.readiness_problems() == []


@pytest.mark.parametrize("fault", [faults.LOST_REQUEST, faults.SERVER_ERROR], ids=["refusing", "500"])
async def test_it_stays_healthy_while_the_api_server_is_away(cluster, controller, fault):
    with cluster.outage(fault):
        cluster.create(pytorch_job())
        for _ in range(12):
            await controller.advance(60)
            assert controller.operator.health.liveness_problems() == []


async def test_a_stuck_worker_makes_it_unhealthy(cluster, controller, monkeypatch):
    monkeypatch.setattr(Syncer, "sync_job", hang)
    cluster.create(pytorch_job())
    await controller.advance(310)
    [problem] = controller.operator.health.liveness_problems()
    assert problem.startswith("workers: ")


async def test_a_stuck_watch_makes_it_unhealthy(cluster, controller, monkeypatch):
    monkeypatch.setattr(Reflector, "_watch", hang)
    cluster.cut_watches("pods")
    await controller.advance(610)
    [problem] = controller.operator.health.liveness_problems()
    assert problem.startswith("watches: ")
    assert "pods" in problem
