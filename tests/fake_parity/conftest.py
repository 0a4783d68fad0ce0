"""A test that takes `api` runs twice: against the fake API server and against the real one."""

from datetime import UTC, datetime

import pytest

from shunter.informers.connection import connect
from tests.fake_parity.raw_api import ABSENT_NODE, RawApi
from tests.support.fake.cluster import FakeCluster


@pytest.fixture(scope="session")
def real_namespace(cluster):
    namespace = cluster.new_namespace(manual=True)
    yield namespace
    namespace.clear()


@pytest.fixture(params=["fake", "real"])
def namespace_or_none(request):
    return request.getfixturevalue("real_namespace") if request.param == "real" else None


@pytest.fixture
async def api(namespace_or_none):
    if namespace := namespace_or_none:
        async with connect(kubeconfig=str(namespace.cluster.kubeconfig)) as connection:
            yield RawApi(connection, str(namespace))
    else:
        fake = FakeCluster(now=lambda: datetime.now(UTC))
        fake.kubelet.dead_nodes.add(ABSENT_NODE)
        yield RawApi(fake.transport(), "parity")
