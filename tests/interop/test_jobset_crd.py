"""Kueue's TrainJob integration watches JobSets, so our TrainJob CRD crashes a Kueue that has no JobSet CRD."""

from datetime import datetime

import pytest

from shunter.informers.resources import LEASES, PODS
from shunter.sandbox.admin import CRDS, RefusedError
from tests.cli.commands import invoke
from tests.interop.clusters import sandbox_platform
from tests.interop.manifests import Manifests
from tests.interop.queues import Queue
from tests.interop.submitted_job import submit
from tests.support.jobs import IMAGE
from tests.support.waiting import wait_for

TRAINJOB_CRD, TRAINJOB_INTEGRATION = "trainjobs.trainer.kubeflow.org", "trainer.kubeflow.org/trainjob"
OVERRIDE = {"crds": {"allowKueueWithoutJobSet": True}}
# How long Kueue waits for a watch before it exits. Its default is two minutes.
CACHE_SYNC_SECONDS = 15


@pytest.fixture
def platform(own_kueue, tmp_path):
    """Kueue with its default configuration, and neither JobSet nor Shunter."""
    with sandbox_platform(own_kueue, tmp_path, jobset=False) as platform:
        platform.kueue.install()
        platform.kueue.start()
        yield platform


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


def doctor(cluster):
    return invoke("doctor", "--kubeconfig", cluster.kubeconfig)


def assert_doctor_reports_jobset(cluster):
    result = doctor(cluster)
    assert result.exit_code != 0, result.output
    assert "JobSet" in result.output
    assert TRAINJOB_INTEGRATION in result.output


def install_jobset_crd(cluster, kueue_files):
    for crd in kueue_files.jobset_crds():
        cluster.api.create(CRDS, None, crd)
    wait_for(lambda: "jobsets" in cluster.kubectl.run("api-resources").stdout, "JobSets to be served")


def create_plain_pod(namespace):
    pod = {"metadata": {"name": "plain"}, "spec": {"containers": [{"name": "main", "image": IMAGE}]}}
    return namespace.cluster.api.create(PODS, namespace, pod, dryRun="All")


def restart_with_a_short_timeout(kueue, **settings):
    # This key takes nanoseconds.
    controller = kueue.default_config["controller"] | {"cacheSyncTimeout": CACHE_SYNC_SECONDS * 10**9}
    kueue.start(controller=controller, **settings)


def assert_kueue_outlasts_its_timeout(kueue, namespace, **settings):
    """Its controllers start to watch when it takes its Lease, so the Lease's age shows how long they have lasted."""
    restart_with_a_short_timeout(kueue, **settings)

    def outlasted():
        lease = kueue.namespace.get(LEASES, kueue.default_config["leaderElection"]["resourceName"])["spec"]
        held = datetime.fromisoformat(lease["renewTime"]) - datetime.fromisoformat(lease["acquireTime"])
        return held.total_seconds() > CACHE_SYNC_SECONDS + 10

    kueue.process.wait_until(outlasted, "Kueue to outlast its timeout")
    assert create_plain_pod(namespace)["kind"] == "Pod"


def test_the_install_is_refused_and_the_override_shows_why(platform, cluster, namespace):
    assert_doctor_reports_jobset(cluster)

    refused = platform.shunter.run_helm()

    assert refused.returncode != 0
    for remedy in ("JobSet", TRAINJOB_INTEGRATION, "kinds.trainjob=false", "crds.allowKueueWithoutJobSet=true"):
        assert remedy in refused.stderr
    assert cluster.api.find(CRDS, None, TRAINJOB_CRD) is None

    platform.shunter.install(OVERRIDE)
    restart_with_a_short_timeout(platform.kueue)

    assert platform.kueue.process.wait(timeout=CACHE_SYNC_SECONDS + 90) == 1
    assert "JobSet" in platform.kueue.process.log_tail(200)
    with pytest.raises(RefusedError, match="failed calling webhook"):
        create_plain_pod(namespace)
    assert_doctor_reports_jobset(cluster)


def test_with_the_jobset_crd_alone_kueue_queues_trainjobs(platform, cluster, namespace, own_kueue):
    install_jobset_crd(cluster, own_kueue)
    assert doctor(cluster).exit_code == 0

    platform.shunter.install()

    platform.shunter.start_operator()
    platform.kueue.start()
    Queue(namespace).create(pods=2)
    submit(namespace, Manifests("TrainJob", "train", namespace)).wait_until_running(2)


def test_a_kueue_that_saw_the_trainjob_crd_before_the_runtimes_needs_a_restart(platform, cluster, namespace, own_kueue):
    """Helm creates the CRDs side by side, so this order comes about by chance. Here it is staged."""
    install_jobset_crd(cluster, own_kueue)
    platform.shunter.install({"crds": {"skip": ["trainingruntimes", "clustertrainingruntimes"]}})
    platform.kueue.wait_for_log("Failed to setup controller", TRAINJOB_INTEGRATION)
    platform.shunter.install()
    platform.shunter.start_operator()
    Queue(namespace).create(pods=2)
    with pytest.raises(RuntimeError, match="unsupported runtime"):
        submit(namespace, Manifests("TrainJob", "early", namespace, queue=None))

    platform.kueue.start()

    submit(namespace, Manifests("TrainJob", "train", namespace)).wait_until_running(2)


def test_without_its_trainjob_integration_kueue_stays_up(platform, cluster, namespace):
    kueue = platform.kueue
    integrations = {"frameworks": [each for each in kueue.default_frameworks if each != TRAINJOB_INTEGRATION]}
    kueue.start(integrations=integrations)
    assert doctor(cluster).exit_code == 0

    platform.shunter.install(OVERRIDE)

    platform.shunter.start_operator()
    assert_kueue_outlasts_its_timeout(kueue, namespace, integrations=integrations)
    submit(namespace, Manifests("TrainJob", "train", namespace, queue=None)).wait_for_pods(2)


def test_without_our_trainjob_crd_kueue_stays_up(platform, cluster, namespace):
    platform.shunter.install({"kinds": {"trainjob": False}})

    assert cluster.api.find(CRDS, None, TRAINJOB_CRD) is None
    assert_kueue_outlasts_its_timeout(platform.kueue, namespace)
    assert platform.shunter.run_helm().returncode != 0, "an upgrade that brings the CRD is refused too"
