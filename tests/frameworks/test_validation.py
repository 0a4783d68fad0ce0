"""What the controller refuses in a stored job, which need not have passed the schema."""

from itertools import product

import pytest

from shunter.controller.api.options import Options
from shunter.controller.api.values import deep_copy
from shunter.controller.planning.rendering import objects_of
from tests.frameworks.rendering import SMALL, describe, pod_spec, problems, render
from tests.support.jobs import V1_KINDS, role, v1_job


@pytest.mark.parametrize(
    ("kind", "replicas", "path"),
    [
        ("TFJob", {}, ""),
        ("TFJob", {"Worker": 1, "worker": 1}, "[worker]"),
        ("TFJob", {"Extra": 1, "extra": 1}, "[extra]"),
        ("TFJob", {"chief": 1, "Master": 1}, ""),
        ("TFJob", {"my role": 1}, "[my role]"),
        ("XGBoostJob", {"Worker": 1}, "[Master]"),
        ("XGBoostJob", {"Master": 2}, "[Master].replicas"),
        ("JAXJob", {"Master": 1}, "[Master]"),
        ("JAXJob", {"Worker": -1}, "[Worker].replicas"),
        ("JAXJob", {"Worker": 10_001}, ""),
        ("MPIJob", {"Worker": 1}, "[Launcher]"),
        ("MPIJob", {"Launcher": 2}, "[Launcher].replicas"),
    ],
)
def test_bad_roles(kind, replicas, path):
    assert list(problems(v1_job(kind, "j", replicas))) == [f"spec.{V1_KINDS[kind][0]}{path}"]


@pytest.mark.parametrize(
    ("kind", "spec", "path"),
    [
        ("PyTorchJob", {"elasticPolicy": {"minReplicas": 3, "maxReplicas": 2}}, "elasticPolicy.minReplicas"),
        ("PyTorchJob", {"elasticPolicy": {"maxReplicas": 10_001}}, "elasticPolicy.maxReplicas"),
        ("PyTorchJob", {"elasticPolicy": {"rdzvPort": 70_000}}, "elasticPolicy.rdzvPort"),
        ("PyTorchJob", {"elasticPolicy": {"nProcPerNode": 2}, "nprocPerNode": "2"}, "elasticPolicy.nProcPerNode"),
        ("PaddleJob", {"elasticPolicy": {"maxRestarts": -1}}, "elasticPolicy.maxRestarts"),
        ("TFJob", {"successPolicy": "allWorkers"}, "successPolicy"),
        ("MPIJob", {"slotsPerWorker": 0}, "slotsPerWorker"),
        ("MPIJob", {"mainContainer": "absent"}, "mainContainer"),
        ("MPIJob", {"cleanPodPolicy": "none"}, "cleanPodPolicy"),
        ("JAXJob", {"runPolicy": {"managedBy": "multikueue"}}, "runPolicy.managedBy"),
        (
            "JAXJob",
            {"runPolicy": {"schedulingPolicy": {"minResources": {"cpu": "two"}}}},
            "runPolicy.schedulingPolicy.minResources.cpu",
        ),
    ],
)
def test_bad_fields(kind, spec, path):
    assert list(problems(v1_job(kind, "j", SMALL[kind], spec=spec))) == [f"spec.{path}"]


@pytest.mark.parametrize("kind", ["PyTorchJob", "PaddleJob"])
def test_an_elastic_job_needs_workers(kind):
    job = v1_job(kind, "j", {"Master": 1}, spec={"elasticPolicy": {}})

    assert problems(job) == {f"spec.{V1_KINDS[kind][0]}[Worker]": "is required by elasticPolicy"}


def test_a_name_must_leave_room_for_the_highest_index_that_the_autoscaler_can_reach():
    def job(most):
        return v1_job("PyTorchJob", "j" * 54, {"Worker": 1}, spec={"elasticPolicy": {"maxReplicas": most}})

    assert problems(job(10)) == {}
    assert problems(job(11))["metadata.name"].startswith("must be 1 shorter")


def test_a_launchers_name_needs_no_room_for_an_index():
    assert problems(v1_job("MPIJob", "j" * 54, {"Launcher": 1})) == {}
    assert list(problems(v1_job("MPIJob", "j" * 55, {"Launcher": 1}))) == ["metadata.name"]


def test_the_empty_strings_that_go_clients_send_mean_the_default():
    job = v1_job("TFJob", "j", {"Worker": 2}, restart_policy="", spec={"successPolicy": ""})

    assert render(job) == render(v1_job("TFJob", "j", {"Worker": 2}))


def using_every_field(kind):
    spec = {
        "elasticPolicy": {"maxReplicas": 2, "metrics": [{}], "rdzvConf": [{"key": "a"}], "rdzvHost": "h"},
        "enableDynamicWorker": True,
        "successPolicy": "",
        "slotsPerWorker": 1,
        "mainContainer": "mpi",
    }
    job = v1_job(kind, "j", SMALL[kind], spec=spec, scheduling_policy={"minAvailable": 2, "minResources": {}})
    for name in SMALL[kind]:
        resources = {"requests": {"cpu": 1}, "limits": {"cpu": 1}}
        role(job, name)["template"]["metadata"] = {"labels": {"a": "b"}, "annotations": {"a": "b"}}
        container = pod_spec(job, name)["containers"][0]
        container |= {"env": [{"name": "A"}], "ports": [{"containerPort": 1}], "resources": resources, "command": ["a"]}
        pod_spec(job, name).update(
            initContainers=[{"name": "init", "resources": resources}],
            resources=resources,
            securityContext={"runAsUser": 1},
            serviceAccountName="a",
            priorityClassName="a",
            schedulerName="a",
        )
    return deep_copy(job)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("kind", SMALL)
def test_no_value_in_any_field_breaks_the_translation(kind):
    job = using_every_field(kind)
    for (parent, key), value in product(list(places(job["spec"])), [None, -1, 0, "x", [None], {"a": []}]):
        original, parent[key] = parent[key], value
        before = deep_copy(job)

        described = describe(job, options=Options(gang_scheduler="volcano"))

        assert described.problems if described.blocked_reason else list(objects_of(described)), before
        assert job == before
        parent[key] = original
