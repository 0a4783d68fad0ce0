"""`status.shunter` as an earlier release wrote it. Never edit a stored file: add one for a new version."""

import json
from pathlib import Path

import pytest

from shunter.controller.api.ledger import dump_ledger, load_ledger
from tests.engine.trainings import PODS
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job

VERSION_1 = json.loads(Path(__file__).with_name("ledger_version_1.json").read_text())


def test_version_1_opens_whole():
    ledger = load_ledger(VERSION_1)
    assert ledger.group("Worker").succeeded == {1, 2}
    assert dump_ledger(ledger) == VERSION_1


async def test_a_job_stored_in_version_1_goes_on_where_it_was(cluster, controller):
    cluster.create(pytorch_job(workers=6, backoff_limit=5) | {"status": {"shunter": VERSION_1}})
    await controller.advance(10)
    assert cluster.pod_names() == [*PODS[:2], "mnist-worker-4", "mnist-worker-5"]
    assert cluster.ledger("mnist")["retries"] == {"job": 5}


@pytest.mark.parametrize("damage", [{"version": 2}, {"attempt": "two"}], ids=["newer", "damaged"])
async def test_a_ledger_that_cannot_be_read_is_reported_and_its_job_left_untouched(cluster, controller, run, damage):
    await run(pytorch_job())
    await controller.stop()
    cluster.patch("jobs", "mnist", {"status": {"shunter": damage}})
    before = cluster.job("mnist"), cluster.pods()
    async with running_controller(cluster) as successor:
        cluster.create(pytorch_job("other"))
        await successor.advance(600)
    assert (cluster.job("mnist"), cluster.pods("mnist")) == before
    assert "status.shunter" in cluster.events("mnist")[-1]["message"]
    assert len(cluster.pods("other")) == 3
