"""Watches that fall silent or lose their place."""

from contextlib import nullcontext

import pytest

from tests.support.fake import faults
from tests.support.jobs import pytorch_job


@pytest.mark.parametrize("mishap", ["compacted", "stalled"])
async def test_what_a_broken_watch_missed_is_caught_up(cluster, controller, run, mishap):
    await run(pytorch_job(clean_pod_policy="All"))
    cluster.stall_watches()
    cluster.finish_pods()
    if mishap == "compacted":
        cluster.compact()
    await controller.advance(120)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == ("Succeeded", [])


@pytest.mark.parametrize("status_is_lost", [False, True])
async def test_suspension_retires_pods_that_a_stalled_watch_has_never_shown(
    cluster, controller, training, status_is_lost
):
    await controller.settle()
    cluster.stall_watches("pods")
    with cluster.failing(faults.LOST_REQUEST, "write", "jobs/status") if status_is_lost else nullcontext():
        await training.start(controller)
    before = training.uids
    training.suspend(True)
    await controller.advance(40)
    training.suspend(False)
    await controller.advance(120)
    assert (len(training.uids), training.uids & before) == (3, set())


async def test_a_restart_waits_for_old_pods_that_a_stalled_watch_has_never_shown(cluster, controller, training):
    await controller.settle()
    cluster.stall_watches("pods")
    await training.start(controller, restart_scope="job")
    before = training.uids
    await controller.advance(35)
    cluster.delete("pods", training.pod_name(0), grace=0)
    await controller.advance(120)
    assert (len(training.uids), training.uids & before, training.disruptions) == (3, set(), 1)
