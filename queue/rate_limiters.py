"""How long a key waits before it is tried again."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, Protocol, TypeVar

from shunter.queue.clock import Clock, LoopClock

K = TypeVar("K", bound=Hashable)
K_contra = TypeVar("K_contra", bound=Hashable, contravariant=True)

# Without a limit, a key that kept failing would overflow the float that holds its delay.
_MAX_DOUBLINGS = 100


class RateLimiter(Protocol[K_contra]):
    def next_delay(self, key: K_contra) -> float:
        """Count one more failure of the key, and return the seconds it must wait."""

    def forget(self, key: K_contra) -> None:
        """Drop what is known of the key."""


class ExponentialBackoff(Generic[K]):
    """Doubles a key's delay with each of its failures."""

    def __init__(self, base_seconds: float, max_seconds: float) -> None:
        self._base_seconds = base_seconds
        self._max_seconds = max_seconds
        self._failures: dict[K, int] = {}

    def next_delay(self, key: K) -> float:
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        return min(self._base_seconds * 2.0 ** min(failures, _MAX_DOUBLINGS), self._max_seconds)

    def forget(self, key: K) -> None:
        self._failures.pop(key, None)


class SharedBucket:
    """Spaces out the retries of all keys together, so that an outage does not end in a stampede."""

    def __init__(self, per_second: float, burst: int, *, clock: Clock | None = None) -> None:
        self._interval = 1 / per_second
        self._burst = burst
        self._clock = clock or LoopClock()
        self._full_at = float("-inf")

    def next_delay(self, key: Hashable) -> float:
        now = self._clock.now()
        self._full_at = max(self._full_at, now) + self._interval
        return max(0.0, self._full_at - now - self._burst * self._interval)

    def forget(self, key: Hashable) -> None:
        """The bucket keeps nothing per key."""

    @property
    def full(self) -> bool:
        return self._full_at <= self._clock.now()


class BucketPerFlow(Generic[K]):
    """Gives each flow of keys, such as a namespace, a SharedBucket, so that one flow's failures delay no other's."""

    def __init__(
        self, flow_of: Callable[[K], Hashable], per_second: float, burst: int, *, clock: Clock | None = None
    ) -> None:
        self._flow_of = flow_of
        self._new_bucket = partial(SharedBucket, per_second, burst, clock=clock)
        self._buckets: dict[Hashable, SharedBucket] = {}

    def next_delay(self, key: K) -> float:
        flow = self._flow_of(key)
        if flow not in self._buckets:
            # A full bucket is the same as a new one, so flows that have come and gone leave nothing behind.
            self._buckets = {each: bucket for each, bucket in self._buckets.items() if not bucket.full}
            self._buckets[flow] = self._new_bucket()
        return self._buckets[flow].next_delay(key)

    def forget(self, key: K) -> None:
        """The buckets keep nothing per key."""


class LongestOf(Generic[K]):
    def __init__(self, *limiters: RateLimiter[K]) -> None:
        self._limiters = limiters

    def next_delay(self, key: K) -> float:
        return max(limiter.next_delay(key) for limiter in self._limiters)

    def forget(self, key: K) -> None:
        for limiter in self._limiters:
            limiter.forget(key)


def default_limiter(
    *, base_seconds: float = 0.005, max_seconds: float = 1000, clock: Clock | None = None
) -> RateLimiter[Hashable]:
    """Return a backoff per key, on top of ten retries a second for all keys after a burst of 100."""
    return LongestOf(ExponentialBackoff[Hashable](base_seconds, max_seconds), SharedBucket(10, 100, clock=clock))
