"""`startup-timeout`, `progress-timeout`, and stopping the pods of a failed job."""

import pytest

from shunter.controller.api.options import Options
from tests.engine.trainings import MASTER, PODS
from tests.support.fake import faults
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job

SILENCE = faults.Fault(delay=10_000, lands=False)


async def start_all_but_one(cluster, controller, training, **options):
    training.submit(**options)
    await controller.settle()
    cluster.start_pod(training.pod(0))
    cluster.start_pod(training.pod(1))
    cluster.leave_unschedulable(training.pod(2), "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")


async def train_for(controller, training, seconds):
    for percent in range(seconds // 10):
        training.report_progress(percent % 100)
        await controller.advance(10)


async def test_a_job_that_cannot_start_fails_with_the_reason_and_its_pods_stop_with_their_logs(
    cluster, controller, training
):
    await start_all_but_one(cluster, controller, training, startup_timeout="100s")
    await controller.advance(90)
    assert training.outcome is None
    await controller.advance(15)
    assert "Insufficient nvidia.com/gpu" in training.failure_message
    assert (training.live_pods, len(training.uids)) == ([], 2)


async def test_the_startup_timeout_covers_pods_that_cannot_be_created(cluster, controller, training):
    with cluster.refuse_creates():
        training.submit(startup_timeout="100s")
        await controller.advance(102)
        assert "exceeded quota" in training.failure_message


async def test_the_startup_timeout_ends_with_the_start_and_begins_again_with_a_restart(controller, training):
    await training.start(controller, restart_scope="job", startup_timeout="1m")
    await controller.advance(200)
    training.crash(1)
    await controller.advance(55)
    assert training.outcome is None
    await controller.advance(10)
    assert training.outcome == "Failed"


async def test_the_startup_timeout_does_not_run_while_the_job_is_suspended(controller, training):
    training.submit(startup_timeout="1m")
    await controller.advance(50)
    training.suspend(True)
    await controller.advance(200)
    training.suspend(False)
    await controller.advance(50)
    assert training.outcome is None


async def test_a_hang_restarts_the_job_and_spends_a_retry(controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="1m")
    before = training.uids
    await train_for(controller, training, 200)
    await controller.advance(45)
    assert training.uids == before
    await controller.advance(10)
    assert (training.uids & before, len(training.uids), training.retries) == (set(), 3, 1)
    assert training.incident["first"]["cause"] == "Hang"


async def test_progress_is_timed_from_the_attempts_first_report(controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="1m")
    await controller.advance(200)
    training.report_progress(1)
    training.crash(1)
    await controller.settle()
    await training.start_pods(controller)
    await controller.advance(200)
    assert training.retries == 1
    training.report_progress(1)
    await controller.advance(62)
    assert training.retries == 2


async def test_progress_is_timed_by_our_clock_and_not_the_reporters(cluster, controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="1m")
    for percent in range(20):
        report = {"progressPercentage": percent, "lastUpdatedTime": "1999-01-01T00:00:00Z"}
        cluster.patch("jobs", "mnist", {"status": {"trainerStatus": report}})
        await controller.advance(30)
    assert training.retries == 0


async def test_a_hang_with_no_retry_left_fails_the_job_and_stops_its_pods_with_their_logs(controller, training):
    await training.start(controller, retries=0, restart_scope="job", progress_timeout="1m")
    before = training.uids
    training.report_progress(1)
    await controller.advance(65)
    assert "no progress" in training.failure_message
    assert (training.live_pods, training.uids) == ([], before)


async def test_a_hang_is_noticed_after_an_operator_restart(cluster, controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="1m")
    training.report_progress(1)
    await controller.stop()
    await controller.advance(200)
    async with running_controller(cluster) as successor:
        await successor.advance(55)
        assert training.retries == 0
        await successor.advance(10)
        assert training.retries == 1


async def test_the_startup_timeout_does_not_fire_because_the_operator_was_away(cluster, controller, training):
    with cluster.refuse_creates():
        training.submit(startup_timeout="1m")
        await controller.settle()
        await controller.stop()
    await controller.advance(200)
    async with running_controller(cluster) as successor:
        await successor.advance(30)
    assert (training.outcome, len(training.uids)) == (None, 3)


async def test_a_healthy_job_is_not_hung_because_a_new_leader_could_not_list_it(cluster, controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="1m")
    await controller.stop()
    async with running_controller(cluster, wait_ready=False) as successor:
        with cluster.failing(faults.SERVER_ERROR, "list", training.resource):
            await train_for(successor, training, 200)
        await train_for(successor, training, 100)
        assert training.retries == 0
        await successor.advance(60)
        assert training.retries == 1


async def test_the_startup_timeout_does_not_fire_because_a_new_leader_could_not_list_the_job(
    cluster, controller, training
):
    with cluster.refuse_creates():
        training.submit(startup_timeout="2m")
        await controller.settle()
        await controller.stop()
    async with running_controller(cluster, wait_ready=False) as successor:
        with cluster.failing(faults.SERVER_ERROR, "list", training.resource):
            await successor.advance(200)
        await successor.advance(70)
    assert (training.outcome, len(training.uids)) == (None, 3)


@pytest.mark.parametrize(
    "fault", [faults.LOST_REQUEST, faults.SERVER_ERROR, SILENCE], ids=["refusing", "500", "silent"]
)
@pytest.mark.parametrize("seconds", [50, 200])
async def test_neither_timeout_fires_because_the_api_server_was_away(cluster, controller, training, fault, seconds):
    await training.start(controller, restart_scope="job", progress_timeout="1m")
    cluster.create(pytorch_job("starting", settings={"startup-timeout": "1m"}))
    await train_for(controller, training, 20)
    with cluster.outage(fault):
        await controller.advance(seconds)
    await controller.advance(10)
    cluster.start_pods("starting")
    await train_for(controller, training, 120)
    assert (training.retries, cluster.outcome("starting")) == (0, None)


async def test_short_outages_put_off_both_timeouts_by_no_more_than_they_last(cluster, controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="3m")
    cluster.create(pytorch_job("starting", settings={"startup-timeout": "3m"}))
    training.report_progress(1)
    for _ in range(3):
        await controller.advance(48)
        with cluster.failing_health_checks():
            await controller.advance(2)
    await controller.advance(38)
    assert (training.retries, cluster.outcome("starting")) == (0, None)
    await controller.advance(8)
    assert (training.retries, cluster.outcome("starting")) == (1, "Failed")


@pytest.mark.parametrize("rank", [0, 2])
async def test_the_count_of_progress_starts_anew_when_a_replacement_starts(cluster, controller, any_job, rank):
    await any_job.start(controller, progress_timeout="2m")
    await train_for(controller, any_job, 20)
    any_job.crash(rank)
    await controller.advance(240)
    await any_job.start_pods(controller)
    if any_job.scope == "job":
        any_job.report_progress(1)
    await controller.advance(110)
    assert (any_job.outcome, any_job.ledger["restarts"]) == (None, {"Crash": 1})
    await controller.advance(15)
    assert any_job.incident["first"]["cause"] == "Hang"


async def test_a_report_before_the_last_pod_has_started_does_not_start_the_count(cluster, controller, training):
    await start_all_but_one(cluster, controller, training, restart_scope="job", progress_timeout="1m")
    training.report_progress(0)
    await controller.advance(300)
    assert "incidents" not in training.ledger


async def test_a_job_that_trains_on_without_a_pod_can_still_hang(cluster, controller, training):
    await start_all_but_one(cluster, controller, training, restart_scope="job", progress_timeout="1m")
    await train_for(controller, training, 100)
    await controller.advance(65)
    assert training.incident["first"]["cause"] == "Hang"


async def test_a_restart_in_place_starts_the_count_anew_but_a_crash_loop_does_not(cluster, controller, run):
    await run(pytorch_job(settings={"progress-timeout": "1m", "report-progress": "true"}))
    cluster.patch("jobs", "mnist", {"status": {"trainerStatus": {"progressPercentage": 1}}})
    await controller.advance(50)
    cluster.finish_pod(MASTER, 137)
    await controller.advance(50)
    assert "restarts" not in cluster.ledger("mnist")
    cluster.finish_pod(MASTER, 137)
    await controller.settle()
    assert cluster.ledger("mnist")["restarts"] == {"Hang": 1}


@pytest.mark.parametrize("any_job", [("PyTorchJob", "pod"), ("JAXJob", "pod")], indirect=True, ids="-".join)
@pytest.mark.parametrize("crashes", [1, 3])
async def test_a_replacement_that_crashes_is_not_charged_the_time_before_it_started(
    cluster, controller, any_job, crashes
):
    await any_job.start(controller, policy="OnFailure", retries=10, progress_timeout="2m", max_disruptions=5)
    await train_for(controller, any_job, 20)
    cluster.evict_pod(any_job.pod(2))
    await controller.advance(240)
    await any_job.start_pods(controller)
    for _ in range(crashes):
        any_job.crash(2, 1)
    await controller.advance(110)
    assert any_job.ledger["restarts"] == {"Disruption": 1}
    await controller.advance(15)
    assert any_job.ledger["restarts"] == {"Disruption": 1, "Hang": 1}


@pytest.mark.parametrize("any_job", [("PyTorchJob", "pod"), ("TrainJob", "pod")], indirect=True, ids="-".join)
async def test_replacements_that_keep_crashing_do_not_hide_a_hang(controller, any_job):
    await any_job.start(controller, retries=100, progress_timeout="2m")
    await train_for(controller, any_job, 20)
    for _ in range(3):
        await any_job.start_pods(controller)
        await controller.advance(60)
        assert not any(each["first"]["cause"] == "Hang" for each in any_job.ledger.get("incidents", ()))
        any_job.crash(2, 134)
        await controller.settle()
    assert any_job.incident["first"]["cause"] == "Hang"


async def test_a_timeout_beside_a_silent_node_stops_the_pods_of_a_job_that_it_fails(cluster, controller, any_job):
    await any_job.start(controller, policy="Never", progress_timeout="1m", max_disruptions=0)
    any_job.report_progress(1)
    cluster.lose_node("node-1")
    await controller.advance(120)
    assert (any_job.outcome, {pod["spec"]["nodeName"] for pod in any_job.live_pods}) == ("Failed", {"node-1"})


async def test_a_hang_beside_a_silent_node_is_that_nodes_disruption(cluster, controller, any_job):
    await any_job.start(controller, progress_timeout="1m", max_disruptions=1)
    any_job.report_progress(1)
    cluster.lose_node("node-1")
    await controller.advance(65)
    first = any_job.incident["first"]
    assert (first["reason"], first["node"], any_job.retries, any_job.disruptions) == ("NodeLost", "node-1", 0, 1)


async def test_neither_timeout_fires_because_a_watch_stalled(cluster, controller, training):
    await training.start(controller, restart_scope="job", progress_timeout="30s")
    cluster.create(pytorch_job("starting", settings={"startup-timeout": "30s"}))
    await train_for(controller, training, 10)
    cluster.stall_watches()
    cluster.start_pods("starting")
    await train_for(controller, training, 120)
    assert (training.retries, cluster.outcome("starting")) == (0, None)


@pytest.mark.parametrize(("flag", "live"), [(False, 2), (True, 0)])
async def test_the_flag_stops_the_pods_of_every_failed_job_and_keeps_them(cluster, flag, live):
    async with running_controller(cluster, Options(stop_failed_pods=flag)) as controller:
        cluster.create(pytorch_job(restart_policy="Never"))
        await controller.settle()
        cluster.start_pods()
        cluster.finish_pod(MASTER, 1)
        await controller.advance(10)
    assert (len(cluster.live_pods()), cluster.pod_names()) == (live, PODS)
    assert cluster.count_requests("patch", "pods") == 2 - live
