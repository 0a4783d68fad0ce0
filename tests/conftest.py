"""Fixtures for tests that need a real API server. Nothing starts until a test asks for it."""

import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from shunter.sandbox.cluster import running_sandbox
from tests.support.cluster import OPERATOR_USER, Cluster, audit_flags
from tests.support.operator_process import OperatorProcess

CHECKOUT = Path(__file__).resolve().parent.parent
OPERATORS = pytest.StashKey[list]()


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One sandbox with our CRDs and no operator. Its pods start in the checkout."""
    from shunter.controller.crds import all_crds

    folder = tmp_path_factory.mktemp("cluster")
    options = {"api_server_flags": audit_flags(folder), "users": [OPERATOR_USER]}
    with running_sandbox(folder, all_crds(), workdir=CHECKOUT, **options) as sandbox:
        yield Cluster(sandbox)
        sandbox.control_plane.check_running()


@pytest.fixture
def namespace(cluster):
    """A fresh namespace whose pods really run, on this machine."""
    namespace = cluster.new_namespace()
    yield namespace
    namespace.clear()


@pytest.fixture
def manual_namespace(cluster):
    """A fresh namespace whose pods run nothing: the test sets their status."""
    namespace = cluster.new_namespace(manual=True)
    yield namespace
    namespace.clear()


@pytest.fixture(scope="session")
def _kubeflow(cluster):
    return cluster.new_namespace(manual=True, name="kubeflow")


@pytest.fixture
def kubeflow(_kubeflow):
    """The namespace that some of the users' manifests name. Its pods run nothing."""
    yield _kubeflow
    _kubeflow.clear()


@pytest.fixture
def kubectl(namespace):
    return namespace.kubectl


@pytest.fixture
def start_operator(cluster, tmp_path, request):
    """`start_operator(namespace or namespaces, *flags)` runs an operator of this test's own."""
    operators = request.node.stash.setdefault(OPERATORS, [])
    with ExitStack() as stack:

        def start(namespaces, *flags, kubeconfig=cluster.operator_kubeconfig, env=None, wait=True):
            names = [namespaces] if isinstance(namespaces, str) else namespaces
            operator = OperatorProcess(kubeconfig, tmp_path / f"operator-{len(operators)}.log", names, flags, env)
            operators.append(operator)
            stack.callback(operator.kill)
            return operator.start(wait=wait)

        yield start


@pytest.fixture(scope="session")
def _shared(cluster, tmp_path_factory):
    namespaces = cluster.new_namespace(), cluster.new_namespace(manual=True)
    operator = OperatorProcess(cluster.operator_kubeconfig, tmp_path_factory.mktemp("operator") / "log", namespaces)
    try:
        yield operator.start(), *namespaces
    finally:
        operator.kill()


@pytest.fixture
def shared_operator(_shared, request):
    """One operator with default flags for the whole run. Do not stop it."""
    request.node.stash.setdefault(OPERATORS, []).append(_shared[0])
    _shared[0].process.check_running()
    return _shared[0]


@pytest.fixture
def operated(_shared, shared_operator):
    """The shared operator's namespace where pods really run.

    Events outlive a test, and a late pod may. Give each job a name of its own, and look only at what bears that name.
    """
    yield _shared[1]
    _shared[1].clear()


@pytest.fixture
def operated_manual(_shared, shared_operator):
    """The shared operator's namespace where the test sets the pods' status."""
    yield _shared[2]
    _shared[2].clear()


@pytest.fixture(scope="session")
def shared_manifests():
    folder = CHECKOUT.parent / "shared" / "manifests"
    if not folder.is_dir():
        pytest.skip("the collection of users' manifests, ../shared/manifests, is not on this machine")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for operator in item.stash.get(OPERATORS, []):
            if operator.process:
                report.sections.append((f"end of {operator.log}", operator.process.log_tail(60)))
    return report
