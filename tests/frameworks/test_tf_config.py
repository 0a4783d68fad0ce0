"""TF_CONFIG."""

import json

import pytest

from shunter.controller.api.options import Options
from tests.frameworks.rendering import pod_spec, render, warnings
from tests.support.jobs import env, v1_job

SERVERS = ["j-ps-0.ns.svc:2222", "j-ps-1.ns.svc:2222"]


def tf_job(replicas, **spec):
    return v1_job("TFJob", "j", replicas, namespace="ns", spec=spec)


def config(job, pod, **context):
    return json.loads(env(render(job, **context)[pod])["TF_CONFIG"])


def test_the_cluster_lists_every_role_in_order_with_its_own_port():
    job = tf_job({"worker": 1, "ps": 2, "Evaluator": 1, "Chief": 0, "Dispatcher": 1})
    pod_spec(job, "worker")["containers"][0]["ports"] = [{"name": "tfjob-port", "containerPort": 3333}]

    assert list(config(job, "j-ps-1")["cluster"].items()) == [
        ("chief", []),
        ("dispatcher", ["j-dispatcher-0.ns.svc:2222"]),
        ("evaluator", ["j-evaluator-0.ns.svc:2222"]),
        ("ps", SERVERS),
        ("worker", ["j-worker-0.ns.svc:3333"]),
    ]


def test_a_custom_cluster_domain_ends_each_address():
    cluster = config(tf_job({"PS": 2}), "j-ps-0", options=Options(cluster_domain="corp.example"))["cluster"]

    assert cluster == {"ps": ["j-ps-0.ns.svc.corp.example:2222", "j-ps-1.ns.svc.corp.example:2222"]}


@pytest.mark.parametrize("replicas", [{"Worker": 1}, {"Worker": 1, "PS": 0}, {"Worker": 1, "Dispatcher": 1}])
def test_a_job_that_is_not_distributed_gets_none(replicas):
    assert env(render(tf_job(replicas))["j-worker-0"]) == {}


@pytest.mark.parametrize(
    ("task", "index", "cluster"),
    [
        ("worker", 1, {"worker": {"1": "j-worker-1.ns.svc:2222"}, "ps": SERVERS}),
        ("ps", 1, {"worker": {}, "ps": SERVERS}),
        ("chief", 0, {"worker": {}, "ps": SERVERS, "chief": ["j-chief-0.ns.svc:2222"]}),
    ],
)
def test_with_dynamic_workers_a_task_sees_itself_and_the_servers(task, index, cluster):
    job = tf_job({"Chief": 1, "PS": 2, "Worker": 2}, enableDynamicWorker=True)

    assert config(job, f"j-{task}-{index}") == {"cluster": cluster, "task": {"type": task, "index": index}}


def test_dynamic_workers_without_servers_get_an_empty_list_of_them():
    assert config(tf_job({"Worker": 2}, enableDynamicWorker=True), "j-worker-0")["cluster"]["ps"] == []


def test_a_misspelt_role_runs_with_a_warning():
    job = tf_job({"Chief": 1, "Wroker": 1})

    assert list(render(job)) == ["j-chief-0", "j-wroker-0"]
    assert warnings(job)["UnknownReplicaType"].endswith("did you mean Worker?")
