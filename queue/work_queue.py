"""A queue of keys that need work.

A key is *dirty* from `add` until a worker claims it, and *processing* until that worker is done. It stands in line
exactly while it is dirty and not processing. So adds merge, no key has two workers, and no change is lost.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, Protocol, TypeVar

from shunter.queue.clock import Clock, LoopClock, Timer
from shunter.queue.rate_limiters import RateLimiter, default_limiter

K = TypeVar("K", bound=Hashable)

# Delays come from users' deadlines, which can be any int64. Some event loops overflow on that, but none on a year.
_MAX_DELAY_SECONDS = 365 * 24 * 3600


class QueueShutDownError(Exception):
    """The queue has been shut down and is empty."""


class QueueObserver(Protocol):
    def added(self) -> None:
        """A key became dirty."""

    def retried(self) -> None:
        """A key was added with a delay."""

    def waited(self, seconds: float) -> None:
        """A key was claimed after being dirty for this long."""

    def worked(self, seconds: float) -> None:
        """A key was released after being claimed for this long."""


class Line(Protocol[K]):
    """Decides in which order the waiting keys are handed out, and may hold them back."""

    def __len__(self) -> int: ...

    @property
    def ready(self) -> bool:
        """Whether `pop` may be called now."""

    def push(self, key: K, /) -> None: ...

    def pop(self) -> K: ...

    def done(self, key: K, /) -> None:
        """The work on a key that was popped has ended."""


class _FirstInFirstOut(Generic[K]):
    def __init__(self) -> None:
        self._keys: deque[K] = deque()

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def ready(self) -> bool:
        return bool(self._keys)

    def push(self, key: K) -> None:
        self._keys.append(key)

    def pop(self) -> K:
        return self._keys.popleft()

    def done(self, key: K) -> None:
        """The order does not depend on it."""


class _Delay(NamedTuple):
    due: float
    timer: Timer


class WorkQueue(Generic[K]):
    """Unbounded, and for use from one event loop. It is first in, first out, unless it is given a `line`."""

    def __init__(
        self,
        *,
        clock: Clock | None = None,
        limiter: RateLimiter[K] | None = None,
        observer: QueueObserver | None = None,
        line: Line[K] | None = None,
    ) -> None:
        self._clock = clock or LoopClock()
        self._limiter: RateLimiter[K] = limiter or default_limiter(clock=self._clock)
        self._observer = observer
        self._line: Line[K] = _FirstInFirstOut() if line is None else line
        self._dirty_since: dict[K, float] = {}
        self._processing_since: dict[K, float] = {}
        self._delays: dict[K, _Delay] = {}
        self._sleepers: deque[asyncio.Future[None]] = deque()
        self._shut_down = False

    def __len__(self) -> int:
        """Return how many keys are waiting for a worker."""
        return len(self._line)

    @property
    def idle(self) -> bool:
        """Whether nothing is queued or being processed. Delayed keys do not count."""
        return not self._line and not self._processing_since

    def processing_seconds(self) -> list[float]:
        """Return how long each claimed key has been held."""
        return [self._clock.now() - since for since in self._processing_since.values()]

    def add(self, key: K) -> None:
        """Have the key processed once more, starting after this call. Its timer, if any, stays."""
        if self._shut_down or key in self._dirty_since:
            return
        self._dirty_since[key] = self._clock.now()
        if self._observer:
            self._observer.added()
        if key not in self._processing_since:
            self._line.push(key)
            self._wake_if_needed()

    def add_after(self, key: K, seconds: float) -> None:
        """Add the key after a delay, or after a year if that is sooner.

        A key has one timer and the earliest wins, so each round of work must ask again for any later wake-up.
        """
        if self._shut_down:
            return
        if self._observer:
            self._observer.retried()
        if not seconds > 0:
            self.add(key)
            return
        seconds = min(seconds, _MAX_DELAY_SECONDS)
        due = self._clock.now() + seconds
        if key in self._delays and self._delays[key].due <= due:
            return
        self.cancel_timer(key)
        self._delays[key] = _Delay(due, self._clock.call_later(seconds, lambda: self._end_delay(key)))

    def add_with_backoff(self, key: K) -> float:
        """Count a failure of the key and add it when the rate limiter allows. Return that delay in seconds."""
        seconds = self._limiter.next_delay(key)
        self.add_after(key, seconds)
        return seconds

    def forget(self, key: K) -> None:
        """Reset the key's backoff, and nothing else."""
        self._limiter.forget(key)

    def cancel_timer(self, key: K) -> None:
        if delay := self._delays.pop(key, None):
            delay.timer.cancel()

    def shut_down(self) -> None:
        """Ignore further adds and drop all timers. Keys that are already dirty are still handed out."""
        self._shut_down = True
        for key in list(self._delays):
            self.cancel_timer(key)
        self._wake_if_needed()

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[K]:
        """Wait for a key and hold it for the block. Raise QueueShutDownError if none is left after `shut_down`."""
        await self._wait_for_key()
        key = self._line.pop()
        self._wake_if_needed()
        started = self._processing_since[key] = self._clock.now()
        dirty_since = self._dirty_since.pop(key)
        try:
            if self._observer:
                self._observer.waited(started - dirty_since)
            yield key
        finally:
            del self._processing_since[key]
            self._line.done(key)
            if key in self._dirty_since:
                self._line.push(key)
            self._wake_if_needed()
            if self._observer:
                self._observer.worked(self._clock.now() - started)

    async def _wait_for_key(self) -> None:
        if self._line.ready:
            # Work that never awaits would otherwise keep the loop to itself for the whole backlog.
            await asyncio.sleep(0)
        while not self._line.ready:
            if self._drained:
                self._wake_if_needed()
                raise QueueShutDownError
            sleeper = asyncio.get_running_loop().create_future()
            self._sleepers.append(sleeper)
            try:
                await sleeper
            except asyncio.CancelledError:
                if sleeper in self._sleepers:
                    self._sleepers.remove(sleeper)
                else:
                    # This worker was woken for a key and then cancelled, so another must take that key.
                    self._wake_if_needed()
                raise

    @property
    def _drained(self) -> bool:
        return self._shut_down and not self._line

    def _wake_if_needed(self) -> None:
        """Wake one worker if there is a key for it, or if it should stop. That worker then wakes the next."""
        while self._sleepers and (self._line.ready or self._drained):
            sleeper = self._sleepers.popleft()
            if not sleeper.done():
                sleeper.set_result(None)
                return

    def _end_delay(self, key: K) -> None:
        del self._delays[key]
        self.add(key)
