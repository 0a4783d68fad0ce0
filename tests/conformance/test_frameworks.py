"""Each kind's example trains with the real framework, to a result that needs every rank."""

import json
import re
import subprocess

import pytest

from tests.conformance.examples import apply_example, import_kubectl_image, wait_for_log, wait_for_success
from tests.conformance.mpi import OPEN_MPI
from tests.frameworks.rendering import render
from tests.support.jobs import V1_KINDS, env, v1_job
from tests.support.waiting import wait_for

RESULT = re.compile(r"rank \d+ of \d+ learned .*")
OWN_ADDRESSES = """
import json, os, sys, tensorflow
for os.environ["TF_CONFIG"] in json.load(sys.stdin):
    print(tensorflow.distribute.cluster_resolver.TFConfigClusterResolver().master())
"""


@pytest.fixture(scope="module")
def frameworks(built_in):
    return built_in.venv("frameworks")


def results(size):
    return [f"rank {rank} of {size} learned {[float(n) for n in range(1, size + 1)]}" for rank in range(size)]


def crash_once_under_the_agent(job):
    """In the first attempt one pod fails and the others wait, before any of them has spent time on loading."""
    job["metadata"]["annotations"] = {"shunter.dev/profile": "resilient"}
    first_attempt = "case $HOSTNAME in *-worker-1) exit 3;; *) exec sleep 600;; esac"
    for replica_spec in job["spec"][V1_KINDS[job["kind"]][0]].values():
        replica_spec["restartPolicy"] = "OnFailure"
        command = replica_spec["template"]["spec"]["containers"][0]["command"]
        command[-1] = f"[ $SHUNTER_ATTEMPT != 0 ] || {first_attempt}; {command[-1]}"


@pytest.mark.parametrize(("example", "size"), [("tensorflow", 2), ("jax", 2), ("xgboost", 3), ("paddle", 2)])
def test_example_after_a_restart_in_place(built_in, namespace, frameworks, example, size):
    job = apply_example(built_in, namespace, example, frameworks, edit=crash_once_under_the_agent)

    (incident,) = wait_for_success(namespace, job)["status"]["shunter"]["incidents"]
    assert (incident["first"]["exitCode"], incident["response"]) == (3, "Restarted the job in place")
    assert sorted(line for pod in namespace.pods() for line in wait_for_log(namespace, pod, RESULT)) == results(size)


def test_mpirun_waits_for_late_workers_and_enters_them_with_kubectl(built_in, namespace):
    built_in.install_debian_packages(OPEN_MPI)
    import_kubectl_image(built_in)
    # With room for two pods, one of the workers has to wait.
    namespace.kubectl("create", "quota", "two-pods", "--hard=pods=2")
    job = apply_example(built_in, namespace, "mpi", "/usr", ["/etc/openmpi"])

    def launcher_waits():
        log = namespace.kubectl("logs", "mpi-example-launcher", "--container=kubectl-delivery")
        assert re.search(r"waiting for mpi-example-worker-\d \n", log)
        return log

    # Any other line would be kubectl failing to reach the API server.
    assert all(line.startswith("waiting for") for line in wait_for(launcher_waits, "the launcher to wait").splitlines())
    namespace.kubectl("delete", "quota", "two-pods")
    status = wait_for_success(namespace, job)["status"]

    # mpirun merges the ranks' output, not always at the end of a line.
    lines = re.findall(
        r"rank \d of \d learned \[.*?\] on mpi-example-worker-\d", namespace.logs("mpi-example-launcher")
    )
    assert sorted(lines) == [f"{line} on mpi-example-worker-{rank // 2}" for rank, line in enumerate(results(4))]
    assert status["replicaStatuses"] == {"Launcher": {"succeeded": 1}, "Worker": {}}
    wait_for(lambda: list(namespace.pods()) == ["mpi-example-launcher"], "the idle workers to be deleted")


def test_tensorflow_finds_every_task_in_the_cluster_of_dynamic_workers(frameworks):
    jobs = [
        v1_job("TFJob", "j", replicas, spec={"enableDynamicWorker": True})
        for replicas in ({"Chief": 1, "PS": 2, "Worker": 2, "Evaluator": 1}, {"Worker": 2})
    ]
    pods = [pod for job in jobs for pod in render(job).values()]
    configs = json.dumps([env(pod)["TF_CONFIG"] for pod in pods])

    found = subprocess.check_output([frameworks / "bin" / "python", "-c", OWN_ADDRESSES], input=configs, text=True)

    assert found.split() == [f"{pod['metadata']['name']}.default.svc:2222" for pod in pods]
