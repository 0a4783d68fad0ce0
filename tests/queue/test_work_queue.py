import asyncio
import math
import random
from collections import Counter
from unittest.mock import Mock

import anyio
import pytest

from shunter.queue.rate_limiters import ExponentialBackoff
from shunter.queue.work_queue import QueueShutDownError, WorkQueue
from tests.support.virtual_time import on_virtual_time

YEAR = 365 * 24 * 3600


async def take(queue):
    async with queue.claim() as key:
        return key


@on_virtual_time
async def test_adds_merge_and_keep_their_first_place_in_line():
    queue = WorkQueue()
    for key in "abacb":
        queue.add(key)

    assert len(queue) == 3
    assert [await take(queue) for _ in range(3)] == ["a", "b", "c"]
    assert queue.idle


@on_virtual_time
async def test_a_key_added_during_its_work_waits_for_that_work_to_end():
    queue = WorkQueue()
    queue.add("a")
    async with queue.claim():
        queue.add("a")
        assert len(queue) == 0
        assert not queue.idle
    assert len(queue) == 1


@on_virtual_time
async def test_a_cancelled_worker_gives_its_key_back():
    queue = WorkQueue()
    queue.add("a")
    with anyio.move_on_after(1):
        async with queue.claim():
            queue.add("a")
            await anyio.sleep_forever()
    assert await take(queue) == "a"


@on_virtual_time
async def test_a_worker_cancelled_as_it_wakes_passes_the_key_to_another():
    queue = WorkQueue()
    first, second = asyncio.create_task(take(queue)), asyncio.create_task(take(queue))
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert await asyncio.wait_for(second, 1) == "a"


@pytest.mark.parametrize("delays", [(5, 60), (60, 5)])
@on_virtual_time
async def test_the_earliest_delay_wins_and_the_other_is_dropped(delays):
    queue = WorkQueue()
    for seconds in delays:
        queue.add_after("a", seconds)
    await take(queue)
    assert anyio.current_time() == 5
    await asyncio.sleep(100)
    assert queue.idle


@on_virtual_time
async def test_add_and_forget_leave_the_timer_alone():
    queue = WorkQueue()
    queue.add_after("a", 5)
    queue.add("a")
    queue.forget("a")
    await take(queue)
    await asyncio.sleep(6)
    assert len(queue) == 1


@on_virtual_time
async def test_a_cancelled_timer_neither_fires_nor_blocks_a_later_one():
    queue = WorkQueue()
    queue.add_after("a", 5)
    queue.cancel_timer("a")
    queue.add_after("a", 60)
    await take(queue)
    assert anyio.current_time() == 60


@pytest.mark.parametrize(
    ("seconds", "due"),
    [(0, 0), (-1, 0), (math.nan, 0), (2**63, YEAR), (math.inf, YEAR), pytest.param(10**400, YEAR, id="past-floats")],
)
@on_virtual_time
async def test_any_number_is_a_usable_delay(seconds, due):
    queue = WorkQueue()
    queue.add_after("a", seconds)
    await take(queue)
    assert anyio.current_time() == due


@on_virtual_time
async def test_backoff_grows_until_the_key_is_forgotten():
    queue = WorkQueue(limiter=ExponentialBackoff(1, 100))
    for _ in range(3):
        queue.add_with_backoff("a")
        await take(queue)
    assert anyio.current_time() == 1 + 2 + 4
    queue.forget("a")
    assert queue.add_with_backoff("a") == 1


@on_virtual_time
async def test_shut_down_hands_out_what_was_queued_and_nothing_more():
    queue = WorkQueue()
    queue.add("queued")
    queue.add_after("delayed", 1)
    queue.shut_down()
    queue.add("late")
    await asyncio.sleep(2)

    assert await take(queue) == "queued"
    with pytest.raises(QueueShutDownError):
        await take(queue)


@on_virtual_time
async def test_shut_down_wakes_every_waiting_worker():
    queue = WorkQueue()
    workers = asyncio.gather(take(queue), take(queue), return_exceptions=True)
    await asyncio.sleep(1)
    queue.shut_down()
    assert [type(end) for end in await asyncio.wait_for(workers, 1)] == [QueueShutDownError] * 2


@on_virtual_time
async def test_the_observer_is_told_of_waiting_and_of_work():
    observer = Mock()
    queue = WorkQueue(observer=observer)
    queue.add_after("a", 1)
    await asyncio.sleep(3)
    queue.add("a")
    async with queue.claim():
        await asyncio.sleep(5)
        assert queue.processing_seconds() == [5]

    assert [(name, *args) for name, args, _ in observer.mock_calls] == [
        ("retried",),
        ("added",),
        ("waited", 2),
        ("worked", 5),
    ]


@on_virtual_time
async def test_a_backlog_of_instant_work_lets_other_tasks_run():
    queue = WorkQueue()
    for key in range(100):
        queue.add(key)
    left_when_others_ran = []
    asyncio.get_running_loop().call_soon(lambda: left_when_others_ran.append(len(queue)))
    while len(queue):
        await take(queue)
    assert left_when_others_ran == [100]


@pytest.mark.parametrize("seed", range(30))
@on_virtual_time
async def test_no_key_has_two_workers_and_no_change_is_lost(seed):
    chance = random.Random(seed)
    queue = WorkQueue()
    changes, seen, holders, most_holders = Counter(), Counter(), Counter(), Counter()

    async def work():
        while True:
            async with queue.claim() as key:
                seen[key] = changes[key]
                holders[key] += 1
                most_holders[key] = max(most_holders[key], holders[key])
                try:
                    await asyncio.sleep(chance.choice([0, 0.1, 1]))
                finally:
                    holders[key] -= 1

    workers = [asyncio.create_task(work()) for _ in range(chance.randint(1, 6))]
    for _ in range(200):
        key = chance.randrange(8)
        changes[key] += 1
        chance.choice([queue.add, queue.add_with_backoff, lambda key: queue.add_after(key, chance.random())])(key)
        if chance.random() < 0.2:
            workers.pop(chance.randrange(len(workers))).cancel()
            workers.append(asyncio.create_task(work()))
        await asyncio.sleep(chance.choice([0, 0, 0.1, 1]))
    await asyncio.sleep(2000)

    assert set(most_holders.values()) == {1}
    assert seen == changes
    assert queue.idle
