"""Which names the node replaces with the loopback address."""

import pytest

from shunter.informers.objects import Document
from shunter.informers.store import Store
from shunter.sandbox.node.launch import BY_NAMESPACE, Names


def document(name, spec, namespace="team", **metadata):
    identity = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
    return Document.of({"metadata": identity | metadata, "spec": spec})


def headless(name, **selector):
    return document(name, {"clusterIP": "None", "selector": selector})


POD = document("p", {"hostname": "head", "subdomain": "job"}, labels={"a": "1"}, ownerReferences=[{"name": "job"}])


@pytest.fixture
def names():
    services, pods = Store(), Store({BY_NAMESPACE: lambda pod: pod.namespace})
    pods.put(POD)
    services.put(headless("job", a="1"))
    services.put(headless("job-master-0", a="1"))
    services.put(headless("job-worker-0", a="selects no pod"))
    services.put(document("store", {"clusterIP": "10.96.0.9", "selector": {"b": "1"}}, namespace="other"))
    return Names(services, pods)


@pytest.mark.parametrize(
    ("text", "replaced"),
    [
        ("job-master-0", "127.0.0.1"),
        ("--endpoint=job-master-0:29500", "--endpoint=127.0.0.1:29500"),
        ("tcp://job-master-0.team:1/x", "tcp://127.0.0.1:1/x"),
        ('["job-master-0.team.svc:2222","head.job"]', '["127.0.0.1:2222","127.0.0.1"]'),
        ("head.job.team.svc.cluster.local", "127.0.0.1"),
        ("store.other", "127.0.0.1"),
        ("job:80", "127.0.0.1:80"),
    ],
)
def test_a_name_that_dns_would_resolve_is_replaced(names, text, replaced):
    assert names.replace(text, POD.body) == replaced


@pytest.mark.parametrize(
    "text",
    [
        "job-worker-0",
        "job-master-01",
        "my-job-master-0",
        "job-master-0.other",
        "job-master-0.svc",
        "job-master-0.log",
        "job-master-0.team_a",
        "/logs/job-master-0",
        "tail.job",
        "head.job-master-0",
        "store",
        "--name job",
    ],
)
def test_other_text_is_left_alone(names, text):
    assert names.replace(text, POD.body) == text


def test_only_names_that_look_like_peers_are_waited_for(names):
    texts = ["job-master-0,job-worker-0", "tail.job:1", "db.team.svc", "example.com", "job-results", "train.py"]

    assert names.missing(texts, POD.body) == ["db.team.svc", "job-worker-0", "tail.job"]
