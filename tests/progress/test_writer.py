"""When reports are stored, on virtual time."""

import json
from contextlib import asynccontextmanager
from itertools import pairwise

import anyio
import pytest

from shunter.controller.api.owned_objects import Owner, Pod
from shunter.controller.kinds.registry import KINDS
from shunter.controller.kinds.v1 import labels
from shunter.controller.progress.protocol import ReportTarget
from shunter.controller.progress.writer import ReportWriter
from shunter.informers.client import ApiClient
from shunter.informers.objects import Document
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.jobs import pytorch_job
from tests.support.virtual_time import on_virtual_time

RESOURCE = KINDS["PyTorchJob"].resource


class Replica:
    """One operator's writer. Its cache is current unless a test freezes a job in it."""

    def __init__(self, cluster, tasks, writes_per_second):
        self.cluster = cluster
        self.frozen = {}
        client = ApiClient(cluster.transport())
        self.writer = ReportWriter(
            client, tasks, self.find_job, interval=2, writes_per_second=writes_per_second, now=cluster.now
        )

    def find_job(self, resource, namespace, name):
        body = self.frozen.get(name) or self.cluster.find("jobs", name)
        return body and Document.of(json.loads(json.dumps(body)))

    def report(self, percent, name="mnist", second=0, step=None):
        job = self.find_job(RESOURCE, "default", name)
        master = labels.role_labels("PyTorchJob", name, "Master") | {labels.INDEX: "0"}
        pod = Pod(
            namespace="default", name="pod", uid="uid", labels=master, owner=Owner(RESOURCE.group_kind, name, job.uid)
        )
        report = {"progressPercentage": percent, "lastUpdatedTime": f"2030-01-01T00:00:{second:02}Z"}
        report |= {} if step is None else {"metrics": [{"name": "current_step", "value": str(step)}]}
        self.writer.submit(ReportTarget(RESOURCE, "default", name), job, pod, report)


@asynccontextmanager
async def replicas(count=1, *, jobs=("mnist",), writes_per_second=50):
    cluster = FakeCluster()
    for name in jobs:
        cluster.create(pytorch_job(name))
    async with anyio.create_task_group() as tasks:
        yield cluster, *(Replica(cluster, tasks, writes_per_second) for _ in range(count))
        tasks.cancel_scope.cancel()


def progress(cluster, name="mnist"):
    return cluster.status(name).get("trainerStatus", {}).get("progressPercentage")


def write_times(cluster, name=None):
    return [call.at for call in cluster.requests("patch", "jobs/status", name)]


@on_virtual_time
async def test_the_first_report_is_stored_at_once_and_then_only_the_last_of_each_interval():
    async with replicas() as (cluster, replica):
        for percent in range(50):
            replica.report(percent)
            await anyio.sleep(0.1)
        await anyio.sleep(60)

        assert write_times(cluster) == pytest.approx([0, 2, 4, 6], abs=0.1)
        assert progress(cluster) == 49
        assert anyio.get_running_tasks() == [anyio.get_current_task()], "nothing is kept for a silent job"


@on_virtual_time
async def test_a_report_that_arrives_during_a_write_is_not_lost():
    async with replicas() as (cluster, replica):
        cluster.inject(faults.Fault(delay=1), "patch")
        replica.report(1, second=9)
        await anyio.sleep(0.5)
        replica.report(2)
        await anyio.sleep(10)

        assert progress(cluster) == 2


