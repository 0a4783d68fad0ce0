"""One rank raises and all its peers abort in the same second. Only their logs tell them apart."""

import pytest

from shunter.controller.api.options import FailureLog, Options
from tests.engine.trainings import TRACEBACK, TrainingOfAnyKind
from tests.support.fake import faults
from tests.support.fake.controller import running_controller

ABORTED = 134
LIBRARY = "/usr/lib/python3/site-packages/torch/lib/libtorch_cuda.so"
# Each is longer than the kubelet keeps, and ends with lines that say nothing.
BACKTRACE = "".join(
    f"frame #{number}: c10d::ProcessGroupNCCL::watchdog() + 0x14c (in {LIBRARY})\n" for number in range(25)
)
PEER_LOST = f"ncclRemoteError: A call failed possibly due to a network error\n{BACKTRACE}"
RAISED = TRACEBACK + BACKTRACE


async def fall_together(cluster, controller, size, culprit, *, peer_code=ABORTED):
    training = TrainingOfAnyKind(cluster, "PyTorchJob", "job")
    training.submit(size=size)
    await controller.settle()
    pods = cluster.pods()
    assert len(pods) == size
    for pod in pods:
        cluster.start_pod(pod)
    await controller.settle()
    for pod in pods:
        code, log = (1, RAISED) if training.rank_of(pod) == culprit else (peer_code, PEER_LOST)
        cluster.finish_pod(pod, code, log=log)
    await controller.advance(30)
    return training.incident


@pytest.mark.parametrize(("size", "culprit"), [(4, 2), (66, 2), (66, 65), (1000, 999)])
async def test_the_rank_that_raised_is_blamed_at_any_size(cluster, controller, size, culprit):
    incident = await fall_together(cluster, controller, size, culprit)
    assert incident["summary"] == (
        f"Pod mnist-worker-{culprit - 1} (rank {culprit}, node node-0) failed: "
        "container pytorch exited with code 1: ValueError: the loss is NaN"
    )
    assert "Exit code 1 is final" in cluster.condition("mnist", "Failed")["message"]
    assert cluster.count_requests("get", "pods/log") == min(size, 64)


async def test_if_all_end_alike_then_all_logs_are_read(cluster, controller):
    incident = await fall_together(cluster, controller, 200, 199, peer_code=1)
    assert (incident["first"]["rank"], "candidates" in incident) == (199, False)
    assert cluster.count_requests("get", "pods/log") == 200


async def test_many_slow_logs_hold_up_the_verdict_only_for_seconds(cluster, controller):
    with cluster.failing(faults.Fault(delay=1.9), "get", "pods/log"):
        incident = await fall_together(cluster, controller, 400, 399, peer_code=1)
    assert (incident["first"]["logUnread"], "was not read" in incident["summary"]) == (True, True)
    assert cluster.count_requests("get", "pods/log") < 200


@pytest.mark.parametrize("mode", list(FailureLog))
async def test_without_any_log_an_abort_is_not_taken_for_the_cause(cluster, mode):
    async with running_controller(cluster, Options(failure_log=mode)) as controller:
        with cluster.failing(faults.FORBIDDEN, "get", "pods/log"):
            incident = await fall_together(cluster, controller, 4, 2)
    assert (incident["first"]["rank"], cluster.outcome("mnist")) == (2, "Failed")


async def test_a_peer_that_aborts_in_silence_does_not_outrank_an_unread_log(cluster, controller):
    training = TrainingOfAnyKind(cluster, "PyTorchJob", "job")
    await training.start(controller)
    with cluster.failing(faults.FORBIDDEN, "get", "pods/log"):
        training.crash(2, 1, log=RAISED)
        for peer in (0, 1):
            training.crash(peer, ABORTED, log="step 10\n")
        await controller.advance(30)
    assert training.incident["first"]["rank"] == 2


@pytest.mark.parametrize("size", [4, 100])
async def test_a_later_fault_does_not_end_the_search_among_earlier_exits(cluster, controller, size):
    training = TrainingOfAnyKind(cluster, "PyTorchJob", "job")
    await training.start(controller, size=size)
    master, *workers = sorted(cluster.pods(), key=training.rank_of)
    with cluster.hold_watch_events("pods"):
        for pod in workers:
            cluster.finish_pod(pod, 1, log=RAISED if pod is workers[-1] else PEER_LOST)
        await controller.advance(3)
        cluster.finish_pod(master, 139)
    await controller.advance(30)
    assert training.incident["first"]["rank"] == size - 1
