"""The chart's rights, as a real API server enforces them."""

import pytest

from shunter.sandbox.admin import SERVICE_ACCOUNTS
from tests.support.jobs import train_job, training_runtime, v1_job
from tests.support.node.images import BUSYBOX_IMAGE
from tests.support.node.workloads import in_shell, shell_job
from tests.support.waiting import wait_for


def test_the_operator_is_unprivileged_on_a_read_only_root(shunter):
    shunter.wait_until_ready()
    namespace = shunter.namespace
    assert "enforce=restricted" in namespace.kubectl("get", "namespace", namespace, "--show-labels")

    status, mounts = (
        namespace.kubectl("exec", "deployment/shunter", "--", "cat", f"/proc/1/{name}") for name in ("status", "mounts")
    )

    fields = {line.split(":")[0]: line.split()[1:] for line in status.splitlines()}
    assert (fields["Uid"][0], fields["CapEff"], fields["NoNewPrivs"]) == ("65532", ["0" * 16], ["1"])
    (root,) = (line.split() for line in mounts.splitlines() if line.split()[1] == "/")
    assert "ro" in root[3].split(",")


def test_the_charts_rights_cover_every_kind_from_start_to_clean_up(built_in, shunter, namespace):
    already = len(built_in.audit())
    roles = {
        "TFJob": {"Worker": 1},
        "XGBoostJob": {"Master": 1},
        "PaddleJob": {"Worker": 1},
        "JAXJob": {"Worker": 1},
    }
    for kind, replicas in roles.items():
        job = v1_job(kind, kind.lower(), replicas, namespace=namespace, clean_pod_policy="All")
        namespace.create(in_shell(job, "true"))
    namespace.create(shell_job(namespace, "expires", "true", workers=None, ttl_seconds_after_finished=0))
    namespace.create(shell_job(namespace, "fails", "echo why; exit 3", workers=None, restart_policy="Never"))
    metric = {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
    }
    elastic = {"elasticPolicy": {"minReplicas": 1, "maxReplicas": 2, "metrics": [metric]}}
    namespace.create(shell_job(namespace, "elastic", master=False, spec=elastic))
    namespace.create(in_shell(v1_job("MPIJob", "mpi", {"Launcher": 1, "Worker": 1}, namespace=namespace)))
    namespace.create(training_runtime(namespace=namespace))
    trainer = {"numNodes": 1, "image": BUSYBOX_IMAGE, "command": ["true"]}
    namespace.create(train_job("train", namespace=namespace, trainer=trainer))

    for kind in roles:
        namespace.wait_for_condition(kind, kind.lower(), "Succeeded")
    namespace.wait_for_condition("PyTorchJob", "fails", "Failed")
    namespace.wait_for_condition("TrainJob", "train", "Complete")
    wait_for(lambda: not namespace.get("PyTorchJob", "expires"), "the job's time to live to end")
    wait_for(lambda: namespace.get("Pod", "mpi-launcher"), "the launcher")
    assert namespace.kubectl("get", "hpa", "--output=name").strip().endswith("/elastic")

    requests = [entry for entry in built_in.audit()[already:] if entry["user"]["username"] == shunter.user]
    created = {entry["objectRef"]["resource"] for entry in requests if entry["verb"] == "create"}
    assert created >= {"pods", "services", "configmaps", "roles", "rolebindings", "horizontalpodautoscalers"}
    assert [entry["responseStatus"] for entry in requests if entry["responseStatus"]["code"] == 403] == []


@pytest.mark.parametrize(("role", "may_create"), [("view", False), ("edit", True), ("kubeflow-trainer-admin", True)])
def test_peoples_roles_cover_jobs(shunter, namespace, role, may_create):
    namespace.create({"metadata": {"name": "person"}}, SERVICE_ACCOUNTS)
    namespace.kubectl(
        "create", "rolebinding", "person", f"--clusterrole={role}", f"--serviceaccount={namespace}:person"
    )

    def may(*request):
        answer = namespace.kubectl.run("auth", "can-i", f"--as=system:serviceaccount:{namespace}:person", *request)
        return {"yes": True, "no": False}[answer.stdout.split()[0]]

    wait_for(lambda: may("list", "trainjobs"), "the role to take effect")
    assert may("create", "trainjobs") == may_create
    assert may("create", "pytorchjobs") == (role == "edit")
    assert not may("patch", "trainjobs", "--subresource=status")
    assert may("list", "clustertrainingruntimes", "--all-namespaces")
    assert may("get", "configmaps/kubeflow-trainer-public", f"--namespace={shunter.namespace}")
    assert not may("get", "configmaps/other", f"--namespace={shunter.namespace}")
