"""On a crowded or slow cluster, one team's trouble delays no other, and costs no more than it must."""

import pytest

from shunter.controller.concurrency import FIRST_IN_FLIGHT, MAX_IN_FLIGHT_PER_JOB
from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.retries import MAX_RETRY_SECONDS, RETRIES_PER_SECOND
from shunter.informers.resources import PODS
from tests.engine.trainings import LOST_PEER, MASTER, TRACEBACK
from tests.support.fake import errors, faults
from tests.support.fake.controller import running_controller
from tests.support.fake.faults import Fault
from tests.support.jobs import pod_specs, pytorch_job

GANG = {"restart_policy": "OnFailure", "settings": {"restart-scope": "job"}}
DEAD_WEBHOOK = Fault(delay=10, lands=False, status=500)


def submit(cluster, jobs, namespace="default", **fields):
    names = [f"{namespace}-{number}" for number in range(jobs)]
    for name in names:
        cluster.create(pytorch_job(name, namespace=namespace, **{"workers": 0} | fields))
    return names


def spoil(cluster, fault, namespaces, verb, resource=None):
    cluster.server.fault_sources.append(
        lambda call: fault if call.namespace in namespaces and call.matches(verb, resource) else None
    )


@pytest.mark.parametrize(("teams", "jobs"), [(1, 100), (12, 20)])
@pytest.mark.parametrize(
    ("fault", "resource"), [(DEAD_WEBHOOK, "pods"), (Fault(delay=10), "pods"), (Fault(delay=60, lands=False), None)]
)
async def test_a_job_starts_at_once_while_other_namespaces_writes_hang(
    cluster, controller, teams, jobs, fault, resource
):
    troubled = [f"team-{number}" for number in range(teams)]
    spoil(cluster, fault, troubled, "write", resource)
    for namespace in troubled:
        submit(cluster, jobs, namespace, workers=9)
        await controller.advance(0.1)
    await controller.advance(11)

    cluster.create(pytorch_job())
    await controller.advance(0.1)
    assert (len(cluster.pods("mnist")), cluster.event_reasons("mnist")[0]) == (3, "SuccessfulCreatePod")


async def test_a_burst_gets_its_share_of_the_workers_while_another_namespace_holds_them_all(cluster, controller):
    spoil(cluster, DEAD_WEBHOOK, ["troubled"], "create", "pods")
    spoil(cluster, Fault(delay=0.1), ["default"], "create", "pods")
    submit(cluster, 100, "troubled")
    await controller.advance(1)
    submit(cluster, 40)
    await controller.advance(0.6)
    assert len(cluster.pods()) == 40


async def test_namespaces_take_turns_under_a_low_rate_limit(cluster):
    async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]], qps=20, burst=20) as controller:
        submit(cluster, 50, "busy", workers=9)
        await controller.advance(3)
        cluster.create(pytorch_job())
        await controller.advance(0.5)
        assert len(cluster.pods("mnist")) == 3


async def test_failing_jobs_do_not_slow_a_retry_in_another_namespace(cluster, controller):
    spoil(cluster, faults.LOST_REQUEST, ["troubled"], "write")
    submit(cluster, 200, "troubled")
    await controller.advance(2)
    cluster.inject(faults.LOST_REQUEST, "create", "pods", MASTER)
    cluster.create(pytorch_job(workers=0))
    await controller.advance(0.2)
    assert cluster.pod_names() == [MASTER]


async def test_300_jobs_with_slow_logs_are_replaced_in_seconds_and_cost_another_team_no_log(cluster, controller):
    names = submit(cluster, 300, "crowd", **GANG)
    cluster.create(pytorch_job(**GANG))
    await controller.settle()
    spoil(cluster, Fault(delay=3), ["crowd"], "get", "pods/log")
    for pod in cluster.pods():
        if pod["metadata"]["namespace"] == "crowd":
            cluster.finish_pod(pod, 1, log=TRACEBACK * 100)
    await controller.advance(0.5)

    report = "E failed (exitcode: 1) local_rank: 0 (pid: 7)\n" + "  File run.py, line 1, in run\n" * 90
    for pod in cluster.pod_names("mnist"):
        cluster.finish_pod(pod, 1, log=(TRACEBACK if pod.endswith("worker-1") else LOST_PEER) + report)
    cluster.create(pytorch_job("new", namespace="crowd"))
    await controller.advance(0.5)
    assert len(cluster.pods("new")) == 3
    assert cluster.ledger("mnist")["incidents"][-1]["first"]["rank"] == 2

    await controller.advance(6)
    assert {cluster.ledger(name, "crowd").get("attempt") for name in names} == {1}
    assert sum(pod["status"]["phase"] == "Pending" for pod in cluster.pods()) == 306


