"""Fixtures for tests on real containers. They replace the sandbox's `cluster`, `namespace` and `kubectl`."""

import os
import secrets
from pathlib import Path

import pytest

from tests.support.node.host import NodeError
from tests.support.node.named import NamedCluster, named_cluster
from tests.support.node.node import Node, running_node
from tests.support.node.release import Release

__all__ = [
    "cluster",
    "namespace",
    "node",
    "pytest_itemcollected",
    "pytest_runtest_makereport",
    "pytest_terminal_summary",
    "shunter",
]

DEFAULT_TRAINING_IMAGE = "docker.io/pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"
# The first test also pays for the downloads and the image.
TEST_TIMEOUT_SECONDS = 1200
HOW_TO_LOOK = pytest.StashKey[list]()


def open_cluster():
    kubeconfig, image = os.environ.get("SHUNTER_E2E_KUBECONFIG"), os.environ.get("SHUNTER_E2E_IMAGE")
    if bool(kubeconfig) != bool(image):
        raise NodeError("To name a cluster, set both SHUNTER_E2E_KUBECONFIG and SHUNTER_E2E_IMAGE.")
    if kubeconfig:
        training_image = os.environ.get("SHUNTER_E2E_TRAINING_IMAGE", DEFAULT_TRAINING_IMAGE)
        return named_cluster(Path(kubeconfig).absolute(), image, training_image)
    kept = os.environ.get("SHUNTER_NODE")
    return running_node(kept or f"run-{secrets.token_hex(3)}", keep=bool(kept))


@pytest.fixture(scope="session")
def cluster(request):
    """The built-in node, or the cluster that the user named."""
    try:
        with open_cluster() as cluster:
            request.config.stash[HOW_TO_LOOK] = cluster.how_to_look()
            yield cluster
    except NodeError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture(scope="session")
def node(cluster):
    """The same, for tests that need the host's files, its signals or the audit log."""
    if not isinstance(cluster, Node):
        pytest.skip("needs the built-in node, and SHUNTER_E2E_KUBECONFIG names another cluster")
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
