import asyncio
import random
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import pytest
from structlog.testing import capture_logs

from shunter.informers import paging
from shunter.informers.client import ApiClient
from shunter.informers.informer import Informer
from shunter.informers.objects import decode_document
from shunter.informers.resources import CONFIG_MAPS
from shunter.informers.transport import Stream
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.virtual_time import on_virtual_time


def put(cluster, name, value="1", namespace="default", labels=None):
    if cluster.find("configmaps", name, namespace):
        cluster.patch("configmaps", name, {"data": {"value": value}}, namespace)
    else:
        metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
        cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})


def value_of(item):
    return item and item.body["data"]["value"]


def values(informer):
    return {item.name: value_of(item) for item in informer.store}


def picky_decode(raw):
    document = decode_document(raw)
    if value_of(document) == "bad":
        raise ValueError("bad value")
    return document


@asynccontextmanager
async def following(transport, decode=decode_document, **options):
    """Run an informer that notes its `changes` as (name, old value, new value), and its `restarts`."""
    changes, restarts = [], []
    options.setdefault("on_change", lambda old, new: changes.append(((old or new).name, value_of(old), value_of(new))))
    informer = Informer(ApiClient(transport), CONFIG_MAPS, decode, on_restart=restarts.append, **options)
    informer.changes, informer.restarts = changes, restarts
    task = asyncio.create_task(informer.run())
    await asyncio.sleep(0.5)
    yield informer
    assert task.cancel(), "the informer had stopped"


@on_virtual_time
async def test_adds_updates_and_deletes_reach_the_handler_in_order():
    cluster = FakeCluster()
    put(cluster, "a")
    async with following(cluster.transport()) as informer:
        put(cluster, "a", "2")
        put(cluster, "b")
        cluster.delete("configmaps", "a")
        await asyncio.sleep(1)
        assert informer.changes == [("a", None, "1"), ("a", "1", "2"), ("b", None, "1"), ("a", "2", None)]
        assert values(informer) == {"b": "1"}


@on_virtual_time
async def test_nothing_is_published_until_the_last_page_has_come():
    cluster = FakeCluster()
    for number in range(1001):
        put(cluster, f"c{number}")
    cluster.inject(faults.Fault(delay=1), "list", times=3)
    async with following(cluster.transport()) as informer:
        await asyncio.sleep(2)
        assert (cluster.count_requests("list"), len(informer.store), informer.synced) == (3, 0, False)
        await informer.wait_synced()
        assert len(informer.store) == 1001


@pytest.mark.parametrize("sizes", ["L" * 60, "s" * 600 + "L" * 60 + "s" * 600, "sssL" * 40, "ssHss"], ids=len)
@on_virtual_time
async def test_a_list_is_whole_although_no_page_of_several_objects_passes_the_bound(monkeypatch, sizes):
    monkeypatch.setattr(paging, "MAX_PAGE_BYTES", 200_000)
    cluster, pages = FakeCluster(), []
    for number, size in enumerate(sizes):
        put(cluster, f"c{number:04}", "x" * {"s": 1, "L": 25_000, "H": 300_000}[size])
    transport = cluster.transport()
    send = transport.send

    async def cutting_off(request):
        response = await send(request)
        pages.append(request)
        return replace(response, body=response.body[: request.max_bytes and request.max_bytes + 1])

    transport.send = cutting_off
    async with following(transport) as informer:
        assert [name for name, _, _ in informer.changes] == [f"c{number:04}" for number in range(len(sizes))]
    assert all(page.max_bytes == 200_000 or page.query["limit"] == "1" for page in pages)
    assert len(pages) < 50


@on_virtual_time
async def test_a_quiet_watch_gets_no_bookmarks_and_is_neither_taken_for_dead_nor_listed_again():
    cluster = FakeCluster()
    async with following(cluster.transport()) as informer:
        await asyncio.sleep(3600)
        assert set(informer.restarts) == {"closed"}
        assert informer.changes == []
        assert cluster.count_requests("list") == 1
        assert not informer.stalled


@pytest.mark.parametrize(
    ("fault", "seconds", "reason"), [("cut_watches", 1, "disconnected"), ("stall_watches", 71, "silent")]
)
@on_virtual_time
async def test_a_dead_watch_is_resumed_without_a_list_or_a_lost_event(fault, seconds, reason):
    cluster = FakeCluster()
    async with following(cluster.transport()) as informer:
        getattr(cluster, fault)()
        put(cluster, "a")
        cluster.delete("configmaps", "a")
        await asyncio.sleep(seconds)
        assert informer.changes == [("a", None, "1"), ("a", "1", None)]
        assert informer.restarts == [reason]
        assert cluster.count_requests("list") == 1


@on_virtual_time
async def test_after_history_has_expired_only_the_differences_are_reported():
    cluster = FakeCluster()
    for name in ("same", "edited", "deleted", "recreated"):
        put(cluster, name)
    async with following(cluster.transport()) as informer:
        informer.changes.clear()
        cluster.cut_watches()
        put(cluster, "edited", "2")
        cluster.delete("configmaps", "deleted")
        cluster.delete("configmaps", "recreated")
        put(cluster, "recreated", "2")
        cluster.compact()
        await asyncio.sleep(3)

        assert informer.restarts == ["disconnected", "expired"]
        assert informer.changes == [
            ("deleted", "1", None),
            ("edited", "1", "2"),
            ("recreated", "1", None),
            ("recreated", None, "2"),
        ]


