"""While many jobs are starting, writes that start no pod give way."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

MAX_DELAY_SECONDS = 5.0
LULL_SECONDS = 0.05


class Rush:
    """One timer serves all who wait, so that waiting costs the starting jobs nothing."""

    def __init__(self) -> None:
        self._last_create = -math.inf
        self._waiting: deque[tuple[float, Callable[[], None]]] = deque()

    def note_create(self) -> None:
        self._last_create = asyncio.get_running_loop().time()

    def after(self, go_ahead: Callable[[], None]) -> None:
        """Call back at the next lull in the creates, or after MAX_DELAY_SECONDS."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_at(max(self._last_create + LULL_SECONDS, loop.time()), self._release, self._last_create)
        self._waiting.append((loop.time() + MAX_DELAY_SECONDS, go_ahead))

    async def give_way(self) -> None:
        over = asyncio.Event()
        self.after(over.set)
        await over.wait()

    def _release(self, last_create_before: float) -> None:
        loop, lull = asyncio.get_running_loop(), self._last_create == last_create_before
        while self._waiting and (lull or self._waiting[0][0] <= loop.time()):
            self._waiting.popleft()[1]()
        if self._waiting:
            loop.call_later(LULL_SECONDS, self._release, self._last_create)
