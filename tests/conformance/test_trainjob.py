"""TrainJobs on our chart's runtimes, with the real SDK and real frameworks. Every result needs all ranks."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.conformance.mpi import with_mpi
from tests.support.jobs import outcome, train_job
from tests.support.node.host import CHECKOUT
from tests.support.runtimes import RUNTIMES_CHART, chart_runtimes, namespaced, pod_templates
from tests.support.waiting import wait_for

MPI_PROGRAM = """
import os, socket
from mpi4py import MPI

assert os.environ["DATASET"] == "a b"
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


@pytest.mark.parametrize(
    ("version", "user", "home", "nodes"),
    [(4, 1000, "/home/mpiuser", 3), (4, 0, "/root", 2), (4, 1000, "/home/mpiuser", 1), (5, 1000, "/home/mpiuser", 2)],
)
def test_open_mpi_reaches_every_slot_over_ssh(built_in, namespace, version, user, home, nodes):
    runtime = namespaced(chart_runtimes({"mpi": {"user": user, "home": home}})["deepspeed-distributed"])
    templates = pod_templates(runtime)
    mpiexec = with_mpi(built_in, f"open-mpi-{version}", templates.values())
    templates["node"]["spec"]["containers"][0]["command"] = ["/opt/sshd"]

    trainer = {"command": [*mpiexec, "-c", MPI_PROGRAM], "env": [{"name": "DATASET", "value": "a b"}]}
    logs = run_to_the_end(namespace, runtime, trainer | {"numNodes": nodes, "numProcPerNode": 2})

    hosts = ["job-launcher-0-0", *(f"job-node-0-{index}" for index in range(nodes - 1))]
    assert f"hosts: {' '.join(sorted(hosts * 2))}\n" in logs["job-launcher-0-0"]
    wait_for(lambda: len(namespace.pods()) == 1, "the workers to be stopped")
