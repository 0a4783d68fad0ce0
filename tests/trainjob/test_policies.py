"""What each ML policy and each gang policy adds."""

from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_public_key

from shunter.controller.api.kind import Context
from shunter.controller.frameworks.ssh import WAIT_FOR_OWN_NAME
from shunter.controller.kinds.trainjob.kind import TRAIN_JOB
from tests.support.jobs import train_job
from tests.trainjob.manifests import (
    RANK,
    container_of,
    describe,
    initializer,
    mpi_runtime,
    pod_of,
    role,
    runtime,
    sizes,
    support,
    trainer,
    variables,
)

HEAD = "mnist-node-0-0.mnist"
MINE = [{"name": "MINE", "value": "1"}]


def gpus(count):
    return {"limits": {"nvidia.com/gpu": count}}


def torch_variables(nodes, processes, head=HEAD):
    sizes = [("PET_NNODES", nodes), ("PET_NPROC_PER_NODE", processes), ("PET_NODE_RANK", RANK)]
    return [*sizes, ("PET_MASTER_ADDR", head), ("PET_MASTER_PORT", "29500")]


VARIABLES = {
    "torch": [("MINE", "1"), *torch_variables("3", "auto")],
    "jax": [
        ("JAX_NUM_PROCESSES", "3"),
        ("JAX_PROCESS_ID", RANK),
        ("JAX_COORDINATOR_ADDRESS", f"{HEAD}:29500"),
        ("MINE", "1"),
    ],
    "xgboost": [
        ("MINE", "1"),
        ("DMLC_TRACKER_URI", HEAD),
        ("DMLC_TRACKER_PORT", "29500"),
        ("DMLC_TASK_ID", RANK),
        ("DMLC_NUM_WORKER", "6"),
    ],
}


@pytest.mark.parametrize(("policy", "expected"), VARIABLES.items(), ids=VARIABLES)
def test_a_policy_adds_its_variables_and_its_port(policy, expected):
    ports = [{"containerPort": 8080}, {"containerPort": 29500, "protocol": "UDP"}]
    base = runtime(trainer(container={"ports": ports, "resources": gpus(2)}), policy={policy: {}})
    container = container_of(describe(base, trainer={"numNodes": 3, "env": MINE}))
    assert variables(container) == expected
    assert container["ports"] == [*ports, {"containerPort": 29500}]


def test_the_head_is_the_real_trainer_role_even_with_no_trainer_section():
    base = runtime(trainer("worker"), policy={"numNodes": 2, "torch": {}}, network={"subdomain": "mesh"})
    assert variables(container_of(describe(base), "worker-0")) == torch_variables("2", "1", "mnist-worker-0-0.mesh")


PROCESSES = {
    "as asked": (gpus(8), {"numProcPerNode": 3}, "3"),
    "the runtime's gpus outlive a partial override": (gpus(2), {"resourcesPerNode": {"requests": {"cpu": 6}}}, "auto"),
    "cpus are rounded up": ({"requests": {"cpu": "2100m"}, "limits": {"cpu": 8}}, {}, "3"),
    "a zero request gives way to the limit": ({"requests": {"cpu": 0}, "limits": {"cpu": 8}}, {}, "8"),
    "a gpu that is passed through": ({"limits": {"nvidia.com/pgpu": 8, "cpu": 96}}, {}, "auto"),
    "a claim": ({"limits": {"cpu": 96}, "claims": [{"name": "gpus"}]}, {}, "auto"),
    "a claim of the job's": ({"limits": {"cpu": 96}}, {"resourcesPerNode": {"claims": [{"name": "gpus"}]}}, "auto"),
    "another accelerator": ({"limits": {"habana.ai/gaudi": 8, "cpu": 96}}, {}, "8"),
    "gpu memory is no gpu": ({"limits": {"nvidia.com/gpumem": 4000}}, {}, "1"),
}


@pytest.mark.parametrize(("resources", "asked", "expected"), PROCESSES.values(), ids=PROCESSES)
def test_torch_starts_a_process_for_each_device_or_cpu(resources, asked, expected):
    job = describe(runtime(trainer(container={"resources": resources}), policy={"torch": {}}), trainer=asked)
    assert dict(variables(container_of(job)))["PET_NPROC_PER_NODE"] == expected


