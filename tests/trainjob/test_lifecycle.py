"""A TrainJob from creation to clean-up."""

import pytest
import yaml

from shunter.controller.api.values import deep_copy
from tests.support.fake import catalog
from tests.support.jobs import owner_name, train_job
from tests.support.virtual_time import on_virtual_time
from tests.trainjob.manifests import CLAIM, WORKSPACE, initializer, mpi_runtime, patch, role, runtime, trainer
from tests.trainjob.scenario import Scenario, running

COMPLETE = [("Complete", "AllJobsCompleted")]
SUSPENDED = [("Suspended", "Suspended")]
NODES = ["node-0-0", "node-0-1"]


def staged(**template):
    return runtime(
        initializer("dataset-initializer"),
        trainer(after={"dataset-initializer": "Complete"}, container={"volumeMounts": WORKSPACE}),
        **{"volumeClaimPolicies": [{"templates": [CLAIM]}], **template},
    )


@on_virtual_time
async def test_a_job_counts_groups_and_has_no_condition_until_it_ends():
    async with running(staged()) as job:
        assert job.places() == ["dataset-initializer-0-0"]
        assert job.counters() == {"dataset-initializer": {"active": 1}, "node": {}}

        await job.finish("dataset-initializer-0-0")
        await job.start()
        await job.finish("node-0-1")
        assert job.status()["jobsStatus"] == [
            {"name": "dataset-initializer", "ready": 0, "succeeded": 1, "failed": 0, "active": 0, "suspended": 0},
            {"name": "node", "ready": 1, "succeeded": 0, "failed": 0, "active": 1, "suspended": 0},
        ]
        assert job.conditions() == []

        await job.finish("node-0-0")
        assert job.conditions() == COMPLETE
        assert job.counters() == {"dataset-initializer": {"succeeded": 1}, "node": {"succeeded": 1}}
        assert (job.places(), job.cluster.service_names()) == (["dataset-initializer-0-0", *NODES], ["mnist"])


@on_virtual_time
async def test_a_job_at_rest_costs_no_writes_even_across_an_operator_restart():
    gang = staged() | {"spec": staged()["spec"] | {"podGroupPolicy": {"volcano": {}}}}
    async with running(gang, resources=[catalog.VOLCANO_POD_GROUPS]) as job:
        await job.start()
        assert job.cluster.get("podgroups", "mnist")["spec"] == {"minMember": 2}
    job.cluster.forget_requests()
    async with job.operator():
        await job.wait(120)
    assert [call for verb in ("create", "update", "patch", "delete") for call in job.cluster.requests(verb)] == []


@on_virtual_time
async def test_the_mpi_launcher_starts_when_all_workers_are_ready_and_its_end_stops_them():
    async with running(mpi_runtime(runLauncherAsNode=True), nodes=3) as job:
        job.cluster.start_pod(job.pods()["node-0-0"])
        await job.wait()
        assert job.places() == NODES

        await job.start()
        await job.finish("launcher-0-0")
        assert (job.conditions(), job.places()) == (COMPLETE, ["launcher-0-0"])
        assert job.counters() == {"node": {}, "launcher": {"succeeded": 1}}
        assert job.cluster.count_requests("create", "secrets") == 1


@on_virtual_time
async def test_kueue_sees_a_lone_mpi_launcher_as_every_replica_being_ready():
    async with running(mpi_runtime(runLauncherAsNode=True), nodes=1) as job:
        await job.start()
        assert job.places() == ["launcher-0-0"]
        assert job.counters() == {"node": {"ready": 1}, "launcher": {"ready": 1, "active": 1}}


@on_virtual_time
async def test_any_one_group_can_complete_the_job():
    async with running(runtime(role("trial", replicas=3), successPolicy={"operator": "Any"})) as job:
        await job.start()
        await job.finish("trial-1-0")
        assert (job.conditions(), job.places(), job.counters()) == (
            COMPLETE,
            ["trial-1-0"],
            {"trial": {"succeeded": 1}},
        )


@on_virtual_time
async def test_a_groups_leader_can_complete_it():
    async with running(
        runtime(trainer(group={"successPolicy": {"rules": [{"succeededIndexes": "0"}]}})), nodes=3
    ) as job:
        await job.start()
        await job.finish("node-0-2")
        assert job.conditions() == []
        await job.finish("node-0-0")
        assert (job.conditions(), job.places()) == (COMPLETE, ["node-0-0", "node-0-2"])


