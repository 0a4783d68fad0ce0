"""Why a job waits, and which pod failed first."""

import json

import pytest

from shunter.controller.api.options import FailureLog, Options
from shunter.controller.api.values import parse_time
from tests.engine.trainings import KILLED, LOST_PEER, TRACEBACK, WORKER_1
from tests.support.fake import faults
from tests.support.fake.catalog import VOLCANO_POD_GROUPS
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job

LAUNCHER_REPORT = (
    "E0101 00:00:09.000000 7 torch/distributed/elastic/multiprocessing/api.py:882] failed (exitcode: 1) local_rank: 0\n"
    + '  File "/usr/lib/python3/site-packages/torch/distributed/run.py", line 901, in main\n' * 30
    + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n"
)


def no_gpu(nodes):
    return (
        f"0/{nodes} nodes are available: {nodes} Insufficient nvidia.com/gpu. no new claims to deallocate, "
        f"preemption: 0/{nodes} nodes are available: {nodes} No preemption victims found for incoming pod."
    )


async def test_the_reason_to_wait_is_summed_over_the_pods_and_written_on_change_only(cluster, controller, training):
    training.submit(size=8)
    await controller.settle()
    conditions = cluster.conditions("mnist")
    for rank in (5, 6, 7):
        cluster.leave_unschedulable(training.pod(rank), no_gpu(4))
    await controller.settle()
    assert training.waiting == "3 of 8 pods unschedulable: Insufficient nvidia.com/gpu"
    assert cluster.conditions("mnist") == conditions

    cluster.forget_requests()
    for nodes in (5, 12):
        cluster.leave_unschedulable(training.pod(5), no_gpu(nodes))
        await controller.advance(300)
    assert cluster.requests("write") == []
    await training.start_pods(controller)
    assert training.waiting is None


async def test_a_failing_pull_is_one_reason_while_the_kubelet_alternates_its_words(cluster, controller, training):
    training.submit()
    await controller.settle()
    cluster.leave_waiting(training.pod(1), "ErrImagePull", "manifest unknown")
    await controller.settle()
    assert training.waiting == "1 of 3 pods cannot pull example.com/training:1: manifest unknown"
    cluster.forget_requests()
    for reason, message in [
        ("ImagePullBackOff", 'Back-off pulling image "x"'),
        ("ErrImagePull", "manifest unknown"),
    ] * 2:
        cluster.leave_waiting(training.pod(1), reason, message)
        await controller.settle()
    assert cluster.requests("write") == []


async def test_a_missing_secret_is_named(cluster, controller, training):
    training.submit()
    await controller.settle()
    cluster.leave_waiting(training.pod(0), "CreateContainerConfigError", 'secret "wandb" not found')
    await controller.settle()
    assert 'secret "wandb" not found' in training.waiting


@pytest.mark.parametrize("delay", [1, 125], ids=["at once", "after a mount timed out"])
async def test_a_missing_volume_is_named_though_only_an_event_tells_of_it(cluster, controller, training, delay):
    training.submit()
    await controller.settle()
    for pod in cluster.pods():
        cluster.leave_waiting(pod, "ContainerCreating")
    await controller.advance(delay)
    for pod in cluster.pods():
        cluster.kubelet.record_warning(pod, "FailedMount", 'configmap "data" not found')
    await controller.advance(120)
    assert training.waiting == '3 of 3 pods cannot be set up: configmap "data" not found'


async def test_a_crash_loop_is_named_until_it_is_over(cluster, controller, run):
    await run(pytorch_job())
    cluster.finish_pod(WORKER_1, KILLED, reason="OOMKilled", crash_loop=True)
    await controller.settle()
    message = cluster.ledger("mnist")["waiting"]["message"]
    assert message == "1 of 3 pods crash-looping in container pytorch: exit code 137 (OOMKilled)"
    cluster.finish_pod(WORKER_1, KILLED)
    await controller.advance(120)
    assert "waiting" not in cluster.ledger("mnist")


async def test_a_gang_that_is_not_admitted_says_so(cluster):
    cluster.install(VOLCANO_POD_GROUPS)
    async with running_controller(cluster, Options(gang_scheduler="volcano")) as controller:
        cluster.create(pytorch_job())
        await controller.settle()
        assert (cluster.ledger("mnist")["waiting"]["reason"], cluster.pods()) == ("GangNotAdmitted", [])
        cluster.patch("podgroups", "mnist", {"status": {"phase": "Inqueue"}})
        await controller.settle()
    assert ("waiting" in cluster.ledger("mnist"), len(cluster.pods())) == (False, 3)


@pytest.mark.parametrize("scope", ["pod", "job"])
@pytest.mark.parametrize("head_start", [-3, 0, 3], ids=["peers exit first", "together", "peers exit last"])
@pytest.mark.parametrize("after", ["", LAUNCHER_REPORT], ids=["python", "torchrun"])
async def test_a_failure_names_the_rank_that_raised_and_not_its_victims(controller, training, scope, head_start, after):
    await training.start(controller, size=4, retries=0, restart_scope=scope)
    pods = [training.pod(rank) for rank in range(4)]
    culprit = pods[2]["metadata"]["name"]
    steps = [[(pods[2], TRACEBACK)], [(pods[rank], LOST_PEER) for rank in (0, 1, 3)]]
    training.cluster.kubelet.stop_seconds = 10
    for step in steps if head_start > 0 else reversed(steps):
        for pod, log in step:
            training.cluster.finish_pod(pod, 1, log=log + after)
        await controller.advance(abs(head_start))
    await controller.settle()
    first = training.incident["first"]
    assert (first["pod"], first["rank"], first["node"], first["exitCode"]) == (culprit, 2, "node-2", 1)
    assert first["container"] == pods[2]["spec"]["containers"][0]["name"]
    assert "ValueError: the loss is NaN" in first["log"]
    assert "candidates" not in training.incident
    assert culprit in training.failure_message
    assert "code 1" in training.failure_message


