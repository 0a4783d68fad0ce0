"""A v2beta1 job from its start to its clean-up: the whole operator, against the fake API server."""

import asyncio

import pytest

from shunter.controller.kinds.mpijob.version import V2BETA1_DEFAULTS
from tests.frameworks.lifecycle.scene import counts, edit_role, running
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import mpi_job, role

WORKERS = ["j-worker-0", "j-worker-1"]
WAITS = {"launcherCreationPolicy": "WaitForWorkersReady"}


def stored(spec=None, launcher_policy=None, **fields):
    """The fake server has one version of each kind, so this is the job as a real one would show it through v1."""
    job = mpi_job("j", spec=V2BETA1_DEFAULTS | (spec or {}), **fields)
    if launcher_policy:
        role(job, "Launcher")["restartPolicy"] = launcher_policy
    return job | {"apiVersion": "kubeflow.org/v1"}


def live(cluster):
    return sorted(pod["metadata"]["name"] for pod in cluster.live_pods())


async def test_it_is_running_only_once_the_launcher_and_all_workers_are():
    cluster = FakeCluster()
    async with running_controller(cluster) as controller:
        cluster.create(stored())
        await controller.settle()
        cluster.start_pod("j-launcher")
        cluster.start_pod("j-worker-0")
        await controller.settle()
        assert cluster.conditions("j") == ["Created"]
        assert counts(cluster) == {"Launcher": {"active": 1}, "Worker": {"active": 1}}

        cluster.start_pod("j-worker-1")
        await controller.settle()

    assert cluster.conditions("j") == ["Created", "Running"]
    assert cluster.condition("j", "Running")["reason"] == "MPIJobRunning"
    assert (cluster.ledger("j")["apiVersion"], cluster.ledger("j")["version"]) == ("kubeflow.org/v2beta1", 2)
    assert cluster.get("configmaps", "j-config")["data"]["discover_hosts.sh"].count("echo") == 2


@pytest.mark.parametrize("fields", [{"spec": WAITS}, {"settings": {"restart-scope": "job"}}])
async def test_a_launcher_can_wait_until_every_worker_is_ready(fields):
    cluster = FakeCluster()
    async with running_controller(cluster) as controller:
        cluster.create(stored(**fields))
        await controller.settle()
        cluster.start_pod("j-worker-0")
        await controller.settle()
        assert live(cluster) == WORKERS
        assert cluster.ledger("j")["waiting"]["reason"] == "Dependency"

        cluster.start_pod("j-worker-1")
        await controller.settle()
        assert live(cluster) == ["j-launcher", *WORKERS]


@pytest.mark.parametrize(("policy", "workers"), [(None, WORKERS), ("Running", []), ("All", [])])
async def test_clean_up_takes_only_the_workers(policy, workers):
    async with running(stored(clean_pod_policy=policy)) as (cluster, settle):
        cluster.finish_pod("j-launcher")
        await settle()

        assert cluster.conditions("j") == ["Created", "Running=False", "Succeeded"]
        assert cluster.condition("j", "Succeeded")["reason"] == "MPIJobSucceeded"
        assert counts(cluster) == {"Launcher": {"succeeded": 1}, "Worker": {}}
        assert sorted(cluster.pod_names()) == ["j-launcher", *workers]


async def test_the_idle_workers_of_a_queued_job_are_stopped_at_its_end():
    job = stored()
    role(job, "Worker")["template"]["metadata"] = {"labels": {"kueue.x-k8s.io/podset": "worker"}}
    async with running(job) as (cluster, settle):
        cluster.finish_pod("j-launcher")
        await settle()

        assert (live(cluster), len(cluster.pods())) == ([], 3)
        assert counts(cluster) == {"Launcher": {"succeeded": 1}, "Worker": {}}


async def test_a_job_that_ends_before_it_was_seen_running_still_has_that_condition():
    cluster = FakeCluster()
    async with running_controller(cluster) as controller:
        cluster.create(stored())
        await controller.settle()
        cluster.finish_pod("j-launcher")
        await controller.settle()

    assert cluster.conditions("j") == ["Created", "Running=False", "Succeeded"]


@pytest.mark.parametrize(("limit", "launchers"), [(None, 7), (1, 2), (0, 1)])
async def test_a_failed_launcher_is_replaced_up_to_the_backoff_limit(limit, launchers):
    async with running(stored(launcher_policy="Never", backoff_limit=limit)) as (cluster, settle):
        workers = {name: cluster.pod(name)["metadata"]["uid"] for name in WORKERS}
        for failures in range(launchers):
            assert (cluster.outcome("j"), counts(cluster)["Launcher"].get("failed", 0)) == (None, failures)
            cluster.finish_pod("j-launcher", 1)
            await asyncio.sleep(60)
            await settle()

        assert cluster.condition("j", "Failed")["reason"] == "BackoffLimitExceeded"
        assert counts(cluster) == {"Launcher": {"failed": launchers}, "Worker": {}}
        assert {name: cluster.pod(name)["metadata"]["uid"] for name in WORKERS} == workers


async def test_a_launcher_in_a_crash_loop_is_stopped_and_keeps_its_log():
    async with running(stored(backoff_limit=2)) as (cluster, settle):
        for _ in range(2):
            assert cluster.outcome("j") is None
            cluster.finish_pod("j-launcher", 1)
            await settle()

        assert cluster.condition("j", "Failed")["reason"] == "BackoffLimitExceeded"
        assert (live(cluster), len(cluster.pods())) == (WORKERS, 3)