@on_virtual_time
async def test_kueue_can_admit_evict_and_admit_again_without_leftovers():
    def admitted(flavor):
        return [patch(manager="kueue.x-k8s.io/manager", nodeSelector={flavor: "yes"}, tolerations=[{"key": flavor}])]

    def placement(pod):
        return pod["spec"]["nodeSelector"], [entry["key"] for entry in pod["spec"]["tolerations"]]

    empty = [{"manager": "kueue.x-k8s.io/manager"}]
    async with running(
        runtime(trainer(pod={"tolerations": [{"key": "gpu"}]})), suspend=True, runtime_patches=empty
    ) as job:
        assert (job.conditions(), job.counters(), job.places()) == (SUSPENDED, {"node": {"suspended": 1}}, [])
        assert job.cluster.service_names() == ["mnist"]

        await job.edit(runtimePatches=admitted("spot"))
        await job.edit(suspend=False)
        await job.start()
        assert (job.conditions(), job.counters()) == ([], {"node": {"ready": 1, "active": 1}})
        assert placement(job.pod("node-0-0")) == ({"spot": "yes"}, ["gpu", "spot"])

        await job.finish("node-0-1")
        await job.edit(suspend=True)
        assert (job.conditions(), job.counters(), job.places()) == (SUSPENDED, {"node": {"suspended": 1}}, ["node-0-1"])

        await job.edit(runtimePatches=empty)
        await job.edit(runtimePatches=admitted("reserved"), suspend=False)
        assert placement(job.pod("node-0-0")) == ({"reserved": "yes"}, ["gpu", "reserved"])
        await job.finish("node-0-0")
        assert job.conditions() == COMPLETE
        assert job.cluster.count_requests("create", "pods") == 3


@on_virtual_time
async def test_each_resume_grants_the_whole_deadline_again():
    async with running(runtime(), active_deadline_seconds=100) as job:
        await job.wait(70)
        await job.edit(suspend=True)
        await job.wait(200)
        await job.edit(suspend=False)
        await job.start()
        await job.finish("node-0-0")
    async with job.operator():
        await job.wait(70)
        assert job.conditions() == []
        await job.wait(30)
        assert (job.conditions(), job.counters()) == ([("Failed", "DeadlineExceeded")], {"node": {}})
        assert job.places() == ["node-0-0"]


@on_virtual_time
async def test_the_time_to_live_takes_what_the_job_made_and_the_job_does_not_run_again():
    async with running(staged(ttlSecondsAfterFinished=100), nodes=1) as job:
        await job.finish("dataset-initializer-0-0")
        await job.finish("node-0-0")
        final = job.status()
        assert owner_name(job.cluster.get("persistentvolumeclaims", "initializer-mnist")) == "mnist"

        await job.wait(100)
        assert [job.cluster.names(plural) for plural in ("pods", "services", "persistentvolumeclaims")] == [[], [], []]
    async with job.operator():
        assert (job.status(), job.places()) == (final, [])


@on_virtual_time
async def test_a_retained_claim_serves_the_next_job_of_that_name_once_bound_and_grown():
    retaining = staged(volumeClaimPolicies=[{"templates": [CLAIM], "retentionPolicy": {"whenDeleted": "Retain"}}])
    async with running(retaining) as job:
        bound = {"volumeName": "pv-1", "storageClassName": "default", "resources": {"requests": {"storage": "2Gi"}}}
        job.cluster.patch("persistentvolumeclaims", "initializer-mnist", {"spec": bound})
        claim = job.cluster.get("persistentvolumeclaims", "initializer-mnist")
        job.cluster.delete("jobs", "mnist")
        await job.wait()
        assert job.places() == []

        job.cluster.create(train_job())
        await job.wait()
        assert job.places() == ["dataset-initializer-0-0"]
        assert job.cluster.list("persistentvolumeclaims") == [claim]


@on_virtual_time
@pytest.mark.parametrize("suspended", [True, False], ids=["while suspended", "while its pod is Pending"])
async def test_a_retained_claim_that_was_deleted_is_created_again(suspended):
    retaining = staged(volumeClaimPolicies=[{"templates": [CLAIM], "retentionPolicy": {"whenDeleted": "Retain"}}])
    async with running(retaining) as job:
        await job.edit(suspend=suspended)
        job.cluster.delete("persistentvolumeclaims", "initializer-mnist")
        await job.edit(suspend=False)
        await job.wait(0 if suspended else 30)
        assert job.cluster.names("persistentvolumeclaims") == ["initializer-mnist"]

        await job.start()
        job.cluster.forget_requests()
        await job.wait(300)
        assert job.cluster.requests(resource="persistentvolumeclaims", verb="get") == []


