"""Whole plans, compared as data."""

from dataclasses import replace as evolve
from datetime import timedelta

import pytest
from msgspec.structs import replace

from shunter.controller.api.description import PodRevision, ReplicaId
from shunter.controller.api.events import Event
from shunter.controller.api.ledger import Backoff, Cause, Failure, GroupRecord, Incident, Phase, ReplicaRecord, Waiting
from shunter.controller.api.owned_objects import ObjectKey, OwnedObject
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.planning.creation import Adoption, plan_adoption
from shunter.controller.planning.deletion import Delete
from shunter.controller.planning.plan import Plan, StatusUpdate, plan_job
from shunter.controller.planning.rendering import CreatePod, CreateService, Renderer, owner_reference
from shunter.controller.planning.snapshot import CreateResult, ReadOwnerUids, ReadPod, Refusal, Snapshot
from shunter.informers.resources import PODS, SERVICES
from tests.planning.snapshots import NOW, crashed, described, pod, snapshot, started
from tests.support.fake.catalog import JOB_SETS
from tests.support.virtual_time import EPOCH

JOB = described(restart_policy="ExitCode")
FIRST, SECOND = ReplicaId("Worker", 0), ReplicaId("Worker", 1)
FIRST_POD = ObjectKey(PODS, "mnist-worker-0")
BOTH_SERVICES = [
    OwnedObject(resource=SERVICES, namespace="default", name=each.name, uid="", labels=each.labels)
    for each in (pod(), pod(index=1))
]
FIRST_START = ((CreatePod(FIRST),), (CreatePod(SECOND),), (CreateService(FIRST),), (CreateService(SECOND),))


def counts(**given):
    zeros = dict.fromkeys(("live", "running", "ready", "succeeded", "failed"), 0)
    return {"Worker": ReplicaCounts(**zeros | given, complete=False, unblocked=True)}


def plan_of(pods, state=None, **more):
    """The job's usage, which has tests of its own, is left out."""
    plan = plan_job(snapshot(JOB, pods, state, owned_objects=BOTH_SERVICES, **more))
    if plan.status is None:
        return plan
    state = evolve(plan.status.state, ledger=replace(plan.status.state.ledger, usage=None))
    return evolve(plan, status=evolve(plan.status, state=state))


def test_a_new_job_gets_pods_and_then_services_and_has_nothing_to_store_yet():
    assert plan_job(Snapshot(job=JOB, state=JobState(), now=NOW)) == Plan(creates=FIRST_START, pods_to_start=2)


def test_a_job_that_runs_keeps_its_state_and_needs_no_write():
    assert plan_of([pod(), pod(index=1)]) == Plan(status=StatusUpdate(started(), counts(live=2, running=2)))


def test_a_pod_that_the_cache_lacks_is_only_asked_about():
    assert plan_of([pod(index=1)]) == Plan(
        live_reads=(ReadPod("mnist-worker-0", 0),), status=StatusUpdate(started(), counts(live=2, running=1))
    )


def test_a_crash_is_counted_and_its_pod_deleted_and_the_next_plan_replaces_it():
    place = {"pod": "mnist-worker-0", "group": "Worker", "index": 0, "rank": 0, "node": "node-0"}
    failure = Failure(cause=Cause.CRASH, container="pytorch", exit_code=137, signal="SIGKILL", at=NOW, **place)
    summary = "Pod mnist-worker-0 (rank 0, node node-0) failed: container pytorch exited with code 137 (SIGKILL)"
    retired = {0: ReplicaRecord(generation=1, retries=1, backoff=Backoff(streak=0, until=NOW))}
    state = started(
        phase=Phase.RESTARTING,
        groups={"Worker": GroupRecord(size=2, launched=frozenset({1}), replacing=frozenset({0}), replicas=retired)},
        retries={"job": 1},
        restarts={Cause.CRASH: 1},
        waiting=Waiting(reason="Terminating", message="the previous pods are stopping"),
        incidents=(
            Incident(first=failure, summary=summary, started_at=EPOCH, ended_at=NOW, response="Replaced 1 pod"),
        ),
    )
    events = (
        Event("ExitedWithCode", "Pod mnist-worker-0 exited with code 137"),
        Event("PyTorchJobRestarting", f"Replaced 1 pod. {summary}", warning=True),
    )
    assert plan_of([crashed(137), pod(index=1)]) == Plan(
        status=StatusUpdate(state, counts(live=1, running=1, failed=1), events),
        deletes=(Delete(FIRST_POD, "uid-0"),),
        requeue_after=0,
    )

    assert plan_of([pod(index=1)], state, deleted_pods={"uid-0": crashed(137)}) == Plan(
        accounted_pods=frozenset({"uid-0"}),
        creates=((CreatePod(FIRST, PodRevision(generation=1)),),),
    )


