"""A job uses no more than Kueue has reserved for it."""

import pytest

from tests.interop.manifests import Manifests
from tests.interop.queues import GPU
from tests.interop.submitted_job import submit
from tests.support.jobs import condition, role
from tests.support.waiting import wait_for


def with_workers_in_lower_case(namespace, **options):
    manifests = Manifests("PyTorchJob", "train", namespace, pods=9, **options)
    roles = manifests.job["spec"]["pytorchReplicaSpecs"]
    roles["worker"] = roles.pop("Worker")
    return manifests


def set_runtime_nodes(job, nodes):
    """Kueue does not watch runtimes, and counts again at the job's next change. So the job is touched until it has."""
    job.namespace.patch("TrainingRuntime", job.name, {"spec": {"mlPolicy": {"numNodes": nodes}}})

    def counted_again():
        job.patch({"metadata": {"annotations": {"example.com/touched": job.get()["metadata"]["resourceVersion"]}}})
        return [each["spec"]["podSets"][0]["count"] for each in job.workloads().values()] == [nodes]

    wait_for(counted_again, f"Kueue to count {nodes} pods")


def test_a_role_that_kueue_does_not_count_fails_the_job_before_any_pod_starts(namespace, queue):
    queue.create(pods=2)

    job = submit(namespace, with_workers_in_lower_case(namespace))

    assert "write it as Worker" in condition(job.wait_for_outcome("Failed"), "Failed")["message"]
    queue.wait_until_unused()
    assert job.created_pods() == []


def test_a_job_outside_kueue_keeps_any_letter_case(namespace):
    job = submit(namespace, with_workers_in_lower_case(namespace, queue=None))

    assert "train-worker-7" in job.wait_for_pods(9)


@pytest.mark.parametrize("kind", ["PyTorchJob", "MPIJob"])
def test_the_live_pods_of_a_failed_job_are_stopped_and_keep_their_logs(namespace, queue, kind):
    queue.create(pods=2)
    job = submit(namespace, Manifests(kind, "train", namespace, clean_pod_policy="None", backoff_limit=0).hold_leader())
    wait_for(lambda: "train-worker-0" in job.pods(), "the worker")
    namespace.wait_for_phase("train-worker-0", "Running")
    wait_for(lambda: namespace.logs("train-worker-0"), "the worker's first line")

    job.end(exit_code=1)

    job.wait_for_outcome("Failed")
    queue.wait_until_unused()
    assert namespace.wait_for_phase("train-worker-0", "Failed")["spec"]["activeDeadlineSeconds"] == 1
    assert namespace.logs("train-worker-0") == "started\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"trainer": {"env": [{"name": "A", "value": ""}]}},
        {"trainer": {"args": []}},
        {"trainer": {"resourcesPerNode": {"requests": {"cpu": "10m"}, "limits": {}}}},
        {"trainer": {"resourcesPerNode": {"requests": {"cpu": "0.01"}, "limits": {"cpu": 1}}}},
        {"mount": {"readOnly": False}},
    ],
    ids=["empty variable", "no args", "no limits", "respelt quantities", "readOnly false"],
)
def test_a_trainjob_starts_although_kueue_drops_or_respells_its_values(namespace, queue, fields):
    queue.create(pods=2)
    manifests = Manifests("TrainJob", "train", namespace)
    manifests.job["spec"]["trainer"] |= fields.get("trainer", {})
    if mount := fields.get("mount"):
        pod = {
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "containers": [{"name": "node", "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", **mount}]}],
        }
        manifests.patch_runtime(pod)

    job = submit(namespace, manifests)

    job.wait_until_running(2)
    job.patch_workload({"spec": {"active": False}})
    job.wait_until_queued()
    job.patch_workload({"spec": {"active": True}})
    job.wait_until_running(2)


def test_a_trainjob_is_not_started_with_its_runtimes_gpus_that_kueue_has_not_counted(namespace, queue):
    queue.create(pods=2)
    manifests = Manifests("TrainJob", "train", namespace)
    manifests.containers[0]["resources"] = {"limits": {GPU: 2}}
    manifests.job["spec"]["trainer"]["resourcesPerNode"] = {"requests": {"cpu": "10m"}}

    job = submit(namespace, manifests)

    job.wait_until_status_says("Kueue", GPU)
    assert job.created_pods() == []


def test_a_trainjob_is_not_started_larger_than_the_runtime_that_kueue_has_counted(namespace, queue):
    queue.create(pods=2)
    manifests = Manifests("TrainJob", "train", namespace)
    manifests.runtime["spec"]["mlPolicy"]["numNodes"] = 4
    manifests.job["spec"]["trainer"] = {}
    job = submit(namespace, manifests)
    job.wait_until_queued()

    set_runtime_nodes(job, 2)

    job.wait_until_status_says("Kueue reserves quota for 2", "was edited")
    assert job.created_pods() == []


def test_a_trainjob_that_has_run_waits_while_its_runtime_is_smaller_than_its_copy(namespace, queue):
    queue.create(pods=3)
    manifests = Manifests("TrainJob", "train", namespace)
    manifests.runtime["spec"]["mlPolicy"]["numNodes"] = 3
    manifests.job["spec"]["trainer"] = {}
    job = submit(namespace, manifests)
    job.wait_until_running(3)

    set_runtime_nodes(job, 2)

    job.wait_until_status_says("ExceedsReservation", "Kueue reserves quota for 2")
    wait_for(lambda: not job.pods(), "the pods to go")
    set_runtime_nodes(job, 3)
    job.wait_until_running(3)


def elastic_job(namespace):
    manifests = Manifests("PyTorchJob", "train", namespace, pods=3)
    del manifests.job["spec"]["pytorchReplicaSpecs"]["Master"]
    manifests.job["spec"]["elasticPolicy"] = {"minReplicas": 1, "maxReplicas": 4}
    role(manifests.job, "Worker")["restartPolicy"] = "OnFailure"
    return submit(namespace, manifests)


@pytest.mark.parametrize("workers", [1, 3])
def test_an_elastic_job_that_is_scaled_is_admitted_again_at_its_new_size(namespace, queue, workers):
    queue.create(pods=3)
    job = elastic_job(namespace)
    before = job.wait_until_running(2)

    namespace.kubectl("scale", "pytorchjob/train", f"--replicas={workers}")

    job.wait_until_running(workers, replacing=before)
    assert job.wait_for_workload("Admitted")["spec"]["podSets"][0]["count"] == workers


def test_an_elastic_job_that_is_scaled_beyond_its_quota_goes_back_to_the_queue(namespace, queue):
    queue.create(pods=2)
    job = elastic_job(namespace)
    job.wait_until_running(2)

    namespace.kubectl("scale", "pytorchjob/train", "--replicas=4")

    job.wait_until_queued()
    assert "train-worker-2" not in str(job.created_pods())
    queue.set_quota(pods=4)
    job.wait_until_running(4)
