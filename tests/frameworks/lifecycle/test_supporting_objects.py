"""An MPIJob's files and permissions, the autoscaler and the PodGroup, over a job's life."""

import pytest

from shunter.controller.api.options import Options
from tests.frameworks.lifecycle.scene import counts, edit_role, running
from tests.frameworks.rendering import pod_spec
from tests.support.fake.catalog import COSCHEDULING_POD_GROUPS, VOLCANO_POD_GROUPS
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import owner_name, pytorch_job, v1_job

MPI_OBJECTS = ("serviceaccounts", "configmaps", "roles", "rolebindings")
AUTOSCALERS = "horizontalpodautoscalers"
METRICS = [{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "1"}}}]
SUSPEND = {"spec": {"runPolicy": {"suspend": True}}}


def mpi_job(**fields):
    return v1_job("MPIJob", "j", {"Launcher": 1, "Worker": 2}, **fields)


def autoscaled_job():
    return pytorch_job("j", master=False, spec={"elasticPolicy": {"maxReplicas": 3, "metrics": METRICS}})


def cluster_with(api_version, kind, name, **content):
    cluster = FakeCluster()
    return cluster, cluster.create({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content})


async def test_an_mpijobs_objects_come_before_its_pods_and_it_reports_running_once():
    async with running(mpi_job()) as (cluster, _):
        created = [call.resource.plural for call in cluster.requests("create")]

        assert [plural for plural in created if plural in (*MPI_OBJECTS, "pods")] == [*MPI_OBJECTS, *["pods"] * 3]
        assert cluster.event_reasons("j") == ["SuccessfulCreatePod", "MPIJobRunning"]


async def test_an_evicted_mpi_worker_gets_upstreams_event():
    async with running(mpi_job()) as (cluster, settle):
        cluster.evict_pod("j-worker-0")
        await settle()

        assert ["j-worker-0" in event["message"] for event in cluster.events("j", "MPIJobEvicted")] == [True]


async def test_hosts_and_permissions_follow_the_workers():
    def seen():
        files = cluster.get("configmaps", "j-config")["data"]
        rules = cluster.get("roles", "j-launcher")["rules"]
        return files["hostfile"].count("\n"), files["discover_hosts.sh"].count("echo"), rules[-1].get("resourceNames")

    async with running(mpi_job()) as (cluster, settle):
        edit_role(cluster, "Worker", {"replicas": 3})
        await settle()
        assert seen() == (3, 2, ["j-worker-0", "j-worker-1", "j-worker-2"])

        cluster.start_pods()
        await settle()
        assert seen()[1] == 3

        edit_role(cluster, "Worker", {"replicas": 0})
        await settle()
        assert seen() == (0, 0, None)


async def test_the_binding_follows_the_service_account():
    async with running(mpi_job()) as (cluster, settle):
        edit_role(cluster, "Launcher", {"template": {"spec": {"serviceAccountName": "mine"}}})
        await settle()

        assert [each["name"] for each in cluster.get("rolebindings", "j-launcher")["subjects"]] == ["mine"]
        assert owner_name(cluster.get("serviceaccounts", "mine")) == "j"


async def test_an_existing_service_account_is_used_and_left_as_it_is():
    cluster, account = cluster_with("v1", "ServiceAccount", "mine")
    job = mpi_job()
    pod_spec(job, "Launcher")["serviceAccountName"] = "mine"
    async with running(job, cluster=cluster):
        assert cluster.conditions("j") == ["Created", "Running"]
        assert cluster.get("serviceaccounts", "mine") == account


async def test_a_strangers_role_is_reported_and_never_bound():
    cluster, role = cluster_with("rbac.authorization.k8s.io/v1", "Role", "j-launcher", rules=[{"verbs": ["*"]}])
    async with running(mpi_job(), cluster=cluster):
        assert "Role j-launcher" in cluster.events("j", "ErrResourceExists")[0]["message"]
        assert (cluster.get("roles", "j-launcher"), cluster.names("rolebindings"), cluster.pods()) == (role, [], [])


@pytest.mark.parametrize("ending", ["suspended", "succeeded"])
async def test_an_mpijobs_objects_outlast_its_pods(ending):
    async with running(mpi_job(clean_pod_policy="All")) as (cluster, settle):
        cluster.patch("jobs", "j", SUSPEND) if ending == "suspended" else cluster.finish_pod("j-launcher")
        await settle()

        assert cluster.pods() == []
        assert [len(cluster.names(plural)) for plural in MPI_OBJECTS] == [1, 1, 1, 1]


