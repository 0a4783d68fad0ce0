"""The spot example is crashed, evicted and frozen; and a real kubelet's reasons reach the job's status."""

import os
import re
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import yaml

from shunter.informers.resources import PODS
from tests.conformance.examples import PATIENCE_SECONDS, wait_for_log, wait_for_success
from tests.support.jobs import condition, outcome, role
from tests.support.node.device_plugin import GPU, GPUS_PER_NODE
from tests.support.node.host import CHECKOUT
from tests.support.node.workloads import UNTIL_TOLD, shell_job, templates
from tests.support.waiting import wait_for

KIND, JOB = "PyTorchJob", "spot-example"
RANKS = (f"{JOB}-master-0", f"{JOB}-worker-0", f"{JOB}-worker-1")
BLAME_RUNS = int(os.environ.get("SHUNTER_BLAME_RUNS", "1"))
CHECKPOINT = re.compile(r"step (\d+): loss \S+ weights (\w+)")
FINAL_WEIGHTS = re.compile(r"ends with weights (\w+)")

RANK_2_RAISES = """
import itertools, os, runpy
from torch.optim.optimizer import register_optimizer_step_pre_hook

steps = itertools.count(1)

def check_batch(*_):
    if next(steps) == 12 and os.environ["RANK"] == "2":
        raise ValueError("shard 2 holds a corrupt sample")

register_optimizer_step_pre_hook(check_batch)
runpy.run_path("/example/train.py", run_name="__main__")
"""


class Training:
    """The spot example in a namespace of its own. Attempts before `slow_attempts` leave time to be disturbed."""

    def __init__(self, built_in, namespace, *, slow_attempts=0, script="train.py", **run_policy):
        self.built_in, self.namespace = built_in, namespace
        rendered = list(yaml.safe_load_all(namespace.kubectl("kustomize", CHECKOUT / "examples/pytorch/spot")))
        manifests = {manifest["kind"]: manifest for manifest in rendered if manifest["metadata"]["name"] == JOB}
        self.manifest = manifests[KIND]
        # Clean-up would take the logs of ranks that end after the job does.
        self.manifest["spec"]["runPolicy"] |= {"cleanPodPolicy": "None", **run_policy}
        manifests["ConfigMap"]["data"]["rank_2_raises.py"] = RANK_2_RAISES
        pace = f"[ $SHUNTER_ATTEMPT -lt {slow_attempts} ] || export STEP_SECONDS=0"
        for template in templates(self.manifest):
            spec = built_in.with_python(template)["spec"]
            spec["terminationGracePeriodSeconds"] = 2
            spec["containers"][0]["command"] = ["sh", "-c", f"{pace}; exec torchrun /example/{script}"]
        built_in.provide_volume(namespace, manifests["PersistentVolumeClaim"])
        namespace.kubectl.apply({"apiVersion": "v1", "kind": "List", "items": rendered})

    def job(self):
        return self.namespace.get(KIND, JOB)

    def wait_for(self, what, holds):
        """Wait until `holds(status)`, and return the status."""

        def reached():
            job = self.job()
            status = job.get("status", {})
            if "shunter" in status and holds(status):
                return status
            if outcome(job):
                pytest.fail(f"the job ended before {what}: {status}")
            raise AssertionError(status)

        return wait_for(reached, what, PATIENCE_SECONDS)

    def wait_for_progress(self, attempt):
        """A restart clears the report, so one that stands beside this attempt's number is this attempt's."""
        self.wait_for(
            f"attempt {attempt} reported",
            lambda status: status["shunter"].get("attempt", 0) == attempt and "trainerStatus" in status,
        )

    def wait_for_restart(self, attempt):
        """Return the incident that ended this attempt."""
        status = self.wait_for(f"attempt {attempt} ended", lambda status: status["shunter"].get("attempt", 0) > attempt)
        return status["shunter"]["incidents"][attempt]

    def start_of(self, rank):
        """The attempt that this rank believes it is in, its process, and the step that it resumed after."""
        pattern = re.compile(rf"attempt (\d+): rank {rank} \(pid (\d+)\) starts after step (\d+)")
        return tuple(map(int, wait_for_log(self.namespace, RANKS[rank], pattern)[0]))

    def signal(self, rank, name):
        """Signal the training process, and not the torchrun above it."""
        # The container may end before the exec does, which then fails.
        self.namespace.kubectl.run("exec", RANKS[rank], "--", "sh", "-c", f"kill -{name} {self.start_of(rank)[1]}")

    def set_progress_timeout(self, duration):
        self.namespace.patch(KIND, JOB, {"metadata": {"annotations": {"shunter.dev/progress-timeout": duration}}})

    def checkpoints(self):
        """The weights that the current attempt has had, by step."""
        return {int(step): weights for step, weights in wait_for_log(self.namespace, RANKS[0], CHECKPOINT)}

    def final_weights(self):
        wait_for_success(self.namespace, self.manifest)
        return [wait_for_log(self.namespace, pod, FINAL_WEIGHTS)[0] for pod in RANKS]


