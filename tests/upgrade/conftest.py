from functools import cache

import pytest

from shunter.sandbox.cluster import running_sandbox
from tests.support.cluster import OPERATOR_USER, Cluster, audit_flags
from tests.upgrade.releases import RELEASES, MissingHistoryError, export_commit, install, require_history
from tests.upgrade.surface.live import observe


@pytest.fixture(scope="session", autouse=True)
def history():
    try:
        for commit in RELEASES:
            require_history(commit)
    except MissingHistoryError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def install_release(history, tmp_path_factory):
    @cache
    def install_release(commit):
        folder = tmp_path_factory.mktemp(f"release-{commit[:7]}-")
        return install(export_commit(commit, folder / "source"), folder / "venv")

    return install_release


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def released(request, install_release):
    """Each release in turn."""
    return install_release(request.param)


@pytest.fixture(scope="session")
def cluster(install_release, tmp_path_factory):
    """A sandbox in place of the shared one, since these tests swap its CRDs. It starts with the oldest release's."""
    crds = install_release(RELEASES[0]).crds
    folder = tmp_path_factory.mktemp("cluster")
    options = {"api_server_flags": audit_flags(folder), "users": [OPERATOR_USER]}
    with running_sandbox(folder, crds, workdir=folder, **options) as sandbox:
        yield Cluster(sandbox)
        sandbox.control_plane.check_running()


@pytest.fixture(scope="session")
def live_surface(cluster, tmp_path_factory):
    """`live_surface(version)` runs that version against the cluster, once for all tests."""

    @cache
    def live_surface(version):
        namespace = cluster.new_namespace()
        try:
            return observe(version, namespace, tmp_path_factory.mktemp("live"))
        finally:
            namespace.clear()

    return live_surface
