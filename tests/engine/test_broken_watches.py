"""Watches that fall silent or lose their place."""

from contextlib import nullcontext

import pytest

from shunter.controller.sync.caches import MIN_RELIST_PAUSE_SECONDS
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


async def test_on_a_quiet_cluster_every_watch_ends_as_routine(cluster, controller, run):
    await run(pytorch_job())
    await controller.advance(600)
    restarts = controller.metric("shunter_watch_restarts_total")
    assert 0 < restarts == controller.metric("shunter_watch_restarts_total", reason="closed")
    assert cluster.count_requests("list", "pods") == 0


@pytest.mark.parametrize("lists_fail", [False, True])
async def test_however_many_jobs_wait_for_a_lagging_watch_few_lists_are_made(cluster, controller, lists_fail):
    await controller.settle()
    cluster.forget_requests()
    jobs, seconds_apart, informers = 40, 3, 2
    with cluster.hold_watch_events("pods"):
        with cluster.failing(faults.SERVER_ERROR, "list", "pods") if lists_fail else nullcontext():
            for number in range(jobs):
                cluster.create(pytorch_job(f"job-{number}"))
                await controller.advance(seconds_apart)
        most = 12 if lists_fail else jobs * seconds_apart / MIN_RELIST_PAUSE_SECONDS
        assert 0 < cluster.count_requests("list", "pods") <= informers * most
        await controller.advance(600 if lists_fail else 2 * MIN_RELIST_PAUSE_SECONDS + 5)
        assert all(cluster.status(f"job-{number}") for number in range(jobs))