def test_a_replacement_waits_out_its_backoff():
    backoff = Backoff(streak=3, until=NOW + timedelta(seconds=4))
    record = GroupRecord(size=2, launched=frozenset({1}), replicas={0: ReplicaRecord(generation=3, backoff=backoff)})
    plan = plan_of([pod(index=1)], started(groups={"Worker": record}))
    assert (plan.creates, plan.requeue_after) == ((), 4)


REFUSED = Waiting(reason="FailedCreatePod", message="no")
STORED = Waiting(reason="FailedCreatePod", message="earlier")


@pytest.mark.parametrize(
    ("has_started", "result", "expected"),
    [
        (False, CreateResult(Refusal(FIRST_POD, REFUSED)), (Phase.WAITING, REFUSED)),
        (False, CreateResult(Refusal(FIRST_POD, REFUSED, invalid_in=0)), (Phase.FAILED, None)),
        (True, CreateResult(Refusal(FIRST_POD, REFUSED, invalid_in=0)), (Phase.WAITING, REFUSED)),
        (False, CreateResult(Refusal(FIRST_POD, REFUSED, invalid_in=7)), (Phase.WAITING, REFUSED)),
        (True, CreateResult(error=TimeoutError()), (Phase.WAITING, STORED)),
        (True, None, (Phase.WAITING, STORED)),
        (True, CreateResult(), (Phase.WAITING, None)),
    ],
    ids=[
        "refused",
        "invalid at the start",
        "invalid after the start",
        "invalid in another spec",
        "no answer",
        "not tried yet",
        "accepted",
    ],
)
def test_the_next_plan_stores_how_the_creates_went(has_started, result, expected):
    state = started(groups={}, refusal=STORED, attempt_started_at=EPOCH if has_started else None)
    ledger = plan_of([], state, last_create=result).status.state.ledger
    assert (ledger.phase, ledger.waiting) == expected


OWNERS = ReadOwnerUids(JOB_SETS, "")
ELSEWHERE = "The job is left alone, since it already has a JobSet that another controller runs"
LEFT_ALONE = Plan(live_reads=(OWNERS,), left_alone=Event("ManagedElsewhere", ELSEWHERE, warning=True))
STARTS = Plan(live_reads=(OWNERS,), creates=FIRST_START, pods_to_start=2)


@pytest.mark.parametrize(
    ("results", "has_status", "expected"),
    [
        ({}, False, Plan(live_reads=(OWNERS,))),
        ({OWNERS: frozenset({"job"})}, False, LEFT_ALONE),
        ({OWNERS: frozenset({"an earlier job"})}, False, STARTS),
        ({OWNERS: None}, True, LEFT_ALONE),
        ({OWNERS: None}, False, STARTS),
    ],
    ids=["not read yet", "owned", "another job's", "forbidden, with a status", "forbidden, and new"],
)
def test_a_job_that_another_controller_runs_is_left_alone(results, has_status, expected):
    given = {"foreign_owner": JOB_SETS, "live_results": results, "has_status": has_status}
    assert plan_job(Snapshot(job=JOB, state=JobState(), now=NOW, **given)) == expected


OURS, LABELS = owner_reference(JOB.ref), pod().labels | {"training.kubeflow.org/job-role": "master"}
TERMINATING = ("Terminating", "an earlier Pod mnist-worker-0 is still being deleted")


def taken_by(holder):
    return "ErrResourceExists", f"Pod mnist-worker-0 belongs to {holder}; delete it, or give the job another name"


IN_THE_WAY = {
    "our own": ({"ownerReferences": [OURS]}, Adoption(True)),
    "our own, without labels": (
        {"ownerReferences": [OURS], "labels": {}},
        Adoption(True, {"labels": LABELS, "resourceVersion": "7"}),
    ),
    "an orphan with our labels": ({}, Adoption(True, {"ownerReferences": [OURS], "resourceVersion": "7"})),
    "an orphan without them": ({"labels": {}}, taken_by("something else")),
    "our own, but retired": ({"ownerReferences": [OURS], "annotations": {}}, TERMINATING),
    "being deleted": ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, TERMINATING),
    "an earlier job's": ({"ownerReferences": [OURS | {"uid": "earlier"}]}, TERMINATING),
    "of a kind with our name in another group": (
        {"ownerReferences": [OURS | {"uid": "other", "apiVersion": "example.com/v1"}]},
        taken_by("PyTorchJob mnist"),
    ),
}


@pytest.mark.parametrize(("metadata", "expected"), IN_THE_WAY.values(), ids=IN_THE_WAY)
def test_what_is_done_about_a_pod_that_has_the_name(metadata, expected):
    key, wanted = Renderer(JOB, snapshot(JOB).options).render(CreatePod(FIRST, PodRevision(generation=1)))
    live = {"metadata": wanted["metadata"] | {"ownerReferences": [], "resourceVersion": "7"} | metadata}
    decided = plan_adoption(JOB, key, wanted, live)
    assert (decided if isinstance(decided, Adoption) else (decided.waiting.reason, decided.waiting.message)) == expected
