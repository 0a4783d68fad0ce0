"""Kueue can manage a job that names no queue, and can manage plain pods. No pod may be counted twice, or not at all."""

import pytest

from tests.interop.manifests import KINDS, QUEUE_LABEL, Manifests
from tests.interop.queues import QUEUE, WORKLOADS
from tests.interop.submitted_job import submit
from tests.support.waiting import wait_for


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_without_a_queue_label_waits_in_the_namespaces_default_queue(namespace, queue, kind):
    queue.create(pods=1, name="default")
    job = submit(namespace, Manifests(kind, "train", namespace, queue=None))
    job.wait_until_queued()

    queue.set_quota(pods=2)

    job.wait_until_running(2)
    assert namespace.objects(WORKLOADS).keys() == job.workloads().keys()


@pytest.mark.parametrize("kind", KINDS)
def test_pods_that_repeat_their_jobs_queue_label_get_no_workloads_of_their_own(namespace, queue, kind):
    queue.create(pods=2)
    manifests = Manifests(kind, "train", namespace)
    for template in manifests.templates:
        template["metadata"] = {"labels": {QUEUE_LABEL: QUEUE}}

    job = submit(namespace, manifests)

    job.wait_until_running(2)
    assert namespace.objects(WORKLOADS).keys() == job.workloads().keys()


def test_the_pods_of_a_v1_mpijob_are_not_queued_a_second_time(namespace, queue):
    queue.create(pods=2, name="default")
    manifests = Manifests("MPIJob", "train", namespace, queue=None)
    manifests.job["apiVersion"] = "kubeflow.org/v1"

    job = submit(namespace, manifests)

    # Its launcher needs volumes, which a sandbox lacks, so only the worker can run.
    wait_for(lambda: len(job.pods()) == 2, "both pods")
    namespace.wait_for_phase("train-worker-0", "Running")
    assert [pod["spec"].get("schedulingGates") for pod in job.pods().values()] == [None, None]
    assert namespace.objects(WORKLOADS).keys() == job.workloads().keys()


def test_with_kueues_default_integrations_a_pytorchjob_ignores_its_queue(own_kueue, platform, namespace, queue):
    queue.create(pods=1)
    with platform.kueue.configured(integrations=platform.kueue.default_config["integrations"]):
        submit(namespace, Manifests("PyTorchJob", "train", namespace)).wait_for_pods(2)

        assert namespace.objects(WORKLOADS) == {}
        namespace.clear()


class TestManageJobsWithoutQueueName:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def manage_every_job(own_kueue, platform):
        with platform.kueue.configured(manageJobsWithoutQueueName=True):
            yield

    @pytest.mark.parametrize("kind", KINDS)
    def test_a_job_waits_until_it_is_given_a_queue(self, namespace, queue, kind):
        queue.create(pods=2)
        job = submit(namespace, Manifests(kind, "train", namespace, queue=None))
        job.wait_until_queued()
        assert job.created_pods() == []

        job.patch({"metadata": {"labels": {QUEUE_LABEL: QUEUE}}})

        job.wait_until_running(2)
        assert namespace.objects(WORKLOADS).keys() == job.workloads().keys()

    def test_a_role_that_kueue_does_not_count_gets_no_pod_when_the_job_is_given_a_queue(self, namespace, queue):
        queue.create(pods=1)
        manifests = Manifests("PyTorchJob", "train", namespace, queue=None)
        roles = manifests.job["spec"]["pytorchReplicaSpecs"]
        roles["worker"] = roles.pop("Worker")
        job = submit(namespace, manifests)
        job.wait_until_queued()

        job.patch({"metadata": {"labels": {QUEUE_LABEL: QUEUE}}})

        job.wait_until_status_says("write it as Worker")
        assert job.created_pods() == []
