"""What a real kubelet wrote is replayed through the engine, and compared with what the fake one writes."""

import asyncio
import json
import re
from datetime import timedelta
from pathlib import Path

import pytest

from shunter.controller.api.values import format_time, parse_time
from shunter.informers.resources import PODS
from tests.support import jobs

FOLDER = Path(__file__).parents[1] / "support" / "kubelet_records"
RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
NAME = re.compile(r"(?P<fault>.+?)(?P<reaction>-exit-1|-killed)?(?P<sidecar>-with-sidecar)?")
WITH_LIMIT = {"volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}]}

# For each fault: the cause, the reason, and whether it counts against the node.
VERDICTS = {
    "success": None,
    "crash": ("Crash", None, False),
    "oom-kill": ("Crash", "OOMKilled", False),
    "deletion": ("Disruption", None, False),
    "api-eviction": ("Disruption", "EvictionByEvictionAPI", False),
    "pressure-eviction": ("Disruption", "TerminationByKubelet", True),
    "storage-limit-eviction": ("Crash", "Evicted", False),
    "rejection": ("Disruption", "UnexpectedAdmissionError", True),
    "shutdown": ("Disruption", "TerminationByKubelet", True),
}
# How the fake cluster is told to cause the same fault.
FAKE_FAULTS = {
    "success": lambda cluster, pod, code: cluster.finish_pod(pod, 0),
    "crash": lambda cluster, pod, code: cluster.finish_pod(pod, 1),
    "oom-kill": lambda cluster, pod, code: cluster.finish_pod(pod, 137, reason="OOMKilled"),
    "deletion": lambda cluster, pod, code: cluster.delete("pods", pod),
    "api-eviction": lambda cluster, pod, code: cluster.evict_pod(pod),
    "pressure-eviction": lambda cluster, pod, code: cluster.evict_pod_under_pressure(pod, code),
    "storage-limit-eviction": lambda cluster, pod, code: cluster.evict_pod_for_storage(pod, code),
    "rejection": lambda cluster, pod, code: cluster.reject_pod(pod),
    "shutdown": lambda cluster, pod, code: cluster.shut_down_under(pod, code),
}


def test_every_fault_is_recorded_with_and_without_a_sidecar():
    assert {fault + sidecar for fault in VERDICTS for sidecar in ("", "-with-sidecar")} <= RECORDS.keys()


def transposed(value, shift, main_container):
    """The recorded JSON, with its times moved and its main container renamed."""
    if isinstance(value, dict):
        return {key: transposed(item, shift, main_container) for key, item in value.items()}
    if isinstance(value, list):
        return [transposed(item, shift, main_container) for item in value]
    moment = parse_time(value)
    return format_time(moment + shift) if moment else main_container if value == "main" else value


async def replay(cluster, pod, record):
    """The fake's own kubelet stays out of it. The record goes on even if the operator deletes the pod meanwhile."""
    cluster.kubelet.dead_nodes.add(pod["spec"]["nodeName"])
    first = record["writes"][0]
    shift = timedelta(seconds=int((cluster.now() - parse_time(first["time"])).total_seconds()))
    warnings = [event for event in record["events"] if event["type"] == "Warning"]
    after = first["after"]
    for step in sorted([*record["writes"], *warnings], key=lambda step: step["after"]):
        await asyncio.sleep(step["after"] - after)
        after, current = step["after"], cluster.find("pods", pod["metadata"]["name"])
        if step["type"] == "Warning":
            cluster.kubelet.record_warning(pod, step["reason"], step["message"])
        elif current and current["metadata"]["uid"] == pod["metadata"]["uid"]:
            step = transposed(step, shift, pod["spec"]["containers"][0]["name"])
            cluster.store.put(
                PODS, current | {"metadata": current["metadata"] | step["metadata"], "status": step["status"]}
            )
            if step["type"] == "DELETED":
                cluster.delete("pods", pod["metadata"]["name"], grace=0)


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("watch", ["prompt", "late"])
@pytest.mark.parametrize(
    "any_job", [("PyTorchJob", "job"), ("MPIJob", "pod"), ("TrainJob", "pod")], indirect=True, ids="-".join
)
async def test_the_verdict_on_a_recorded_pod(cluster, controller, any_job, name, watch):
    fault, _, sidecar = NAME.fullmatch(name).groups()
    if sidecar:
        cluster.inject_sidecar()
    any_job.submit(size=1, pod_spec=WITH_LIMIT | {"nodeName": "node-0"}, max_disruptions=1)
    await controller.settle()
    with cluster.hold_watch_events(*["pods"] * (watch == "late")):
        await replay(cluster, any_job.pod(0), RECORDS[name])
    await controller.settle()

    if VERDICTS[fault] is None:
        assert (any_job.outcome, "incidents" in any_job.ledger) == ("Succeeded", False)
        return
    [incident] = any_job.ledger["incidents"]
    first = incident["first"]
    assert (first["cause"], first.get("reason"), "nodeFaults" in any_job.ledger) == VERDICTS[fault]
    if fault == "crash" and any_job.kind != "TrainJob":
        assert "Exit code 1 is final" in any_job.failure_message
    else:
        disrupted = first["cause"] == "Disruption"
        assert (any_job.outcome, any_job.disruptions, any_job.retries) == (None, disrupted, not disrupted)


def gist(metadata, status):
    """All of a write that a verdict can depend on, apart from its times."""
    main = next((each for each in status.get("containerStatuses", ()) if each["name"] == "main"), {"state": {}})
    return (
        metadata.get("deletionGracePeriodSeconds") and "deleted",
        status["phase"],
        status.get("reason"),
        (jobs.condition({"status": status}, "DisruptionTarget") or {}).get("reason"),
        main["state"].get("terminated", {}).get("exitCode"),
    )


def has_lost_an_exit(record):
    """In an eviction the kubelet may remove a container before it has read its exit. The fake never does."""
    return "ContainerStatusUnknown" in json.dumps(record)


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if not has_lost_an_exit(record)])
async def test_the_fake_kubelet_goes_through_the_recorded_states_in_order_and_ends_alike(cluster, name):
    fault, reaction, sidecar = NAME.fullmatch(name).groups()
    cluster.kubelet.stop_exit_code = code = {None: 0, "-exit-1": 1, "-killed": 137}[reaction]
    containers = [{"name": each, "image": jobs.IMAGE} for each in ("main", "istio-proxy")[: 1 + bool(sidecar)]]
    spec = {"containers": containers, "restartPolicy": "Never"}
    written = []
    cluster.store.listeners.append(lambda change: change.resource == PODS and written.append(change.body))
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec})
    if fault != "rejection":
        cluster.start_pod("pod")
    FAKE_FAULTS[fault](cluster, "pod", code)
    await asyncio.sleep(10)

    fake = list(dict.fromkeys(gist(pod["metadata"], pod["status"]) for pod in written))
    real = list(dict.fromkeys(gist(write["metadata"], write["status"]) for write in RECORDS[name]["writes"]))
    assert ([state for state in fake if state in real], fake[-1]) == (real, real[-1])
