"""What a PyTorchJob's pods and Services look like."""

from unittest.mock import ANY

import pytest

from shunter.controller.api.options import Options
from tests.engine.trainings import MASTER, PODS, WORKER_0, WORKER_1
from tests.support.fake.controller import running_controller
from tests.support.jobs import FIRST_ATTEMPT, IMAGE, env, pytorch_job, role, without_pod_digest

PORT = {"name": "pytorchjob-port", "containerPort": 23456}


def labels(replica_type, index):
    return {
        "training.kubeflow.org/operator-name": "pytorchjob-controller",
        "training.kubeflow.org/job-name": "mnist",
        "training.kubeflow.org/replica-type": replica_type,
        "training.kubeflow.org/replica-index": str(index),
    }


def owners(job):
    reference = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "mnist", "uid": job["metadata"]["uid"]}
    return [reference | {"controller": True, "blockOwnerDeletion": True}]


def container(rank):
    variables = {
        "PYTHONUNBUFFERED": "1",
        "MASTER_PORT": "23456",
        "PET_MASTER_PORT": "23456",
        "MASTER_ADDR": MASTER,
        "PET_MASTER_ADDR": MASTER,
        "WORLD_SIZE": "3",
        "RANK": str(rank),
        "PET_NODE_RANK": str(rank),
        "PET_NPROC_PER_NODE": "auto",
        "PET_NNODES": "3",
    }
    return {
        "name": "pytorch",
        "image": IMAGE,
        "ports": [PORT],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def as_sent(cluster, resource, name):
    (call,) = cluster.requests("create", resource, name)
    call.body["metadata"].setdefault("namespace", call.namespace)
    sent = without_pod_digest(call.body)
    return {key: value for key, value in sent.items() if key not in ("apiVersion", "kind")}


async def test_a_master_and_four_workers_make_five_pods_and_exactly_one_service(cluster, controller):
    cluster.create(pytorch_job(workers=4))
    await controller.settle()
    assert cluster.pod_names() == [MASTER, *(f"mnist-worker-{index}" for index in range(4))]
    assert cluster.service_names() == [MASTER]
    assert (cluster.count_requests("create", "pods"), cluster.count_requests("create", "services")) == (5, 1)


async def test_the_masters_pod_and_service_whole(cluster, controller):
    job = cluster.create(pytorch_job())
    await controller.settle()
    metadata = {"name": MASTER, "namespace": "default", "labels": labels("master", 0), "ownerReferences": owners(job)}
    assert as_sent(cluster, "pods", MASTER) == {
        "metadata": metadata
        | {"labels": labels("master", 0) | {"training.kubeflow.org/job-role": "master"} | FIRST_ATTEMPT},
        "spec": {"restartPolicy": "OnFailure", "containers": [container(0)]},
    }
    assert as_sent(cluster, "services", MASTER) == {
        "metadata": metadata,
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": labels("master", 0),
            "ports": [{"name": "pytorchjob-port", "port": 23456, "protocol": "TCP"}],
        },
    }


