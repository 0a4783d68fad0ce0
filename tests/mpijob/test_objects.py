"""What a v2beta1 job turns into, without a cluster."""

from base64 import b64decode

import pytest

from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import Pod
from tests.frameworks.rendering import LABEL, pod_spec, problems, render, variables, warnings
from tests.support.jobs import IMAGE, env, mpi_job, role, v1_job

HOSTFILE, RETRIES = "/etc/mpi/hostfile", "-o ConnectionAttempts=10"
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
OWN_LABELS = {f"{LABEL}operator-name": "mpi-operator", f"{LABEL}job-name": "pi"}


def files(job, **context):
    return render(job, "ConfigMap", **context)["pi-config"]["data"]


def key_modes(pod):
    volume = next(each for each in pod["spec"]["volumes"] if each["name"] == "ssh-auth")
    return {item["path"]: item["mode"] for item in volume["secret"]["items"]}


def test_a_worker():
    pod = render(mpi_job())["pi-worker-1"]

    assert pod["metadata"]["labels"] == OWN_LABELS | {
        f"{LABEL}job-role": "worker",
        f"{LABEL}replica-index": "1",
        "shunter.dev/position": "1",
        "shunter.dev/attempt": "0",
    }
    # Kueue leaves a pod to its job only if it knows the owner's version.
    assert pod["metadata"]["ownerReferences"][0]["apiVersion"] == "kubeflow.org/v2beta1"
    assert key_modes(pod) == {"id_rsa": 0o600, "id_rsa.pub": 0o644, "authorized_keys": 0o644}
    assert pod["spec"].pop("volumes")[0]["secret"]["secretName"] == "pi-ssh"
    assert pod["spec"] == {
        "hostname": "pi-worker-1",
        "subdomain": "pi",
        "dnsConfig": {"searches": ["pi.default.svc.cluster.local"]},
        "restartPolicy": "Never",
        "containers": [
            {
                "name": "mpi",
                "image": IMAGE,
                "command": ["/usr/sbin/sshd", "-De"],
                "env": [{"name": "K_MPI_JOB_ROLE", "value": "worker"}],
                "volumeMounts": [{"name": "ssh-auth", "mountPath": "/root/.ssh"}],
            }
        ],
    }


def test_the_launcher():
    pod = render(mpi_job())["pi-launcher"]
    spec, of_a_batch_job = pod["spec"], dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), "pi-launcher")

    role = {f"{LABEL}job-role": "launcher", "shunter.dev/attempt": "0"}
    assert pod["metadata"]["labels"] == OWN_LABELS | role | of_a_batch_job
    assert (spec["hostname"], spec["subdomain"], spec["restartPolicy"]) == ("pi-launcher", "pi", "OnFailure")
    assert [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]] == ["/root/.ssh", "/etc/mpi"]
    assert not {"initContainers", "serviceAccountName"} & spec.keys()


@pytest.mark.parametrize("field", ["command", "args"])
def test_a_worker_with_a_command_or_args_keeps_them(field):
    job = mpi_job()
    pod_spec(job, "Worker")["containers"][0][field] = ["own"]

    container = render(job)["pi-worker-0"]["spec"]["containers"][0]

    assert {key: container[key] for key in ("command", "args") if key in container} == {field: ["own"]}


