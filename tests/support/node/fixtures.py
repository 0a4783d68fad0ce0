"""Fixtures for tests on real containers. They replace the sandbox's `cluster`, `namespace` and `kubectl`."""

import os
from pathlib import Path

import pytest

from tests.support.node.built_in import BuiltInCluster, running_cluster
from tests.support.node.host import ClusterError
from tests.support.node.named import NamedCluster, named_cluster
from tests.support.node.release import Release

__all__ = [
    "built_in",
    "cluster",
    "namespace",
    "pytest_itemcollected",
    "pytest_runtest_makereport",
    "pytest_terminal_summary",
    "shunter",
    "spare_node",
]

DEFAULT_TRAINING_IMAGE = "docker.io/pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"
# The first test also pays for the downloads and the image.
TEST_TIMEOUT_SECONDS = 1200
HOW_TO_LOOK = pytest.StashKey[list]()


def open_cluster():
    kubeconfig, image = os.environ.get("SHUNTER_E2E_KUBECONFIG"), os.environ.get("SHUNTER_E2E_IMAGE")
    if bool(kubeconfig) != bool(image):
        raise ClusterError("To name a cluster, set both SHUNTER_E2E_KUBECONFIG and SHUNTER_E2E_IMAGE.")
    if kubeconfig:
        training_image = os.environ.get("SHUNTER_E2E_TRAINING_IMAGE", DEFAULT_TRAINING_IMAGE)
        return named_cluster(Path(kubeconfig).absolute(), image, training_image)
    return running_cluster()


@pytest.fixture(scope="session")
def cluster(request):
    """The built-in cluster, or the one that the user named."""
    try:
        with open_cluster() as cluster:
            request.config.stash[HOW_TO_LOOK] = cluster.how_to_look()
            yield cluster
    except ClusterError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture(scope="session")
def built_in(cluster):
    """The same, for tests that need the host's files, its signals, the audit log or a node to break."""
    if not isinstance(cluster, BuiltInCluster):
        pytest.skip("needs the built-in cluster, and SHUNTER_E2E_KUBECONFIG names another")
    return cluster


@pytest.fixture(scope="session")
def shunter(cluster):
    """The chart with its default values, in a namespace at the `restricted` Pod Security level."""
    release = Release(cluster)
    try:
        release.install()
        yield release
        cluster.check_pods_are_gone()
    finally:
        cluster.save_logs(release.namespace)
        if isinstance(cluster, NamedCluster):
            cluster.label_for_removal(release)


@pytest.fixture
def namespace(cluster, shunter, request):
    """A fresh namespace under Shunter's care. Afterwards its jobs are suspended, and stay."""
    namespace = cluster.new_namespace(request.node.name.removeprefix("test_"))
    yield namespace
    cluster.settle(namespace)


@pytest.fixture
def spare_node(built_in, shunter, namespace):
    """A node that runs none of the operator's pods, for the test to break. It is back before the namespace settles."""
    shunter.wait_until_ready()
    node = built_in.spare_node()
    yield node
    node.bring_back()


def pytest_itemcollected(item):
    if not item.get_closest_marker("timeout"):
        item.add_marker(pytest.mark.timeout(TEST_TIMEOUT_SECONDS))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    fixtures = getattr(item, "funcargs", {})
    if report.failed and report.when == "call" and (release := fixtures.get("shunter")):
        for namespace in filter(None, (fixtures.get("namespace"), release.namespace)):
            report.sections.append((f"{namespace}", namespace.kubectl.run("get", "pods,events").stdout[-4000:]))
            for name, text in release.cluster.save_logs(namespace).items():
                report.sections.append((f"end of {namespace}/{name}", text[-3000:]))
    return report


def pytest_terminal_summary(terminalreporter, config):
    passed = terminalreporter.stats.get("passed", ())
    if figures := [figure for report in passed for figure in report.user_properties]:
        terminalreporter.section("measured")
        for name, value in figures:
            terminalreporter.line(f"{name}: {value}")
    if lines := config.stash.get(HOW_TO_LOOK, None):
        terminalreporter.section("final state")
        for line in lines:
            terminalreporter.line(line)
