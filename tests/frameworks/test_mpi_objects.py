"""An MPIJob's pods, files and permissions. The scripts are run, with a stand-in for kubectl."""

import os
import subprocess
from datetime import UTC, datetime

import pytest

from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import Pod
from tests.frameworks.rendering import (
    LABEL,
    describe,
    owned_by,
    pod_spec,
    render,
    replica_labels,
    variables,
    warnings,
)
from tests.support.jobs import FIRST_ATTEMPT, IMAGE, env, role, v1_job

CONFIG_MOUNT = {"name": "mpi-job-config", "mountPath": "/etc/mpi"}
KUBECTL_MOUNT = {"name": "mpi-job-kubectl", "mountPath": "/opt/kube"}
KUBEXEC = {"key": "kubexec.sh", "path": "kubexec.sh", "mode": 0o555}
READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}


def mpi_job(workers=2, **spec):
    return v1_job("MPIJob", "j", {"Launcher": 1, "Worker": workers}, spec=spec)


def files(job, **context):
    return render(job, "ConfigMap", **context)["j-config"]["data"]


def worker(index, phase="Running", **fields):
    return Pod(namespace="default", name=f"j-worker-{index}", uid=str(index), phase=phase, **fields)


def shell(script, *arguments):
    return subprocess.run(["sh", "-c", script, "sh", *arguments], capture_output=True, text=True, check=True).stdout


def test_the_launcher():
    pod = render(mpi_job())["j-launcher"]
    (delivery,) = pod["spec"].pop("initContainers")
    given = {
        "OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh",
        "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
        "NVIDIA_VISIBLE_DEVICES": "",
        "NVIDIA_DRIVER_CAPABILITIES": "",
        "I_MPI_HYDRA_BOOTSTRAP": "rsh",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC": "/etc/mpi/kubexec.sh",
    }
    items = [
        KUBEXEC,
        {"key": "hostfile", "path": "hostfile", "mode": 0o444},
        {"key": "discover_hosts.sh", "path": "discover_hosts.sh", "mode": 0o555},
    ]

    assert pod["metadata"] == {
        "name": "j-launcher",
        "namespace": "default",
        "labels": replica_labels("MPIJob", "j", "launcher") | {f"{LABEL}job-role": "master"} | FIRST_ATTEMPT,
        "ownerReferences": owned_by("MPIJob", "j"),
    }
    assert pod["spec"] == {
        "restartPolicy": "Never",
        "serviceAccountName": "j-launcher",
        "containers": [
            {
                "name": "mpi",
                "image": IMAGE,
                "env": [{"name": name, "value": value} for name, value in given.items()],
                "volumeMounts": [KUBECTL_MOUNT, CONFIG_MOUNT],
            }
        ],
        "volumes": [
            {"name": "mpi-job-kubectl", "emptyDir": {}},
            {"name": "mpi-job-config", "configMap": {"name": "j-config", "items": items}},
        ],
    }
    assert (delivery["name"], delivery["image"]) == ("kubectl-delivery", Options().mpi_kubectl_image)
    assert delivery["env"] == [{"name": "TARGET_DIR", "value": "/opt/kube"}, {"name": "NAMESPACE", "value": "default"}]
    assert delivery["volumeMounts"] == [KUBECTL_MOUNT, CONFIG_MOUNT]


def test_a_worker_sleeps_and_has_no_service():
    assert render(mpi_job())["j-worker-1"]["spec"] == {
        "restartPolicy": "Never",
        "containers": [
            {"name": "mpi", "image": IMAGE, "command": ["sleep"], "args": ["365d"], "volumeMounts": [CONFIG_MOUNT]}
        ],
        "volumes": [{"name": "mpi-job-config", "configMap": {"name": "j-config", "items": [KUBEXEC]}}],
    }
    assert render(mpi_job(), "Service") == {}


def test_a_workers_args_are_kept_with_a_command_and_lost_with_a_warning_without():
    job = mpi_job()
    container = pod_spec(job, "Worker")["containers"][0]
    container["args"] = ["mine"]
    assert list(warnings(job)) == ["WorkerArgsIgnored"]

    container["command"] = ["serve"]
    assert warnings(job) == {}
    assert render(job)["j-worker-0"]["spec"]["containers"][0]["args"] == ["mine"]


def test_containers_may_have_any_name_and_the_entered_one_gets_the_mount_too():
    job = mpi_job(mainContainer="trainer")
    pod_spec(job, "Worker")["containers"] = [{"name": name, "image": IMAGE} for name in ("first", "other", "trainer")]

    containers = render(job)["j-worker-0"]["spec"]["containers"]

    assert [each.get("volumeMounts") for each in containers] == [[CONFIG_MOUNT], None, [CONFIG_MOUNT]]


