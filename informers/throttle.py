"""The client's own limit on requests per second."""

import asyncio

import anyio

from shunter.informers.fair_queuing import FairLimiter


class Throttle:
    """A token bucket. Namespaces take turns, each in the order of its calls. One who gives up waiting costs nothing."""

    def __init__(self, qps: float, burst: int) -> None:
        if not qps > 0 or burst < 1:
            raise ValueError(f"qps must be above 0 and burst at least 1, not {qps} and {burst}")
        self._interval = 1 / qps
        self._headroom = (burst - 1) * self._interval
        self._full_at = float("-inf")
        self._turn = FairLimiter(1)

    async def wait(self, namespace: str = "") -> float:
        """Take a token, and return the seconds spent waiting for it."""
        loop = asyncio.get_running_loop()
        came = loop.time()
        delayed = self._turn.in_use
        async with self._turn.seat(namespace):
            now = loop.time()
            if (shortfall := self._full_at - self._headroom - now) > 0:
                delayed = True
                await anyio.sleep(shortfall)
            self._full_at = max(self._full_at, now) + self._interval
        return loop.time() - came if delayed else 0.0
