"""Kueue reads MPIJobs as v2beta1. Once our CRD serves that version, Kueue sees the v1 jobs too."""

import pytest

from shunter.informers.resources import SECRETS
from shunter.sandbox.admin import CRDS
from shunter.sandbox.node.capabilities import MANUAL_ANNOTATION
from tests.cli.commands import invoke
from tests.interop.clusters import sandbox_platform
from tests.interop.manifests import Manifests
from tests.interop.queues import Queue
from tests.interop.submitted_job import submit, uids
from tests.upgrade.releases import RELEASES, export_commit, install, require_history

# Kueue's Go types lack these, and its writes must not lose them.
V1_ONLY_FIELDS = {"mainContainer": "mpi", "cleanPodPolicy": "Running"}


def served_versions(cluster):
    versions = cluster.api.get(CRDS, None, "mpijobs.kubeflow.org")["spec"]["versions"]
    return [version["name"] for version in versions if version["served"]]


def submit_v1(namespace, name="old", **options):
    """The sandbox runs none of its pods, because the launcher's init container would write to this machine's /opt."""
    manifests = Manifests("MPIJob", name, namespace, **options).annotate_pods({MANUAL_ANNOTATION: "true"})
    manifests.job["apiVersion"] = "kubeflow.org/v1"
    manifests.job["spec"] |= V1_ONLY_FIELDS
    return submit(namespace, manifests)


def run_as_v1(job, replacing=()):
    """Play the node for a job's pods, and check that its launcher reaches the workers with kubectl, not SSH."""
    for name in job.wait_for_pods(2, phase="Pending", replacing=replacing):
        job.namespace.set_pod_status(name)
    job.namespace.wait_for_condition(job.resource, job.name, "Running")
    pods = job.pods()
    assert [each["name"] for each in pods[f"{job.name}-launcher"]["spec"]["initContainers"]] == ["kubectl-delivery"]
    assert job.namespace.get(SECRETS, f"{job.name}-ssh") is None
    assert V1_ONLY_FIELDS.items() <= job.get()["spec"].items()
    return pods


@pytest.mark.parametrize("queued", [True, False], ids=["queued", "without a queue"])
def test_a_v1_job_that_passes_through_kueues_webhook_runs_as_v1(own_kueue, namespace, queue, queued):
    queue.create(pods=1)
    job = submit_v1(namespace) if queued else submit_v1(namespace, queue=None)
    if queued:
        job.wait_until_queued()
        queue.set_quota(pods=2)

    run_as_v1(job)

    # The ledger names a version only for a v2beta1 job.
    assert "apiVersion" not in job.get()["status"]["shunter"]


class TestUpgrade:
    """From the first release, whose CRD serves only v1, with a running v1 job that has a queue label."""

    @pytest.fixture(scope="class")
    @staticmethod
    def first_release(own_kueue, tmp_path_factory):
        require_history(RELEASES[0])
        folder = tmp_path_factory.mktemp("release")
        return install(export_commit(RELEASES[0], folder / "source"), folder / "venv")

    @pytest.fixture
    def platform(self, own_kueue, first_release, tmp_path):
        with sandbox_platform(own_kueue, tmp_path) as platform:
            platform.shunter.install(chart=first_release.source / "charts" / "shunter")
            platform.shunter.start_operator(program=first_release.shunter)
            platform.kueue.install()
            platform.kueue.start()
            yield platform

    @pytest.fixture
    def namespace(self, cluster):
        return cluster.new_namespace()

    def test_the_default_upgrade_leaves_it_running(self, platform, cluster, namespace):
        Queue(namespace).create(pods=2)
        job = submit_v1(namespace)
        pods = run_as_v1(job)

        platform.shunter.install()
        platform.shunter.start_operator()

        assert served_versions(cluster) == ["v1"]
        # A restarted Kueue looks at every job that it can see, and it goes on queueing the other kinds.
        platform.kueue.start()
        submit(namespace, Manifests("TrainJob", "new", namespace)).wait_until_running(2)
        assert (job.workloads(), job.is_suspended(), uids(job.pods())) == ({}, False, uids(pods))
        namespace.set_pod_status("old-launcher", exit_code=0)
        job.wait_for_outcome("Succeeded")

    def test_serving_v2beta1_makes_kueue_stop_it_and_queue_it(self, platform, cluster, namespace):
        queue = Queue(namespace)
        queue.create(pods=1)
        job, unlabelled = submit_v1(namespace), submit_v1(namespace, "unlabelled", queue=None)
        pods, unlabelled_pods = run_as_v1(job), run_as_v1(unlabelled)
        platform.shunter.install()
        platform.shunter.start_operator()

        warning = invoke("doctor", "--kubeconfig", cluster.kubeconfig).output
        assert f"{namespace}/old" in warning
        assert "unlabelled" not in warning

        platform.shunter.install({"crds": {"mpijobV2beta1": True}})

        assert served_versions(cluster) == ["v1", "v2beta1"]
        platform.kueue.wait_for_log("Starting workers", "mpijob")
        job.wait_until_queued()
        queue.set_quota(pods=4)
        run_as_v1(job, replacing=pods)
        submit(namespace, Manifests("MPIJob", "new", namespace)).wait_until_running(2)
        assert uids(unlabelled.pods()) == uids(unlabelled_pods)