@contextmanager
def own_namespace(built_in, hint):
    namespace = built_in.new_namespace(hint)
    try:
        yield namespace
    finally:
        built_in.settle(namespace)


def kill_a_rank(training, shunter):
    training.signal(1, "KILL")


def evict_a_pod(training, shunter):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": RANKS[2]}}
    training.built_in.api.request("POST", PODS.path(training.namespace, RANKS[2], "eviction"), eviction)


def freeze_a_rank(training, shunter):
    """The timeout is short for this attempt only: on a busy machine, PyTorch takes longer than that to exit."""
    training.signal(2, "STOP")
    training.set_progress_timeout("6s")
    training.wait_for("a hang", lambda status: "Hang" in status["shunter"].get("restarts", ()))
    training.set_progress_timeout("10m")


def kill_the_operator_in_mid_restart(training, shunter):
    """A finalizer holds the restart open, so that the leader dies with some old pods gone and no new one made."""
    namespace = training.namespace
    namespace.patch(PODS, RANKS[2], {"metadata": {"finalizers": ["example.com/hold"]}})
    try:
        training.signal(0, "KILL")
        wait_for(lambda: namespace.pods().keys() == {RANKS[2]}, "all old pods but one to go")
        holder = shunter.holder()
        training.built_in.kill(shunter.leader())
    finally:
        namespace.patch(PODS, RANKS[2], {"metadata": {"finalizers": None}})
    wait_for(lambda: shunter.holder() not in ("", holder), "another operator process to lead")


# Each ends one attempt of the same job, and comes with the cause that the status must name.
DISTURBANCES = {
    kill_a_rank: {"cause": "Crash", "pod": RANKS[1], "rank": 1, "signal": "SIGKILL"},
    evict_a_pod: {"cause": "Disruption", "pod": RANKS[2], "rank": 2, "reason": "EvictionByEvictionAPI"},
    freeze_a_rank: {"cause": "Hang", "message": "Training reported no progress for 6s"},
    kill_the_operator_in_mid_restart: {"cause": "Crash", "pod": RANKS[0], "rank": 0, "signal": "SIGKILL"},
}


class Recovery(NamedTuple):
    incident: dict
    checkpoints_before: dict
    checkpoints_after: dict
    starts: list


class History(NamedTuple):
    recoveries: dict
    final_weights: list
    ledger: dict


@pytest.fixture(scope="module")
def undisturbed(built_in, shunter):
    with own_namespace(built_in, "undisturbed") as namespace:
        yield Training(built_in, namespace)


@pytest.fixture(scope="module")
def disturbed(built_in, shunter, undisturbed):
    """One job takes every disturbance in turn, because each start of three PyTorch pods is dear."""
    with own_namespace(built_in, "disturbed") as namespace:
        training = Training(built_in, namespace, slow_attempts=len(DISTURBANCES))
        training.wait_for_progress(0)
        recoveries = {}
        for attempt, disturb in enumerate(DISTURBANCES):
            before = training.checkpoints()
            disturb(training, shunter)
            incident = training.wait_for_restart(attempt)
            training.wait_for_progress(attempt + 1)
            starts = [training.start_of(rank) for rank in range(len(RANKS))]
            recoveries[disturb] = Recovery(incident, before, training.checkpoints(), starts)
        return History(recoveries, training.final_weights(), training.job()["status"]["shunter"])


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_the_status_names_the_true_cause(disturbed, disturbance, record_property):
    incident = disturbed.recoveries[disturbance].incident
    record_property(disturbance.__name__.replace("_", " "), incident["summary"])

    assert DISTURBANCES[disturbance].items() <= incident["first"].items(), incident
    assert incident["response"] == "Restarted the job"


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_all_ranks_resume_from_the_checkpoint_as_if_undisturbed(disturbed, undisturbed, disturbance):
    recovery = disturbed.recoveries[disturbance]
    undisturbed.final_weights()

    ((attempt, step),) = {(attempt, step) for attempt, _, step in recovery.starts}
    assert attempt == recovery.incident.get("attempt", 0) + 1
    assert step >= max(recovery.checkpoints_before)
    assert recovery.checkpoints_after.items() <= undisturbed.checkpoints().items()


def test_the_job_ends_with_the_weights_of_an_undisturbed_run(disturbed, undisturbed):
    assert disturbed.final_weights == undisturbed.final_weights()
    assert "incidents" not in undisturbed.job()["status"]["shunter"]
    checkpoints = undisturbed.checkpoints()
    assert len(set(checkpoints.values())) == len(checkpoints), "weights that have settled would hide a lost step"


