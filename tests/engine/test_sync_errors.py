"""An error that keeps coming back reaches the job's Events, since its owner cannot read the operator's log."""

import pytest
from structlog.testing import capture_logs

from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync import syncer
from tests.engine.trainings import WORKER_0
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job


def reports(cluster):
    return [
        (each["involvedObject"]["name"], each["type"], each["message"]) for each in cluster.events(reason="SyncFailed")
    ]


async def test_a_bug_that_one_job_keeps_hitting_is_reported_on_that_job_alone(monkeypatch):
    plan_job = syncer.plan_job

    def buggy(snapshot):
        return 1 / 0 if snapshot.job.ref.name == "unlucky" else plan_job(snapshot)

    monkeypatch.setattr(syncer, "plan_job", buggy)
    cluster = FakeCluster()
    for name in ("unlucky", "mnist"):
        cluster.create(pytorch_job(name))
    with capture_logs():
        async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]]) as controller:
            await controller.advance(1800)
    [(job, type_, message)] = reports(cluster)
    assert (job, type_, message.endswith("ZeroDivisionError: division by zero")) == ("unlucky", "Warning", True)
    assert len(cluster.pods("mnist")) == 3
    assert cluster.count_requests("write", "events") < 50


@pytest.mark.parametrize(
    ("fault", "verb", "resource", "seconds"),
    [
        (faults.FORBIDDEN, "update", "jobs/status", 30),
        (faults.Fault(lands=False, status=409), "update", "jobs/status", 150),
        (faults.FORBIDDEN, "get", "pods", 30),
    ],
    ids=["a refused status write", "endless conflicts", "a refused read"],
)
async def test_a_request_that_keeps_failing_is_reported(cluster, controller, run, fault, verb, resource, seconds):
    await run(pytorch_job())
    await controller.stop()
    cluster.delete("pods", WORKER_0, grace=0)
    with cluster.failing(fault, verb, resource):
        async with running_controller(cluster) as successor:
            await successor.advance(5)
            assert reports(cluster) == []
            await successor.advance(seconds)
    assert [job for job, _, _ in reports(cluster)] == ["mnist"]


async def test_errors_with_successes_between_them_are_not_reported(cluster, controller, training):
    await training.start(controller, retries=9)
    for _ in range(3):
        cluster.inject(faults.FORBIDDEN, "update", "jobs/status", times=3)
        training.crash(1)
        await controller.advance(30)
        await training.start_pods(controller)
    assert (training.retries, reports(cluster)) == (3, [])