@on_virtual_time
async def test_someone_elses_service_that_has_gone_is_replaced_at_the_next_restart():
    theirs = service(clusterIP="None", selector={"jobset.sigs.k8s.io/jobset-name": "mnist"})
    async with Scenario(runtime(), theirs, train_job(nodes=2)).operator() as job:
        await job.start()
        job.cluster.delete("services", "mnist")
        job.cluster.evict_pod(job.pod("node-0-1"))
        await job.wait()
        assert job.cluster.service_names() == ["mnist"]


def service(**spec):
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "mnist"}, "spec": spec}


@on_virtual_time
async def test_someone_elses_service_that_would_break_dns_is_reported_until_it_goes():
    theirs = service(clusterIP="None", selector={"app": "web"})
    async with Scenario(runtime(), theirs, train_job(nodes=2)).operator() as job:
        assert (job.places(), job.conditions()) == ([], [])
        assert "does not select this job's pods" in job.status()["shunter"]["waiting"]["message"]

        job.cluster.delete("services", "mnist")
        await job.wait(30)
        assert job.places() == NODES


@on_virtual_time
async def test_a_users_own_headless_service_is_used_as_it_is():
    own = service(clusterIP="None", selector={"jobset.sigs.k8s.io/jobset-name": "mnist"}, ports=[{"port": 80}])
    async with Scenario(runtime(), own, train_job(nodes=2)).operator() as job:
        assert job.places() == NODES
        assert owner_name(job.cluster.get("services", "mnist")) is None


@on_virtual_time
async def test_a_job_says_that_its_runtime_is_missing_and_starts_when_it_appears():
    async with Scenario(train_job(nodes=2)).operator() as job:
        assert job.conditions() == []
        assert job.status()["shunter"]["waiting"] == {
            "reason": "RuntimeNotFound",
            "message": "waiting for TrainingRuntime torch to be created in namespace default",
        }
        job.cluster.create(runtime())
        await job.wait()
        assert (job.places(), job.conditions()) == (NODES, [])


@on_virtual_time
async def test_a_job_keeps_the_runtime_that_it_first_saw():
    async with running(runtime(trainer(container={"image": "first"})), suspend=True) as job:
        job.cluster.patch("trainingruntimes", "torch", {"spec": runtime(role("other"))["spec"]})
        await job.edit(suspend=False)
        assert job.pod("node-0-0")["spec"]["containers"][0]["image"] == "first"

        job.cluster.delete("trainingruntimes", "torch")
        await job.finish(*NODES)
        assert job.conditions() == COMPLETE


@on_virtual_time
async def test_with_neither_runtime_nor_snapshot_a_job_keeps_its_pods_and_can_be_suspended():
    async with running(runtime()) as job:
        await job.start()
        pods = job.pods()
        job.cluster.delete("trainingruntimes", "torch")
        await job.wait()
        job.cluster.delete("configmaps", "mnist-runtime-snapshot")
        await job.finish("node-0-0")
        assert (job.pods(), job.conditions()) == (pods, [])

        await job.edit(suspend=True)
        assert (job.places(), job.counters()) == (["node-0-0"], {"node": {}})

        job.cluster.create(runtime())
        await job.edit(suspend=False)
        await job.finish("node-0-1")
        assert job.conditions() == COMPLETE


@pytest.mark.parametrize(
    ("blueprint", "fields", "reason", "path"),
    [
        (runtime(policy={"flux": {}}), {}, "InvalidSpec", "runtime.spec.mlPolicy.flux"),
        (
            runtime(),
            {"runtime_ref": {"name": "torch", "kind": "Other"}},
            "TrainingRuntimeNotSupported",
            "spec.runtimeRef",
        ),
    ],
)
@on_virtual_time
async def test_a_bad_job_fails_before_anything_is_created(blueprint, fields, reason, path):
    async with running(blueprint, **fields) as job:
        assert job.conditions() == [("Failed", reason)]
        assert path in job.message()
        assert [job.cluster.names(plural) for plural in ("pods", "services", "configmaps")] == [[], [], []]


