"""Kueue gives a job's quota away at its success, so the pods that clean-up keeps must not run on for ever."""

import asyncio

import pytest

from shunter.controller.api.well_known import QUEUE_LABEL
from tests.frameworks.lifecycle.scene import running
from tests.frameworks.rendering import SMALL
from tests.support.jobs import role, v1_job


@pytest.mark.parametrize(
    ("kind", "last", "admitted", "live"),
    [
        ("PyTorchJob", "master-0", True, [2, 0]),
        ("MPIJob", "launcher", True, [0, 0]),
        ("TFJob", "chief-0", False, [2, 2]),
    ],
)
async def test_workers_get_a_minute_to_finish_unless_they_only_idle(kind, last, admitted, live):
    job = v1_job(kind, "j", SMALL[kind])
    job["metadata"]["labels"] = {QUEUE_LABEL: "team"}
    if admitted:
        role(job, "Worker")["template"]["metadata"] = {"labels": {"kueue.x-k8s.io/podset": "worker"}}
    async with running(job) as (cluster, _):
        cluster.finish_pod(f"j-{last}")
        seen = []
        for seconds in (55, 10):
            await asyncio.sleep(seconds)
            seen.append(len(cluster.live_pods()))

        assert (cluster.outcome("j"), seen, len(cluster.pods())) == ("Succeeded", live, 3)
