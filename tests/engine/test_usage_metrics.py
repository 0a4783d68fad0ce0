"""The leader's metrics about jobs, and the log line at a job's end."""

import pytest
from structlog.testing import capture_logs

from shunter.controller.api.usage import Bucket
from shunter.controller.config import LeaderElection
from shunter.controller.kinds.registry import KINDS
from shunter.controller.sync.usage_meter import increments
from shunter.metrics.job_usage import EXPIRY_SECONDS, NEW_NODE_SECONDS
from tests.engine.test_usage import ALL_GPUS, start, submit
from tests.engine.trainings import MASTER
from tests.engine.usage import GPUS_PER_POD, usage_of, with_gpus
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job

GPU_SECONDS = "shunter_gpu_seconds_total"


@pytest.fixture
async def controller(cluster):
    async with running_controller(cluster, kinds=[KINDS["PyTorchJob"]]) as controller:
        yield controller


@pytest.fixture
def ends(cluster):
    """`ends()` gives the lines that have been logged for jobs' ends."""
    with capture_logs() as records:
        yield lambda: [each for each in records if each["event"] == "job_ended"]
    assert not [each for each in records if each.get("exc_info")]


def counter(controller, name, **labels):
    """The first scrape of a series shows zero."""
    controller.metric(name)
    return controller.metric(name, **labels)


def recorded(training):
    return sum(usage_of(training).gpu_seconds.values())


def replica(cluster, name):
    election = LeaderElection("default", "lease", identity=name)
    return running_controller(cluster, kinds=[KINDS["PyTorchJob"]], client=name, leader_election=election)


async def test_the_counters_follow_a_jobs_record_without_a_write(cluster, controller, ends):
    training = await start(cluster, controller)
    before = counter(controller, GPU_SECONDS)
    cluster.forget_requests()
    await controller.advance(100)
    assert counter(controller, GPU_SECONDS, bucket="training") - before == pytest.approx(100 * ALL_GPUS)
    assert controller.metric("shunter_gpus_held", job_namespace="default", bucket="training") == ALL_GPUS
    assert cluster.count_requests("update") == 0

    training.crash(1)
    await controller.settle()
    await training.start_pods(controller)
    await controller.advance(50)
    cluster.finish_pods()
    await controller.advance(100)
    cluster.patch("jobs", "mnist", {"metadata": {"labels": {"seen": "yes"}}})
    await controller.settle()
    usage = usage_of(training)
    cluster.delete("jobs", "mnist")
    await controller.settle()

    counted = {each: controller.metric(GPU_SECONDS, bucket=each) for each in Bucket}
    assert counted == pytest.approx(dict.fromkeys(Bucket, 0) | usage.gpu_seconds)
    assert (controller.metric("shunter_incidents_total", cause="crash"), controller.metric("shunter_gpus_held")) == (
        1,
        0,
    )
    (line,) = ends()
    assert (line["job"], line["outcome"], line["restarts"]) == ("default/mnist", "Succeeded", 1)
    assert (line["seconds"], line["gpu_seconds"]) == (usage.seconds, usage.gpu_seconds)
    assert 0.9 < line["uptime"] < 1


@pytest.mark.parametrize("finalizers", [[], ["example.com/hold"]])
async def test_a_deleted_job_counts_until_its_deletion_and_then_its_series_expire(
    cluster, controller, ends, finalizers
):
    training = await start(cluster, controller)
    cluster.patch("jobs", "mnist", {"metadata": {"finalizers": finalizers}})
    counter(controller, GPU_SECONDS)
    await controller.advance(100)
    total = recorded(training)
    cluster.delete("jobs", "mnist")
    await controller.advance(100)
    assert (controller.metric(GPU_SECONDS), controller.metric("shunter_gpus_held")) == (pytest.approx(total, abs=1), 0)

    if finalizers:
        cluster.patch("jobs", "mnist", {"metadata": {"finalizers": None}})
        await controller.settle()
    else:
        await controller.advance(EXPIRY_SECONDS)
        assert controller.metric(GPU_SECONDS) == 0
    (line,) = ends()
    assert (line["outcome"], sum(line["gpu_seconds"].values())) == ("Deleted", pytest.approx(total, abs=1))


async def test_a_new_leader_counts_nothing_again_even_if_its_cache_was_behind(cluster, ends):
    async with replica(cluster, "old") as old, replica(cluster, "new") as new:
        training = await start(cluster, old)
        cluster.create(pytorch_job("short"))
        cluster.create(pytorch_job("unwanted"))
        await old.advance(100)
        assert counter(new, GPU_SECONDS) == new.metric("shunter_gpus_held") == 0

        for watch in cluster.server.watches:
            watch.stalled = watch.client == "new"
        training.crash(1)
        cluster.finish_pods("short")
        cluster.delete("jobs", "unwanted")
        await old.settle()
        await training.start_pods(old)
        first = counter(old, GPU_SECONDS)
        assert (first, old.metric("shunter_incidents_total")) == (pytest.approx(recorded(training)), 1)
        await old.stop()
        await new.advance(100)

        missed = recorded(training) - first - counter(new, GPU_SECONDS)
        assert 0 <= missed < 5 * ALL_GPUS
        assert (old.metric(GPU_SECONDS), new.metric("shunter_incidents_total")) == (0, 0)
        assert sorted(each["outcome"] for each in ends()) == ["Deleted", "Succeeded"]


