"""TrainJobs on our chart's runtimes, with the real SDK and real frameworks. Every result needs all ranks."""

import json
import platform
import subprocess
from pathlib import Path

import pytest
import yaml

from shunter.sandbox.programs import cache_folder
from tests.support.jobs import outcome, train_job
from tests.support.node import images
from tests.support.node.host import CHECKOUT, locked, run
from tests.support.runtimes import RUNTIMES_CHART, chart_runtimes, namespaced, pod_templates
from tests.support.waiting import wait_for

SSH_PORT = 2222
MPI_PROGRAM = """
import socket
from mpi4py import MPI

hosts = MPI.COMM_WORLD.gather(socket.gethostname())
if hosts:
    print("hosts:", *sorted(hosts))
"""


def on_host_software(built_in, name, **options):
    """One of the chart's runtimes, with this machine's software in place of its image."""
    runtime = namespaced(chart_runtimes()[name])
    for template in pod_templates(runtime).values():
        built_in.with_python(template, **options)
    return runtime


def run_to_the_end(namespace, runtime, trainer):
    """Return each surviving pod's log, by its hostname."""
    for role in runtime["spec"]["template"]["spec"]["replicatedJobs"]:
        # A retry would hide a pod that starts before what it needs.
        role["template"]["spec"]["backoffLimit"] = 0
    namespace.create(runtime)
    namespace.create(train_job("job", runtime=runtime["metadata"]["name"], namespace=namespace, trainer=trainer))
    wait_for(lambda: outcome(namespace.get("TrainJob", "job")), "the job to end", timeout=400)
    job = namespace.get("TrainJob", "job")
    assert outcome(job) == "Succeeded", job["status"]
    finished = (pod for pod in namespace.pods().values() if "deletionTimestamp" not in pod["metadata"])
    return {pod["spec"]["hostname"]: namespace.logs(pod["metadata"]["name"]) for pod in finished}


def test_the_sdk_trains_a_function_on_two_nodes(built_in, namespace, tmp_path):
    built_in.helm("upgrade", "--install", "runtimes", RUNTIMES_CHART, f"--namespace={built_in.release_namespace}")
    namespace.create(on_host_software(built_in, "torch-distributed", paths=[tmp_path]))

    script = Path(__file__).with_name("trainer_sdk.py")
    command = [
        built_in.venv("sdk-v2") / "bin" / "python",
        "-P",
        script,
        built_in.kubeconfig,
        namespace,
        tmp_path / "go",
    ]
    session = subprocess.run(command, capture_output=True, text=True, timeout=700, check=False)
    assert (session.returncode, session.stderr) == (0, "")

    seen = json.loads(session.stdout)
    assert seen["runtimes"] == {name: name.split("-")[0] for name in chart_runtimes()}
    assert seen["running"] == {"node-0": "Running", "node-1": "Running"}
    assert "rank 0 of 2: total 3" in seen["followed"]
    assert "rank 1 of 2: total 3" in seen["other_log"]
    assert ["TrainJob", "SuccessfulCreatePod"] in seen["events"]
    assert (seen["final"], seen["listed"], seen["after_delete"]) == ("Complete", [[True, "Complete", 2]], [])
    wait_for(lambda: not namespace.pods() and not namespace.services(), "the job's objects to go with it")


def test_the_all_reduce_example_runs(built_in, namespace):
    example = yaml.safe_load((CHECKOUT / "examples/trainjob/all-reduce.yaml").read_text())["spec"]
    logs = run_to_the_end(namespace, on_host_software(built_in, example["runtimeRef"]["name"]), example["trainer"])
    assert "rank 1 of 2: total 3" in logs["job-node-0-1"]


@pytest.mark.parametrize(("framework", "result"), [("jax", "total 6"), ("xgboost", "squares [0, 1, 4]")])
def test_three_peers_find_each_other(built_in, namespace, framework, result):
    runtime = on_host_software(built_in, f"{framework}-distributed", venv=built_in.venv("frameworks"))
    trainer = {"numNodes": 3, "command": ["python", f"examples/trainjob/train_{framework}.py"]}
    logs = run_to_the_end(namespace, runtime, trainer)
    for rank in range(3):
        assert f"rank {rank} of 3: {result}" in logs[f"job-node-0-{rank}"]


@pytest.fixture(scope="module")
def mpi_image(built_in):
    """An image that has sshd and its settings, and takes Open MPI from the host."""
    packages = {"openmpi-bin": "mpirun", "python3-mpi4py": "/usr/lib/python3/dist-packages/mpi4py"}
    built_in.install_debian_packages(
        packages | {"openssh-client": "ssh", "libwrap0": f"/usr/lib/{platform.machine()}-linux-gnu/libwrap.so.0"}
    )
    folder = cache_folder() / "openssh-server"
    with built_in.outside(), locked("apt"):
        # Unpacked rather than installed, which would start a server on this machine.
        if not (folder / "usr/sbin/sshd").exists():
            folder.mkdir(exist_ok=True)
            subprocess.run(["apt-get", "update"], capture_output=True, check=False)
            subprocess.run(["apt-get", "download", "openssh-server"], cwd=folder, capture_output=True, check=True)
            run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    homes = {"root": (0, "/root"), "mpiuser": (1000, "/home/mpiuser"), "sshd": (100, "/run/sshd")}
    files = {
        "opt/sshd": folder / "usr/sbin/sshd",
        "run/sshd/empty": "",
        "etc/passwd": "".join(f"{user}:x:{uid}:{uid}::{home}:/bin/sh\n" for user, (uid, home) in homes.items()),
        "etc/ssh/ssh_config": f"Port {SSH_PORT}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
    }
    for _, home in homes.values():
        files[f"{home}/.sshd_config"] = f"Port {SSH_PORT}\nHostKey {home}/.ssh/id_rsa\nStrictModes no\nPidFile none\n"
    links = {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")}
    return built_in.import_image(images.small_image("localhost/mpi-ssh:1", files, links))


@pytest.mark.parametrize(
    ("user", "home", "nodes"), [(1000, "/home/mpiuser", 3), (0, "/root", 2), (1000, "/home/mpiuser", 1)]
)
def test_open_mpi_reaches_every_slot_over_ssh(built_in, namespace, mpi_image, user, home, nodes):
    runtime = namespaced(chart_runtimes({"mpi": {"user": user, "home": home}})["deepspeed-distributed"])
    templates = pod_templates(runtime)
    for template in templates.values():
        built_in.with_python(template)["spec"]["containers"][0]["image"] = mpi_image
    templates["node"]["spec"]["containers"][0]["command"] = ["/opt/sshd"]

    command = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "/usr/bin/python3", "-c", MPI_PROGRAM]
    logs = run_to_the_end(namespace, runtime, {"numNodes": nodes, "numProcPerNode": 2, "command": command})

    hosts = ["job-launcher-0-0", *(f"job-node-0-{index}" for index in range(nodes - 1))]
    assert f"hosts: {' '.join(sorted(hosts * 2))}\n" in logs["job-launcher-0-0"]
    wait_for(lambda: len(namespace.pods()) == 1, "the workers to be stopped")
