"""While many jobs are starting, writes that start no pod give way."""

import math

import anyio

MAX_DELAY_SECONDS = 4.0
_LULL_SECONDS = 0.05


class Rush:
    def __init__(self) -> None:
        self._last_create = -math.inf

    def note_create(self) -> None:
        self._last_create = anyio.current_time()

    def seconds_to_give_way(self, since: float) -> float:
        """For a write that has been due since then: how long to wait before asking again. Zero means go ahead."""
        now = anyio.current_time()
        if now - self._last_create >= _LULL_SECONDS:
            return 0.0
        return _LULL_SECONDS + (now - since) / 4 if now - since < MAX_DELAY_SECONDS else 0.0

    async def give_way(self) -> None:
        since = anyio.current_time()
        while seconds := self.seconds_to_give_way(since):  # noqa: ASYNC110 (a lull is no event)
            await anyio.sleep(seconds)