def test_each_incident_counts_once_and_the_eviction_spends_no_retry(disturbed):
    ledger = disturbed.ledger

    assert ledger["restarts"] == {"Crash": 2, "Disruption": 1, "Hang": 1}
    assert (list(ledger["retries"].values()), ledger["disruptions"], ledger["attempt"]) == ([3], 1, 4)


@pytest.fixture(scope="module")
def troubled(built_in, shunter):
    """A namespace of small jobs that each have one thing wrong. They start together, so that their waits overlap."""
    with own_namespace(built_in, "troubled") as namespace:

        def job_and_pod(name, script=UNTIL_TOLD, faulty="Master", **fields):
            job = shell_job(namespace, name, script, **{"workers": None} | fields)
            jobs.append(job)
            return role(job, faulty)["template"]["spec"]

        jobs = []
        gpu = {"limits": {GPU: GPUS_PER_NODE + 1}}
        job_and_pod("no-gpu", faulty="Worker", workers=2)["containers"][0]["resources"] = gpu
        job_and_pod("late", f"echo begun; {UNTIL_TOLD}", "Worker", workers=1)["containers"][0]["resources"] = gpu
        # The node's own loopback, where nothing listens.
        job_and_pod("bad-image")["containers"][0]["image"] = "127.0.0.1:1/missing:1"
        pod = job_and_pod("no-secret")
        pod["volumes"] = [{"name": "keys", "secret": {"secretName": "absent"}}]
        pod["containers"][0]["volumeMounts"] = [{"name": "keys", "mountPath": "/keys"}]
        # containerd may miss an OOM kill that ends the container in the same instant.
        greedy = "dd if=/dev/zero of=/dev/null bs=200M count=1; code=$?; sleep 1; exit $code"
        job_and_pod("oom", greedy, restart_policy="Never")["containers"][0]["resources"] = {
            "limits": {"memory": "32Mi"}
        }
        for job in jobs:
            namespace.create(job)
        yield namespace


@pytest.mark.parametrize(
    ("name", "reason", "message"),
    [
        ("no-gpu", "Unschedulable", r"2 of 3 pods unschedulable: Insufficient nvidia\.com/gpu"),
        ("bad-image", "ImagePullBackOff", r"1 of 1 pod cannot pull 127\.0\.0\.1:1/missing:1: .*connection refused"),
        ("no-secret", "FailedMount", r'1 of 1 pod cannot be set up: .*secret "absent" not found'),
    ],
    ids=["no-gpu", "bad-image", "no-secret"],
)
def test_a_waiting_job_says_why(troubled, name, reason, message):
    def explained(status):
        waiting = status["shunter"]["waiting"]
        return waiting["reason"] == reason and re.fullmatch(message, waiting["message"])

    troubled.wait_for_status(KIND, name, explained, reason)


def test_an_oom_kill_is_named(troubled):
    job = troubled.wait_for_condition(KIND, "oom", "Failed")

    assert "exited with code 137 (OOMKilled, SIGKILL)" in condition(job, "Failed")["message"]


def test_a_timeout_stops_the_running_pod_and_keeps_its_log(troubled):
    wait_for_log(troubled, "late-master-0", re.compile("begun"))
    troubled.patch(KIND, "late", {"metadata": {"annotations": {"shunter.dev/startup-timeout": "1s"}}})

    message = condition(troubled.wait_for_condition(KIND, "late", "Failed"), "Failed")["message"]
    assert "did not all start within 1s: 1 of 2 pods unschedulable: Insufficient nvidia.com/gpu" in message
    troubled.wait_for_status(
        PODS, "late-master-0", lambda status: status["containerStatuses"][0]["state"]["terminated"], "stopped"
    )
    assert troubled.logs("late-master-0") == "begun\n"
    assert troubled.get(PODS, "late-worker-0") is None


@pytest.mark.parametrize("run", range(BLAME_RUNS))
def test_the_rank_that_raised_is_blamed_and_not_the_peers_that_died_of_it(built_in, namespace, run):
    training = Training(built_in, namespace, script="rank_2_raises.py", backoffLimit=0)
    assert wait_for(lambda: outcome(training.job()), "the job to end", PATIENCE_SECONDS) == "Failed"
    for pod in RANKS:
        namespace.wait_for_phase(pod, "Failed")

    job = training.job()
    (incident,) = job["status"]["shunter"]["incidents"]
    first = incident["first"]
    assert (first["pod"], first["rank"], first["exitCode"]) == (RANKS[2], 2, 1), incident
    assert "candidates" not in incident
    assert "in check_batch" in first["log"]
    assert f"Pod {RANKS[2]} (rank 2" in condition(job, "Failed")["message"]
    assert "ValueError: shard 2 holds a corrupt sample" in condition(job, "Failed")["message"]
