"""When each kind is running, has succeeded, and has failed."""

import pytest

from tests.frameworks.lifecycle.scene import counts, edit_role, running
from tests.frameworks.rendering import SMALL
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import v1_job

DYNAMIC = {"enableDynamicWorker": True}


@pytest.mark.parametrize(
    ("kind", "replicas", "spec", "not_enough", "last"),
    [
        ("PyTorchJob", {"Worker": 3}, {"elasticPolicy": {}}, [], "worker-2"),
        ("PyTorchJob", {"Master": 1, "Worker": 2}, {"elasticPolicy": {}}, ["worker-0"], "master-0"),
        ("TFJob", {"Chief": 1, "PS": 1, "Worker": 1}, {}, ["worker-0"], "chief-0"),
        ("TFJob", {"Master": 1, "Worker": 1}, {"successPolicy": "AllWorkers"}, [], "master-0"),
        ("TFJob", {"PS": 1, "Worker": 3}, {}, ["worker-1", "ps-0"], "worker-0"),
        ("TFJob", {"PS": 1, "Worker": 2}, {"successPolicy": "AllWorkers"}, ["worker-0"], "worker-1"),
        ("XGBoostJob", {"Master": 1, "Worker": 2}, {}, ["worker-0"], "master-0"),
        ("PaddleJob", {"Master": 2, "Worker": 2}, {}, ["master-0", "worker-0"], "master-1"),
        ("PaddleJob", {"Worker": 2}, {"elasticPolicy": {}}, ["worker-0"], "worker-1"),
        ("JAXJob", {"Worker": 2}, {}, ["worker-0"], "worker-1"),
        ("MPIJob", {"Launcher": 1, "Worker": 2}, {}, ["worker-0"], "launcher"),
    ],
)
async def test_success(kind, replicas, spec, not_enough, last):
    async with running(v1_job(kind, "j", replicas, spec=spec)) as (cluster, settle):
        assert counts(cluster) == {role: {"active": size} for role, size in replicas.items()}
        for pod in not_enough:
            cluster.finish_pod(f"j-{pod}")
        await settle()
        assert cluster.conditions("j") == ["Created", "Running"]
        assert len(cluster.live_pods()) == sum(replicas.values()) - len(not_enough)

        cluster.finish_pod(f"j-{last}")
        await settle()
        assert cluster.conditions("j") == ["Created", "Running=False", "Succeeded"]
        assert cluster.condition("j", "Succeeded")["reason"] == f"{kind}Succeeded"


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize(("policy", "exit_code"), [("Never", 137), ("ExitCode", 1)])
async def test_a_worker_that_is_not_to_be_retried_fails_the_job(kind, policy, exit_code):
    async with running(v1_job(kind, "j", SMALL[kind], restart_policy=policy)) as (cluster, settle):
        cluster.finish_pod("j-worker-1", exit_code)
        await settle()

        assert cluster.conditions("j") == ["Created", "Running=False", "Failed"]
        assert cluster.condition("j", "Failed")["reason"] == f"{kind}Failed"
        assert "completionTime" in cluster.status("j")
        assert counts(cluster)["Worker"] == {"active": 1, "failed": 1}


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize("policy", ["OnFailure", "ExitCode"])
async def test_an_evicted_worker_is_replaced_alone(kind, policy):
    async with running(v1_job(kind, "j", SMALL[kind], restart_policy=policy)) as (cluster, settle):
        before = cluster.pod_uids()
        cluster.evict_pod_under_pressure("j-worker-1")
        await settle()
        assert cluster.conditions("j") == ["Created", "Restarting"]

        cluster.start_pods()
        await settle()
        assert cluster.conditions("j") == ["Created", "Running"]
        assert [name for name, uid in cluster.pod_uids().items() if uid != before[name]] == ["j-worker-1"]


@pytest.mark.parametrize("kind", [kind for kind in SMALL if kind != "JAXJob"])
async def test_the_leaders_success_outweighs_a_failure_seen_with_it(kind):
    async with running(v1_job(kind, "j", SMALL[kind], restart_policy="Never")) as (cluster, settle):
        (leader,) = cluster.list("pods", "training.kubeflow.org/job-role=master")
        cluster.finish_pod(leader)
        cluster.finish_pod("j-worker-1", 1)
        await settle()

        assert cluster.conditions("j") == ["Created", "Running=False", "Succeeded"]