@pytest.mark.parametrize(("exit_code", "count"), [(0, "succeeded"), (1, "failed")])
async def test_idle_workers_count_for_nothing_once_the_launcher_has_finished(exit_code, count):
    async with running(mpi_job()) as (cluster, settle):
        cluster.finish_pod("j-launcher", exit_code)
        await settle()

        assert counts(cluster) == {"Launcher": {count: 1}, "Worker": {}}
        assert [event["type"] for event in cluster.events("j", "MPIJobFailed")] == ["Warning"] * exit_code


async def test_a_launcher_is_judged_by_its_first_container_whatever_its_name():
    job = mpi_job(restart_policy="ExitCode")
    pod_spec(job, "Launcher")["containers"][0]["name"] = "horovod"
    async with running(job) as (cluster, settle):
        cluster.finish_pod("j-launcher", 143)
        await settle()
        assert cluster.pod("j-launcher")["status"]["phase"] == "Pending"

        cluster.finish_pod("j-launcher", 1)
        await settle()
        assert cluster.outcome("j") == "Failed"


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda cluster: cluster.patch("jobs", "j", SUSPEND), id="suspended"),
        pytest.param(lambda cluster: cluster.finish_pod("j-worker-0"), id="succeeded"),
        pytest.param(
            lambda cluster: cluster.patch("jobs", "j", {"spec": {"elasticPolicy": {"metrics": None}}}), id="no metrics"
        ),
    ],
)
async def test_the_autoscaler_goes_when_there_is_nothing_to_scale(change):
    async with running(autoscaled_job()) as (cluster, settle):
        assert cluster.names(AUTOSCALERS) == ["j"]
        change(cluster)
        await settle()

        assert cluster.names(AUTOSCALERS) == []


async def test_an_autoscaler_that_is_edited_or_deleted_is_put_right():
    async with running(autoscaled_job()) as (cluster, settle):
        wanted = cluster.get(AUTOSCALERS, "j")["spec"]
        cluster.patch(AUTOSCALERS, "j", {"spec": {"maxReplicas": 9}})
        await settle()
        assert cluster.get(AUTOSCALERS, "j")["spec"] == wanted

        cluster.delete(AUTOSCALERS, "j")
        await settle()
        assert cluster.get(AUTOSCALERS, "j")["spec"] == wanted


async def test_a_strangers_autoscaler_is_reported_and_neither_touched_nor_in_the_way():
    cluster, autoscaler = cluster_with("autoscaling/v2", "HorizontalPodAutoscaler", "j", spec={"maxReplicas": 9})
    async with running(autoscaled_job(), cluster=cluster) as (_, settle):
        assert cluster.conditions("j") == ["Created", "Running"]
        assert cluster.events("j", "ErrResourceExists")

        cluster.finish_pods()
        await settle()
        assert cluster.get(AUTOSCALERS, "j") == autoscaler


async def test_volcano_holds_back_new_pods_but_not_the_results_of_old_ones():
    cluster = FakeCluster()
    cluster.install(VOLCANO_POD_GROUPS)
    async with running_controller(cluster, Options(gang_scheduler="volcano")) as controller:
        cluster.create(pytorch_job("j", active_deadline_seconds=600))
        await controller.advance(3600)
        assert (cluster.pods(), cluster.ledger("j")["waiting"]["reason"]) == ([], "GangNotAdmitted")
        assert cluster.count_requests("patch", "podgroups") == 0

        for phase in ("Inqueue", "Pending"):
            cluster.patch("podgroups", "j", {"status": {"phase": phase}})
            await controller.settle()
        cluster.finish_pod("j-master-0")
        await controller.settle()

        assert (cluster.outcome("j"), cluster.names("podgroups")) == ("Succeeded", [])


async def test_a_strangers_pod_group_is_neither_joined_nor_touched():
    cluster = FakeCluster()
    cluster.install(COSCHEDULING_POD_GROUPS)
    header = {"apiVersion": COSCHEDULING_POD_GROUPS.api_version, "kind": "PodGroup"}
    group = cluster.create(header | {"metadata": {"name": "j"}, "spec": {"minMember": 9}})
    async with running(pytorch_job("j"), Options(gang_scheduler="coscheduler"), cluster) as (_, settle):
        assert (cluster.pods(), cluster.ledger("j")["waiting"]["reason"]) == ([], "ErrResourceExists")

        cluster.patch("jobs", "j", SUSPEND)
        await settle()
        assert cluster.get("podgroups", "j") == group
