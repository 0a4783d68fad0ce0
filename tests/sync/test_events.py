import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from shunter.controller.sync import recorder as recorder_module
from shunter.controller.sync.recorder import EventRecorder, EventSubject
from shunter.informers.client import ApiClient
from shunter.informers.connection import connect
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.virtual_time import now, on_virtual_time

JOB = EventSubject("kubeflow.org/v1", "PyTorchJob", "default", "mnist", "uid-1", "pytorchjob-controller")


def recording():
    cluster = FakeCluster()
    return cluster, EventRecorder(ApiClient(cluster.transport()), now=now)


async def say(recorder, message="hello", *, reason="Reason", warning=False, subject=JOB):
    recorder.record(subject, warning=warning, reason=reason, message=message)
    await recorder.flush()


def counts(cluster):
    return [(event["message"], event["count"]) for event in cluster.events()]


@on_virtual_time
async def test_a_repeat_raises_the_count_of_the_first_event():
    cluster, recorder = recording()
    await say(recorder)
    await asyncio.sleep(60)
    await say(recorder)

    [event] = cluster.events()
    assert event["count"] == 2
    assert (event["firstTimestamp"], event["lastTimestamp"]) == ("2030-01-01T00:00:00Z", "2030-01-01T00:01:00Z")


@on_virtual_time
async def test_repeats_merge_while_they_wait_and_none_is_lost_during_a_write():
    cluster, recorder = recording()
    cluster.inject(faults.Fault(delay=1), "create")
    writer = asyncio.create_task(recorder.run())
    for _ in range(2):
        for _ in range(50):
            recorder.record(JOB, warning=False, reason="Reason", message="hello")
        await asyncio.sleep(0.6)
    writer.cancel()
    assert counts(cluster) == [("hello", 100)]
    assert cluster.count_requests("write") == 2


@on_virtual_time
async def test_from_the_tenth_message_of_a_reason_they_share_one_event_until_ten_quiet_minutes_pass():
    cluster, recorder = recording()
    for number in range(1, 13):
        await say(recorder, f"pod {number}")
    await asyncio.sleep(601)
    await say(recorder, "later")
    assert counts(cluster)[8:] == [("pod 9", 1), ("(combined from similar events): pod 12", 3), ("later", 1)]


@on_virtual_time
async def test_a_noisy_job_gets_25_writes_and_then_one_every_five_minutes():
    cluster, recorder = recording()
    for _ in range(100):
        await say(recorder)
    assert counts(cluster) == [("hello", 25)]
    await asyncio.sleep(300)
    await say(recorder)
    await say(recorder)
    assert counts(cluster) == [("hello", 101)]


@on_virtual_time
async def test_noise_crowds_out_neither_the_outcome_nor_warnings_nor_another_job():
    cluster, recorder = recording()
    for _ in range(100):
        await say(recorder)
    await say(recorder, "done", reason="Succeeded")
    for _ in range(2):
        await say(recorder, "careful", warning=True)
        await say(recorder, "other", subject=replace(JOB, uid="uid-2"))
    assert counts(cluster)[1:] == [("done", 1), ("careful", 2), ("other", 2)]


@on_virtual_time
async def test_an_event_that_the_server_has_expired_is_created_again():
    cluster, recorder = recording()
    await say(recorder)
    cluster.delete("events", cluster.names("events")[0])
    await say(recorder)
    assert counts(cluster) == [("hello", 2)]


@pytest.mark.parametrize("fault", [faults.LOST_REQUEST, faults.LOST_REPLY])
@on_virtual_time
async def test_a_broken_connection_neither_loses_nor_doubles_an_event(fault):
    cluster, recorder = recording()
    cluster.inject(fault, "create", times=3)
    await say(recorder)
    assert counts(cluster) == [("hello", 1)]


@pytest.mark.parametrize(("fault", "attempts"), [(faults.FORBIDDEN, 1), (faults.LOST_REQUEST, 12)])
@on_virtual_time
async def test_an_event_that_cannot_be_written_is_given_up_and_the_next_goes_out(fault, attempts):
    cluster, recorder = recording()
    with cluster.failing(fault):
        await say(recorder, "lost")
    assert cluster.count_requests("create") == attempts
    await say(recorder, "next")
    assert counts(cluster) == [("next", 1)]


@on_virtual_time
async def test_forgetting_a_job_drops_its_history_but_not_its_pending_events():
    cluster, recorder = recording()
    recorder.record(JOB, warning=False, reason="Reason", message="hello")
    recorder.forget(JOB.uid)
    await say(recorder)
    assert counts(cluster) == [("hello", 1), ("hello", 1)]


@on_virtual_time
async def test_a_burst_from_2000_jobs_is_written_whole():
    cluster, recorder = recording()
    for number in range(2000):
        for reason in ("Created", "Succeeded"):
            recorder.record(replace(JOB, uid=str(number)), warning=False, reason=reason, message="hello")
    await recorder.flush()
    assert cluster.count_requests("create") == 4000


@on_virtual_time
async def test_overflow_is_dropped_and_logged_once(monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_PENDING", 2)
    cluster, recorder = recording()
    for message in "abcde":
        recorder.record(JOB, warning=False, reason="Reason", message=message)
    with capture_logs() as logs:
        await recorder.flush()
    assert counts(cluster) == [("a", 1), ("b", 1)]
    assert [(line["event"], line["count"]) for line in logs] == [("events_dropped", 3)]


async def test_the_real_server_accepts_events_with_the_longest_name_and_message(cluster, manual_namespace):
    subject = replace(JOB, namespace=str(manual_namespace), name="a" * 229 + "-" + "b" * 23)
    async with connect(kubeconfig=str(cluster.kubeconfig)) as connection:
        recorder = EventRecorder(ApiClient(connection), now=lambda: datetime.now(UTC))
        for _ in range(2):
            await say(recorder, "é" * 5000, warning=True, subject=subject)

    [event] = manual_namespace.events(subject.name)
    assert (event["type"], event["count"], event["message"]) == ("Warning", 2, "é" * 1021 + "...")
    assert event["source"] == {"component": "pytorchjob-controller"}
