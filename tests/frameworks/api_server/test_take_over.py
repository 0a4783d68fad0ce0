"""The steps of docs/migrating.md, on a cluster of their own, with a job of every kind in mid-run."""

import pytest

from shunter.controller.frameworks.mpi import RESOURCES, ROLES
from shunter.informers.resources import CONFIG_MAPS, PODS, SERVICES
from shunter.sandbox.admin import CRDS
from shunter.sandbox.cluster import running_sandbox
from tests.frameworks.api_server import training_operator
from tests.frameworks.rendering import LABEL, SMALL
from tests.support.cluster import OPERATOR_USER, Cluster, audit_flags
from tests.support.helm import CHART, Helm
from tests.support.jobs import pytorch_job
from tests.support.waiting import wait_for

TAKE_OVER = ("--take-ownership", "--force-conflicts")


@pytest.fixture
def cluster(tmp_path):
    options = {"api_server_flags": audit_flags(tmp_path), "users": [OPERATOR_USER]}
    with running_sandbox(tmp_path, list(training_operator.crds()), **options) as sandbox:
        yield Cluster(sandbox)


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": list(objects)}


def identities(namespace):
    return {
        (resource.kind, name): found["metadata"]["uid"]
        for resource in (PODS, SERVICES, *RESOURCES)
        for name, found in namespace.objects(resource).items()
    }


def statuses(namespace):
    return {kind: namespace.get(kind, kind.lower())["status"] for kind in SMALL}


def kinds_logged(operator, event):
    return {record["kind"] for record in operator.log_records() if record["event"] == event}


def test_there_and_back(cluster, start_operator):
    namespace = cluster.new_namespace(manual=True)
    objects = [each for kind in SMALL for each in training_operator.leave_running(namespace, kind)]
    namespace.kubectl("create", "--filename=-", input=as_list(objects))
    for pod in namespace.pods():
        namespace.set_pod_status(pod)
    cluster.kubectl.apply(training_operator.webhooks())
    before, inherited = identities(namespace), statuses(namespace)

    # Under the old CRDs our state would be pruned, so every kind is off. TrainJob has no CRD yet.
    operator = start_operator(namespace)
    assert kinds_logged(operator, "kind_switched_off") == set(SMALL)
    assert kinds_logged(operator, "kind_skipped") == {"TrainJob"}
    assert statuses(namespace) == inherited

    def create_job():
        return namespace.kubectl.run(
            "create", "--dry-run=server", "--filename=-", input=pytorch_job(namespace=namespace)
        )

    wait_for(lambda: "failed calling webhook" in create_job().stderr, "the old webhook to refuse a job")
    cluster.kubectl("delete", "validatingwebhookconfiguration", training_operator.WEBHOOKS)
    wait_for(lambda: create_job().returncode == 0, "a job to be accepted")

    crd_uids = {crd["metadata"]["uid"] for crd in cluster.api.list(CRDS)}
    # The chart's own pods cannot run here; the operator above stands in for them.
    values = {"image": {"repository": "unused"}}
    helm = Helm(cluster.kubeconfig)
    helm("install", "shunter", CHART, f"--namespace={namespace}-2", "--create-namespace", *TAKE_OVER, values=values)
    assert crd_uids < {crd["metadata"]["uid"] for crd in cluster.api.list(CRDS)}

    for kind in SMALL:
        namespace.wait_for_status(kind, kind.lower(), lambda now: now["shunter"]["phase"] == "Running", "the take-over")
    assert {kind: status | {"shunter": None} for kind, status in statuses(namespace).items()} == {
        kind: status | {"shunter": None} for kind, status in inherited.items()
    }
    wait_for(lambda: "TrainJob" in kinds_logged(operator, "kind_enabled"), "the new kind to be picked up")
    assert identities(namespace) == before
    assert not [write for write in namespace.operator_writes() if write[0] == "delete" or write == ("create", "pods")]

    # The inherited objects are now kept up to date, and cleaned up.
    namespace.patch("MPIJob", "mpijob", {"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 3}}}})
    wait_for(lambda: namespace.get(PODS, "mpijob-worker-2"), "another worker")
    assert "mpijob-worker-2" in namespace.get(CONFIG_MAPS, "mpijob-config")["data"]["hostfile"]
    assert "mpijob-worker-2" in namespace.get(ROLES, "mpijob-launcher")["rules"][1]["resourceNames"]
    for pod in namespace.pods(labelSelector=f"{LABEL}job-role=master"):
        namespace.set_pod_status(pod, 0)
    staying = ["jaxjob-worker-0", "jaxjob-worker-1"]
    wait_for(lambda: list(namespace.pods()) == list(namespace.services()) == staying, "all but the JAXJob to end")
    assert [event for kind in SMALL for event in namespace.events(kind.lower()) if event["type"] == "Warning"] == []

    operator.stop()
    ours = statuses(namespace)["JAXJob"]
    helm("uninstall", "shunter", f"--namespace={namespace}-2")
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=as_list(training_operator.crds()))
    del ours["shunter"]
    wait_for(lambda: statuses(namespace)["JAXJob"] == ours, "the status that Training Operator would read")
    assert list(namespace.pods()) == staying