@on_virtual_time
async def test_a_bad_patch_does_not_kill_a_job_that_has_started():
    async with running(runtime()) as job:
        await job.edit(suspend=True)
        await job.edit(suspend=False, runtimePatches=[patch("nodes")])
        assert (job.places(), job.conditions()) == (NODES, [])
        assert "did you mean node?" in job.cluster.events("mnist", "TrainJobFailedValidation")[0]["message"]


@on_virtual_time
async def test_a_job_that_multikueue_manages_is_not_touched():
    async with running(runtime(), managed_by="kueue.x-k8s.io/multikueue", active_deadline_seconds=1) as job:
        assert (job.status(), job.places(), job.cluster.names("configmaps")) == ({}, [], [])


@on_virtual_time
async def test_a_job_that_owns_a_jobset_is_left_to_its_controller_with_an_event():
    job = Scenario(runtime(), train_job(), resources=[catalog.JOB_SETS])
    metadata = job.owned("mnist")
    job.cluster.create({"apiVersion": catalog.JOB_SETS.api_version, "kind": "JobSet", "metadata": metadata})
    async with job.operator():
        assert (job.status(), job.places()) == ({}, [])
        assert ["JobSet" in event["message"] for event in job.cluster.events("mnist")] == [True]


@on_virtual_time
async def test_a_suspended_job_taken_over_resumes_on_the_snapshot_that_it_had():
    suspended = {
        "type": "Suspended",
        "status": "True",
        "reason": "Suspended",
        "lastTransitionTime": "2029-01-01T00:00:00Z",
    }
    job = Scenario(runtime(role("edited")), train_job(nodes=2, suspend=True) | {"status": {"conditions": [suspended]}})
    data = {"runtime": yaml.safe_dump(runtime())}
    metadata = job.owned("mnist-runtime-snapshot")
    job.cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    async with job.operator():
        assert job.status()["conditions"] == [suspended]
        await job.edit(suspend=False)
        assert (job.places(), job.conditions()) == (NODES, [])
        assert job.cluster.get("configmaps", "mnist-runtime-snapshot")["data"] == data


@on_virtual_time
async def test_a_volcano_job_waits_for_its_priority_class():
    urgent = runtime(trainer(pod={"priorityClassName": "high"}), gang={"volcano": {}})
    async with running(urgent, resources=[catalog.VOLCANO_POD_GROUPS]) as job:
        assert (job.places(), job.status()["shunter"]["waiting"]["reason"]) == ([], "PriorityClassNotFound")
        job.cluster.create(
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}}
        )
        await job.wait()
        assert job.places() == NODES


@on_virtual_time
async def test_a_gang_job_gets_no_pods_until_its_scheduler_is_installed():
    async with running(runtime(gang={"coscheduling": {}})) as job:
        assert (job.places(), job.conditions()) == ([], [])
        assert "has no podgroups" in job.status()["shunter"]["waiting"]["message"]
        job.cluster.install(catalog.COSCHEDULING_POD_GROUPS)
        await job.wait(120)
        assert (job.places(), job.cluster.names("podgroups")) == (NODES, ["mnist"])


@on_virtual_time
async def test_a_deprecated_runtime_is_warned_of_once():
    old = runtime()
    old["metadata"]["labels"] = {"trainer.kubeflow.org/support": "deprecated"}
    async with running(old) as job:
        await job.start()
        assert job.cluster.event_reasons("mnist").count("DeprecatedRuntime") == 1


@on_virtual_time
async def test_a_job_that_another_controller_finished_is_not_run_again():
    ended = {"type": "Failed", "status": "True", "reason": "FailedJobs", "lastTransitionTime": "2029-01-01T00:00:00Z"}
    counters = [{"name": "node", "ready": 0, "succeeded": 0, "failed": 1, "active": 0, "suspended": 0}]
    status = {"conditions": [ended], "jobsStatus": counters}
    async with Scenario(runtime(), train_job() | {"status": deep_copy(status)}).operator() as job:
        assert ({key: job.status()[key] for key in status}, job.places()) == (status, [])


@on_virtual_time
async def test_the_finalizer_that_nobody_else_would_remove_is_taken_off_runtimes():
    old = runtime()
    old["metadata"]["finalizers"] = ["trainer.kubeflow.org/resource-in-use", "example.com/keep"]
    async with Scenario(old).operator() as job:
        assert job.cluster.get("trainingruntimes", "torch")["metadata"]["finalizers"] == ["example.com/keep"]
