"""Kueue decides when a job runs, and on which nodes."""

import pytest

from tests.interop.manifests import KINDS, OTHER_V1_KINDS, Manifests
from tests.interop.queues import WORKLOADS
from tests.interop.submitted_job import submit
from tests.support.jobs import condition
from tests.support.waiting import wait_for


@pytest.mark.parametrize("kind", KINDS + OTHER_V1_KINDS)
def test_a_job_waits_until_its_queue_has_quota_for_every_pod(namespace, queue, kind):
    queue.create(pods=2)
    job = submit(namespace, Manifests(kind, "train", namespace, pods=3))
    job.wait_until_queued()
    assert job.created_pods() == []

    queue.set_quota(pods=3)

    job.wait_until_running(3)
    [workload] = job.workloads().values()
    assert sum(each["count"] for each in workload["status"]["admission"]["podSetAssignments"]) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_pods_get_the_node_selector_and_tolerations_of_their_flavor(namespace, queue, kind):
    def flavor(name, label):
        return queue.flavor(name, nodeLabels=label, tolerations=[{"key": name, "operator": "Exists"}])

    selectors = {"reserved": {"kubernetes.io/os": "linux"}, "spot": {"example.com/capacity": "spot"}}
    queue.create(pods=2, flavors=[flavor(name, selector) for name, selector in selectors.items()])

    def submit_tolerant(name):
        manifests = Manifests(kind, name, namespace)
        for template in manifests.templates:
            template["spec"]["tolerations"] = [{"key": "own", "operator": "Exists"}]
        return submit(namespace, manifests)

    on_reserved = submit_tolerant("first").wait_until_running(2)
    # No node has the second flavor's label, so these pods stay Pending.
    on_spot = submit_tolerant("second").wait_for_pods(2, phase="Pending")

    for name, pods in (("reserved", on_reserved), ("spot", on_spot)):
        for pod in pods.values():
            assert pod["spec"]["nodeSelector"] == selectors[name]
            assert {each["key"] for each in pod["spec"]["tolerations"]} & {"own", *selectors} == {"own", name}


@pytest.mark.parametrize(("exit_code", "result"), [(0, "Succeeded"), (1, "Failed")])
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_that_ends_passes_its_quota_on(namespace, queue, kind, exit_code, result):
    queue.create(pods=2)
    manifests = Manifests(kind, "first", namespace, backoff_limit=0).hold_leader()
    if manifests.runtime:
        manifests.runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 0
    first = submit(namespace, manifests)
    first.wait_for_workload("Admitted")
    second = submit(namespace, Manifests(kind, "second", namespace))
    second.wait_until_queued()

    first.end(exit_code)

    first.wait_for_outcome(result)
    assert condition(first.wait_for_workload("Finished"), "Finished")["reason"] == result
    second.wait_until_running(2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_that_is_deleted_passes_its_quota_on(namespace, queue, kind):
    queue.create(pods=2)
    first = submit(namespace, Manifests(kind, "first", namespace))
    first.wait_until_running(2)
    second = submit(namespace, Manifests(kind, "second", namespace))
    second.wait_until_queued()

    namespace.delete(first.resource, first.name)

    second.wait_until_running(2)
    wait_for(lambda: not first.pods(), "the first job's pods to go")


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_without_a_queue_label_runs_at_once(namespace, kind):
    job = submit(namespace, Manifests(kind, "train", namespace, queue=None))

    job.wait_for_pods(2)

    assert namespace.objects(WORKLOADS) == {}
