"""The pods and Services of each kind, compared whole."""

import pytest

from tests.frameworks.rendering import (
    LABEL,
    SMALL,
    masters,
    owned_by,
    pod_spec,
    render,
    replica_labels,
    variables,
    warnings,
)
from tests.support.jobs import FIRST_ATTEMPT, IMAGE, V1_KINDS, env, role, v1_job

TF_CONFIG = (
    '{"cluster":{"chief":["j-chief-0.ns.svc:2222"],"worker":["j-worker-0.ns.svc:2222","j-worker-1.ns.svc:2222"]},'
    '"task":{"type":"worker","index":1},"environment":"cloud"}'
)
# The port's name and number, the restart policy, and the variables in order.
SECOND_WORKER = {
    "PyTorchJob": (
        "pytorchjob-port",
        23456,
        "OnFailure",
        "PYTHONUNBUFFERED=1 MASTER_PORT=23456 PET_MASTER_PORT=23456 MASTER_ADDR=j-master-0 PET_MASTER_ADDR=j-master-0 "
        "WORLD_SIZE=3 RANK=2 PET_NODE_RANK=2 PET_NPROC_PER_NODE=auto PET_NNODES=3",
    ),
    "TFJob": ("tfjob-port", 2222, "Never", f"TF_CONFIG={TF_CONFIG}"),
    "XGBoostJob": (
        "xgboostjob-port",
        9999,
        "Never",
        "MASTER_PORT=9999 MASTER_ADDR=j-master-0 WORLD_SIZE=3 RANK=2 PYTHONUNBUFFERED=1 WORKER_PORT=9999 "
        "WORKER_ADDRS=j-worker-0,j-worker-1",
    ),
    "PaddleJob": (
        "master",
        36543,
        "OnFailure",
        "PYTHONUNBUFFERED=1 PADDLE_JOB_ID=j PADDLE_NNODES=3 PADDLE_MASTER=j-master-0:36543 PADDLE_TRAINER_NUM=1",
    ),
    "JAXJob": (
        "jaxjob-port",
        6666,
        "Never",
        "PYTHONUNBUFFERED=1 COORDINATOR_PORT=6666 COORDINATOR_ADDRESS=j-worker-0 NUM_PROCESSES=2 PROCESS_ID=1",
    ),
}
POD_IP = {"fieldRef": {"fieldPath": "status.podIP"}}


@pytest.mark.parametrize("kind", SECOND_WORKER)
def test_a_worker_and_its_service(kind):
    port_name, port, restart_policy, assignments = SECOND_WORKER[kind]
    job = v1_job(kind, "j", SMALL[kind], namespace="ns", settings={"worker-services": "true"})
    labels = replica_labels(kind, "j", "worker", 1)
    metadata = {"name": "j-worker-1", "namespace": "ns", "labels": labels, "ownerReferences": owned_by(kind, "j")}
    container = {
        "name": V1_KINDS[kind][1],
        "image": IMAGE,
        "ports": [{"name": port_name, "containerPort": port}],
        "env": [dict(zip(("name", "value"), each.split("="), strict=True)) for each in assignments.split()],
    }

    pod = render(job)["j-worker-1"]
    init_containers = [each["name"] for each in pod["spec"].pop("initContainers", ())]

    assert init_containers == (["init-pytorch"] if kind == "PyTorchJob" else [])
    assert pod == {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"labels": labels | FIRST_ATTEMPT},
        "spec": {"restartPolicy": restart_policy, "containers": [container]},
    }
    assert render(job, "Service")["j-worker-1"] == {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": labels,
            "ports": [{"name": port_name, "port": port, "protocol": "TCP"}],
        },
    }


@pytest.mark.parametrize(
    ("kind", "replicas", "expected"),
    [
        ("PyTorchJob", {"Master": 1, "Worker": 2}, ["j-master-0"]),
        ("PyTorchJob", {"Worker": 2}, ["j-worker-0"]),
        ("TFJob", {"Chief": 1, "PS": 1, "Worker": 2}, ["j-chief-0"]),
        ("TFJob", {"Master": 1, "Worker": 2}, ["j-master-0"]),
        ("TFJob", {"PS": 1, "Worker": 2}, ["j-worker-0"]),
        ("XGBoostJob", {"Master": 1, "Worker": 2}, ["j-master-0"]),
        ("PaddleJob", {"Master": 2, "Worker": 2}, ["j-master-0", "j-master-1"]),
        ("PaddleJob", {"Worker": 2}, ["j-worker-0"]),
        ("JAXJob", {"Worker": 2}, ["j-worker-0"]),
        ("MPIJob", {"Launcher": 1, "Worker": 2}, ["j-launcher"]),
    ],
)
def test_the_pods_that_the_sdk_and_katib_take_for_the_master(kind, replicas, expected):
    assert masters(render(v1_job(kind, "j", replicas))) == expected