@on_virtual_time
async def test_a_long_outage_is_one_log_line_no_stall_and_over_within_seconds():
    cluster = FakeCluster()
    async with following(cluster.transport()) as informer:
        with capture_logs() as logs, cluster.outage(faults.LOST_REQUEST):
            put(cluster, "a")
            await asyncio.sleep(1000)
            assert not informer.stalled
        await asyncio.sleep(2.1)
        assert values(informer) == {"a": "1"}
        assert len(logs) == 1


@pytest.mark.parametrize("status", [401, 403, 404, 410, 429, 500])
@pytest.mark.parametrize("verb", ["list", "watch"])
@on_virtual_time
async def test_any_refusal_is_retried_with_backoff_until_it_ends(verb, status):
    cluster = FakeCluster()
    cluster.inject(faults.Fault(lands=False, status=status), verb, times=12)
    async with following(cluster.transport()) as informer:
        await asyncio.sleep(20)
        assert cluster.count_requests(verb) <= 10
        await asyncio.sleep(600)
        put(cluster, "a")
        await asyncio.sleep(1)
        assert values(informer) == {"a": "1"}


@pytest.mark.parametrize("body", [b"", b"not json\n", b'{"type": "ADDED", "object": 1}\n', b'{"type": "ADD'])
@on_virtual_time
async def test_a_watch_that_gives_nothing_usable_is_not_reopened_in_a_busy_loop(body):
    async def chunks():
        yield body

    @asynccontextmanager
    async def stream(_request):
        await asyncio.sleep(0.001)
        yield Stream(200, chunks())

    transport = FakeCluster().transport()
    transport.stream = stream
    async with following(transport) as informer:
        await asyncio.sleep(10)
        assert 2 <= len(informer.restarts) <= 15


@on_virtual_time
async def test_a_loop_that_makes_no_attempts_is_stalled():
    transport = FakeCluster().transport()
    transport.send = lambda _request: anyio.sleep_forever()
    async with following(transport) as informer:
        assert not informer.stalled
        await asyncio.sleep(601)
        assert informer.stalled


@on_virtual_time
async def test_an_unreadable_object_keeps_its_last_good_state_until_it_is_deleted():
    cluster = FakeCluster()
    put(cluster, "a")
    put(cluster, "never-good", "bad")
    async with following(cluster.transport(), picky_decode) as informer:
        put(cluster, "a", "bad")
        put(cluster, "b")
        await asyncio.sleep(1)
        await informer.relist()
        assert values(informer) == {"a": "1", "b": "1"}

        cluster.delete("configmaps", "a")
        await asyncio.sleep(1)
        assert informer.changes[-1] == ("a", "1", None)
        assert informer.restarts == []


@on_virtual_time
async def test_a_handler_that_raises_is_logged_and_stops_nothing():
    cluster = FakeCluster()
    async with following(cluster.transport(), on_change=lambda old, new: 1 / 0) as informer:
        with capture_logs() as logs:
            put(cluster, "a")
            put(cluster, "b")
            await asyncio.sleep(1)
        assert values(informer) == {"a": "1", "b": "1"}
        assert [line["object"] for line in logs] == ["default/a", "default/b"]


@on_virtual_time
async def test_namespaces_share_a_store_and_one_list_leaves_the_others_alone():
    cluster = FakeCluster()
    for namespace in ("one", "two", "other"):
        put(cluster, f"in-{namespace}", namespace=namespace, labels={"ours": "yes"})
    put(cluster, "foreign", namespace="one")
    async with following(cluster.transport(), namespaces=["one", "two", "one"], label_selector="ours") as informer:
        await informer.relist()
        assert sorted(informer.changes) == [("in-one", None, "1"), ("in-two", None, "1")]
        assert cluster.count_requests("list") == 4


@on_virtual_time
async def test_relist_is_not_satisfied_by_a_list_that_had_already_begun():
    cluster = FakeCluster()
    transport = cluster.transport()
    send = transport.send

    async def slow_reply(request):
        response = await send(request)
        await asyncio.sleep(5)
        return response

    transport.send = slow_reply
    async with following(transport) as informer:
        with cluster.hold_watch_events("configmaps"):
            put(cluster, "a")
            await informer.relist()
            assert values(informer) == {"a": "1"}


@pytest.mark.parametrize("seed", range(20))
@on_virtual_time
async def test_the_store_and_the_handlers_story_end_up_true_whatever_goes_wrong(seed):
    chance, cluster = random.Random(seed), FakeCluster()
    spoilers = [faults.THROTTLED, faults.SERVER_ERROR, faults.FORBIDDEN, faults.LOST_REPLY]
    mishaps = [cluster.cut_watches, cluster.stall_watches, cluster.compact]
    async with following(cluster.transport()) as informer:
        for step in range(150):
            name = chance.choice("abcde")
            if cluster.find("configmaps", name) and chance.random() < 0.4:
                cluster.delete("configmaps", name)
            else:
                put(cluster, name, str(step))
            if chance.random() < 0.2:
                chance.choice([*mishaps, lambda: cluster.inject(chance.choice(spoilers))])()
            await asyncio.sleep(chance.choice([0, 0.001, 1, 20]))
        await asyncio.sleep(600)

        truth = {body["metadata"]["name"]: body["data"]["value"] for body in cluster.list("configmaps")}
        assert values(informer) == truth
        told = {}
        for name, old, new in informer.changes:
            assert (old is None) == (told.get(name) is None)
            told[name] = new
        assert {name: value for name, value in told.items() if value} == truth
