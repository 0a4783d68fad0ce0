"""Kueue's writes to a v1 job, replayed on a real API server. `make interop` has the real Kueue make them."""

import pytest

from shunter.controller.api.well_known import QUEUE_LABEL
from tests.support.jobs import V1_KINDS, condition, owner, v1_job
from tests.support.waiting import wait_for


def queued(job):
    job["metadata"]["labels"] = {QUEUE_LABEL: "team"}
    return job


def admit(namespace, kind, name, *roles):
    """Kueue labels the templates of the roles that it has counted, and resumes the job."""
    marked = {role: {"template": {"metadata": {"labels": {"kueue.x-k8s.io/podset": role.lower()}}}} for role in roles}
    namespace.patch(kind, name, {"spec": {"runPolicy": {"suspend": False}, V1_KINDS[kind][0]: marked}})


@pytest.mark.parametrize("names_a_queue", [True, False])
@pytest.mark.parametrize(
    ("kind", "counted", "uncounted", "remedy"),
    [("PyTorchJob", "Master", "worker", "write it as Worker"), ("TFJob", "Chief", "Board", "use one of Chief, ")],
)
def test_a_role_that_kueue_has_not_counted_gets_no_pod(
    operated_manual, names_a_queue, kind, counted, uncounted, remedy
):
    namespace, name = operated_manual, f"uncounted-{kind}-{names_a_queue}".lower()
    job = v1_job(kind, name, {counted: 1, uncounted: 8}, namespace=namespace, suspend=True)
    namespace.create(queued(job) if names_a_queue else job)
    admit(namespace, kind, name, counted)

    message = condition(namespace.wait_for_condition(kind, name, "Failed"), "Failed")["message"]
    assert f"[{uncounted}]: Kueue would reserve no quota for this role's pods; {remedy}" in message
    assert namespace.operator_writes(name)["create", "pods"] == 0


def test_an_uncounted_role_that_is_added_later_gets_no_pod_and_the_training_goes_on(operated_manual):
    namespace, name = operated_manual, "added-role"
    job = v1_job("PyTorchJob", name, {"Master": 1, "worker": 8}, namespace=namespace, suspend=True)
    workers = job["spec"]["pytorchReplicaSpecs"].pop("worker")
    namespace.create(queued(job))
    admit(namespace, "PyTorchJob", name, "Master")
    namespace.set_pod_status(f"{name}-master-0")
    namespace.wait_for_condition("PyTorchJob", name, "Running")

    namespace.patch("PyTorchJob", name, {"spec": {"pytorchReplicaSpecs": {"worker": workers}}})

    job = namespace.wait_for_status("PyTorchJob", name, lambda now: now["shunter"]["waiting"], "a reason")
    assert job["status"]["shunter"]["waiting"]["message"].endswith("write it as Worker")
    assert (list(namespace.pods()), condition(job, "Running")["status"]) == ([f"{name}-master-0"], "True")


def test_an_admitted_job_grows_only_once_kueue_has_admitted_it_again(operated_manual):
    namespace, name = operated_manual, "grows"
    namespace.create(queued(v1_job("PyTorchJob", name, {"Worker": 2}, namespace=namespace, suspend=True)))
    admit(namespace, "PyTorchJob", name, "Worker")
    namespace.wait_for_status("PyTorchJob", name, lambda now: now["shunter"]["groups"]["Worker"]["launched"], "pods")

    namespace.kubectl("scale", "pytorchjob", name, "--replicas=4")
    job = namespace.wait_for_status("PyTorchJob", name, lambda now: now["shunter"]["problems"], "a reason")
    assert "[Worker].replicas: stays at 2 until Kueue" in job["status"]["shunter"]["problems"][0]
    assert len(namespace.pods()) == 2

    namespace.patch("PyTorchJob", name, {"spec": {"runPolicy": {"suspend": True}}})
    namespace.wait_for_condition("PyTorchJob", name, "Suspended")
    admit(namespace, "PyTorchJob", name, "Worker")
    wait_for(lambda: len(namespace.pods()) == 4, "the job to grow")


@pytest.mark.parametrize("names_a_queue", [True, False])
def test_a_job_that_kueue_does_not_suspend_keeps_any_letter_case(operated_manual, names_a_queue):
    job = v1_job("PyTorchJob", f"any-case-{names_a_queue:d}", {"Master": 1, "worker": 2}, namespace=operated_manual)
    operated_manual.create(queued(job) if names_a_queue else job)

    wait_for(lambda: len(operated_manual.pods()) == 3, "all three pods")


def test_a_job_grows_although_we_have_missed_its_suspension(manual_namespace, start_operator):
    namespace, operator = manual_namespace, start_operator(manual_namespace)
    namespace.create(queued(v1_job("PyTorchJob", "j", {"Worker": 2}, namespace=namespace, suspend=True)))
    admit(namespace, "PyTorchJob", "j", "Worker")
    namespace.wait_for_status("PyTorchJob", "j", lambda now: now["shunter"]["groups"]["Worker"]["launched"], "pods")
    operator.stop()

    namespace.kubectl("scale", "pytorchjob", "j", "--replicas=4")
    namespace.patch("PyTorchJob", "j", {"spec": {"runPolicy": {"suspend": True}}})
    admit(namespace, "PyTorchJob", "j", "Worker")
    operator.start()

    wait_for(lambda: len(namespace.pods()) == 4, "the job to grow")


def test_the_pods_of_an_admitted_v1_mpijob_have_an_owner_that_kueue_knows(operated_manual):
    namespace, name = operated_manual, "known-owner"
    namespace.create(queued(v1_job("MPIJob", name, {"Launcher": 1}, namespace=namespace, suspend=True)))
    admit(namespace, "MPIJob", name, "Launcher")

    launcher = wait_for(lambda: namespace.get("Pod", f"{name}-launcher"), "the launcher")
    assert owner(launcher)["apiVersion"] == "kubeflow.org/v2beta1"
    assert launcher["spec"]["initContainers"][0]["name"] == "kubectl-delivery"


def test_the_pods_of_a_queued_job_stop_when_it_fails_and_keep_their_logs(operated):
    namespace, name = operated, "frees-quota"
    policies = {"restart_policy": "Never", "clean_pod_policy": "None", "suspend": True}
    job = v1_job("PyTorchJob", name, {"Master": 1, "Worker": 1}, namespace=namespace, **policies)
    commands = {"Master": ["sleep", "600"], "Worker": ["sh", "-c", "echo training; exec sleep 600"]}
    for role, command in commands.items():
        job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"][0]["command"] = command
    namespace.create(queued(job))
    admit(namespace, "PyTorchJob", name, "Master", "Worker")
    namespace.wait_for_phase(f"{name}-master-0", "Running")
    namespace.wait_for_phase(f"{name}-worker-0", "Running")
    wait_for(lambda: namespace.logs(f"{name}-worker-0"), "the worker's output")

    namespace.set_pod_status(f"{name}-master-0", 1)

    namespace.wait_for_condition("PyTorchJob", name, "Failed")
    assert namespace.wait_for_phase(f"{name}-worker-0", "Failed")["status"]["reason"] == "DeadlineExceeded"
    assert namespace.logs(f"{name}-worker-0") == "training\n"
