"""The clusters that these tests run on: a sandbox that gets Kueue, or a named cluster that has it."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shunter.sandbox.admin import CRDS
from shunter.sandbox.cluster import running_sandbox
from tests.interop.chart_install import ChartInstall
from tests.interop.kueue import Kueue
from tests.support.node.cluster import ContainerCluster
from tests.support.node.host import ClusterError
from tests.support.node.named import named_cluster


@dataclass(frozen=True)
class Platform:
    """`kueue` is None where it is not ours to restart."""

    cluster: ContainerCluster
    shunter: ChartInstall
    kueue: Kueue | None


@contextmanager
def sandbox_platform(files, folder, *, jobset=True):
    """A sandbox in which neither Kueue nor Shunter is installed yet."""
    crds = files.jobset_crds() if jobset else []
    with running_sandbox(folder, crds, workdir=folder) as sandbox, ExitStack() as stack:
        cluster = ContainerCluster(sandbox.control_plane.kubeconfig, None, folder / "report")
        platform = Platform(cluster, ChartInstall(cluster, folder), Kueue(cluster, files, folder))
        stack.callback(platform.kueue.stop)
        stack.callback(platform.shunter.stop_operator)
        yield platform
        sandbox.control_plane.check_running()


@contextmanager
def named_platform(kubeconfig, folder):
    with named_cluster(Path(kubeconfig).absolute(), None, None) as cluster, ExitStack() as stack:
        for crd in ("workloads.kueue.x-k8s.io", "jobsets.jobset.x-k8s.io"):
            if not cluster.api.find(CRDS, None, crd):
                raise ClusterError(f"The cluster in {kubeconfig} has no CRD {crd}. Install Kueue and JobSet there.")
        platform = Platform(cluster, ChartInstall(cluster, folder), None)
        stack.callback(platform.shunter.stop_operator)
        yield platform
