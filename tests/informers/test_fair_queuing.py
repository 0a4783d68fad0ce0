import asyncio

from shunter.informers.fair_queuing import FairLimiter, FairLine
from tests.support.virtual_time import on_virtual_time


def line_of(items, seats, spare_seats=0):
    line = FairLine(lambda item: item[0], seats, spare_seats)
    for item in items.split():
        line.push(item)
    return line


def seated(line):
    items = []
    while line.ready:
        items.append(line.pop())
    return " ".join(items)


def test_flows_take_turns_and_each_keeps_its_order():
    assert seated(line_of("a1 a2 a3 b1 b2 c1", seats=6)) == "a1 b1 c1 a2 b2 a3"


def test_a_flow_that_is_alone_takes_all_the_seats_but_no_spare_one():
    assert seated(line_of("a1 a2 a3", seats=2, spare_seats=9)) == "a1 a2"


def test_a_latecomer_gets_an_equal_share_from_the_spare_seats():
    line = line_of("a1 a2 a3 a4 a5", seats=4, spare_seats=9)
    seated(line)
    for item in ("b1", "b2", "b3"):
        line.push(item)
    assert seated(line) == "b1 b2"

    line.done("a1")
    line.done("a2")
    assert seated(line) == ""
    line.done("b1")
    assert seated(line) == "b3"


def test_the_spare_seats_are_a_hard_limit():
    assert seated(line_of("a1 b1 c1 d1", seats=1, spare_seats=2)) == "a1 b1 c1"


def test_a_flow_that_has_left_takes_no_part_in_the_share():
    line = line_of("x1 y1", seats=4, spare_seats=9)
    for item in seated(line).split():
        line.done(item)
    for flow, expected in (("a", "a1 a2 a3 a4"), ("b", "b1 b2")):
        for number in range(1, 5):
            line.push(f"{flow}{number}")
        assert seated(line) == expected


@on_virtual_time
async def test_a_waiter_that_is_cancelled_before_or_after_it_is_seated_passes_the_seat_on():
    limiter, served = FairLimiter(1), []

    async def use(name):
        async with limiter.seat("a"):
            served.append(name)

    async with limiter.seat("a"):
        before, after, last = (asyncio.create_task(use(name)) for name in ("before", "after", "last"))
        await asyncio.sleep(1)
        before.cancel()
    after.cancel()
    await asyncio.wait_for(last, 1)
    assert (served, limiter.in_use) == (["last"], False)
