"""Sharing a number of seats, such as workers or requests in flight, so that no flow can keep the others waiting.

The words are those of the API server's Priority and Fairness. Here a flow is a namespace.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class FairLine(Generic[T]):
    """A line in which the flow that holds the fewest seats goes next. Within a flow, it is first in, first out.

    A flow that is alone may take all the seats, and they cannot be taken back while its requests hang. So there are
    `spare_seats` on top, which only a flow that holds less than an equal share may use.
    """

    def __init__(self, flow_of: Callable[[T], Hashable], seats: int, spare_seats: int = 0) -> None:
        self._flow_of, self._seats, self._spare_seats = flow_of, seats, spare_seats
        self._waiting: dict[Hashable, deque[T]] = {}
        self._held: dict[Hashable, int] = {}
        """Has every flow that waits or holds a seat."""
        self._length = 0
        self.seats_taken = 0

    def __len__(self) -> int:
        return self._length

    @property
    def ready(self) -> bool:
        """Whether the next item can have a seat now."""
        if not self._waiting or self.seats_taken >= self._seats + self._spare_seats:
            return False
        return self.seats_taken < self._seats or self._held[self._next_flow()] < self._equal_share()

    def push(self, item: T) -> None:
        flow = self._flow_of(item)
        self._waiting.setdefault(flow, deque()).append(item)
        self._held.setdefault(flow, 0)
        self._length += 1

    def pop(self) -> T:
        """Give the next item a seat, which it holds until `done`. Call this only if `ready`."""
        flow = self._next_flow()
        items = self._waiting.pop(flow)
        item = items.popleft()
        if items:
            # The flow goes to the back, so that flows which hold equally many take turns.
            self._waiting[flow] = items
        self._length -= 1
        self._held[flow] += 1
        self.seats_taken += 1
        return item

    def done(self, item: T) -> None:
        flow = self._flow_of(item)
        self._held[flow] -= 1
        self.seats_taken -= 1
        if not self._held[flow] and flow not in self._waiting:
            del self._held[flow]

    def _next_flow(self) -> Hashable:
        return min(self._waiting, key=self._held.__getitem__)

    def _equal_share(self) -> int:
        return math.ceil(self._seats / len(self._held))


class _Waiter(NamedTuple):
    flow: Hashable
    seated: asyncio.Future[None]


class FairLimiter:
    """A semaphore whose waiters stand in a FairLine."""

    def __init__(self, seats: int, spare_seats: int = 0) -> None:
        self._line = FairLine[_Waiter](lambda waiter: waiter.flow, seats, spare_seats)

    @property
    def in_use(self) -> bool:
        return self._line.seats_taken > 0

    def seat(self, flow: Hashable) -> AbstractAsyncContextManager[None]:
        """Wait for a seat, and hold it for the block."""
        return _Seat(self._line, _Waiter(flow, asyncio.get_running_loop().create_future()))


class _Seat:
    def __init__(self, line: FairLine[_Waiter], waiter: _Waiter) -> None:
        self._line, self._waiter = line, waiter

    async def __aenter__(self) -> None:
        self._line.push(self._waiter)
        self._seat_waiters()
        try:
            await self._waiter.seated
        except asyncio.CancelledError:
            if not self._waiter.seated.cancelled():
                # It was given a seat and then cancelled, so the seat must go to another.
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._line.done(self._waiter)
        self._seat_waiters()

    def _seat_waiters(self) -> None:
        while self._line.ready:
            waiter = self._line.pop()
            if waiter.seated.cancelled():
                self._line.done(waiter)
            else:
                waiter.seated.set_result(None)
