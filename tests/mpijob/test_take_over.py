"""Jobs as MPI Operator leaves them, with Kubernetes' own Job controller behind each launcher."""

import pytest

from shunter.controller.api.options import FailureLog, Options
from shunter.controller.api.owned_objects import KIND_LABEL, POSITION_LABEL
from shunter.controller.kinds.mpijob.v2beta1 import BATCH_JOBS
from shunter.controller.planning.rendering import objects_of
from shunter.informers.resources import CONFIG_MAPS, PODS, SECRETS, SERVICES
from shunter.sandbox.admin import CRDS
from shunter.sandbox.cluster import running_sandbox
from tests.frameworks.rendering import LABEL, describe
from tests.support.cluster import OPERATOR_USER, Cluster, audit_flags
from tests.support.helm import CHART, Helm
from tests.support.jobs import MPI_JOBS_V2BETA1, condition, mpi_job, owner, role
from tests.support.waiting import wait_for

RESOURCES = {each.kind: each for each in (PODS, SERVICES, CONFIG_MAPS, SECRETS)}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
STATUS = {
    "type": "object",
    "properties": {"conditions": {"type": "array", "items": ANYTHING}, "replicaStatuses": ANYTHING},
}
THEIR_CRD = {
    "metadata": {"name": "mpijobs.kubeflow.org"},
    "spec": {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "MPIJob", "plural": "mpijobs"},
        "versions": [
            {
                "name": "v2beta1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": ANYTHING, "status": STATUS}}},
            }
        ],
    },
}


@pytest.fixture
def cluster(tmp_path):
    options = {"api_server_flags": audit_flags(tmp_path), "users": [OPERATOR_USER]}
    with running_sandbox(tmp_path, [THEIR_CRD], **options) as sandbox:
        yield Cluster(sandbox)


def launchers(namespace, name):
    return namespace.pods(labelSelector=f"{LABEL}job-name={name},{LABEL}job-role=launcher")


def leave_running(namespace, name, **fields):
    """Return the name of the launcher's pod."""
    job = mpi_job(name, namespace=namespace, backoff_limit=2, clean_pod_policy="Running", **fields)
    role(job, "Launcher")["restartPolicy"] = "Never"
    for each in objects_of(describe(namespace.create(job)), Options(failure_log=FailureLog.OFF)):
        metadata = each["metadata"]
        for ours in (KIND_LABEL, POSITION_LABEL):
            metadata["labels"].pop(ours, None)
        metadata.pop("annotations", None)
        if metadata["name"] == f"{name}-launcher":
            template = {"metadata": {"labels": metadata.pop("labels")}, "spec": each["spec"]}
            namespace.create({"metadata": metadata, "spec": {"template": template}}, BATCH_JOBS)
        else:
            namespace.create(each, RESOURCES[each["kind"]])
    [launcher] = wait_for(lambda: launchers(namespace, name), "the Job controller to create the launcher")
    for pod in namespace.pods(labelSelector=f"{LABEL}job-name={name}"):
        namespace.set_pod_status(pod)
    set_status(namespace, name, {"active": 1})
    return launcher


def set_status(namespace, name, launcher):
    conditions = [{"type": each, "status": "True", "reason": f"MPIJob{each}"} for each in ("Created", "Running")]
    status = {"conditions": conditions, "replicaStatuses": {"Launcher": launcher, "Worker": {"active": 2}}}
    namespace.patch("MPIJob", name, {"status": status}, "status")


def identities(namespace):
    found = (each for resource in RESOURCES.values() for each in namespace.objects(resource).values())
    return {each["metadata"]["uid"] for each in found}


def test_running_jobs_are_taken_over_without_a_restart(cluster, start_operator):
    namespace = cluster.new_namespace(manual=True)
    failed = leave_running(namespace, "retried")
    namespace.set_pod_status(failed, 1)
    healthy = leave_running(namespace, "healthy", spec={"runLauncherAsWorker": True})
    # This one ends while no operator runs.
    namespace.set_pod_status(leave_running(namespace, "done"), 0)
    # And this one passes its deadline, so the Job controller deletes its launcher.
    leave_running(namespace, "late", workers=0)
    namespace.patch(BATCH_JOBS, "late-launcher", {"spec": {"activeDeadlineSeconds": 1}})
    wait_for(lambda: not launchers(namespace, "late"), "the late launcher to be deleted")
    [retry] = wait_for(lambda: launchers(namespace, "retried").keys() - {failed}, "the Job controller's retry")
    namespace.set_pod_status(retry)
    set_status(namespace, "retried", {"active": 1, "failed": 1})
    before, key = identities(namespace), namespace.get(SECRETS, "healthy-ssh")["data"]
    idle = {namespace.get(PODS, f"done-worker-{index}")["metadata"]["uid"] for index in range(2)}

    arguments = (f"--namespace={namespace}-2", "--create-namespace", "--take-ownership", "--force-conflicts")
    only_mpi = dict.fromkeys(("pytorchjob", "tfjob", "xgboostjob", "paddlejob", "jaxjob", "trainjob"), False)
    values = {"image": {"repository": "unused"}, "kinds": only_mpi}
    Helm(cluster.kubeconfig)("install", "shunter", CHART, *arguments, values=values)
    versions = cluster.api.get(CRDS, None, "mpijobs.kubeflow.org")["spec"]["versions"]
    assert [each["name"] for each in versions] == ["v1", "v2beta1"]
    # The chart's own pod cannot run here, so this operator borrows its rights.
    token = cluster.kubectl("create", "token", "shunter", f"--namespace={namespace}-2").strip()
    start_operator(namespace, "--enable-scheme=mpijob", kubeconfig=cluster.kubeconfig_for(token))

    namespace.wait_for_condition(MPI_JOBS_V2BETA1, "done", "Succeeded")
    assert condition(namespace.wait_for_condition("MPIJob", "late", "Failed"), "Failed")["reason"] == "DeadlineExceeded"
    for name, launcher in {"healthy": {"active": 1}, "retried": {"active": 1, "failed": 1}}.items():
        job = namespace.wait_for_status("MPIJob", name, lambda now: now["shunter"]["phase"] == "Running", "our status")
        assert job["status"]["replicaStatuses"] == {"Launcher": launcher, "Worker": {"active": 2}}
        assert "incidents" not in job["status"]["shunter"]
    wait_for(lambda: identities(namespace) == before - idle, "only the finished job's workers to go")
    wait_for(lambda: all(owner(pod) for pod in namespace.pods().values()), "every pod to have an owner")
    assert {owner(pod)["kind"] for pod in namespace.pods().values()} == {"MPIJob"}
    assert (list(namespace.objects(BATCH_JOBS)), namespace.get(SECRETS, "healthy-ssh")["data"]) == (
        ["late-launcher"],
        key,
    )

    # From here on the jobs are ours. One retry of two is left.
    namespace.set_pod_status(healthy, 0)
    namespace.wait_for_condition("MPIJob", "healthy", "Succeeded")
    namespace.set_pod_status(retry, 1)
    wait_for(lambda: list(launchers(namespace, "retried")) == ["retried-launcher"], "our own launcher")
    namespace.set_pod_status("retried-launcher", 1)
    job = namespace.wait_for_condition("MPIJob", "retried", "Failed")
    assert job["status"]["replicaStatuses"]["Launcher"] == {"failed": 3}
