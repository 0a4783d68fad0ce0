import msgspec
import pytest

from shunter.controller.api.owned_objects import decode_pod
from shunter.controller.api.values import parse_time
from shunter.controller.planning.pod_status import disrupted_at
from shunter.informers.resources import CONFIG_MAPS, PODS
from tests.fake_parity.raw_api import ABSENT_NODE, name_of, refusal
from tests.support.fake import pod_status
from tests.support.fake.catalog import PYTORCH_JOBS as JOBS
from tests.support.waiting import eventually


async def is_gone(api, resource, body):
    return (await api.get(resource, body)).get("reason") == "NotFound"


def owned_by(job):
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name_of(job), "uid": job["metadata"]["uid"]}
    return {"ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]}


@pytest.mark.parametrize("precondition", [{"uid": "another"}, {"resourceVersion": "1"}])
async def test_a_failed_precondition_deletes_nothing(api, precondition):
    pod = await api.create_pod()
    assert refusal(await api.delete(PODS, pod, preconditions=precondition)) == (409, "Conflict")
    assert await api.get(PODS, pod) == pod


async def test_a_pod_on_a_node_stays_until_a_delete_without_grace(api):
    pod = await api.create_pod(nodeName=ABSENT_NODE)
    first = await api.delete(PODS, pod)
    assert first["metadata"]["deletionGracePeriodSeconds"] == 30
    assert (await api.delete(PODS, pod))["metadata"] == first["metadata"]
    assert refusal(await api.create_pod()) == (409, "AlreadyExists")
    await api.delete(PODS, pod, gracePeriodSeconds=0)
    assert await is_gone(api, PODS, pod)


@pytest.mark.parametrize("grace", [30, 10**10, 10**12, 2**63 - 1])
async def test_the_time_of_a_deletion_can_be_worked_out_from_any_grace_period(api, grace):
    pod = await api.create_pod(nodeName=ABSENT_NODE, terminationGracePeriodSeconds=grace)
    deleted = decode_pod(msgspec.json.encode(await api.delete(PODS, pod)))
    assert deleted.grace_seconds == grace
    assert -1 <= (disrupted_at(deleted) - deleted.created_at).total_seconds() < 60
    await api.delete(PODS, pod, gracePeriodSeconds=0)


@pytest.mark.parametrize("node", [None, ABSENT_NODE], ids=["unscheduled", "ended"])
async def test_a_pod_with_nothing_to_stop_is_marked_and_removed_at_once(api, node):
    pod = await api.create_pod(nodeName=node)
    if node:
        pod = await api.patch(PODS, pod, {"status": {"phase": "Failed"}}, "status")
    async with api.watch(PODS, pod) as events:
        await api.delete(PODS, pod)
        seen = [await anext(events) for _ in range(2)]
    graces = [(type_, body["metadata"]["deletionGracePeriodSeconds"]) for type_, body in seen]
    assert graces == [("MODIFIED", 0), ("DELETED", 0)]


async def test_a_finalizer_holds_an_object_until_it_is_removed(api):
    held = await api.create(CONFIG_MAPS, "a", metadata={"finalizers": ["example.com/hold"]})
    await api.delete(CONFIG_MAPS, held)
    assert "deletionTimestamp" in (await api.get(CONFIG_MAPS, held))["metadata"]
    await api.patch(CONFIG_MAPS, held, {"metadata": {"finalizers": None}})
    assert await is_gone(api, CONFIG_MAPS, held)


@pytest.mark.parametrize("policy", ["Background", "Foreground"])
async def test_dependents_go_with_their_owner_even_if_they_come_late(api, policy):
    job = await api.create_job()
    early = await api.create_pod("early", metadata=owned_by(job))
    await api.delete(JOBS, job, propagationPolicy=policy)
    await eventually(lambda: is_gone(api, JOBS, job), "the job to go")
    late = await api.create_pod("late", metadata=owned_by(job))
    await eventually(lambda: is_gone(api, PODS, early), "the first pod to go")
    await eventually(lambda: is_gone(api, PODS, late), "the second pod to go")


async def test_orphaning_keeps_the_dependents_without_their_owner(api):
    job = await api.create_job()
    pod = await api.create_pod(metadata=owned_by(job))
    await api.delete(JOBS, job, propagationPolicy="Orphan")
    await eventually(lambda: is_gone(api, JOBS, job), "the job to go")
    assert "ownerReferences" not in (await api.get(PODS, pod))["metadata"]


@pytest.mark.parametrize(("policy", "phase"), [("Never", "Failed"), ("OnFailure", "Running")])
async def test_the_statuses_of_our_kubelet_are_ones_that_a_server_accepts(api, policy, phase):
    pod = await api.create_pod(nodeName=ABSENT_NODE, restartPolicy=policy)
    now = parse_time(pod["metadata"]["creationTimestamp"])
    pod = await api.put(PODS, pod | {"status": pod_status.running(pod, now)}, "status")
    pod = await api.put(PODS, pod | {"status": pod_status.exited(pod, now, "main", 1)}, "status")
    assert pod["status"]["phase"] == phase
    pod = await api.put(PODS, pod | {"status": pod_status.killed(pod, now, reason="Evicted")}, "status")
    assert pod["status"]["reason"] == "Evicted"