@pytest.mark.parametrize("kind", SECOND_WORKER)
def test_variables_follow_the_users_and_only_tensorflow_spares_other_containers(kind):
    job = v1_job(kind, "j", SMALL[kind])
    spec = pod_spec(job, "Worker")
    spec["containers"][0]["env"] = [{"name": "PYTHONUNBUFFERED", "value": "mine"}]
    spec["containers"].insert(0, {"name": "uploader", "image": IMAGE})
    spec["initContainers"] = [{"name": "download", "image": IMAGE}]

    pod = render(job)["j-worker-0"]

    own, *added = variables(pod, 1)
    assert own == ("PYTHONUNBUFFERED", "mine")
    assert added
    assert variables(pod, 0) == ([] if kind == "TFJob" else added)
    assert pod["spec"]["initContainers"][0] == {"name": "download", "image": IMAGE}


@pytest.mark.parametrize("kind", SMALL)
def test_a_pod_takes_its_templates_metadata_but_not_its_name_or_our_labels(kind):
    job = v1_job(kind, "j", SMALL[kind])
    role(job, "Worker")["template"]["metadata"] = {
        "name": "other",
        "namespace": "other",
        "labels": {"team": "a", f"{LABEL}job-name": "other"},
        "annotations": {"note": "b"},
        "finalizers": ["example.com/keep"],
    }

    assert render(job)["j-worker-1"]["metadata"] == {
        "name": "j-worker-1",
        "namespace": "default",
        "labels": {"team": "a", **replica_labels(kind, "j", "worker", 1), **FIRST_ATTEMPT},
        "annotations": {"note": "b"},
        "ownerReferences": owned_by(kind, "j"),
    } | ({} if kind == "MPIJob" else {"finalizers": ["example.com/keep"]})


@pytest.mark.parametrize(
    ("kind", "reason"), [("TFJob", "SetPodTemplateRestartPolicy"), ("MPIJob", "SettedPodTemplateRestartPolicy")]
)
def test_the_replicas_restart_policy_overrules_the_templates_with_a_warning(kind, reason):
    job = v1_job(kind, "j", SMALL[kind], restart_policy="ExitCode")
    pod_spec(job, "Worker")["restartPolicy"] = "Always"

    assert render(job)["j-worker-0"]["spec"]["restartPolicy"] == "Never"
    assert list(warnings(job)) == [reason]


def test_a_service_gets_ports_that_the_api_server_accepts():
    job = v1_job("JAXJob", "j", {"Worker": 1})
    pod_spec(job, "Worker")["containers"][0]["ports"] = [
        {"containerPort": 80},
        {"containerPort": 53, "protocol": "UDP"},
        {"name": "mine", "containerPort": 6666},
    ]

    assert render(job, "Service")["j-worker-0"]["spec"]["ports"] == [
        {"name": "mine", "port": 6666, "protocol": "TCP"},
        {"name": "tcp-80", "port": 80, "protocol": "TCP"},
        {"name": "udp-53", "port": 53, "protocol": "UDP"},
    ]


def test_xgboost_gives_each_roles_own_port():
    job = v1_job("XGBoostJob", "j", {"Master": 1, "Worker": 1})
    for name, number in (("Master", 1001), ("Worker", 1002)):
        pod_spec(job, name)["containers"][0]["ports"] = [{"name": "xgboostjob-port", "containerPort": number}]

    given = env(render(job)["j-master-0"])

    assert (given["RANK"], given["MASTER_PORT"], given["WORKER_PORT"]) == ("0", "1001", "1002")


def test_a_lone_xgboost_master_is_told_of_no_workers():
    pod = render(v1_job("XGBoostJob", "j", {"Master": 1, "Worker": 0}))["j-master-0"]

    assert list(env(pod)) == ["MASTER_PORT", "MASTER_ADDR", "WORLD_SIZE", "RANK", "PYTHONUNBUFFERED"]


def test_paddles_leader_is_given_its_own_address():
    collective = render(v1_job("PaddleJob", "j", {"Worker": 2}))
    with_servers = render(v1_job("PaddleJob", "j", {"Master": 2, "Worker": 1}))
    own_address = [("POD_IP_DUMMY", POD_IP), ("PADDLE_MASTER", "$(POD_IP_DUMMY):36543")]

    assert variables(collective["j-worker-0"])[3:] == own_address
    assert variables(collective["j-worker-1"])[3:] == [("PADDLE_MASTER", "j-worker-0:36543")]
    assert variables(with_servers["j-master-0"])[3:] == [*own_address, ("PADDLE_SERVER_NUM", "1")]
    assert variables(with_servers["j-master-1"])[3:] == [
        ("PADDLE_MASTER", "j-master-0:36543"),
        ("PADDLE_SERVER_NUM", "1"),
    ]


def test_paddles_elastic_policy_has_no_effect():
    policy = {"minReplicas": 1, "maxReplicas": 4, "metrics": [{"type": "Resource"}]}
    elastic = v1_job("PaddleJob", "j", {"Worker": 2}, spec={"elasticPolicy": policy})

    assert render(elastic) == render(v1_job("PaddleJob", "j", {"Worker": 2}))
    assert render(elastic, "HorizontalPodAutoscaler") == {}


@pytest.mark.parametrize(("kind", "leader"), [("TFJob", "Chief"), ("XGBoostJob", "Master")])
def test_a_list_of_replicas_too_long_for_a_variable_draws_a_warning(kind, leader):
    assert list(warnings(v1_job(kind, "j" * 30, {leader: 1, "Worker": 4000}))) == ["VariableTooLong"]
    assert warnings(v1_job(kind, "j" * 30, {leader: 1, "Worker": 2000})) == {}