@pytest.mark.parametrize("kind", SMALL)
async def test_workers_that_are_scaled_away_neither_fail_nor_complete_the_job(kind):
    job = v1_job(kind, "j", SMALL[kind] | {"Worker": 4}, restart_policy="Never", spec={"elasticPolicy": {}})
    async with running(job) as (cluster, settle):
        edit_role(cluster, "Worker", {"replicas": 1})
        await settle()

        assert cluster.conditions("j") == ["Created", "Running"]
        assert counts(cluster)["Worker"] == {"active": 1}
        assert [name for name in cluster.pod_names() if "worker" in name] == ["j-worker-0"]


@pytest.mark.parametrize(("kind", "expected"), [("XGBoostJob", ["Running=False"]), ("TFJob", [])])
async def test_only_xgboost_reports_running_for_a_master_that_was_never_seen_to_run(kind, expected):
    cluster = FakeCluster()
    async with running_controller(cluster) as controller:
        cluster.create(v1_job(kind, "j", {"Master": 1}))
        await controller.settle()
        cluster.finish_pod("j-master-0")
        await controller.settle()

        assert cluster.conditions("j") == ["Created", *expected, "Succeeded"]


async def test_a_tfjob_of_servers_alone_never_runs_or_succeeds():
    async with running(v1_job("TFJob", "j", {"PS": 2})) as (cluster, settle):
        cluster.finish_pods()
        await settle()

        assert cluster.conditions("j") == ["Created"]


async def test_a_restarting_worker_does_not_hide_the_death_of_a_server():
    job = v1_job("TFJob", "j", {"PS": 1, "Worker": 2})
    job["spec"]["tfReplicaSpecs"]["Worker"]["restartPolicy"] = "ExitCode"
    async with running(job) as (cluster, settle):
        cluster.finish_pod("j-worker-1", 137)
        await settle()
        cluster.finish_pod("j-ps-0", 137)
        await settle()

        assert cluster.conditions("j") == ["Created", "Restarting", "Failed"]


@pytest.mark.parametrize(("role", "spec"), [("Worker", DYNAMIC), ("Dispatcher", {})])
async def test_a_tfjob_goes_on_without_dynamic_workers_or_a_role_of_its_own(role, spec):
    async with running(v1_job("TFJob", "j", {"Chief": 1, role: 2}, spec=spec)) as (cluster, settle):
        before = cluster.pod_uids()
        for index in (0, 1):
            cluster.finish_pod(f"j-{role.lower()}-{index}", 1)
            await settle()
        assert (cluster.conditions("j"), cluster.pod_uids()) == (["Created", "Running"], before)
        assert counts(cluster)[role] == {"failed": 2}

        cluster.finish_pod("j-chief-0")
        await settle()
        assert cluster.outcome("j") == "Succeeded"


async def test_dynamic_workers_excuse_no_other_role():
    async with running(v1_job("TFJob", "j", {"PS": 1, "Worker": 1}, spec=DYNAMIC)) as (cluster, settle):
        cluster.finish_pod("j-worker-0", 1)
        await settle()
        cluster.finish_pod("j-ps-0", 1)
        await settle()

        assert cluster.condition("j", "Failed")["message"].count("j-ps-0") == 1


async def test_a_failed_dynamic_worker_returns_when_its_index_is_scaled_away_and_back():
    async with running(v1_job("TFJob", "j", {"PS": 1, "Worker": 2}, spec=DYNAMIC)) as (cluster, settle):
        cluster.finish_pod("j-worker-1", 1)
        await settle()
        for size in (1, 2):
            edit_role(cluster, "Worker", {"replicas": size})
            await settle()

        assert cluster.pod("j-worker-1")["status"]["phase"] == "Pending"


@pytest.mark.parametrize("role", ["Evaluator", "Dispatcher"])
async def test_a_role_that_is_removed_takes_its_objects_and_its_counts(role):
    async with running(v1_job("TFJob", "j", {"Worker": 1, role: 1})) as (cluster, settle):
        edit_role(cluster, role, None)
        await settle()

        assert cluster.pod_names() == cluster.service_names() == ["j-worker-0"]
        assert counts(cluster) == {"Worker": {"active": 1}}


@pytest.mark.parametrize(("kind", "role"), [("XGBoostJob", "Master"), ("MPIJob", "Launcher")])
async def test_a_job_that_is_edited_to_lack_its_leader_keeps_its_pods_and_still_ends(kind, role):
    async with running(v1_job(kind, "j", SMALL[kind])) as (cluster, settle):
        before = cluster.pod_uids()
        edit_role(cluster, role, None)
        await settle()
        assert cluster.pod_uids() == before
        assert f"[{role}]: is required" in cluster.events("j", f"{kind}FailedValidation")[0]["message"]

        cluster.finish_pod(min(before))
        await settle()
        assert cluster.outcome("j") == "Succeeded"