@pytest.mark.parametrize(
    ("implementation", "line", "expected"),
    [
        (
            "OpenMPI",
            "{} slots=4",
            {
                "OMPI_MCA_orte_default_hostfile": HOSTFILE,
                "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
                "OMPI_MCA_orte_set_default_slots": "4",
                "OMPI_MCA_plm_rsh_args": RETRIES,
                "PRTE_MCA_prte_default_hostfile": HOSTFILE,
                "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
                "PRTE_MCA_plm_ssh_args": RETRIES,
            },
        ),
        (
            "Intel",
            "{}:4",
            {"I_MPI_HYDRA_HOST_FILE": HOSTFILE, "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": RETRIES, "I_MPI_PERHOST": "4"},
        ),
        ("MPICH", "{}:4", {"HYDRA_HOST_FILE": HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": RETRIES}),
    ],
)
def test_each_implementation_gets_its_hostfile_and_variables(implementation, line, expected):
    job = mpi_job(spec={"mpiImplementation": implementation, "slotsPerWorker": 4})

    assert env(render(job)["pi-launcher"]) == {"K_MPI_JOB_ROLE": "launcher"} | expected | NO_GPUS
    assert files(job)["hostfile"].splitlines() == [line.format(f"pi-worker-{i}.pi.default.svc") for i in range(2)]


def test_a_users_own_setting_for_open_mpi_5_stays():
    job, name = mpi_job(), "PRTE_MCA_plm_ssh_args"
    pod_spec(job, "Launcher")["containers"][0]["env"] = [{"name": name, "value": "-p 2222"}]

    assert [value for each, value in variables(render(job)["pi-launcher"]) if each == name] == ["-p 2222"]


def test_a_launcher_that_trains_comes_first_keeps_its_gpus_and_waits_for_its_own_name():
    job = mpi_job(spec={"runLauncherAsWorker": True})
    resources = pod_spec(job, "Launcher")["containers"][0]["resources"] = {"limits": {"cpu": "1", "memory": "1Gi"}}
    pods = render(job)

    indexes = {name: pod["metadata"]["labels"][f"{LABEL}replica-index"] for name, pod in pods.items()}
    assert indexes == {"pi-launcher": "0", "pi-worker-0": "1", "pi-worker-1": "2"}
    assert files(job)["hostfile"].startswith("pi-launcher.pi.default.svc slots=1\npi-worker-0.")
    assert not NO_GPUS.keys() & env(pods["pi-launcher"]).keys()
    assert env(pods["pi-launcher"])["PRTE_MCA_prte_do_not_resolve"] == "false"
    [waiter] = pods["pi-launcher"]["spec"]["initContainers"]
    assert (waiter["image"], waiter["resources"], waiter["command"][-1]) == (
        IMAGE,
        resources,
        "pi-launcher.pi.default.svc",
    )


@pytest.mark.parametrize(
    ("spec", "early"),
    [
        ({}, False),
        ({"runLauncherAsWorker": True}, True),
        ({"launcherCreationPolicy": "WaitForWorkersReady"}, False),
        ({"mpiImplementation": "Intel"}, False),
        ({"mpiImplementation": "Intel", "launcherCreationPolicy": "WaitForWorkersReady"}, True),
        ({"mpiImplementation": "MPICH", "launcherCreationPolicy": "WaitForWorkersReady"}, True),
    ],
)
def test_names_are_published_early_only_for_a_launcher_that_waits_for_its_own(spec, early):
    job = mpi_job(spec=spec)

    service = render(job, "Service")["pi"]

    assert service["spec"] == {"clusterIP": "None", "selector": OWN_LABELS, "publishNotReadyAddresses": early}
    assert ("initContainers" in render(job)["pi-launcher"]["spec"]) == early


def test_discover_hosts_lists_the_workers_that_run():
    phases = {"pi-worker-0": "Pending", "pi-worker-1": "Running", "pi-launcher": "Running"}
    pods = [Pod(namespace="default", name=name, uid=name, phase=phase) for name, phase in phases.items()]

    assert files(mpi_job(), pods=pods)["discover_hosts.sh"] == "#!/bin/sh\necho pi-worker-1.pi.default.svc\n"


def test_another_user_can_read_the_key_in_a_folder_of_their_own():
    pod = render(mpi_job(spec={"sshAuthMountPath": "/home/mpiuser/.ssh"}))["pi-worker-0"]

    assert pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] == "/home/mpiuser/.ssh"
    assert key_modes(pod)["id_rsa"] == 0o644


def test_each_job_gets_a_key_of_its_own():
    first, second = (render(mpi_job(), "Secret")["pi-ssh"] for _ in range(2))

    assert first["type"] == "kubernetes.io/ssh-auth"
    assert b64decode(first["data"]["ssh-publickey"]).startswith(b"ecdsa-sha2-nistp521 ")
    assert first["data"]["ssh-privatekey"] != second["data"]["ssh-privatekey"]


def test_host_network_and_a_custom_cluster_domain():
    job, options = mpi_job(), Options(cluster_domain="corp.example")
    pod_spec(job, "Worker").update(hostNetwork=True, dnsConfig={"searches": ["own.example"]})

    spec = render(job, options=options)["pi-worker-0"]["spec"]

    assert spec["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert spec["dnsConfig"]["searches"] == ["own.example", "pi.default.svc.corp.example"]
    assert files(job, options=options)["hostfile"].startswith("pi-worker-0.pi.default.svc.corp.example slots=1")


def test_progress_is_reported_to_the_address_that_the_status_server_serves():
    job = mpi_job(settings={"report-progress": "true"})

    pod = render(job, status_endpoint=StatusEndpoint(base_url="https://s", ca="ca"))["pi-launcher"]

    assert (
        env(pod)["KUBEFLOW_TRAINER_SERVER_URL"] == "https://s/apis/kubeflow.org/v1/namespaces/default/mpijobs/pi/status"
    )


@pytest.mark.parametrize(
    ("fields", "members"),
    [
        ({}, 3),
        ({"scheduling_policy": {"minAvailable": 2}}, 2),
        ({"spec": {"launcherCreationPolicy": "WaitForWorkersReady"}}, 2),
        ({"spec": {"launcherCreationPolicy": "WaitForWorkersReady"}, "scheduling_policy": {"minAvailable": 3}}, 2),
        ({"spec": {"launcherCreationPolicy": "WaitForWorkersReady"}, "workers": None}, 1),
        ({"settings": {"restart-scope": "job"}}, 2),
    ],
)
@pytest.mark.parametrize("scheduler", ["volcano", "kai-scheduler", "scheduler-plugins"])
def test_a_gang_leaves_out_a_launcher_that_waits_for_it(scheduler, fields, members):
    group = render(mpi_job(**fields), "PodGroup", options=Options(gang_scheduler=scheduler))["pi"]

    assert group["spec"]["minMember"] == members


def test_volcanos_queue_and_priority_default_to_the_jobs_annotation_and_the_pods_class():
    job = mpi_job()
    job["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "research"}
    pod_spec(job, "Worker")["priorityClassName"] = "high"

    group = render(job, "PodGroup", options=Options(gang_scheduler="volcano"))["pi"]

    assert group["spec"] == {"minMember": 3, "queue": "research", "priorityClassName": "high"}


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"mpiImplementation": "openmpi"}, "spec.mpiImplementation"),
        ({"launcherCreationPolicy": "Later"}, "spec.launcherCreationPolicy"),
        ({"slotsPerWorker": 0}, "spec.slotsPerWorker"),
        ({"runLauncherAsWorker": "yes"}, "spec.runLauncherAsWorker"),
        ({"sshAuthMountPath": 7}, "spec.sshAuthMountPath"),
    ],
)
def test_a_bad_field_is_named(spec, path):
    assert list(problems(mpi_job(spec=spec))) == [path]


