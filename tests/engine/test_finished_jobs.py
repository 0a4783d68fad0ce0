"""A long history of finished jobs costs little memory, and delays no live job."""

import gc
import hashlib
import tracemalloc

import msgspec
import pytest

from shunter.cli.jobs.listing import Listing
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.target import Target
from shunter.controller import decoding
from shunter.controller.decoding import FinishedJob, decode_compactly, decode_job
from shunter.controller.kinds.registry import KINDS
from shunter.controller.view.job import FoundJob
from shunter.controller.view.job_report import JobReport
from shunter.controller.view.reader import ViewReader
from shunter.informers.client import ApiClient
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job

PYTORCH = KINDS["PyTorchJob"]


def large_job(name, **options):
    job = pytorch_job(name, **options)
    digests = (hashlib.sha256(f"{name}{each}".encode()).hexdigest()[:32] for each in range(160))
    paths = [f"s3://research-datasets/tokenized/{digest}/part-00000.parquet" for digest in digests]
    container = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": f"TRAINING_INPUT_{number}", "value": path} for number, path in enumerate(paths)]
    return job


async def store_history(cluster, number):
    """Run one job to its end, and give its status to the others."""
    async with running_controller(cluster, kinds=[PYTORCH]) as controller:
        cluster.create(large_job("old-0", clean_pod_policy="All"))
        await controller.settle()
        cluster.finish_pods("old-0")
        await controller.settle()
    for position in range(1, number):
        cluster.create(large_job(f"old-{position}", clean_pod_policy="All"))
        cluster.patch("jobs", f"old-{position}", {"status": cluster.status("old-0")})
    cluster.forget_requests()


def bytes_freed_by(action):
    gc.collect()
    before, _ = tracemalloc.get_traced_memory()
    action()
    gc.collect()
    return before - tracemalloc.get_traced_memory()[0]


async def test_a_finished_job_of_20_kb_takes_under_10_kib_in_the_cache_and_in_a_listing(cluster):
    await store_history(cluster, 20)
    raws = [msgspec.json.encode(job) for job in cluster.list("jobs")]
    assert min(map(len, raws)) > 19_000
    session = Session(ApiClient(cluster.transport("user")), "default", Target())
    tracemalloc.start()
    try:
        cached = [decode_compactly(PYTORCH, raw) for raw in raws]
        views = await Listing(kinds=[PYTORCH]).views(session)
        assert 20 * 1024 < bytes_freed_by(cached.clear) < 20 * 6 * 1024
        assert 20 * 1024 < bytes_freed_by(views.clear) < 20 * 10 * 1024
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("exit_code", [0, 1])
async def test_a_compressed_job_reads_and_shows_as_the_whole_one_does(cluster, controller, any_job, exit_code):
    await any_job.start(controller)
    [running] = cluster.list("jobs")
    kind, name = KINDS[any_job.kind], running["metadata"]["name"]
    assert not isinstance(decode_compactly(kind, msgspec.json.encode(running)), FinishedJob)
    while not cluster.outcome(name):
        cluster.finish_pods(name, exit_code=exit_code)
        await controller.advance(20)

    raw = msgspec.json.encode(cluster.list("jobs")[0])
    compressed, whole = decode_compactly(kind, raw), decode_job(raw)
    assert isinstance(compressed, FinishedJob)
    assert compressed.body == whole.body
    reader = ViewReader(ApiClient(cluster.transport("user")), "default")
    views = [view for job in (compressed, whole) for view in await reader.views([FoundJob(kind, job)])]
    first, second = (JobReport(view.at(cluster.now(), view.pods)).as_data() for view in views)
    assert first == second


@pytest.mark.parametrize(
    ("status", "is_finished"),
    [
        ({"conditions": [{"type": "Succeeded", "status": "True"}]}, True),
        ({"conditions": [{"type": "Running", "status": "True"}]}, False),
        ({"conditions": [7]}, False),
        ({"shunter": {"phase": ["Failed"]}}, False),
    ],
)
def test_a_job_that_ended_under_another_operator_is_compressed_and_a_damaged_one_is_still_read(status, is_finished):
    body = pytorch_job() | {"metadata": {"name": "a", "uid": "1", "resourceVersion": "1"}, "status": status}
    job = decode_compactly(PYTORCH, msgspec.json.encode(body))
    assert (isinstance(job, FinishedJob), job.body) == (is_finished, body)


async def test_after_a_restart_a_live_job_goes_before_the_history_and_no_pass_reads_that(cluster, monkeypatch):
    await store_history(cluster, 100)
    cluster.create(pytorch_job("z-new"))
    reads, decompress = set(), decoding._decompress
    monkeypatch.setattr(decoding, "_decompress", lambda data: reads.add(data) or decompress(data))
    read_before_first_pod = []
    cluster.server.admission.append(lambda *_: read_before_first_pod.append(len(reads)))

    async with running_controller(cluster, kinds=[PYTORCH]) as controller:
        await controller.settle()
        assert read_before_first_pod[0] < 10
        assert len(reads) == 100
        assert not [call for call in cluster.requests("write") if call.name.startswith("old")]

        reads.clear()
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}})
        await controller.settle()
        assert controller.metric("shunter_jobs", kind="PyTorchJob", state="succeeded") == 100
        assert reads == set()


async def test_a_job_that_ends_under_this_operator_leaves_no_whole_copy_behind(cluster, controller, run):
    await run(large_job("mnist", clean_pod_policy="None"))
    cluster.finish_pods()
    await controller.settle()
    tracker = controller.operator.memories.find("default", cluster.find("jobs", "mnist")["metadata"]["uid"])
    assert cluster.outcome("mnist") == "Succeeded"
    assert tracker._written is None
