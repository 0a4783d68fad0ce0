"""Where a job's time and GPUs went, for jobs that report no steps."""

import pytest

from shunter.controller.api.usage import Bucket
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning import plan
from shunter.controller.planning.accounting import ATTEMPTS_KEPT, NODES_KEPT
from shunter.controller.planning.usage import cost_of, goodput, is_crash_looping
from tests.engine.trainings import TrainingOfAnyKind
from tests.engine.usage import GPUS_PER_POD, endings, ledger_of, usage_of, with_gpus
from tests.support.fake.controller import running_controller

ALL_GPUS = 3 * GPUS_PER_POD


def submit(cluster, kind="PyTorchJob", scope="job", **options):
    training = TrainingOfAnyKind(cluster, kind, scope)
    bodies = training.manifests(**options)
    with_gpus(bodies[0])
    for body in bodies:
        cluster.create(body)
    return training


async def start(cluster, controller, **options):
    training = submit(cluster, **options)
    await training.start_pods(controller)
    return training


def about(**seconds):
    """Settling the operator takes a few seconds of virtual time."""
    return pytest.approx({str(each): seconds.get(each, 0) for each in Bucket}, abs=8)


def seconds(totals):
    return {str(each): totals.seconds.get(each, 0) for each in Bucket}


def seconds_of_gpus(totals, gpus=ALL_GPUS):
    return {str(each): totals.gpu_seconds.get(each, 0) / gpus for each in Bucket}


async def live_undisturbed(cluster, kind):
    """Return how many status writes that took."""
    async with running_controller(cluster, kinds=[KINDS[kind]]) as controller:
        cluster.forget_requests()
        training = submit(cluster, kind, "pod")
        await controller.settle()
        for step in (lambda pod: cluster.leave_waiting(pod, "ContainerCreating"), cluster.start_pod):
            for pod in cluster.pods():
                step(pod)
                await controller.settle()
        await controller.advance(700)
        for pod in cluster.live_pods():
            if cluster.find("pods", pod["metadata"]["name"]):
                cluster.finish_pod(pod)
            await controller.settle()
        await controller.advance(120)
        assert training.outcome == "Succeeded"
        return cluster.count_requests("update", KINDS[kind].resource.plural + "/status")


@pytest.mark.parametrize("kind", ["PyTorchJob", "MPIJob", "TrainJob"])
async def test_accounting_adds_no_write_to_an_undisturbed_job(cluster, monkeypatch, kind):
    with_usage = await live_undisturbed(cluster, kind)
    assert cluster.ledger("mnist")["usage"]["gpuSeconds"]["training"] > 700 * ALL_GPUS

    monkeypatch.setattr(plan, "record_usage", lambda snapshot, replicas, state: state.ledger)
    assert with_usage == await live_undisturbed(type(cluster)(), kind) > 0


async def test_time_counts_from_submission_and_gpus_from_each_pods_placement(cluster, controller):
    training = submit(cluster)
    await controller.settle()
    for pod in cluster.pods():
        cluster.leave_unschedulable(pod, "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")
    await controller.advance(500)
    cluster.start_pod(training.pod(0), "node-0")
    await controller.advance(300)
    await training.start_pods(controller)
    await controller.advance(1000)

    usage = usage_of(training)
    assert seconds(usage) == about(queued=500, starting=300, training=1000)
    assert seconds_of_gpus(usage) == about(starting=100, training=1000)
    assert goodput(usage) == pytest.approx(1000 / 1100, abs=0.01)
    assert (usage.has_steps, usage.partial, usage.gpus) == (False, False, ALL_GPUS)
    assert usage.attempts[0].nodes == ("node-0", "node-1", "node-2")


async def test_a_full_quota_is_time_in_the_queue(cluster, controller):
    with cluster.refuse_creates():
        training = submit(cluster)
        await controller.advance(200)
        assert seconds(usage_of(training)) == about(queued=200)


@pytest.mark.parametrize(("kind", "scope"), [("PyTorchJob", "job"), ("TrainJob", "job"), ("TFJob", "pod")])
async def test_a_crash_ends_an_entry_of_the_timeline_and_costs_the_time_until_all_run_again(cluster, kind, scope):
    async with running_controller(cluster, kinds=[KINDS[kind]]) as controller:
        training = await start(cluster, controller, kind=kind, scope=scope)
        await controller.advance(100)
        training.crash(1)
        await controller.advance(60)
        assert usage_of(training).bucket is Bucket.RESTARTING
        await training.start_pods(controller)
        await controller.advance(100)

    usage = usage_of(training)
    assert seconds(usage) == about(training=200, restarting=60)
    assert endings(usage) == [(0, "Crash"), (int(scope == "job"), None)]
    assert (usage.attempts[0].end.node, usage.attempts[0].end.message) == ("node-1", training.incident["summary"])
    cost = cost_of(usage, ledger_of(training).incidents[-1].ended_at)
    assert (cost.recovery_seconds, cost.steps_redone) == (pytest.approx(60, abs=8), None)


