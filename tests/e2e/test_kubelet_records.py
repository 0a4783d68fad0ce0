"""The real kubelet still does what tests/support/kubelet_records says, on which the engine's tests rely.

The kubelet merges writes that follow each other closely. So these tests check what must not come before what, and how
a pod ends, but never how many writes there are.
"""

import json

import pytest

from tests.support.jobs import condition
from tests.support.node.record import RECORDS, record
from tests.support.node.scenarios import FAULTS, SIDECAR

# For each fault, the reason of DisruptionTarget, and the pod's own reason if it fails.
REASONS = {
    "api-eviction": ("EvictionByEvictionAPI", None),
    "pressure-eviction": ("TerminationByKubelet", "Evicted"),
    "storage-limit-eviction": (None, "Evicted"),
    "shutdown": ("TerminationByKubelet", "Terminated"),
    "rejection": (None, "UnexpectedAdmissionError"),
}
# How the main container ends, by a part of the scenario's name. Otherwise it exits 0.
EXITS = {"oom-kill": (137, "OOMKilled"), "crash": (1, "Error"), "-exit-1": (1, "Error"), "-killed": (137, "Error")}
# During an eviction of its own, the kubelet may remove a dead container before it has read the exit code.
LOST_EXIT = (137, "ContainerStatusUnknown")


def exits(write):
    statuses = write["status"].get("containerStatuses", ())
    ended = {status["name"]: status["state"].get("terminated") for status in statuses}
    return {name: (end["exitCode"], end["reason"]) for name, end in ended.items() if end}


def is_terminal(write):
    return write["status"]["phase"] in ("Succeeded", "Failed")


def disruption(write):
    return condition(write, "DisruptionTarget") or {}


def check_ending(fault, name, writes):
    last = writes[-1]
    disruption_reason, failure_reason = REASONS.get(fault.name, (None, None))
    has_sidecar = name.endswith("-with-sidecar")

    expected = {"main": next((end for part, end in EXITS.items() if part in name), (0, "Completed"))}
    if has_sidecar and fault.stops_sidecar:
        expected[SIDECAR] = (0, "Completed")
    if failure_reason == "Evicted":
        expected |= {container: end for container, end in exits(last).items() if end == LOST_EXIT}
    assert exits(last) == ({} if fault.rejects else expected)

    if has_sidecar and not fault.stops_sidecar:
        phase = "Running"
    else:
        phase = "Failed" if fault.rejects or any(code for code, _ in expected.values()) else "Succeeded"
    assert last["status"]["phase"] == phase
    assert last["status"].get("reason") == (failure_reason if phase == "Failed" else None)
    assert disruption(last).get("reason") == disruption_reason
    assert last["type"] == ("DELETED" if fault.deletes else "MODIFIED")


def check_order(fault, writes):
    assert writes[0]["status"]["phase"] == ("Pending" if fault.rejects else "Running")
    by_kubelet = disruption(writes[-1]).get("reason") == "TerminationByKubelet"
    for write in writes:
        states = [status["state"] for status in write["status"].get("containerStatuses", ())]
        if is_terminal(write):
            assert not any("running" in state for state in states), "the phase comes no sooner than the exits"
        else:
            assert "reason" not in write["status"], "the reason comes no sooner than the phase"
        if by_kubelet:
            assert bool(disruption(write)) == is_terminal(write), "the kubelet's DisruptionTarget comes with the phase"
            finished = [state["terminated"]["finishedAt"] or "" for state in states if "terminated" in state]
            if disruption(write):
                assert disruption(write)["lastTransitionTime"] >= max(finished, default="")
        if fault.deletes and exits(write):
            assert "deletionTimestamp" in write["metadata"], "a deletion shows before the exits"
            assert disruption(write) == disruption(writes[-1]), "an eviction by API shows before the exits"


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_kubelet_and_its_records_agree(fault, namespace, spare_node, subtests):
    for name, seen in record(fault, spare_node, namespace).items():
        stored = json.loads((RECORDS / f"{name}.json").read_text())
        assert stored["kubelet"] == seen["kubelet"], "run `python -m tests.support.node.record`"
        for source, each in (("stored", stored), ("seen", seen)):
            with subtests.test(f"{name}, as {source}"):
                check_ending(fault, name, each["writes"])
                check_order(fault, each["writes"])
                assert fault.event in (None, *(event["reason"] for event in each["events"]))
