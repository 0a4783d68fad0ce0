"""The phase that a pod gives its replica."""

from dataclasses import replace as evolve

import pytest
from msgspec.structs import replace

from shunter.controller.planning.pod_phases import ReplicaPhase, pod_phase, state_to_remember
from tests.planning.snapshots import ago, crashed, deleted, described, disrupted, exited, pod, running

[GROUP] = described().groups
PROXY = "istio-proxy"
PENDING, RUNNING, STOPPING, SUCCEEDED, FAILED = (
    ReplicaPhase[name] for name in ("PENDING", "RUNNING", "STOPPING", "SUCCEEDED", "FAILED")
)

# The pod, and its phase without and with `fail_fast`.
CASES = {
    "pending": (pod("Pending"), PENDING, PENDING),
    "running": (pod(), RUNNING, RUNNING),
    "succeeded": (pod("Succeeded", exited(0)), SUCCEEDED, SUCCEEDED),
    "crashed": (crashed(), FAILED, FAILED),
    "exited 0, and the kubelet has not set the phase": (pod("Running", exited(0)), RUNNING, RUNNING),
    "exited 1, and the kubelet has not set the phase": (pod("Running", exited(1)), RUNNING, RUNNING),
    "exited 0 beside a sidecar": (pod("Running", exited(0), running(PROXY)), SUCCEEDED, SUCCEEDED),
    "exited 1 beside a sidecar": (pod("Running", exited(1), running(PROXY)), FAILED, FAILED),
    "exited 0 beside a sidecar, to be restarted": (
        pod("Running", exited(0), running(PROXY), restart_policy="Always"),
        RUNNING,
        RUNNING,
    ),
    "exited 1 beside a sidecar, to be restarted": (
        pod("Running", exited(1), running(PROXY), restart_policy="OnFailure"),
        RUNNING,
        RUNNING,
    ),
    "exited 0 with its sidecar, and the kubelet has not said why": (
        pod("Running", exited(0), exited(0, PROXY)),
        RUNNING,
        RUNNING,
    ),
    "exited 1 with its sidecar, and the kubelet has not said why": (
        pod("Running", exited(1), exited(0, PROXY)),
        RUNNING,
        RUNNING,
    ),
    "exited 0 when the kubelet stopped it and its sidecar": (
        pod("Failed", exited(0), exited(143, PROXY), reason="DeadlineExceeded"),
        FAILED,
        FAILED,
    ),
    "only the sidecar failed": (pod("Failed", exited(0), exited(137, PROXY)), SUCCEEDED, SUCCEEDED),
    "exited 1 beside a working container": (pod("Running", exited(1), running("upload")), RUNNING, FAILED),
    "exited 0 when the kubelet stopped it": (pod("Failed", exited(0), reason="Evicted"), FAILED, FAILED),
    "deleted alive": (deleted(pod()), FAILED, FAILED),
    "exited 0 after its deletion": (deleted(pod("Succeeded", exited(0)), at=ago(5)), FAILED, FAILED),
    "exited 0 before its deletion": (deleted(pod("Running", exited(0, at=ago(5)))), SUCCEEDED, SUCCEEDED),
    "exited 0 after its eviction": (disrupted(pod("Succeeded", exited(0)), at=ago(5)), FAILED, FAILED),
    "exited 0 before its eviction": (disrupted(pod("Succeeded", exited(0, at=ago(5)))), SUCCEEDED, SUCCEEDED),
    "exited 0 before the kubelet told of its shutdown": (
        disrupted(pod("Succeeded", exited(0, at=ago(5))), reason="TerminationByKubelet"),
        FAILED,
        FAILED,
    ),
}


@pytest.mark.parametrize(("given", "patient", "fast"), CASES.values(), ids=CASES)
def test_a_pods_phase(given, patient, fast):
    assert [pod_phase(given, GROUP, {PROXY}, fail_fast=each) for each in (False, True)] == [patient, fast]


@pytest.mark.parametrize(
    ("fail_fast", "gone", "expected"), [(False, False, STOPPING), (True, False, FAILED), (False, True, FAILED)]
)
def test_a_policy_that_reads_exit_codes_waits_for_a_deleted_pod_to_end(fail_fast, gone, expected):
    group = evolve(GROUP, waits_for_exit=True)
    assert pod_phase(deleted(pod()), group, (), fail_fast=fail_fast, gone=gone) is expected


STOPPING_POD, NEVER_RAN, KILLED = deleted(pod()), deleted(pod("Pending")), deleted(crashed(143))
WIPED = replace(KILLED, grace_seconds=0)
REMEMBERED = {
    "a live pod": (None, pod(), False, None),
    "a pod that only left our watch": (None, pod(), True, None),
    "a deletion": (None, STOPPING_POD, False, STOPPING_POD),
    "its exit": (STOPPING_POD, KILLED, False, KILLED),
    "the kubelet's last delete": (KILLED, WIPED, True, KILLED),
    "the exit of a pod that never ran": (NEVER_RAN, KILLED, False, NEVER_RAN),
    "a pod that ended and was removed": (None, crashed(), True, crashed()),
}


@pytest.mark.parametrize(("kept", "seen", "gone", "expected"), REMEMBERED.values(), ids=REMEMBERED)
def test_what_is_remembered_of_a_deleted_pod(kept, seen, gone, expected):
    assert state_to_remember(kept, seen, gone=gone) == expected