async def test_only_a_nodes_own_fault_counts_against_it(cluster, controller):
    training = await start(cluster, controller, retries=9)
    for fault, rank in ((cluster.evict_pod, 0), (cluster.evict_pod_under_pressure, 1)):
        fault(training.pod(rank))
        await controller.advance(30)
        await training.start_pods(controller)
    controller.metric("shunter_node_faults_total")
    await controller.advance(NEW_NODE_SECONDS)

    assert controller.metric("shunter_incidents_total", cause="disruption") == 2
    assert [controller.metric("shunter_node_faults_total", job_node=f"node-{rank}") for rank in (0, 1)] == [0, 1]


async def test_a_partly_placed_job_is_idle_from_when_it_got_its_gpus(cluster, controller):
    def gauges():
        return [controller.metric(f"shunter_{each}") for each in ("jobs_partly_placed", "gpus_longest_idle_seconds")]

    training = submit(cluster)
    await controller.settle()
    for pod in cluster.pods():
        cluster.leave_unschedulable(pod, "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")
    await controller.advance(100)
    assert gauges() == [0, 0]

    cluster.start_pod(training.pod(0), "node-0")
    await controller.advance(200)
    assert gauges() == [1, pytest.approx(200, abs=2)]
    assert controller.metric("shunter_gpus_held", bucket="starting") == GPUS_PER_POD

    await training.start_pods(controller)
    assert gauges() == [0, 0]


async def test_pods_that_outlive_their_job_go_on_counting(cluster, controller, ends):
    job = pytorch_job(clean_pod_policy="None")
    with_gpus(job)
    cluster.create(job)
    await controller.settle()
    cluster.start_pods()
    await controller.settle()
    cluster.finish_pod(MASTER)
    await controller.advance(300)

    held = 2 * GPUS_PER_POD
    assert counter(controller, GPU_SECONDS, bucket="lingering") == pytest.approx(300 * held, rel=0.01)
    assert controller.metric("shunter_gpus_held", bucket="lingering") == held
    assert controller.metric("shunter_gpus_longest_idle_seconds") == pytest.approx(300, rel=0.01)
    assert len(ends()) == 1


async def test_a_crash_loop_shows_until_the_job_trains(cluster, controller):
    training = await start(cluster, controller, retries=9)
    shown = []
    for _ in range(3):
        training.crash(1)
        await controller.settle()
        await training.start_pods(controller)
        shown.append(controller.metric("shunter_jobs_crash_looping"))
    await controller.advance(130)
    assert [*shown, controller.metric("shunter_jobs_crash_looping")] == [0, 0, 1, 0]


async def test_a_garbled_status_breaks_no_scrape_and_is_not_counted_again_once_mended(cluster, controller):
    training = await start(cluster, controller)
    await controller.advance(100)
    cluster.patch("jobs", "mnist", {"status": {"shunter": {"usage": {"gpus": "many"}}}})
    await controller.advance(50)
    assert counter(controller, GPU_SECONDS) == pytest.approx(100 * ALL_GPUS, rel=0.05)

    cluster.patch("jobs", "mnist", {"status": {"shunter": {"usage": {"gpus": ALL_GPUS}}}})
    await controller.settle()
    assert controller.metric(GPU_SECONDS) == pytest.approx(recorded(training))


async def test_a_status_that_is_restored_from_a_backup_is_not_counted_again(cluster, controller):
    training = await start(cluster, controller)
    await controller.advance(100)
    backup, total = cluster.status("mnist"), recorded(training)
    cluster.delete("jobs", "mnist")
    await controller.settle()
    submit(cluster)
    cluster.patch("jobs", "mnist", {"status": backup})
    await controller.settle()
    assert total <= counter(controller, GPU_SECONDS) < total + 10 * ALL_GPUS


def test_time_that_moves_to_another_bucket_is_made_up_for_and_no_counter_goes_down():
    # A pause of 60 s turns out to be a hang, and training resumes after a restart of 10 s.
    records = [(100, 0, 0), (40, 60, 0), (40, 60, 10), (70, 60, 10), (110, 60, 10)]
    counted = dict.fromkeys([Bucket.TRAINING, Bucket.STALLED, Bucket.RESTARTING], 0)
    for record in records:
        for bucket, amount in increments(counted, dict(zip(counted, record, strict=True))).items():
            assert amount > 0
            counted[bucket] += amount
        assert sum(counted.values()) == pytest.approx(sum(record))
    assert tuple(counted.values()) == pytest.approx(records[-1])
    assert increments(counted, {Bucket.TRAINING: 150}) == {}