@pytest.mark.parametrize(
    ("resources", "processes", "expected"),
    [
        ({"limits": {"nvidia.com/pgpu": 8, "cpu": 96}}, None, 8),
        ({"limits": {"cpu": 96}, "claims": [{"name": "gpus"}]}, None, 1),
        ({"limits": {"cpu": 96}, "claims": [{"name": "gpus"}]}, 4, 4),
    ],
)
def test_xgboost_workers_and_mpi_slots_follow_the_devices_and_never_the_cpus(resources, processes, expected):
    asked = {"resourcesPerNode": resources, "numProcPerNode": processes}
    xgboost = container_of(describe(runtime(policy={"xgboost": {}}), trainer=asked))
    assert dict(variables(xgboost))["DMLC_NUM_WORKER"] == str(expected)
    hostfile = support(describe(mpi_runtime(), trainer=asked), "mnist-mpi-hostfile").render()["data"]["hostfile"]
    assert hostfile == f"{HEAD} slots={expected}\n"


def test_a_variable_that_refers_to_one_of_xgboosts_comes_after_it():
    job = describe(runtime(policy={"xgboost": {}}), trainer={"env": [{"name": "RANK", "value": "$(DMLC_TASK_ID)"}]})
    assert variables(container_of(job))[-1] == ("RANK", "$(DMLC_TASK_ID)")


@pytest.mark.parametrize(
    ("name", "value"),
    [("", "0"), ("high", "7"), ("system-node-critical", "2000001000"), ("absent", None), ("low", None)],
)
def test_a_pod_is_labelled_with_the_value_of_its_priority_class(name, value):
    objects = {"torch": runtime(trainer(pod={"priorityClassName": name})), "high": {"value": 7}, "low": {"value": -10}}
    job = TRAIN_JOB.describe(train_job(), Context(lookup=lambda resource, namespace, name: objects.get(name)))
    assert pod_of(job)["metadata"]["labels"].get("jobset.sigs.k8s.io/priority") == value


@pytest.mark.parametrize("name", ["node", "model-initializer"])
def test_a_container_that_does_the_work_cannot_be_called_a_sidecar(name):
    job = describe(runtime(), train_job(settings={"sidecars": f"shipper,{name}"}))
    assert [problem.path for problem in job.problems] == ["metadata.annotations[shunter.dev/sidecars]"]
    assert name not in job.settings.sidecars


def test_torch_variables_reach_the_listed_containers_of_any_role():
    injection = {"targets": [{"jobName": "check", "containerNames": ["probe"]}]}
    roles = role("check", pod={"initContainers": [{"name": "probe"}]}), trainer()
    job = describe(runtime(*roles, policy={"numNodes": 4, "torch": {"envInjection": injection}}))
    spec = pod_of(job, "check-0")["spec"]
    assert variables(spec["initContainers"][0]) == torch_variables("4", "1")
    assert variables(spec["containers"][0]) == []
    assert "ports" not in spec["initContainers"][0]


def tune(model="llama3.2-1b", gpu_count=2, **asked):
    container = {"command": ["tune", "run", "dataset=d", "output_dir=/out"], "resources": gpus(gpu_count)}
    base = runtime(trainer(container=container), name=f"torchtune-{model}", policy={"torch": {}})
    return describe(base, trainer={"command": ["tune", "run"], **asked})


RENDEZVOUS = f"--rdzv_endpoint={HEAD}:29500"
LORA = ["model.lora_attn_modules=[q_proj]"]
QLORA = [*LORA, "model.quantize_base=True"]
TUNE_COMMANDS = {
    "one gpu": ({"gpu_count": 1}, "full_finetune_single_device --config llama3_2/1B_full_single_device"),
    "two gpus": ({}, f"{RENDEZVOUS} full_finetune_distributed --config llama3_2/1B_full"),
    "lora": (
        {"model": "qwen2.5-1.5b", "args": LORA},
        f"{RENDEZVOUS} lora_finetune_distributed --config qwen2_5/1.5B_lora",
    ),
    "qlora": (
        {"numProcPerNode": 1, "args": QLORA},
        "lora_finetune_single_device --config llama3_2/1B_qlora_single_device",
    ),
    "dora is not qlora": (
        {"gpu_count": 1, "args": [*QLORA, "model.use_dora=true"]},
        "lora_finetune_single_device --config llama3_2/1B_lora_single_device",
    ),
    "two nodes": (
        {"model": "llama3.3-70b", "numNodes": 2},
        f"{RENDEZVOUS} full_finetune_distributed --config llama3_3/70B_full_multinode",
    ),
}


