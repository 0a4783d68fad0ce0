"""What is done about a failed pod, under each restart strategy."""

from typing import NamedTuple

import pytest

from shunter.controller.planning.plan import plan_job
from shunter.controller.planning.snapshot import ReadPod
from tests.planning.snapshots import LOST_PEER, ago, crashed, deleted, described, pod, running, snapshot, started


class Decided(NamedTuple):
    phase: str
    retired: tuple = ()
    """The workers whose generation was raised."""
    retries: int = 0
    disruptions: int = 0
    attempt: int = 0
    failure_reasons: tuple = ()


def decide(fields, pods, ledger=None, **more):
    after = plan_job(snapshot(described(**fields), pods, started(**ledger or {}), **more)).status.state.ledger
    retired = tuple(index for index in (0, 1) if after.group("Worker").generation_of(index))
    retries = sum(after.retries.values())
    return Decided(after.phase, retired, retries, after.disruptions, after.attempt, after.failure_reasons)


NEVER, EXIT_CODE = {"restart_policy": "Never"}, {"restart_policy": "ExitCode", "backoff_limit": 2}
GANG = {"restart_policy": "OnFailure", "backoff_limit": 2, "settings": {"restart-scope": "job"}}
FORGIVING = EXIT_CODE | {"settings": {"max-disruptions": 1}}
PEER, EVICTED, VICTIM = pod(index=1), deleted(pod()), crashed(log=LOST_PEER)
SPENT = {"retries": {"job": 2}}

# The job's fields, its pods, what its ledger holds already, and the decision.
CASES = {
    "nothing failed": (NEVER, [pod(), PEER], {}, Decided("Running")),
    "Never": (NEVER, [crashed(), PEER], {}, Decided("Failed", failure_reasons=("ReplicaFailed",))),
    "ExitCode below 128": (
        EXIT_CODE,
        [crashed(127), PEER],
        {},
        Decided("Failed", failure_reasons=("PermanentExitCode",)),
    ),
    "ExitCode from 128": (EXIT_CODE, [crashed(128), PEER], {}, Decided("Restarting", (0,), retries=1)),
    "two pods spend two retries": (
        EXIT_CODE,
        [crashed(137), crashed(137, index=1)],
        {},
        Decided("Restarting", (0, 1), retries=2),
    ),
    "no retry left": (
        EXIT_CODE,
        [crashed(137), PEER],
        SPENT,
        Decided("Failed", retries=2, failure_reasons=("BackoffLimitExceeded",)),
    ),
    "the kubelet's restarts use up the limit": (
        EXIT_CODE | {"restart_policy": "OnFailure"},
        [pod("Running", running(restarts=2), restart_policy="OnFailure"), PEER],
        {},
        Decided("Failed", failure_reasons=("BackoffLimitExceeded",)),
    ),
    "a disruption is charged by default": (EXIT_CODE, [EVICTED, PEER], {}, Decided("Restarting", (0,), retries=1)),
    "a free disruption": (FORGIVING, [EVICTED, PEER], {}, Decided("Restarting", (0,), disruptions=1)),
    "no free disruption left": (
        FORGIVING,
        [EVICTED, PEER],
        {"disruptions": 1},
        Decided("Restarting", (0,), retries=1, disruptions=1),
    ),
    "gang: a crash": (GANG, [crashed(), PEER], {}, Decided("Restarting", (0, 1), retries=1, attempt=1)),
    "gang: two crashes spend one retry": (
        GANG,
        [crashed(), crashed(index=1)],
        {},
        Decided("Restarting", (0, 1), retries=1, attempt=1),
    ),
    "gang: the root cause decides the charge": (
        GANG,
        [EVICTED, crashed(index=1, log=LOST_PEER)],
        SPENT,
        Decided("Restarting", (0, 1), retries=2, disruptions=1, attempt=1),
    ),
    "gang: no restart left": (
        GANG,
        [crashed(), PEER],
        SPENT,
        Decided("Failed", retries=2, failure_reasons=("ReachedMaxRestarts",)),
    ),
    "gang: Never": (GANG | NEVER, [crashed(), PEER], {}, Decided("Failed", failure_reasons=("ReplicaFailed",))),
    "gang: a lost connection waits for its cause": (GANG, [VICTIM, PEER], {}, Decided("Running")),
    "gang: but not for long": (
        GANG,
        [VICTIM, PEER],
        {"unexplained_since": ago(10)},
        Decided("Restarting", (0, 1), retries=1, attempt=1),
    ),
}


@pytest.mark.parametrize(("fields", "pods", "ledger", "expected"), CASES.values(), ids=CASES)
def test_the_decision(fields, pods, ledger, expected):
    assert decide(fields, pods, ledger) == expected


@pytest.mark.parametrize(
    ("live_results", "expected"),
    [
        ({}, Decided("Running")),
        ({ReadPod("mnist-worker-0", 0): pod()}, Decided("Running")),
        ({ReadPod("mnist-worker-0", 0): None}, Decided("Restarting", (0,), retries=1)),
    ],
    ids=["not read yet", "it exists", "it is gone"],
)
def test_a_pod_that_the_cache_lacks_is_lost_only_once_a_live_read_says_so(live_results, expected):
    assert decide(NEVER, [PEER], live_results=live_results) == expected