@pytest.mark.parametrize("policy", ["Always", "ExitCode"])
def test_only_v1_has_these_restart_policies(policy):
    job = mpi_job()
    role(job, "Worker")["restartPolicy"] = policy

    assert problems(job) == {"spec.mpiReplicaSpecs[Worker].restartPolicy": f"'{policy}' is not one of Never, OnFailure"}
    assert problems(job | {"apiVersion": "kubeflow.org/v1"}) == {}


def test_a_field_of_the_other_version_gets_a_warning():
    v1 = v1_job("MPIJob", "pi", {"Launcher": 1}, spec={"mpiImplementation": "Intel"})

    assert "only an MPIJob of kubeflow.org/v2beta1" in warnings(v1)["FieldOfOtherVersion"]
    assert "spec.mainContainer has no effect" in warnings(mpi_job(spec={"mainContainer": "mpi"}))["FieldOfOtherVersion"]
    assert warnings(mpi_job(spec={"mpiImplementation": "Intel"})) == {}


@pytest.mark.parametrize("fields", [None, {"f:spec": 1}, {"f:spec": ["f:image"]}])
def test_managed_fields_that_tell_nothing_are_passed_over(fields):
    job = mpi_job()
    job["metadata"]["managedFields"] = [{"apiVersion": "kubeflow.org/v1", "fieldsV1": fields}]

    assert list(render(job, "Secret")) == ["pi-ssh"]