async def test_a_container_that_the_kubelet_restarts_shows_on_the_timeline(cluster, controller):
    training = await start(cluster, controller, scope="pod", policy="OnFailure")
    await controller.advance(100)
    training.crash(2, 1, crash_loop=True)
    await controller.advance(40)
    cluster.start_pod(training.pod(2))
    await controller.advance(100)

    usage = usage_of(training)
    assert seconds(usage) == about(training=200, restarting=40)
    assert seconds_of_gpus(usage) == about(training=200, restarting=40)
    assert endings(usage) == [(0, "Crash"), (0, None)]
    assert usage.attempts[0].end.message.startswith("Pod mnist-worker-1 (rank 2, node node-2) failed")


async def test_a_hang_is_a_stall_from_the_last_report_even_without_a_step_number(cluster, controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="5m")
    await controller.advance(100)
    training.report_progress(10)
    await controller.advance(320)

    assert seconds(usage_of(training)) == about(training=100, stalled=300, restarting=20)


async def test_a_suspension_keeps_the_totals_and_is_time_in_the_queue(cluster, controller, training):
    await training.start(controller)
    await controller.advance(100)
    training.suspend(True)
    await controller.advance(400)
    training.suspend(False)
    await controller.advance(30)
    await training.start_pods(controller)
    await controller.advance(100)

    usage = usage_of(training)
    assert seconds(usage) == about(training=200, queued=400, starting=30)
    assert endings(usage) == [(0, "Suspended"), (0, None)]


async def test_pods_that_outlast_their_job_linger_until_they_go(cluster, controller):
    training = await start(cluster, controller)
    await controller.advance(100)
    cluster.finish_pod(training.pod(0))
    await controller.advance(500)
    assert (training.outcome, training.ledger["usage"]["bucket"]) == ("Succeeded", "lingering")
    cluster.finish_pods()
    await controller.advance(500)

    usage = usage_of(training)
    assert seconds(usage) == about(training=100, lingering=500)
    assert seconds_of_gpus(usage, GPUS_PER_POD)["lingering"] == pytest.approx(2 * 500, abs=10)
    assert (usage.bucket, usage.gpus, endings(usage)) == (None, 0, [(0, "Succeeded")])


async def test_a_job_that_finished_while_no_operator_ran_did_not_train_until_one_came(cluster, controller):
    training = await start(cluster, controller)
    await controller.stop()
    await controller.advance(100)
    cluster.finish_pods()
    await controller.advance(3000)
    async with running_controller(cluster) as successor:
        await successor.settle()

    assert seconds_of_gpus(usage_of(training)) == about(training=100)


async def test_a_job_from_an_earlier_release_says_from_when_it_was_counted(cluster, controller):
    training = await start(cluster, controller)
    await controller.advance(1000)
    await controller.stop()
    cluster.patch("jobs", "mnist", {"status": {"shunter": {"usage": None}}})
    upgraded_at = cluster.now()
    async with running_controller(cluster) as successor:
        await successor.advance(100)

    usage = usage_of(training)
    assert usage.partial
    assert (usage.counted_from - upgraded_at).total_seconds() == pytest.approx(0, abs=5)
    assert seconds_of_gpus(usage) == about(training=100)


async def test_a_job_that_ended_under_an_earlier_release_is_not_written_to(cluster, controller):
    training = await start(cluster, controller)
    cluster.finish_pod(training.pod(0))
    await controller.settle()
    await controller.stop()
    cluster.patch("jobs", "mnist", {"status": {"shunter": {"usage": None}}})
    before = cluster.job("mnist")
    async with running_controller(cluster) as successor:
        await successor.advance(100)

    assert cluster.job("mnist") == before


async def test_the_timeline_is_bounded_and_the_totals_forget_nothing(cluster, controller):
    training = await start(cluster, controller, retries=100)
    for _ in range(ATTEMPTS_KEPT + 2):
        await controller.advance(700)
        training.crash(1)
        await controller.settle()
        await training.start_pods(controller)

    usage = usage_of(training)
    assert [each.number for each in usage.attempts] == list(range(3, ATTEMPTS_KEPT + 3))
    assert usage.seconds[Bucket.TRAINING] == pytest.approx((ATTEMPTS_KEPT + 2) * 700, rel=0.01)
    assert not is_crash_looping(ledger_of(training), usage)


async def test_a_wide_job_names_its_first_nodes_and_counts_the_rest(cluster, controller):
    training = await start(cluster, controller, size=NODES_KEPT + 4)

    (attempt,) = usage_of(training).attempts
    assert (len(attempt.nodes), attempt.node_count) == (NODES_KEPT, NODES_KEPT + 4)


async def test_three_quick_crashes_are_a_crash_loop_until_the_job_trains_for_a_while(cluster, controller):
    training = await start(cluster, controller, retries=10)
    looping = []
    for _ in range(3):
        training.crash(1)
        await controller.settle()
        await training.start_pods(controller)
        looping.append(is_crash_looping(ledger_of(training), usage_of(training)))
    await controller.advance(130)

    assert looping == [False, False, True]
    assert not is_crash_looping(ledger_of(training), usage_of(training))
