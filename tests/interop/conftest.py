"""These tests run beside the real Kueue. docs/testing.md says how to provide it."""

import os
from pathlib import Path

import pytest

from shunter.sandbox.admin import NAMESPACES
from tests.interop.clusters import named_platform, sandbox_platform
from tests.interop.integrations import wait_for_integrations
from tests.interop.kueue import V1_INTEGRATIONS, KueueFolder
from tests.interop.queues import WORKLOADS, Queue
from tests.support.node.host import ClusterError

FOLDER, KUBECONFIG = "SHUNTER_INTEROP_KUEUE", "SHUNTER_INTEROP_KUBECONFIG"
# A test may pay for the start of a cluster, and Kueue looks for a new CRD only every two minutes.
TEST_TIMEOUT_SECONDS = 600
HOW_TO_REMOVE = pytest.StashKey[str]()


@pytest.fixture(scope="session", autouse=True)
def kueue_files():
    """What the user's folder holds, or None on a named cluster."""
    folder = os.environ.get(FOLDER)
    if bool(folder) == bool(os.environ.get(KUBECONFIG)):
        pytest.exit(
            f"These tests need the real Kueue. Set either {FOLDER} to a folder with its program and manifests, or "
            f"{KUBECONFIG} to the kubeconfig of a cluster that has it. docs/testing.md has the details.",
            returncode=pytest.ExitCode.USAGE_ERROR,
        )
    try:
        return KueueFolder.at(Path(folder)) if folder else None
    except ClusterError as error:
        pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)


@pytest.fixture(scope="session")
def own_kueue(kueue_files):
    """For tests that install or configure Kueue, or add nodes."""
    if not kueue_files:
        pytest.skip(f"needs a Kueue of its own, from {FOLDER}")
    return kueue_files


@pytest.fixture(scope="session")
def platform(kueue_files, tmp_path_factory, pytestconfig):
    """Kueue with its integrations for the v1 kinds switched on, and Shunter with its default values."""
    folder = tmp_path_factory.mktemp("platform")
    opened = sandbox_platform(kueue_files, folder) if kueue_files else named_platform(os.environ[KUBECONFIG], folder)
    try:
        with opened as platform:
            platform.shunter.install()
            if kueue := platform.kueue:
                kueue.install()
                kueue.start(integrations={"frameworks": kueue.default_frameworks + V1_INTEGRATIONS})
            else:
                platform.cluster.label_for_removal(platform.shunter)
                pytestconfig.stash[HOW_TO_REMOVE] = platform.cluster.how_to_look()[-1]
                wait_for_integrations(platform.cluster)
            platform.shunter.start_operator()
            yield platform
    except ClusterError as error:
        pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)


@pytest.fixture
def cluster(platform):
    return platform.cluster


@pytest.fixture
def namespace(platform, request):
    namespace = platform.cluster.new_namespace(request.node.originalname.removeprefix("test_"))
    yield namespace
    namespace.clear()
    namespace.delete(WORKLOADS)
    platform.shunter.operator.process.check_running()
    if platform.kueue:
        platform.kueue.process.check_running()
    else:
        platform.cluster.api.delete(NAMESPACES, None, namespace)


@pytest.fixture
def queue(namespace):
    queue = Queue(namespace)
    yield queue
    queue.delete()


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(TEST_TIMEOUT_SECONDS))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    fixtures = getattr(item, "funcargs", {})
    if report.failed and report.when == "call" and (platform := fixtures.get("platform")):
        if namespace := fixtures.get("namespace"):
            report.sections.append((str(namespace), namespace.kubectl.run("get", "pods,workloads,events").stdout))
        for program in filter(None, (platform.shunter.operator, platform.kueue)):
            if process := program.process:
                report.sections.append((f"end of {process.log}", process.log_tail(15)))
    return report


def pytest_terminal_summary(terminalreporter, config):
    if line := config.stash.get(HOW_TO_REMOVE, None):
        terminalreporter.line(line)
