"""Why a pod failed, and which of several failed first."""

import pytest
from msgspec.structs import replace

from shunter.controller.api.ledger import Cause, Failure
from shunter.controller.planning.failures import describe_failure, first_crash
from shunter.controller.planning.plan import plan_job
from tests.planning.snapshots import (
    LOST_PEER,
    NOW,
    ago,
    crashed,
    deleted,
    described,
    disrupted,
    exited,
    pod,
    running,
    snapshot,
)

[GROUP] = described().groups
CRASH, DISRUPTION, VANISHED = Cause.CRASH, Cause.DISRUPTION, Cause.VANISHED
ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
EXIT = {"container": "pytorch", "at": NOW}

FAILURES = {
    "an exception": (
        crashed(1, log="KeyError: 'x'"),
        Failure(cause=CRASH, exit_code=1, message="KeyError: 'x'", log="KeyError: 'x'", **EXIT),
    ),
    "out of memory, whatever the log says": (
        crashed(137, reason="OOMKilled", log=LOST_PEER),
        Failure(
            cause=CRASH, exit_code=137, signal="SIGKILL", reason="OOMKilled", message=LOST_PEER, log=LOST_PEER, **EXIT
        ),
    ),
    "a lost peer": (
        crashed(1, log=LOST_PEER),
        Failure(cause=CRASH, exit_code=1, message=LOST_PEER, log=LOST_PEER, lost_connection=True, **EXIT),
    ),
    "an init container": (
        pod("Failed", init_containers=(exited(2, "fetch"),)),
        Failure(cause=CRASH, container="fetch", exit_code=2, at=NOW),
    ),
    "the earlier of two containers": (
        pod("Failed", exited(1), exited(3, "upload", at=ago(2))),
        Failure(cause=CRASH, container="upload", exit_code=3, at=ago(2)),
    ),
    "never a sidecar": (
        pod("Failed", exited(1), exited(3, "istio-proxy", at=ago(2))),
        Failure(cause=CRASH, exit_code=1, **EXIT),
    ),
    "deleted alive": (deleted(pod(), at=ago(1)), Failure(cause=DISRUPTION, at=ago(1))),
    "evicted, and then lost its peer": (
        disrupted(crashed(1, log=LOST_PEER), at=ago(1)),
        Failure(
            cause=DISRUPTION, container="pytorch", exit_code=1, reason="EvictionByEvictionAPI", log=LOST_PEER, at=ago(1)
        ),
    ),
    "crashed, and then evicted": (
        disrupted(crashed(1, at=ago(5))),
        Failure(cause=CRASH, container="pytorch", exit_code=1, at=ago(5)),
    ),
    "deleted before it ran": (deleted(pod("Pending")), Failure(cause=VANISHED, at=NOW)),
    "deleted by force": (deleted(pod(), grace=0), Failure(cause=VANISHED, at=NOW)),
    "removed with its node": (
        disrupted(deleted(pod(), grace=0), reason="DeletionByPodGC"),
        Failure(cause=DISRUPTION, reason="DeletionByPodGC", node_fault=True, at=NOW),
    ),
    "rejected": (
        replace(pod("Failed", reason="OutOfcpu", message="full"), containers=()),
        Failure(cause=DISRUPTION, reason="OutOfcpu", message="full", node_fault=True),
    ),
    "rejected by a node under pressure": (
        replace(pod("Failed", reason="Evicted"), containers=()),
        Failure(cause=DISRUPTION, reason="Evicted", node_fault=True),
    ),
    "lost in a reboot": (
        crashed(255, reason="Unknown"),
        Failure(cause=DISRUPTION, container="pytorch", exit_code=255, reason="Unknown", node_fault=True),
    ),
    "over its own storage limit": (
        replace(crashed(1), reason="Evicted"),
        Failure(cause=CRASH, exit_code=1, reason="Evicted", **EXIT),
    ),
    "past its own deadline": (
        replace(crashed(1), reason="DeadlineExceeded"),
        Failure(cause=CRASH, exit_code=1, reason="DeadlineExceeded", **EXIT),
    ),
    "a broken GPU": (
        crashed(1, log=ECC_ERROR),
        Failure(cause=CRASH, exit_code=1, message=ECC_ERROR, log=ECC_ERROR, node_fault=True, **EXIT),
    ),
}


@pytest.mark.parametrize(("failed", "expected"), FAILURES.values(), ids=FAILURES)
def test_a_failures_cause(failed, expected):
    place = {"pod": "mnist-worker-0", "group": "Worker", "index": 0, "rank": 0, "node": "node-0"}
    crash = first_crash(failed, GROUP, {"istio-proxy"})
    assert describe_failure(failed, GROUP, 0, crash) == replace(expected, **place)


# Worker 1 is the root cause in each. Worker 0 would win a tie, since its rank is lower.
PAIRS = {
    "the earlier exit": (crashed(), crashed(index=1, at=ago(5)), ()),
    "a later error before an earlier lost connection": (crashed(log=LOST_PEER, at=ago(5)), crashed(index=1), ()),
    "a disruption in the same second": (crashed(), deleted(pod(index=1)), ("mnist-worker-0",)),
    "a signal in the same second": (crashed(), crashed(137, index=1), ("mnist-worker-0",)),
    "an error message in the same second": (crashed(), crashed(index=1, log="OSError: full"), ("mnist-worker-0",)),
    "a plain exit before an abort": (crashed(134), crashed(index=1), ("mnist-worker-0",)),
    "a crash beside a container that runs on": (pod(), pod("Running", exited(1), running("upload"), index=1), ()),
}


@pytest.mark.parametrize(("other", "cause", "candidates"), PAIRS.values(), ids=PAIRS)
def test_the_root_cause_among_two(other, cause, candidates):
    job = described(settings={"restart-scope": "job"})
    [incident] = plan_job(snapshot(job, [other, cause])).status.state.ledger.incidents
    assert (incident.first.pod, incident.candidates) == ("mnist-worker-1", candidates)