def test_the_users_intel_mpi_settings_stand():
    job = mpi_job()
    pod_spec(job, "Launcher")["containers"][0]["env"] = [{"name": "I_MPI_HYDRA_BOOTSTRAP", "value": "ssh"}]

    assert [entry for entry in variables(render(job)["j-launcher"]) if entry[0].startswith("I_MPI")] == [
        ("I_MPI_HYDRA_BOOTSTRAP", "ssh"),
        ("I_MPI_HYDRA_BOOTSTRAP_EXEC", "/etc/mpi/kubexec.sh"),
    ]


def test_a_launcher_with_a_gpu_is_the_first_host_and_keeps_its_devices():
    job = mpi_job(1, slotsPerWorker=4)
    pod_spec(job, "Launcher")["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}

    assert files(job)["hostfile"] == "j-launcher slots=4\nj-worker-0 slots=4\n"
    assert shell(files(job)["discover_hosts.sh"]) == "j-launcher:4\n"
    assert "NVIDIA_VISIBLE_DEVICES" not in env(render(job)["j-launcher"])


def test_only_running_workers_that_will_stay_are_discovered():
    leaving = worker(3, deletion_at=datetime.now(UTC))
    pods = [worker(2), worker(10), worker(0, "Pending"), worker(1, "Failed"), leaving, worker(11)]

    assert shell(files(mpi_job(11), pods=pods)["discover_hosts.sh"]) == "j-worker-10:1\nj-worker-2:1\n"


@pytest.mark.parametrize("container", [None, "mpi", "a b; echo $(id) 'c'"])
def test_kubexec_joins_the_command_and_keeps_the_containers_name_as_text(container):
    job = mpi_job(mainContainer=container)
    pod_spec(job, "Worker")["containers"][0]["name"] = container or "mpi"
    script = files(job)["kubexec.sh"].replace("/opt/kube/kubectl", "printf '%s\\n'")

    assert shell(script, "j-worker-0", "orted", "-x", '"$HOME"').splitlines() == [
        *("exec", "j-worker-0"),
        *(("--container", container) if container else ()),
        *("--", "/bin/sh", "-c", 'orted -x "$HOME"'),
    ]


def test_the_launcher_may_enter_its_own_workers_only():
    job = mpi_job()
    names = ["j-worker-0", "j-worker-1"]

    assert render(job, "Role")["j-launcher"]["rules"] == [
        READ_PODS,
        {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": names},
    ]
    assert render(job, "ServiceAccount")["j-launcher"]["metadata"]["labels"]["app"] == "j"


def test_a_job_without_workers_may_enter_no_pod():
    job = mpi_job()
    del role(job, "Worker")["replicas"]

    assert list(render(job)) == ["j-launcher"]
    assert render(job, "Role")["j-launcher"]["rules"] == [READ_PODS]


def test_the_templates_service_account_is_the_one_that_is_bound():
    job = mpi_job()
    pod_spec(job, "Launcher")["serviceAccountName"] = "mine"
    binding = render(job, "RoleBinding")["j-launcher"]

    assert render(job)["j-launcher"]["spec"]["serviceAccountName"] == "mine"
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "mine", "namespace": "default"}]
    assert binding["roleRef"] == {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "j-launcher"}


@pytest.mark.parametrize(("run_policy", "expected"), [({}, "All"), ({"cleanPodPolicy": "None"}, "None")])
def test_the_older_clean_pod_policy_yields_to_the_run_policys(run_policy, expected):
    assert describe(mpi_job(cleanPodPolicy="All", runPolicy=run_policy)).clean_pod_policy == expected


@pytest.mark.parametrize(
    ("kubectl", "discovered"),
    [
        pytest.param('echo j-worker-0; echo j-worker-10; [ ! -e "$SLEPT" ] || echo j-worker-1', "", id="from the API"),
        pytest.param("exit 1", 'echo j-worker-0:1; [ ! -e "$SLEPT" ] || echo j-worker-1:1', id="with no network"),
    ],
)
def test_the_init_container_delivers_kubectl_and_waits_for_every_worker(tmp_path, kubectl, discovered):
    job, target = mpi_job(), tmp_path / "target"
    pod_spec(job, "Launcher")["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    target.mkdir()
    (tmp_path / "hostfile").write_text(files(job)["hostfile"])
    for name, script in (("kubectl", kubectl), ("sleep", 'touch "$SLEPT"'), ("discover_hosts.sh", discovered)):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (delivery,) = render(job)["j-launcher"]["spec"]["initContainers"]
    command = [*delivery["command"], tmp_path, *delivery["args"][1:]]
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "TARGET_DIR": target, "SLEPT": tmp_path / "slept"}

    output = subprocess.check_output(command, env=environment, text=True, timeout=60)

    assert output == "waiting for j-worker-1 \n"
    assert (target / "kubectl").read_text() == (tmp_path / "kubectl").read_text()