@pytest.mark.parametrize("fields", [{"restart_policy": "ExitCode"}, GANG], ids=["pod", "job"])
async def test_a_crash_costs_one_status_write_before_the_new_pod_and_one_after(cluster, controller, fields):
    cluster.create(pytorch_job(workers=0, **fields))
    await controller.settle()
    cluster.start_pods("mnist")
    await controller.settle()
    before = cluster.count_requests("write", "pytorchjobs/status")
    spoil(cluster, Fault(delay=1), ["default"], "get", "pods/log")

    cluster.finish_pod(MASTER, 137, log=TRACEBACK * 100)
    await controller.advance(3)

    assert cluster.pod(MASTER)["status"]["phase"] == "Pending"
    assert cluster.count_requests("write", "pytorchjobs/status") - before == 2


@pytest.mark.parametrize("jobs", [10, 100])
async def test_slow_pods_of_any_number_of_jobs_share_a_few_lists_of_events(cluster, controller, jobs):
    for number in range(jobs):
        cluster.create(pytorch_job(f"job-{number}", workers=0))
        await controller.advance(30 / jobs)
        cluster.leave_waiting(f"job-{number}-master-0", "ContainerCreating")
    cluster.kubelet.record_warning(cluster.pod("job-7-master-0"), "FailedMount", "no such Secret")
    await controller.advance(15)
    cluster.forget_requests()
    await controller.advance(30)

    assert 1 <= cluster.count_requests("list", "events") <= 6
    reasons = {number: cluster.ledger(f"job-{number}")["waiting"]["reason"] for number in range(jobs)}
    assert reasons == dict.fromkeys(range(jobs), "ContainerCreating") | {7: "FailedMount"}


async def test_jobs_that_end_together_share_the_search_for_evictions(cluster, controller):
    for number in range(50):
        job = pytorch_job(f"job-{number}", workers=0)
        pod_specs(job)[0]["containers"][0]["resources"] = {"limits": {"ephemeral-storage": "1Gi"}}
        cluster.create(job)
    await controller.settle()
    for pod in cluster.pod_names():
        cluster.finish_pod(pod, 0)
        await controller.advance(0.01)
    await controller.settle()
    assert {cluster.outcome(f"job-{number}") for number in range(50)} == {"Succeeded"}
    assert 1 <= cluster.count_requests("list", "events") <= 3


def most_in_flight(calls, seconds):
    return max(sum(0 <= call.at - other.at < seconds for other in calls) for call in calls)


@pytest.mark.parametrize(("latency", "in_flight"), [(0.001, FIRST_IN_FLIGHT), (0.03, 32), (0.1, MAX_IN_FLIGHT_PER_JOB)])
async def test_a_wide_job_has_more_requests_in_flight_the_longer_each_takes(cluster, controller, latency, in_flight):
    with cluster.failing(Fault(delay=latency), "create", "pods"):
        cluster.create(pytorch_job(workers=299))
        await controller.advance(1)
    assert len(cluster.pods()) == 300
    assert most_in_flight(cluster.requests("create", "pods"), latency) == in_flight


async def test_a_job_that_is_deleted_in_the_foreground_sends_no_further_create(cluster, controller):
    job = pytorch_job(workers=999)
    job["metadata"]["finalizers"] = ["example.com/keep"]
    with cluster.failing(Fault(delay=0.01), "create", "pods"):
        cluster.create(job)
        await controller.advance(0.05)
        cluster.delete("jobs", "mnist", propagation="Foreground")
        sent = cluster.count_requests("create", "pods")
        await controller.advance(2)
    assert 0 < sent <= cluster.count_requests("create", "pods") <= sent + FIRST_IN_FLIGHT


class Quota:
    """Refuses the pods of the namespaces that it holds."""

    def __init__(self, cluster, *namespaces):
        self.full = set(namespaces)
        cluster.server.admission.append(self._admit)

    def _admit(self, resource, body):
        if resource == PODS and body["metadata"]["namespace"] in self.full:
            raise errors.forbidden(PODS, body["metadata"]["name"], "exceeded quota")


async def test_many_refused_jobs_cost_few_requests_and_all_start_soon_after_the_quota_is_raised(cluster, controller):
    quota = Quota(cluster, "crowd", "default")
    submit(cluster, 300, "crowd")
    cluster.create(pytorch_job(workers=0))
    await controller.advance(40)

    cluster.forget_requests()
    quota.full.remove("default")
    await controller.advance(MAX_RETRY_SECONDS)
    assert cluster.pod_names() == [MASTER]
    assert cluster.count_requests("create", "pods") == pytest.approx(RETRIES_PER_SECOND * MAX_RETRY_SECONDS, abs=3)

    quota.full.clear()
    await controller.advance(1)
    assert len(cluster.pods()) == 301