async def test_a_victim_is_reported_if_no_other_cause_turns_up(controller, training):
    await training.start(controller, retries=0, restart_scope="job")
    victim = training.pod_name(1)
    training.crash(1, 1, log=LOST_PEER)
    await controller.advance(30)
    assert victim in training.failure_message


async def test_an_oom_kill_is_named_with_its_signal(controller, training):
    await training.start(controller, retries=0)
    training.crash(1, KILLED, reason="OOMKilled")
    await controller.settle()
    assert (training.incident["first"]["reason"], training.incident["first"]["signal"]) == ("OOMKilled", "SIGKILL")
    assert "OOMKilled" in training.failure_message


async def test_where_the_order_is_uncertain_the_candidates_are_listed(cluster, controller, training):
    await training.start(controller, retries=0, restart_scope="job")
    names = [training.pod_name(rank) for rank in range(3)]
    with cluster.hold_watch_events("pods"):
        training.crash(2, 1, log=TRACEBACK)
        training.crash(1, 1, log=TRACEBACK)
        await controller.advance(5)
        training.crash(0, 1, log=TRACEBACK)
    await controller.settle()
    assert {training.incident["first"]["pod"], *training.incident["candidates"]} == set(names[1:])


async def test_each_stored_incident_keeps_a_bounded_log_tail(cluster, controller, run):
    await run(pytorch_job(restart_policy="OnFailure", settings={"restart-scope": "job"}))
    for attempt in range(7):
        cluster.finish_pod(WORKER_1, 1, log=f"{'x' * 200}\n" * 100 + f"ValueError: {attempt}")
        await controller.advance(40)
        cluster.start_pods("mnist")
        await controller.settle()
    logs = [each["first"]["log"] for each in cluster.ledger("mnist")["incidents"]]
    assert [(len(log), log.splitlines()[-1]) for log in logs] == [(2048, f"ValueError: {n}") for n in range(2, 7)]


async def test_the_explanation_outlives_the_pods(cluster, controller, run):
    await run(pytorch_job(restart_policy="Never", clean_pod_policy="All"))
    cluster.finish_pod(WORKER_1, 1, log=TRACEBACK + LAUNCHER_REPORT)
    await controller.settle()
    assert cluster.pods() == []
    assert "the loss is NaN" in cluster.ledger("mnist")["incidents"][-1]["first"]["log"]


@pytest.mark.parametrize(
    "fault", [faults.FORBIDDEN, faults.SERVER_ERROR, faults.Fault(delay=1000)], ids=["403", "500", "hung"]
)
async def test_a_log_that_cannot_be_read_does_not_hold_up_the_restart(cluster, controller, training, fault):
    await training.start(controller, restart_scope="job")
    with cluster.failing(fault, "get", "pods/log"):
        training.crash(1, 1, log=TRACEBACK + LAUNCHER_REPORT)
        await controller.advance(20)
    assert (training.ledger["attempt"], len(training.live_pods)) == (1, 3)


async def test_log_text_is_bounded_and_plain(cluster, controller, training):
    await training.start(controller, retries=0)
    noise = "\x1b[2J\x1b]0;title\x07\x00\x08\x9b\u202e"
    training.crash(1, KILLED, log="é" * 1_000_000 + f"\n{noise}ValueError: {noise}{'x' * 500}\n")
    await controller.settle()
    status = json.dumps([cluster.status("mnist"), cluster.events()], ensure_ascii=False)
    assert "ValueError: xxx" in training.incident["first"]["log"]
    assert len(status) < 12_000
    assert not any(text in status for text in ("\\u001b", "\\u0000", "\\u0007", "\\b", "\x9b", "\u202e"))


@pytest.mark.parametrize(("mode", "stored"), [(FailureLog.MESSAGE, True), (FailureLog.OFF, False)])
async def test_reading_logs_can_be_turned_off_and_so_can_storing_them(cluster, training, mode, stored):
    async with running_controller(cluster, Options(failure_log=mode)) as controller:
        await training.start(controller, retries=0)
        training.crash(1, KILLED, log="step\n" * 1000 + TRACEBACK)
        await controller.settle()
    assert ("the loss is NaN" in json.dumps([cluster.job("mnist"), cluster.events()])) == stored
    assert (training.incident["first"]["exitCode"], cluster.requests("get", "pods/log")) == (KILLED, [])


async def test_the_last_few_attempts_are_kept_with_their_times_and_causes(cluster, controller, training):
    await training.start(controller, retries=20, restart_scope="job")
    for attempt in range(8):
        await training.start_pods(controller)
        await controller.advance(100)
        if attempt % 2:
            cluster.evict_pod(training.pod(1))
        else:
            training.crash(1, log=TRACEBACK)
        await controller.settle()
    incidents = training.ledger["incidents"]
    assert [(each["attempt"], each["first"]["cause"]) for each in incidents] == [
        (attempt, "Disruption" if attempt % 2 else "Crash") for attempt in range(3, 8)
    ]
    lengths = [(parse_time(each["endedAt"]) - parse_time(each["startedAt"])).total_seconds() for each in incidents]
    # Each began with its back-off.
    assert lengths == pytest.approx([100 + backoff for backoff in (2, 4, 8, 16, 32)], abs=7)
