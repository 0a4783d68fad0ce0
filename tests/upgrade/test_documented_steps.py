"""The commands that docs/install.md gives for an upgrade and a rollback, run as they stand with jobs in mid-run."""

import re
import shlex

import pytest

from shunter.sandbox.admin import CRDS
from shunter.sandbox.cluster import running_sandbox
from shunter.sandbox.node.capabilities import MANUAL_ANNOTATION
from tests.support.cluster import OPERATOR_USER, Cluster, audit_flags
from tests.support.helm import Helm
from tests.support.jobs import MPI_JOBS_V2BETA1, mpi_job, outcome
from tests.support.waiting import wait_for
from tests.upgrade.deployment import Deployment
from tests.upgrade.releases import CHECKOUT, PRESENT, RELEASES
from tests.upgrade.training import Training, gang_job

# The chart's own pods cannot run in a sandbox, so the operator runs as a process, and `--wait` has nothing to wait for.
VALUES = {"image": {"repository": "unused"}, "replicas": 0}


@pytest.fixture
def cluster(install_release, tmp_path):
    """A sandbox of its own that knows the kinds, but leaves their CRDs for Helm to install."""
    options = {"api_server_flags": audit_flags(tmp_path), "users": [OPERATOR_USER]}
    with running_sandbox(tmp_path, install_release(RELEASES[0]).crds, workdir=tmp_path, **options) as sandbox:
        cluster = Cluster(sandbox)
        cluster.kubectl("delete", "customresourcedefinitions", "--all")
        yield cluster


def follow(heading, cluster):
    """Run the commands between that heading and the next."""
    page = (CHECKOUT / "docs" / "install.md").read_text()
    section = page.partition(f"# {heading}\n")[2].partition("\n#")[0]
    commands = "".join(re.findall(r"```sh\n(.*?) *```", section, re.DOTALL)).splitlines()
    assert commands, f"docs/install.md has no commands under {heading}"
    programs = {"helm": Helm(cluster.kubeconfig), "kubectl": cluster.kubectl}
    for program, *arguments in map(shlex.split, commands):
        programs[program](*arguments)


def crd_specs(cluster):
    return {crd["metadata"]["name"]: crd["spec"] for crd in cluster.api.list(CRDS)}


def uids(job):
    return {pod["metadata"]["uid"] for pod in job.pods()}


def resilient_job(name, namespace):
    manifest = gang_job(name, retries=3, namespace=namespace)
    manifest["metadata"]["annotations"] = {"shunter.dev/profile": "resilient"}
    return manifest


def test_prepared_jobs_outlast_the_documented_upgrade_and_rollback(install_release, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    first, namespace = install_release(RELEASES[0]), cluster.new_namespace(name="team-a")
    install = ("install", "shunter", first.source / "charts" / "shunter", "--namespace=kubeflow-system")
    Helm(cluster.kubeconfig)(*install, "--create-namespace", "--wait", values=VALUES)
    first_crds = crd_specs(cluster)

    with Deployment(namespace, tmp_path) as deployment:
        deployment.replace_operator(first)
        plain = Training(namespace, gang_job("plain", retries=1, namespace=namespace))
        plain.wait_until_running()
        plain_pods = uids(plain)

        follow("Upgrade", cluster)
        follow("Switch MPIJob v2beta1 on", cluster)
        wait_for(lambda: cluster.api.answers(MPI_JOBS_V2BETA1.path(namespace)), "v2beta1 to be served")
        deployment.replace_operator(PRESENT)

        # These are the three jobs that the page's steps name.
        llama = Training(namespace, resilient_job("llama", namespace))
        suspended = resilient_job("queued", namespace)
        suspended["spec"]["runPolicy"]["suspend"] = True
        queued = Training(namespace, suspended)
        mpi = mpi_job(namespace=namespace)
        for role in mpi["spec"]["mpiReplicaSpecs"].values():
            role["template"]["metadata"] = {"annotations": {MANUAL_ANNOTATION: "true"}}
        namespace.create(mpi, MPI_JOBS_V2BETA1)
        wait_for(lambda: "pi-launcher" in namespace.pods(), "the MPIJob's pods")
        llama.wait_until_running()
        llama_pods = uids(llama)
        assert {pod["metadata"]["annotations"]["shunter.dev/agent"] for pod in llama.pods()} == {"in-place"}

        follow("Roll back", cluster)
        deployment.replace_operator(first)

        assert crd_specs(cluster) == first_crds
        assert (uids(plain), uids(llama)) == (plain_pods, llama_pods)
        assert [name for name in namespace.pods() if name.startswith("pi-")] == []

        # The job that used to restart in place still restarts as a whole.
        evicted = llama.pods()[-1]
        namespace.delete("Pod", evicted["metadata"]["name"])
        llama.wait_until_running(without=evicted)
        assert uids(llama).isdisjoint(llama_pods)

        assert outcome(queued.get()) is None
        namespace.patch("PyTorchJob", "queued", {"spec": {"runPolicy": {"suspend": False}}})
        queued.wait_until_running()
        for job in (plain, llama, queued):
            job.finish()
        assert [job.wait_for_outcome() for job in (plain, llama, queued)] == ["Succeeded"] * 3