@on_virtual_time
async def test_a_full_budget_is_shared_evenly_however_often_one_job_reports():
    names = [f"job-{index}" for index in range(40)]
    async with replicas(jobs=names, writes_per_second=5) as (cluster, replica):
        for tick in range(400):
            for name in names if tick % 50 == 0 else names[:1]:
                replica.report(tick // 5, name)
            await anyio.sleep(0.1)
        counts = [len(write_times(cluster, name)) for name in names]

        assert 195 <= sum(counts) <= 206
        assert max(counts) - min(counts) <= 2


@on_virtual_time
async def test_a_report_of_100_skips_the_line_but_only_once():
    names = [f"job-{index}" for index in range(20)]
    async with replicas(jobs=names, writes_per_second=1) as (cluster, replica):
        for name in names:
            replica.report(50, name)
        await anyio.sleep(0.5)
        for percent in [100, 99] * 5:
            replica.report(percent, "job-19")
            await anyio.sleep(0.1)

        assert (progress(cluster, "job-18"), progress(cluster, "job-19")) == (None, 100)
        assert len(write_times(cluster, "job-19")) == 1


@on_virtual_time
async def test_a_stale_cache_neither_loses_the_report_nor_undoes_the_controllers_write():
    async with replicas() as (cluster, replica):
        replica.frozen["mnist"] = cluster.job("mnist")
        cluster.patch("jobs", "mnist", {"status": {"startTime": "2030-01-01T00:00:00Z"}})
        replica.report(7)
        await anyio.sleep(1)

        assert (progress(cluster), cluster.status("mnist")["startTime"]) == (7, "2030-01-01T00:00:00Z")


@on_virtual_time
async def test_a_report_is_not_stored_after_a_restart_that_the_cache_has_not_seen():
    async with replicas() as (cluster, replica):
        replica.frozen["mnist"] = cluster.job("mnist")
        restarted = {"shunter": {"version": 1, "groups": {"Master": {"generation": 1}}}}
        cluster.patch("jobs", "mnist", {"status": restarted})
        replica.report(7)
        await anyio.sleep(60)

        assert cluster.status("mnist") == restarted


@pytest.mark.parametrize("replaced", [True, False], ids=["replaced", "deleted"])
@on_virtual_time
async def test_a_report_dies_with_its_job(replaced):
    async with replicas() as (cluster, replica):
        replica.frozen["mnist"] = cluster.job("mnist")
        cluster.delete("jobs", "mnist")
        if replaced:
            cluster.create(pytorch_job())
        replica.report(7)
        await anyio.sleep(60)

        assert [call.status for call in cluster.requests("patch")] == [409 if replaced else 404]


@pytest.mark.parametrize("final_second", [1, 2], ids=["in the same second", "a second later"])
@on_virtual_time
async def test_a_waiting_report_does_not_overwrite_a_later_one_from_another_replica(final_second):
    async with replicas(2) as (cluster, one, another):
        one.report(98)
        await anyio.sleep(0.5)
        one.report(99, second=1)
        another.report(100, second=final_second)
        await anyio.sleep(60)

        assert progress(cluster) == 100


@on_virtual_time
async def test_a_report_from_the_future_does_not_silence_later_ones():
    async with replicas(2) as (cluster, one, another):
        one.report(1, second=59)
        await anyio.sleep(1)
        another.report(2)
        await anyio.sleep(1)

        assert progress(cluster) == 2


@pytest.mark.parametrize("fault", [faults.SERVER_ERROR, faults.LOST_REQUEST, faults.FORBIDDEN])
@on_virtual_time
async def test_the_last_report_outlasts_an_outage_and_retries_back_off(fault):
    async with replicas() as (cluster, replica):
        with cluster.outage(fault):
            replica.report(7)
            await anyio.sleep(120)
        await anyio.sleep(31)

        assert progress(cluster) == 7
        assert [round(later - earlier) for earlier, later in pairwise(write_times(cluster))] == [
            2,
            4,
            8,
            16,
            30,
            30,
            30,
        ]


@on_virtual_time
async def test_a_report_that_the_schema_refuses_is_dropped_and_the_next_is_stored():
    async with replicas() as (cluster, replica):
        cluster.inject(faults.Fault(lands=False, status=422), "patch")
        replica.report(1)
        await anyio.sleep(60)
        assert (progress(cluster), len(write_times(cluster))) == (None, 1)

        replica.report(2)
        await anyio.sleep(1)
        assert progress(cluster) == 2


@on_virtual_time
async def test_an_attempts_first_and_last_step_are_stored_with_the_reports_whichever_replica_got_them():
    async with replicas(2) as (cluster, one, other):
        start = cluster.now().isoformat()
        usage = {"countedFrom": start, "countedUntil": start, "bucket": "starting", "attempts": [{"startedAt": start}]}
        cluster.patch("jobs", "mnist", {"status": {"shunter": {"version": 1, "usage": usage}}})
        one.report(0)
        for step in range(5, 55):
            await anyio.sleep(0.1)
            (one if step < 30 else other).report(step, second=step, step=step)
        await anyio.sleep(60)

        steps = cluster.ledger("mnist")["steps"]
        assert (steps["first"]["number"], steps["last"]["number"]) == (5, 54)
        assert len(write_times(cluster)) <= 7
