"""Jobs with a past. The real operator and agent live through it on virtual time, and a real API server stores it."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from shunter.controller.kinds.registry import KINDS
from shunter.informers.resources import NODES, PODS
from tests.engine.agents.runs import PATTERN, manifests
from tests.engine.usage import with_gpus
from tests.support import jobs
from tests.support.fake.agent_nodes import AgentNodes
from tests.support.fake.agents import ENDPOINT
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import no_crashes, running_controller
from tests.support.fake.ranks import Gang, clock
from tests.support.virtual_time import run_virtual

SECONDS = 1500
OUT_OF_MEMORY = """Traceback (most recent call last):
  File "/app/train.py", line 131, in main
    loss.backward()
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB
"""
BAD_GPU = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
NO_ROOM = "0/12 nodes are available: 12 Insufficient nvidia.com/gpu."


class _Training(Gang):
    """It takes a while to load, and saves a checkpoint every hundred steps."""

    def __init__(self, size):
        super().__init__(size)
        self.total_steps, self._checkpoint = 1800, 0

    def tick(self):
        if self.starts and clock() > self.starts[-1].at + 15:
            self._checkpoint = self.saved = max(self._checkpoint, self.step // 100 * 100)
            self.loss = f"{1.4 + 300 / (self.step + 60):.3f}"
            super().tick()


def _plain_job(name, workers, **fields):
    job = jobs.pytorch_job(name, workers=workers, **fields)
    with_gpus(job)
    return job


async def _at(seconds):
    await asyncio.sleep(seconds - clock())


async def _live_through(cluster):
    nodes = AgentNodes(cluster)
    gang = nodes.gangs["llama-pretrain"] = _Training(4)
    nodes.may_start = lambda pod: jobs.owner_name(pod) == "llama-pretrain" and clock() > 60
    (job,) = manifests("PyTorchJob", "llama-pretrain", 4, {"progress_pattern": PATTERN, "silence_timeout": "60s"})
    with_gpus(job)
    endpoint = replace(ENDPOINT, serving_since=cluster.now())
    operator = running_controller(cluster, kinds=[KINDS["PyTorchJob"]], status_endpoint=endpoint)
    async with nodes.running(), operator as controller:
        nodes.operator = lambda: controller
        cluster.create(job)
        cluster.create(_plain_job("resnet-sweep", 1, restart_policy="Never", clean_pod_policy="None"))
        cluster.create(_plain_job("bert-finetune", 1))
        cluster.create(_plain_job("whisper-large", 3))
        cluster.create(_plain_job("clip-ablation", 1, suspend=True))
        await _at(20)
        for name in ("resnet-sweep", "bert-finetune", "whisper-large"):
            for rank, pod in enumerate(cluster.pods(name)):
                if rank < 2:
                    cluster.start_pod(pod, f"gpu-{rank}")
                else:
                    cluster.leave_unschedulable(pod, NO_ROOM)
        await _at(300)
        cluster.finish_pod("resnet-sweep-worker-0", 1, log=BAD_GPU)
        await _at(420)
        gang.rank(1).end(1, OUT_OF_MEMORY)
        await _at(700)
        cluster.finish_pods("bert-finetune")
        await _at(830)
        cluster.evict_pod(nodes.pod("llama-pretrain", 3).body)
        await _at(1130)
        gang.rank(2).deadlocked = True
        await _at(SECONDS)
        return {job["metadata"]["name"]: job for job in cluster.list("jobs")}, cluster.pods()


def simulate():
    """Return the jobs by name, and the pods, of a cluster whose last 25 minutes have just ended."""
    began = datetime.now(UTC) - timedelta(seconds=SECONDS)
    with no_crashes():
        return run_virtual(_live_through(FakeCluster(now=lambda: began + timedelta(seconds=clock()))))


def _store_job(namespace, job, name):
    metadata = {"name": name, "annotations": job["metadata"].get("annotations", {})}
    namespace.create({"kind": job["kind"], "metadata": metadata, "spec": job["spec"]})
    return namespace.patch(job["kind"], name, {"status": job["status"]}, "status")


def store(namespace, records):
    """The namespace must be a manual one, since no node runs these pods."""
    api, (by_name, pods) = namespace.cluster.api, records
    uids = {name: _store_job(namespace, job, name)["metadata"]["uid"] for name, job in by_name.items()}
    for pod in pods:
        # The garbage collector deletes the pods of a node that does not exist.
        if (node := pod["spec"].get("nodeName")) and not api.find(NODES, None, node):
            api.create(NODES, None, {"metadata": {"name": node}, "spec": {"unschedulable": True}})
        metadata = {key: pod["metadata"].get(key) for key in ("name", "labels", "annotations")}
        metadata["ownerReferences"] = [jobs.owner(pod) | {"uid": uids[jobs.owner_name(pod)]}]
        namespace.create({"metadata": metadata, "spec": pod["spec"]}, PODS)
        namespace.patch(PODS, metadata["name"], {"status": pod["status"]}, "status")
