"""Every job is synced now and then, and that costs no write."""

import pytest

from shunter.controller.sync.handlers import RESYNC_SECONDS
from tests.engine.trainings import MASTER
from tests.support import jobs
from tests.support.fake.catalog import JOB_SETS
from tests.support.fake.controller import running_controller

ROLES = {"JAXJob": {"Worker": 2}, "MPIJob": {"Launcher": 1, "Worker": 1}}


async def test_a_resync_of_jobs_in_every_state_writes_nothing(cluster):
    cluster.install(JOB_SETS)
    cluster.create(jobs.training_runtime())
    states = ("waiting", "running", "succeeded", "failed", "suspended")
    for state in states:
        suspend = state == "suspended"
        cluster.create(jobs.train_job(f"trainjob-{state}", suspend=suspend))
        for kind in jobs.V1_KINDS:
            roles = ROLES.get(kind, {"Master": 1, "Worker": 1})
            cluster.create(jobs.v1_job(kind, f"{kind.lower()}-{state}", roles, restart_policy="Never", suspend=suspend))
    cluster.create(jobs.pytorch_job("damaged") | {"status": {"shunter": {"version": 99}}})
    cluster.create(jobs.train_job("no-runtime", runtime="missing"))
    foreign = cluster.create(jobs.train_job("foreign"))["metadata"]
    owner = {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "name": "foreign",
        "uid": foreign["uid"],
    }
    metadata = {"name": "foreign", "ownerReferences": [owner]}
    cluster.create({"apiVersion": JOB_SETS.api_version, "kind": JOB_SETS.kind, "metadata": metadata})

    async with running_controller(cluster) as controller:
        await controller.settle()
        for name in cluster.names("jobs"):
            if name.endswith("running"):
                cluster.start_pods(name)
            elif name.endswith(("succeeded", "failed")):
                cluster.finish_pods(name, exit_code=int(name.endswith("failed")))
        await controller.advance(60)
        assert {"UnreadableStatus", "ManagedElsewhere"} <= set(cluster.event_reasons())
        cluster.forget_requests()
        syncs = controller.metric("shunter_sync_duration_seconds_count")
        await controller.advance(RESYNC_SECONDS)

        # The foreign job has two syncs more, in which its JobSet is read again.
        assert controller.metric("shunter_sync_duration_seconds_count") - syncs == len(cluster.names("jobs")) + 2
        assert cluster.requests("write") == []


async def test_a_change_that_caused_no_sync_is_caught_up(cluster, controller, run, monkeypatch):
    await run(jobs.pytorch_job())
    monkeypatch.setattr(controller.operator.queue, "add_after", lambda *_: None)
    cluster.finish_pod(MASTER)
    await controller.advance(60)
    assert cluster.outcome("mnist") is None
    await controller.advance(RESYNC_SECONDS)
    assert cluster.outcome("mnist") == "Succeeded"


@pytest.mark.parametrize(
    ("change", "syncs"),
    [({"metadata": {"labels": {"team": "a"}}}, 1), ({"status": {"trainerStatus": {"progressPercentage": 1}}}, 0)],
    ids=["a label", "a progress report"],
)
async def test_every_change_to_a_job_but_a_progress_report_causes_a_sync(cluster, controller, run, change, syncs):
    await run(jobs.pytorch_job())
    before = controller.metric("shunter_sync_duration_seconds_count")
    cluster.patch("jobs", "mnist", change)
    await controller.settle()
    assert controller.metric("shunter_sync_duration_seconds_count") - before == syncs
