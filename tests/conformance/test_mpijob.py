"""The v2beta1 example trains over SSH across three nodes, with each implementation of MPI."""

import re

import pytest
import yaml

from tests.conformance.examples import wait_for_success
from tests.conformance.mpi import IMPLEMENTATIONS, SSH_PORT, SSH_SERVER, with_mpi
from tests.support.jobs import pod_specs, role
from tests.support.node.host import CHECKOUT
from tests.support.waiting import wait_for

EXAMPLE = CHECKOUT / "examples" / "mpi"
FIELD_VALUES = {"mpich": "MPICH", "intel": "Intel"}
ON_DIFFERENT_NODES = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"},
        ]
    }
}


def example_with(built_in, name, **spec):
    job = yaml.safe_load((EXAMPLE / "v2beta1" / "job.yaml").read_text())
    job["spec"] |= {"mpiImplementation": FIELD_VALUES.get(name, "OpenMPI"), **spec}
    for pod in pod_specs(job):
        pod["affinity"] = ON_DIFFERENT_NODES
    mpiexec = with_mpi(built_in, name, [role(job, each)["template"] for each in ("Launcher", "Worker")])
    main(job, "Launcher")["command"] = [*mpiexec, str(EXAMPLE / "train.py")]
    main(job, "Worker")["readinessProbe"]["tcpSocket"]["port"] = SSH_PORT
    # The host's /usr hides the image's, and a worker without a command runs /usr/sbin/sshd.
    sshd = {"name": "sshd", "hostPath": {"path": str(SSH_SERVER / "usr" / "sbin")}}
    role(job, "Worker")["template"]["spec"]["volumes"].append(sshd)
    main(job, "Worker")["volumeMounts"].append({"name": "sshd", "mountPath": "/usr/sbin", "readOnly": True})
    return job


def main(job, name):
    return role(job, name)["template"]["spec"]["containers"][0]


def train(namespace, job, hosts):
    """Return the final status, once two ranks on each of these hosts have learned what only all together can."""
    namespace.kubectl.apply(job)
    status = wait_for_success(namespace, job)["status"]

    size = 2 * len(hosts)
    weights = [float(number) for number in range(1, size + 1)]
    # mpiexec merges the ranks' output, not always at the end of a line.
    lines = re.findall(
        r"rank \d of \d learned \[.*?\] on mpi-ssh-(?:launcher|worker-\d)", namespace.logs("mpi-ssh-launcher")
    )
    assert sorted(lines) == [f"rank {n} of {size} learned {weights} on mpi-ssh-{hosts[n // 2]}" for n in range(size)]
    return status


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_the_example_trains(built_in, namespace, name):
    status = train(namespace, example_with(built_in, name), ["worker-0", "worker-1"])

    assert status["replicaStatuses"] == {"Launcher": {"succeeded": 1}, "Worker": {}}
    wait_for(lambda: list(namespace.pods()) == ["mpi-ssh-launcher"], "the idle workers to be deleted")


@pytest.mark.parametrize("name", ["open-mpi-5", "mpich"])
def test_a_launcher_that_starts_with_its_workers_trains_too_without_root(built_in, namespace, name):
    spec = {
        "runLauncherAsWorker": True,
        "launcherCreationPolicy": "AtStartup",
        "sshAuthMountPath": "/home/mpiuser/.ssh",
    }
    job = example_with(built_in, name, **spec)
    for each in ("Launcher", "Worker"):
        main(job, each)["securityContext"] = {"runAsUser": 1000}
    main(job, "Worker")["command"] = ["/usr/sbin/sshd", "-De", "-f", "/home/mpiuser/.sshd_config"]

    train(namespace, job, ["launcher", "worker-0", "worker-1"])
