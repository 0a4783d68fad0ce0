import pytest

from tests.progress.harness import Reporter, running_server


@pytest.fixture(scope="package")
def home(cluster):
    """One namespace for these tests. No operator watches it."""
    namespace = cluster.new_namespace(manual=True)
    yield namespace
    namespace.clear()


@pytest.fixture(scope="module")
def server(home):
    with running_server(home, secret_poll_interval=30) as server:
        yield server


@pytest.fixture
def reporter(home):
    return Reporter.create(home)
