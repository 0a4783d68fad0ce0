"""Users' own manifests, applied with kubectl as they are, get the pods and variables that they expect."""

import json

import yaml

from tests.support.jobs import V1_KINDS, env


def torch(job, processes="auto", world_size="2"):
    master = {"MASTER_ADDR": f"{job}-master-0", "MASTER_PORT": "23456"}
    common = {"PYTHONUNBUFFERED": "1", "WORLD_SIZE": world_size, "PET_NPROC_PER_NODE": processes, "PET_NNODES": "2"}
    common |= master | {f"PET_{name}": value for name, value in master.items()}
    return {pod: common | {"RANK": rank, "PET_NODE_RANK": rank} for pod, rank in (("master-0", "0"), ("worker-0", "1"))}


def elastic(job):
    variables = {
        "PYTHONUNBUFFERED": "1",
        "PET_NPROC_PER_NODE": "auto",
        "PET_RDZV_ENDPOINT": f"{job}-worker-0:23456",
        "PET_RDZV_BACKEND": "c10d",
        "PET_NNODES": "1:3",
        "PET_MAX_RESTARTS": "100",
    }
    return {"worker-0": variables, "worker-1": variables}


def tensorflow(job, namespace, **sizes):
    cluster = {role: [f"{job}-{role}-{i}.{namespace}.svc:2222" for i in range(size)] for role, size in sizes.items()}
    return {
        f"{role}-{index}": {
            "TF_CONFIG": json.dumps(
                {"cluster": cluster, "task": {"type": role, "index": index}, "environment": "cloud"},
                separators=(",", ":"),
            )
        }
        for role, size in sizes.items()
        for index in range(size)
    }


def xgboost(job):
    common = {
        "MASTER_ADDR": f"{job}-master-0",
        "MASTER_PORT": "9991",
        "WORLD_SIZE": "3",
        "PYTHONUNBUFFERED": "1",
        "WORKER_PORT": "9991",
        "WORKER_ADDRS": f"{job}-worker-0,{job}-worker-1",
    }
    return {pod: common | {"RANK": str(rank)} for rank, pod in enumerate(("master-0", "worker-0", "worker-1"))}


def paddle(job):
    common = {"PYTHONUNBUFFERED": "1", "PADDLE_JOB_ID": job, "PADDLE_NNODES": "2"}
    return {
        "worker-0": common | {"POD_IP_DUMMY": None, "PADDLE_MASTER": "$(POD_IP_DUMMY):37777"},
        "worker-1": common | {"PADDLE_MASTER": f"{job}-worker-0:37777"},
    }


def jax(job):
    coordinator = {"COORDINATOR_ADDRESS": f"{job}-worker-0", "COORDINATOR_PORT": "6666"}
    common = {"PYTHONUNBUFFERED": "1", "NUM_PROCESSES": "2", **coordinator}
    return {f"worker-{index}": common | {"PROCESS_ID": str(index)} for index in (0, 1)}


def mpi(job):
    launcher = {
        "OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh",
        "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
        # The API server stores an empty value as none.
        "NVIDIA_VISIBLE_DEVICES": None,
        "NVIDIA_DRIVER_CAPABILITIES": None,
        "I_MPI_HYDRA_BOOTSTRAP": "rsh",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC": "/etc/mpi/kubexec.sh",
    }
    return {"launcher": launcher, "worker-0": {}, "worker-1": {}}


ALL = slice(None)
# For each file: the variables that each pod gains, and which of those pods have a Service.
EXPECTED = {
    "jax-cpu-demo": (jax, ALL),
    "mpi-tensorflow-mnist": (mpi, slice(0)),
    "paddle-cpu": (paddle, ALL),
    "pytorch-cpu-demo": (lambda job: torch(job, processes="2", world_size="4"), slice(1)),
    "pytorch-elastic-imagenet": (elastic, ALL),
    "pytorch-mnist-nccl": (torch, slice(1)),
    "pytorch-simple": (torch, slice(1)),
    "tf-dist-mnist": (lambda job: tensorflow(job, "kubeflow", chief=1, ps=1, worker=2), ALL),
    "tf-simple": (lambda job: tensorflow(job, "kubeflow", worker=2), ALL),
    "xgboost-iris": (xgboost, ALL),
    "xgboost-lightgbm": (xgboost, ALL),
}


def test_every_job_gets_its_pods_and_services(shared_manifests, kubeflow, start_operator):
    manifests = {path: yaml.safe_load(path.read_text()) for path in shared_manifests.glob("*.yaml")}
    jobs = {path: job for path, job in manifests.items() if job["kind"] in V1_KINDS}
    assert {path.stem for path in jobs} == set(EXPECTED)
    pods, services = {}, set()
    for path, job in jobs.items():
        name, (variables_of, served) = job["metadata"]["name"], EXPECTED[path.stem]
        roles = {role.lower(): spec for role, spec in job["spec"][V1_KINDS[job["kind"]][0]].items()}
        for pod, variables in variables_of(name).items():
            template = roles[pod.split("-")[0]]["template"]
            pods[f"{name}-{pod}"] = template["spec"]["containers"][0]["image"], env(template) | variables
        services |= {f"{name}-{pod}" for pod in list(variables_of(name))[served]}

    start_operator(kubeflow)
    kubeflow.kubectl("apply", *(f"--filename={path}" for path in jobs))

    for job in jobs.values():
        kubeflow.wait_for_status(job["kind"], job["metadata"]["name"], lambda status: status["startTime"], "to start")
    assert {name: (pod["spec"]["containers"][0]["image"], env(pod)) for name, pod in kubeflow.pods().items()} == pods
    assert set(kubeflow.services()) == services
