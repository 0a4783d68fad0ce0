"""Topology-aware scheduling: Kueue picks a node for each pod, by the labels that give its rank."""

import pytest

from shunter.informers.resources import NODES
from tests.interop.manifests import KINDS, Manifests
from tests.interop.queues import POD_MILLICPUS
from tests.interop.submitted_job import submit
from tests.support.waiting import wait_for

HOST, RACK, POOL = "kubernetes.io/hostname", "example.com/rack", "example.com/pool"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
GROUP = "kueue.x-k8s.io/podset-group-name"
RACKS = {"small": 2, "wide": 6}


@pytest.fixture
def racks(own_kueue, cluster, namespace, queue):
    """A queue over two racks of nodes that hold one pod each. They have no kubelet, so pods are only placed there."""
    taint = {"key": POOL, "effect": "NoSchedule"}
    status = {
        "capacity": {"cpu": f"{POD_MILLICPUS}m", "memory": "1Gi", "pods": "10"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    for rack, size in RACKS.items():
        for name in (f"{rack}-{index}" for index in range(size)):
            metadata = {"name": name, "labels": {HOST: name, RACK: rack, POOL: namespace}}
            cluster.api.create(NODES, None, {"metadata": metadata, "spec": {"taints": [taint]}, "status": status})
    topology = queue.topology(RACK, HOST)
    flavor = queue.flavor("racks", topologyName=topology, nodeLabels={POOL: namespace}, tolerations=[taint])
    queue.create(pods=100, flavors=[flavor])
    yield
    cluster.api.delete(NODES, None, labelSelector=f"{POOL}={namespace}")


def nodes_in_rank_order(job, count):
    """The pods' names sort as their ranks do: a master or launcher comes before the workers."""

    def placed():
        nodes = [pod["spec"].get("nodeName") for _, pod in sorted(job.pods().items())]
        assert len(nodes) == count, nodes
        assert all(nodes), nodes
        return nodes

    return wait_for(placed, "every pod to have a node")


def assert_in_rank_order_on_the_wide_rack(nodes):
    assert all(node.startswith("wide-") for node in nodes), nodes
    assert nodes == sorted(set(nodes))


@pytest.mark.parametrize("kind", KINDS)
def test_pods_pass_the_topology_gate_also_after_a_gang_restart(namespace, queue, kind):
    flavor = queue.flavor("hosts", topologyName=queue.topology(HOST), nodeLabels={"kubernetes.io/os": "linux"})
    queue.create(pods=3, flavors=[flavor])
    manifests = Manifests(kind, "train", namespace, pods=3, settings={"restart-scope": "job"})
    job = submit(namespace, manifests.annotate_pods({REQUIRED: HOST}))
    before = job.wait_until_running(3)

    namespace.delete("Pod", max(before))

    after = job.wait_until_running(3, replacing=before)
    hosts = {pod["spec"]["nodeSelector"][HOST] for pod in before.values()}
    assert {pod["spec"]["nodeSelector"][HOST] for pod in after.values()} == hosts


@pytest.mark.parametrize("kind", KINDS)
def test_workers_are_placed_in_rank_order_within_the_rack_that_fits(namespace, racks, kind):
    job = submit(namespace, Manifests(kind, "train", namespace, pods=6).annotate_pods({REQUIRED: RACK}))

    nodes = nodes_in_rank_order(job, 6)

    assert_in_rank_order_on_the_wide_rack(nodes if kind == "TrainJob" else nodes[1:])


@pytest.mark.parametrize("grouped", [True, False], ids=["one group", "roles apart"])
def test_a_launcher_that_is_a_worker_leaves_the_others_in_rank_order(namespace, racks, grouped):
    manifests = Manifests("MPIJob", "train", namespace, pods=6)
    manifests.job["spec"]["runLauncherAsWorker"] = True
    job = submit(namespace, manifests.annotate_pods({REQUIRED: RACK} | ({GROUP: "ranks"} if grouped else {})))

    launcher, *workers = nodes_in_rank_order(job, 6)

    assert_in_rank_order_on_the_wide_rack([launcher, *workers] if grouped else workers)