async def test_a_workers_pod_whole(cluster, controller):
    job = cluster.create(pytorch_job())
    await controller.settle()
    wait_for_master = {
        "name": "init-pytorch",
        "image": Options().pytorch_init_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", ANY, "init-pytorch", MASTER, "100"],
        "resources": {"requests": {"cpu": "100m", "memory": "20Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}},
        "securityContext": ANY,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    assert as_sent(cluster, "pods", WORKER_1) == {
        "metadata": {
            "name": WORKER_1,
            "namespace": "default",
            "labels": labels("worker", 1) | FIRST_ATTEMPT,
            "ownerReferences": owners(job),
        },
        "spec": {"restartPolicy": "OnFailure", "containers": [container(2)], "initContainers": [wait_for_master]},
    }


async def test_the_template_reaches_the_pod_but_the_jobs_own_metadata_does_not(cluster, run):
    job = pytorch_job()
    job["metadata"] |= {"labels": {"team": "a"}, "annotations": {"note": "b"}}
    template = role(job, "Worker")["template"]
    template["spec"] |= {"fieldOfTomorrow": {"a": [1]}, "initContainers": [{"name": "fetch", "image": IMAGE}]}
    template["metadata"] = {
        "name": "ignored",
        "namespace": "ignored",
        "labels": {"app": "x", "training.kubeflow.org/replica-index": "9"},
        "annotations": {"y": "z"},
        "finalizers": ["example.com/hold"],
    }
    await run(job)
    pod = without_pod_digest(cluster.pod(WORKER_0))
    assert pod["metadata"]["labels"] == {"app": "x"} | labels("worker", 0) | FIRST_ATTEMPT
    assert (pod["metadata"]["annotations"], pod["metadata"]["finalizers"]) == ({"y": "z"}, ["example.com/hold"])
    assert pod["spec"]["fieldOfTomorrow"] == {"a": [1]}
    assert [(init["name"], "env" in init) for init in pod["spec"]["initContainers"]] == [
        ("fetch", False),
        ("init-pytorch", False),
    ]


async def test_our_variables_follow_the_users_in_every_container(cluster, run):
    job = pytorch_job(spec={"nprocPerNode": "4"})
    containers = role(job, "Worker")["template"]["spec"]["containers"]
    containers[0]["env"] = [{"name": "RANK", "value": "mine"}]
    containers.append({"name": "uploader", "image": IMAGE})
    await run(job)
    pod = cluster.pod(WORKER_1)
    assert pod["spec"]["containers"][0]["env"][0] == {"name": "RANK", "value": "mine"}
    assert env(pod, 0) == env(pod, 1)
    assert [env(pod)[name] for name in ("RANK", "WORLD_SIZE", "PET_NPROC_PER_NODE")] == ["2", "12", "4"]


async def test_a_users_choice_of_termination_message_policy_stays(cluster, run):
    job = pytorch_job()
    role(job, "Master")["template"]["spec"]["containers"][0]["terminationMessagePolicy"] = "File"
    await run(job)
    assert cluster.pod(MASTER)["spec"]["containers"][0]["terminationMessagePolicy"] == "File"


async def test_without_a_master_each_worker_has_a_service_and_the_first_leads(cluster, run):
    await run(pytorch_job(master=False))
    assert cluster.service_names() == [WORKER_0, WORKER_1]
    assert env(cluster.pod(WORKER_0)) == {"PYTHONUNBUFFERED": "1", "PET_NPROC_PER_NODE": "auto", "PET_NNODES": "2"}
    assert [pod["metadata"]["name"] for pod in cluster.list("pods", "training.kubeflow.org/job-role=master")] == [
        WORKER_0
    ]
    assert "initContainers" not in cluster.pod(WORKER_1)["spec"]


@pytest.mark.parametrize(
    ("flag", "annotation", "services"), [(True, None, PODS), (False, "true", PODS), (True, "false", [MASTER])]
)
async def test_workers_get_services_on_request(cluster, flag, annotation, services):
    async with running_controller(cluster, Options(worker_services=flag)) as controller:
        cluster.create(pytorch_job(settings=annotation and {"worker-services": annotation}))
        await controller.settle()
    assert cluster.service_names() == services


async def test_any_ports_give_a_service_that_the_server_accepts(cluster, run):
    job = pytorch_job()
    role(job, "Master")["template"]["spec"]["containers"][0]["ports"] = [
        {"containerPort": 8080},
        {"name": "mine", "containerPort": 23456},
        {"name": "stats", "containerPort": 8080, "protocol": "UDP"},
    ]
    await run(job)
    ports = cluster.get("services", MASTER)["spec"]["ports"]
    assert sorted((port["port"], port["protocol"]) for port in ports) == [(8080, "TCP"), (8080, "UDP"), (23456, "TCP")]


async def test_the_named_port_moves_the_rendezvous(cluster, run):
    job = pytorch_job()
    role(job, "Master")["template"]["spec"]["containers"][0]["ports"] = [PORT | {"containerPort": 29500}]
    await run(job)
    assert env(cluster.pod(WORKER_0))["MASTER_PORT"] == "29500"
    assert [port["port"] for port in cluster.get("services", MASTER)["spec"]["ports"]] == [29500]


async def test_defaults_apply_in_any_letter_case_and_are_never_stored(cluster, run):
    job = pytorch_job(workers=None)
    job["spec"]["pytorchReplicaSpecs"]["WORKER"] = {"template": role(job, "Master")["template"]}
    await run(job)
    stored = cluster.job("mnist")
    assert cluster.pod_names() == [MASTER, WORKER_0]
    assert set(stored["status"]["replicaStatuses"]) == {"Master", "Worker"}
    assert stored["spec"] == job["spec"]
    assert not {"labels", "annotations", "finalizers"} & set(stored["metadata"])


async def test_a_restart_policy_in_the_template_is_overwritten_with_one_warning(cluster, run):
    job = pytorch_job(restart_policy="ExitCode")
    role(job, "Worker")["template"]["spec"]["restartPolicy"] = "Always"
    await run(job)
    assert cluster.pod(WORKER_0)["spec"]["restartPolicy"] == "Never"
    assert cluster.event_reasons().count("SetPodTemplateRestartPolicy") == 1


async def test_a_missing_service_is_recreated_and_an_edited_one_is_left_alone(cluster, controller, run):
    await run(pytorch_job())
    cluster.delete("services", MASTER)
    await controller.settle()
    cluster.patch("services", MASTER, {"spec": {"ports": [{"name": "other", "port": 1}]}})
    await controller.settle()
    assert [call.verb for call in cluster.requests("write", "services")] == ["create"]


async def test_editing_a_template_rolls_no_pod(cluster, controller, run):
    await run(pytorch_job())
    template = {"template": {"spec": {"containers": [{"name": "pytorch", "image": "newer"}]}}}
    cluster.patch("jobs", "mnist", {"spec": {"pytorchReplicaSpecs": {"Worker": template}}})
    await controller.settle()
    assert cluster.requests("write", "pods") == []
