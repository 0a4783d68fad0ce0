"""What an elastic PyTorchJob's pods are told, and its autoscaler."""

import pytest

from tests.frameworks.rendering import render, variables, warnings
from tests.support.jobs import env, pytorch_job

CPU = {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}}


def elastic(*, master=False, workers=3, **policy):
    return pytorch_job("j", master=master, workers=workers, spec={"elasticPolicy": policy})


def test_an_empty_policy_meets_at_worker_0():
    assert variables(render(elastic())["j-worker-1"]) == [
        ("PYTHONUNBUFFERED", "1"),
        ("PET_NPROC_PER_NODE", "auto"),
        ("PET_RDZV_ENDPOINT", "j-worker-0:23456"),
        ("PET_RDZV_BACKEND", "c10d"),
        ("PET_NNODES", "3:3"),
    ]


def test_every_field_reaches_torchrun():
    job = elastic(
        minReplicas=2,
        maxReplicas=5,
        maxRestarts=0,
        nProcPerNode=4,
        rdzvBackend="etcd",
        rdzvHost="etcd.tools",
        rdzvPort=2379,
        rdzvId="run",
        rdzvConf=[{"key": "b", "value": "1"}, {"key": "a", "value": "2"}],
        standalone=True,
    )

    assert variables(render(job)["j-worker-1"]) == [
        ("PYTHONUNBUFFERED", "1"),
        ("PET_RDZV_ENDPOINT", "etcd.tools:2379"),
        ("PET_RDZV_BACKEND", "etcd"),
        ("PET_NNODES", "2:5"),
        ("PET_MAX_RESTARTS", "0"),
        ("PET_NPROC_PER_NODE", "4"),
        ("PET_RDZV_ID", "run"),
        ("PET_RDZV_CONF", "b=1,a=2"),
        ("PET_STANDALONE", "1"),
    ]
    assert warnings(job) == {"DeprecatedField": "spec.elasticPolicy.nProcPerNode is deprecated; use spec.nprocPerNode"}


@pytest.mark.parametrize(("policy", "nodes"), [({"minReplicas": 2}, "2:2"), ({"maxReplicas": 5}, "5:5")])
def test_one_bound_stands_for_both(policy, nodes):
    assert env(render(elastic(**policy))["j-worker-0"])["PET_NNODES"] == nodes


def test_empty_settings_add_nothing():
    assert render(elastic(rdzvConf=[], standalone=False)) == render(elastic())


def test_with_a_master_both_sets_of_variables_are_given_and_every_replica_has_a_service():
    job = elastic(master=True, workers=2)
    given = env(render(job)["j-master-0"])

    assert (given["MASTER_ADDR"], given["WORLD_SIZE"]) == ("j-master-0", "3")
    assert (given["PET_RDZV_ENDPOINT"], given["PET_NNODES"]) == ("j-worker-0:23456", "2:2")
    assert list(render(job, "Service")) == ["j-master-0", "j-worker-0", "j-worker-1"]


def test_metrics_bring_an_autoscaler():
    autoscalers = render(elastic(minReplicas=1, maxReplicas=4, metrics=[CPU]), "HorizontalPodAutoscaler")

    assert autoscalers["j"]["spec"] == {
        "scaleTargetRef": {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "j"},
        "minReplicas": 1,
        "maxReplicas": 4,
        "metrics": [CPU],
    }
    assert render(elastic(metrics=[]), "HorizontalPodAutoscaler") == {}