@pytest.mark.parametrize(("fields", "middle"), TUNE_COMMANDS.values(), ids=TUNE_COMMANDS)
def test_torchtune_picks_the_recipe_and_the_config(fields, middle):
    container = container_of(tune(**fields))
    assert container["command"] == f"tune run {middle} output_dir=/out".split()
    assert container.get("args") == fields.get("args")
    assert [name for name, _ in variables(container)] == ["PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK"]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"model": "gpt-2"}, "spec.runtimeRef.name"),
        ({"numNodes": 2}, "spec.trainer.numNodes"),
        ({"model": "llama3.3-70b", "numNodes": 2, "args": LORA}, "spec.trainer.numNodes"),
        ({"model": "qwen2.5-1.5b", "gpu_count": 1, "args": QLORA}, "spec.trainer.args"),
        ({"args": QLORA}, "spec.trainer.args"),
        ({"args": ["epochs=1", "output_dir=/tmp"]}, "spec.trainer.args[1]"),
    ],
)
def test_torchtune_refuses_what_it_has_no_config_for(fields, path):
    assert [problem.path for problem in tune(**fields).problems] == [path]


MPI_SIZES = {
    "workers only": ({}, {"numNodes": 3}, 3, ["node-0-0", "node-0-1", "node-0-2"]),
    "the launcher trains too": (
        {"runLauncherAsNode": True},
        {"numNodes": 3},
        2,
        ["node-0-0", "node-0-1", "launcher-0-0"],
    ),
    "the launcher trains alone": ({"runLauncherAsNode": True}, {"numNodes": 1}, 0, ["launcher-0-0"]),
    "the runtime's count is of hosts": ({"runLauncherAsNode": True, "nodes": 2}, {}, 1, ["node-0-0", "launcher-0-0"]),
    "the role's own parallelism": ({"workers": role(group={"parallelism": 2})}, {}, 2, ["node-0-0", "node-0-1"]),
}


@pytest.mark.parametrize(("settings", "asked", "workers", "hosts"), MPI_SIZES.values(), ids=MPI_SIZES)
def test_mpi_has_one_launcher_and_a_hostfile_of_the_pods_that_train(settings, asked, workers, hosts):
    job = describe(mpi_runtime(**settings), trainer=asked | {"numProcPerNode": 2})
    assert sizes(job) == ({"node-0": workers} if workers else {}) | {"launcher-0": 1}
    assert bool(job.groups[-1].after) == bool(workers)
    hostfile = "".join(f"mnist-{host}.mnist slots=2\n" for host in hosts)
    assert support(job, "mnist-mpi-hostfile").render() == {"data": {"hostfile": hostfile}}


def test_the_mpi_launcher_gets_the_hostfile_and_both_roles_the_key():
    base = mpi_runtime(runLauncherAsNode=True, sshAuthMountPath="/home/me/.ssh")
    asked = {"numNodes": 2, "image": "mine", "command": ["mpirun"], "env": MINE, "resourcesPerNode": gpus(4)}
    job = describe(base, trainer=asked)
    launcher, worker = container_of(job, "launcher-0"), container_of(job)

    assert variables(launcher) == [
        ("OMPI_MCA_orte_default_hostfile", "/etc/mpi/hostfile"),
        ("OMPI_MCA_orte_keep_fqdn_hostnames", "true"),
        ("OMPI_MCA_orte_set_default_slots", "4"),
        ("OMPI_MCA_plm_rsh_args", "-o ConnectionAttempts=10"),
        ("PRTE_MCA_prte_default_hostfile", "/etc/mpi/hostfile"),
        ("PRTE_MCA_prte_keep_fqdn_hostnames", "true"),
        ("PRTE_MCA_plm_ssh_args", "-o ConnectionAttempts=10"),
        ("PRTE_MCA_prte_do_not_resolve", "false"),
        ("OMPI_MCA_mca_base_env_list_internal", "MINE"),
        ("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,MINE"),
        ("MINE", "1"),
    ]
    assert variables(worker) == [("MINE", "1")]
    key_mount = {"name": "mpi-ssh-auth", "mountPath": "/home/me/.ssh"}
    shared = {"name": "node", "image": "mine", "resources": gpus(4), "env": None}
    assert worker | {"env": None} == shared | {"volumeMounts": [key_mount]}
    mounts = [key_mount, {"name": "mpi-hostfile", "mountPath": "/etc/mpi"}]
    assert launcher | {"env": None} == shared | {"command": ["mpirun"], "volumeMounts": mounts}
    files = [
        {"key": "ssh-privatekey", "path": "id_rsa", "mode": 0o640},
        {"key": "ssh-publickey", "path": "id_rsa.pub", "mode": 0o644},
        {"key": "ssh-publickey", "path": "authorized_keys", "mode": 0o644},
    ]
    hostfile = [{"key": "hostfile", "path": "hostfile", "mode": 0o444}]
    assert pod_of(job, "launcher-0")["spec"]["volumes"] == [
        {"name": "mpi-ssh-auth", "secret": {"secretName": "mnist-mpi-ssh-auth", "defaultMode": 0o400, "items": files}},
        {"name": "mpi-hostfile", "configMap": {"name": "mnist-mpi-hostfile", "items": hostfile}},
    ]


