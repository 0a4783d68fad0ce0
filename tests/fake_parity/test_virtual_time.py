import asyncio
import time
from datetime import timedelta

import anyio

from shunter.informers.resources import CONFIG_MAPS
from tests.fake_parity.raw_api import RawApi, refusal
from tests.support.fake.cluster import FakeCluster
from tests.support.virtual_time import EPOCH, now, on_virtual_time


@on_virtual_time
async def test_the_clock_jumps_exactly_to_each_timer():
    with anyio.move_on_after(timedelta(days=3650).total_seconds()):
        await anyio.sleep_forever()
    await asyncio.sleep(0.5)
    assert now() == EPOCH + timedelta(days=3650, seconds=0.5)


@on_virtual_time
async def test_the_clock_stands_still_while_a_thread_works():
    with anyio.fail_after(3600):
        await asyncio.to_thread(time.sleep, 0.01)
    assert now() == EPOCH


@on_virtual_time
async def test_after_compaction_an_old_watch_and_an_old_page_are_expired():
    cluster = FakeCluster()
    api = RawApi(cluster.transport(), "default")
    oldest = await api.create(CONFIG_MAPS, "a")
    await api.create(CONFIG_MAPS, "b")
    token = (await api.list(CONFIG_MAPS, limit="1"))["metadata"]["continue"]
    await api.create(CONFIG_MAPS, "c")
    cluster.compact()
    async with api.watch(CONFIG_MAPS, oldest) as events:
        assert [(type_, refusal(body)) async for type_, body in events] == [("ERROR", (410, "Expired"))]
    assert refusal(await api.list(CONFIG_MAPS, **{"continue": token})) == (410, "Expired")
