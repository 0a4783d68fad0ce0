"""A node is counted, and then avoided, only for what a node can cause."""

import pytest

from tests.engine.trainings import LOST_PEER

ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=7, GPU has fallen off the bus.\n"


def crash(code, **details):
    return lambda cluster, pod: cluster.finish_pod(pod, code, **details)


def evict(reason):
    return lambda cluster, pod: cluster.evict_pod(pod, reason)


NODES_FAULT = {
    "an ECC error": crash(1, log=ECC_ERROR),
    "an Xid": crash(134, log=XID),
    "a reboot": crash(255, reason="Unknown"),
    "a lost node": evict("DeletionByTaintManager"),
    "pressure": lambda cluster, pod: cluster.evict_pod_under_pressure(pod),
    "a shutdown": lambda cluster, pod: cluster.shut_down_under(pod),
    "a rejection": lambda cluster, pod: cluster.reject_pod(pod),
}
NOT_THE_NODES_FAULT = {
    "an import error": crash(1, log="ModuleNotFoundError: No module named 'flash_attn'\n"),
    "a bug in a kernel": crash(1, log="RuntimeError: CUDA error: an illegal memory access was encountered\n"),
    "a full GPU": crash(1, log="torch.OutOfMemoryError: CUDA out of memory\n"),
    "the pod's memory limit": crash(137, reason="OOMKilled", log=ECC_ERROR),
    "a healthy GPU's report": crash(1, log="preflight: 0 ECC errors on 8 GPUs\n"),
    "a changed CUDA_VISIBLE_DEVICES": crash(1, log="RuntimeError: CUDA unknown error\n"),
    "the pod's storage limit": lambda cluster, pod: cluster.evict_pod_for_storage(pod, 1),
    "a lost peer": crash(1, log=LOST_PEER),
    "a drain": evict("EvictionByEvictionAPI"),
    "a preemption": evict("PreemptionByScheduler"),
    "a delete": lambda cluster, pod: cluster.delete("pods", pod["metadata"]["name"]),
}


def avoided_nodes(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    assert "requiredDuringSchedulingIgnoredDuringExecution" not in affinity
    terms = affinity.get("preferredDuringSchedulingIgnoredDuringExecution", ())
    return [node for term in terms for field in term["preference"]["matchFields"] for node in field["values"]]


@pytest.mark.parametrize("name", [*NODES_FAULT, *NOT_THE_NODES_FAULT])
async def test_a_node_is_avoided_after_two_faults_of_its_own(cluster, controller, training, name):
    training.submit(retries=5, restart_scope="job")
    avoided = []
    for rank in (1, 2, 1):
        await training.start_pods(controller)
        (NODES_FAULT | NOT_THE_NODES_FAULT)[name](cluster, training.pod(rank))
        await controller.advance(20)
        avoided.append([avoided_nodes(pod) for pod in cluster.pods()])
    last = ["node-1"] if name in NODES_FAULT else []
    assert (training.ledger["attempt"], avoided) == (3, [[[]] * 3, [[]] * 3, [last] * 3])
    assert training.ledger.get("nodeFaults") == ({"node-1": 2, "node-2": 1} if last else None)