def test_a_launcher_that_trains_waits_for_its_own_name_on_its_own_image():
    asked = {"image": "mine", "resourcesPerNode": gpus(1)}
    spec = pod_of(describe(mpi_runtime(runLauncherAsNode=True), trainer=asked), "launcher-0")["spec"]
    command = ["/bin/sh", "-c", WAIT_FOR_OWN_NAME, "sh", "mnist-launcher-0-0.mnist"]
    expected = spec["containers"][0] | {"name": "wait-for-dns", "command": command, "env": None}
    assert [entry | {"env": None} for entry in spec["initContainers"]] == [expected]
    assert (expected["image"], expected["resources"]) == ("mine", gpus(1))
    assert "initContainers" not in pod_of(describe(mpi_runtime()), "launcher-0")["spec"]


def test_mpi_workers_with_an_image_of_their_own_keep_it():
    job = describe(mpi_runtime(workers=role(container={"image": "sshd"})), trainer={"image": "mine", "env": MINE})
    assert (container_of(job)["image"], variables(container_of(job))) == ("sshd", [("MINE", "1")])


def test_each_mpi_job_gets_a_new_key_pair():
    first, second = (support(describe(mpi_runtime()), "mnist-mpi-ssh-auth").render() for _ in range(2))
    private = load_pem_private_key(b64decode(first["data"]["ssh-privatekey"]), None)
    assert private.public_key() == load_ssh_public_key(b64decode(first["data"]["ssh-publickey"]))
    assert (private.curve.name, first["type"], first["immutable"]) == ("secp521r1", "kubernetes.io/ssh-auth", True)
    assert first["data"] != second["data"]


def pod_group(job):
    return next(entry for entry in job.dependent_objects if entry.resource.kind == "PodGroup")


def test_a_gang_counts_every_replica_and_what_limits_imply():
    roles = role("ps", replicas=2, container={"resources": {"requests": {"cpu": "500m"}}}), trainer()
    job = describe(runtime(*roles, gang={"coscheduling": {}}), trainer={"numNodes": 3, "resourcesPerNode": gpus(2)})
    assert (pod_group(job).resource.api_version, pod_group(job).name) == ("scheduling.x-k8s.io/v1alpha1", "mnist")
    assert pod_group(job).render() == {
        "spec": {"minMember": 5, "minResources": {"cpu": "1", "nvidia.com/gpu": "6"}, "scheduleTimeoutSeconds": 60}
    }
    for group in job.groups:
        assert pod_of(job, group.name)["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == "mnist"


def test_a_gang_leaves_out_the_roles_that_cannot_run_with_it():
    roles = (
        initializer("dataset-initializer"),
        trainer(after={"dataset-initializer": "Complete"}, pod={"priorityClassName": "high"}),
        role("monitor", after={"node": "Ready"}),
        role("upload", after={"node": "Complete"}),
    )
    queue = {"scheduling.volcano.sh/queue-name": "research"}
    patches = [{"manager": "example.com/a", "trainingRuntimeSpec": {"template": {"metadata": {"annotations": queue}}}}]
    base = runtime(*roles, gang={"volcano": {"networkTopology": {"mode": "soft"}}})
    job = describe(base, trainer={"numNodes": 4}, runtime_patches=patches)

    topology = {"mode": "soft", "highestTierAllowed": 1}
    assert pod_group(job).render() == {
        "spec": {"minMember": 4, "queue": "research", "priorityClassName": "high", "networkTopology": topology}
    }
    annotations = (pod_of(job, group.name)["metadata"]["annotations"] for group in job.groups)
    marks = [{key: value for key, value in entry.items() if key.startswith("scheduling.")} for entry in annotations]
    member = {"scheduling.k8s.io/group-name": "mnist"}
    assert marks == [queue, member, member, queue]
    assert "schedulerName" not in pod_of(job)["spec"]


def test_an_mpi_gang_does_not_wait_for_the_launcher_that_waits_for_it():
    job = describe(mpi_runtime(runLauncherAsNode=True, gang={"volcano": {}}), trainer={"numNodes": 4})
    assert pod_group(job).render() == {"spec": {"minMember": 3}}
