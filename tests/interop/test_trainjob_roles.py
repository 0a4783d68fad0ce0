"""TrainJobs with several roles, which Kueue counts from the runtime by code of its own."""

from copy import deepcopy

import pytest

from tests.interop.manifests import Manifests
from tests.interop.submitted_job import submit

STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def roles_of(manifests):
    return manifests.runtime["spec"]["template"]["spec"]["replicatedJobs"]


def reserved_pods(job):
    return {each["name"]: each["count"] for each in job.wait_for_workload("Admitted")["spec"]["podSets"]}


def test_an_initializer_runs_first_and_then_gives_its_quota_back(namespace, queue):
    queue.create(pods=3)
    manifests = Manifests("TrainJob", "train", namespace)
    [node] = roles_of(manifests)
    initializer = deepcopy(node) | {"name": "dataset-initializer"}
    initializer["template"]["metadata"]["labels"][STEP] = "dataset-initializer"
    node["dependsOn"] = [{"name": "dataset-initializer", "status": "Complete"}]
    roles_of(manifests).insert(0, initializer)
    manifests.containers[0]["name"] = "dataset-initializer"
    job = submit(namespace, manifests.hold_leader())
    job.wait_for_pods(1, phase="Pending")
    assert reserved_pods(job) == {"dataset-initializer": 1, "node": 2}
    small = submit(namespace, Manifests("TrainJob", "small", namespace, pods=1))
    small.wait_until_queued()

    job.end(exit_code=0)

    job.wait_for_workload("PodsReady")
    small.wait_until_running(1)
    assert sorted(pod["status"]["phase"] for pod in job.pods().values()) == ["Running", "Running", "Succeeded"]


@pytest.mark.parametrize("launcher_is_a_node", [True, False], ids=["launcher as node", "launcher apart"])
def test_kueue_reserves_quota_for_every_pod_of_an_mpi_runtime(namespace, queue, launcher_is_a_node):
    # No node has this label, so the pods are only created. The sandbox could not run their sshd.
    queue.create(pods=10, flavors=[queue.flavor("nowhere", nodeLabels={"example.com/capacity": "none"})])
    manifests = Manifests("TrainJob", "train", namespace, pods=3)
    manifests.runtime["spec"]["mlPolicy"] = {"numNodes": 1, "mpi": {"runLauncherAsNode": launcher_is_a_node}}
    [node] = roles_of(manifests)
    roles_of(manifests).insert(0, deepcopy(node) | {"name": "launcher"})
    del node["template"]["metadata"]

    job = submit(namespace, manifests)

    workers = 2 if launcher_is_a_node else 3
    job.wait_for_pods(1 + workers, phase="Pending")
    assert reserved_pods(job) == {"launcher": 1, "node": workers}