async def test_workers_spend_none_of_the_backoff_limit():
    job = stored(backoff_limit=0)
    role(job, "Worker")["restartPolicy"] = "OnFailure"
    async with running(job) as (cluster, settle):
        cluster.finish_pod("j-worker-0", 1)
        cluster.delete("pods", "j-worker-1")
        await settle()

        assert (cluster.outcome("j"), live(cluster)) == (None, ["j-launcher", *WORKERS])


async def test_the_launcher_decides_whether_training_survives_a_crashed_worker():
    async with running(stored()) as (cluster, settle):
        cluster.finish_pod("j-worker-0", 1)
        await settle()
        assert cluster.conditions("j") == ["Created", "Running"]
        assert counts(cluster) == {"Launcher": {"active": 1}, "Worker": {"active": 1, "failed": 1}}

        cluster.finish_pod("j-launcher")
        await settle()
        assert cluster.outcome("j") == "Succeeded"


@pytest.mark.parametrize(("settings", "reason"), [({}, "MPIJobEvicted"), ({"max-disruptions": 1}, None)])
async def test_a_worker_that_the_kubelet_evicts_fails_the_job_unless_disruptions_are_free(settings, reason):
    async with running(stored(settings=settings)) as (cluster, settle):
        cluster.evict_pod_under_pressure("j-worker-0")
        await settle()

        assert (cluster.condition("j", "Failed") or {}).get("reason") == reason
        assert ("j-worker-0" in live(cluster)) == (reason is None)


async def test_under_scope_job_a_crashed_worker_restarts_every_pod():
    async with running(stored(settings={"restart-scope": "job"})) as (cluster, settle):
        cluster.start_pod("j-launcher")
        before = set(cluster.pod_uids().values())
        cluster.finish_pod("j-worker-1", 1)
        for _ in range(2):
            await settle()
            cluster.start_pods()
        await settle()

        assert (cluster.ledger("j")["attempt"], cluster.conditions("j")) == (1, ["Created", "Running"])
        assert len(set(cluster.pod_uids().values()) - before) == 3


@pytest.mark.parametrize("spec", [{}, WAITS])
async def test_the_deadline_runs_from_the_launchers_creation_and_stops_it(spec):
    cluster = FakeCluster()
    async with running_controller(cluster) as controller:
        cluster.create(stored(spec, active_deadline_seconds=100))
        await controller.advance(60)
        for _ in range(2):
            cluster.start_pods()
            await controller.settle()
        await controller.advance(60)
        assert cluster.outcome("j") == (None if spec else "Failed")

        await controller.advance(60)
        assert cluster.condition("j", "Failed")["reason"] == "DeadlineExceeded"
        assert (live(cluster), counts(cluster)) == (WORKERS, {"Launcher": {"failed": 1}, "Worker": {}})


async def test_the_time_to_live_takes_the_pods_and_leaves_the_job():
    async with running(stored(ttl_seconds_after_finished=30)) as (cluster, settle):
        cluster.finish_pod("j-launcher")
        await asyncio.sleep(31)
        await settle()

        assert (cluster.pods(), cluster.outcome("j")) == ([], "Succeeded")
        assert counts(cluster)["Launcher"] == {"succeeded": 1}


async def test_suspension_keeps_the_key_and_frees_every_pod():
    cluster = FakeCluster()

    async def set_suspended(suspend):
        cluster.patch("jobs", "j", {"spec": {"runPolicy": {"suspend": suspend}}})
        await controller.settle()
        cluster.start_pods()
        await controller.settle()

    async with running_controller(cluster) as controller:
        cluster.create(stored(suspend=True))
        await controller.settle()
        key = cluster.get("secrets", "j-ssh")
        assert cluster.conditions("j") == ["Created", "Running=False", "Suspended"]
        assert "startTime" not in cluster.status("j")

        await set_suspended(False)
        assert cluster.conditions("j") == ["Created", "Suspended=False", "Running"]
        await set_suspended(True)

    assert cluster.conditions("j") == ["Created", "Running=False", "Suspended"]
    assert (cluster.pods(), counts(cluster)) == ([], {"Launcher": {}, "Worker": {}})
    assert cluster.get("secrets", "j-ssh") == key


@pytest.mark.parametrize("launcher_trains", [False, True])
async def test_workers_are_scaled_while_the_launcher_runs(launcher_trains):
    async with running(stored({"runLauncherAsWorker": launcher_trains})) as (cluster, settle):
        for size in (3, 1):
            edit_role(cluster, "Worker", {"replicas": size})
            await settle()

            assert live(cluster) == ["j-launcher", *(f"j-worker-{index}" for index in range(size))]
            assert cluster.get("configmaps", "j-config")["data"]["hostfile"].count("worker") == size
        assert cluster.count_requests("create", "pods") == 4


async def test_a_suspension_frees_every_pod_although_they_are_renumbered_at_the_same_time():
    async with running(stored()) as (cluster, settle):
        cluster.patch("jobs", "j", {"spec": {"runPolicy": {"suspend": True}, "runLauncherAsWorker": True}})
        await settle()

        assert cluster.pods() == []
