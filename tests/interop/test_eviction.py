"""Kueue takes a running job's quota away, and gives it back later."""

import pytest

from tests.interop.manifests import KINDS, Manifests
from tests.interop.submitted_job import is_true, submit
from tests.support.jobs import condition, outcome

pytestmark = pytest.mark.parametrize("kind", KINDS)


def assert_no_failure_was_counted(job):
    body = job.get()
    ledger = body["status"]["shunter"]
    assert outcome(body) is None
    assert (ledger.get("retries", 0), ledger.get("disruptions", 0), ledger.get("incidents", [])) == (0, 0, [])


def test_a_preempted_job_makes_room_and_starts_again_afterwards(namespace, queue, kind):
    queue.create(pods=2, preemption={"withinClusterQueue": "LowerPriority"})
    low = submit(namespace, Manifests(kind, "low", namespace))
    before = low.wait_until_running(2)
    manifests = Manifests(kind, "high", namespace)
    manifests.labels["kueue.x-k8s.io/priority-class"] = queue.priority_class(100)

    high = submit(namespace, manifests)

    low.wait_for_workload("Evicted", reason="Preempted")
    low.wait_until_queued()
    high.wait_until_running(2)
    namespace.delete(high.resource, high.name)
    low.wait_until_running(2, replacing=before)
    assert_no_failure_was_counted(low)


def test_a_job_stops_while_its_workload_is_deactivated(namespace, queue, kind):
    queue.create(pods=2)
    job = submit(namespace, Manifests(kind, "train", namespace))
    before = job.wait_until_running(2)

    job.patch_workload({"spec": {"active": False}})

    job.wait_until_queued()
    queue.wait_until_unused()
    job.patch_workload({"spec": {"active": True}})
    job.wait_until_running(2, replacing=before)
    assert_no_failure_was_counted(job)


def test_a_job_that_is_admitted_again_loses_the_node_selector_of_its_earlier_flavor(namespace, queue, kind):
    spot = queue.flavor("spot", nodeLabels={"example.com/capacity": "spot"})
    reserved = queue.flavor("reserved", nodeLabels={"kubernetes.io/os": "linux"})
    queue.create(pods=2, flavors=[spot, reserved])
    job = submit(namespace, Manifests(kind, "train", namespace))
    before = job.wait_for_pods(2, phase="Pending")
    job.patch_workload({"spec": {"active": False}})
    job.wait_until_queued()
    submit(namespace, Manifests(kind, "other", namespace)).wait_for_workload("Admitted")

    job.patch_workload({"spec": {"active": True}})

    pods = job.wait_until_running(2, replacing=before)
    assert [pod["spec"]["nodeSelector"] for pod in pods.values()] == [{"kubernetes.io/os": "linux"}] * 2


def test_a_gang_restart_keeps_the_admission(namespace, queue, kind):
    queue.create(pods=3)
    job = submit(namespace, Manifests(kind, "train", namespace, pods=3, settings={"restart-scope": "job"}))
    before = job.wait_until_running(3)
    admitted = job.wait_for_workload("Admitted")
    waiting = submit(namespace, Manifests(kind, "waiting", namespace, pods=3))
    waiting.wait_until_queued()

    namespace.delete("Pod", max(before))

    job.wait_until_running(3, replacing=before)
    workload = job.wait_for_workload("Admitted")
    assert job.get()["status"]["shunter"]["attempt"] == 1
    assert workload["metadata"]["uid"] == admitted["metadata"]["uid"]
    assert condition(workload, "Admitted") == condition(admitted, "Admitted")
    assert not is_true(workload, "Evicted")
    assert waiting.pods() == {}
