"""The client's own limit on requests per second."""

import asyncio

import anyio


class Throttle:
    """A token bucket that serves callers in the order they came. One who gives up waiting costs nothing."""

    def __init__(self, qps: float, burst: int) -> None:
        if not qps > 0 or burst < 1:
            raise ValueError(f"qps must be above 0 and burst at least 1, not {qps} and {burst}")
        self._interval = 1 / qps
        self._headroom = (burst - 1) * self._interval
        self._full_at = float("-inf")
        self._turn = asyncio.Lock()

    async def wait(self) -> float:
        """Take a token, and return the seconds spent waiting for it."""
        loop = asyncio.get_running_loop()
        came = loop.time()
        delayed = self._turn.locked()
        async with self._turn:
            now = loop.time()
            if (shortfall := self._full_at - self._headroom - now) > 0:
                delayed = True
                await anyio.sleep(shortfall)
            self._full_at = max(self._full_at, now) + self._interval
        return loop.time() - came if delayed else 0.0
