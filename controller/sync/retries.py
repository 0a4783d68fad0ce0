"""The pace of retries. Each namespace has its own, so that one team's failing jobs never delay another's retry."""

from collections.abc import Hashable
from itertools import islice
from typing import Generic, Protocol, TypeVar

import anyio

from shunter.queue.rate_limiters import BucketPerFlow

FIRST_RETRY_SECONDS = 0.005
# While a job waits for quota, the pods that it already has hold idle GPUs. So its retries are never far apart.
MAX_RETRY_SECONDS = 15
RETRIES_PER_SECOND, _BURST = 10, 100
_WOKEN_PER_SUCCESS = 2


class Namespaced(Hashable, Protocol):
    @property
    def namespace(self) -> str: ...


K = TypeVar("K", bound=Namespaced)


def namespace_buckets() -> BucketPerFlow[Namespaced]:
    return BucketPerFlow(lambda key: key.namespace, RETRIES_PER_SECOND, _BURST)


class RefusedJobs(Generic[K]):
    """The jobs whose creates are refused take turns to try again, so that a thousand of them cost no more than a few.

    They are paced apart from the work queue, or they would slow down every other retry in their namespace.
    """

    def __init__(self) -> None:
        self._turns: dict[str, dict[K, float]] = {}
        """By namespace, when each job may try again, earliest first."""

    def seconds_until_turn(self, key: K) -> float:
        turns, now = self._turns.setdefault(key.namespace, {}), anyio.current_time()
        # A job that was synced early for another reason keeps the turn that it has.
        if turns.get(key, now) <= now:
            turns.pop(key, None)
            after_last = next(reversed(turns.values()), now) + 1 / RETRIES_PER_SECOND
            # Jobs that have left the line leave gaps, which a newcomer need not wait for.
            turns[key] = min(after_last, now + len(turns) / RETRIES_PER_SECOND)
        return max(turns[key] - now, 0.0)

    def remove(self, key: K) -> None:
        turns = self._turns.get(key.namespace, {})
        turns.pop(key, None)
        if not turns:
            self._turns.pop(key.namespace, None)

    def take_next(self, namespace: str) -> list[K]:
        """Call this when a refused job has got through, and try the jobs that it returns at once.

        What refused them may be gone too. Since each success calls on more than one job, all of them soon follow.
        """
        keys = list(islice(self._turns.get(namespace, ()), _WOKEN_PER_SUCCESS))
        for key in keys:
            self.remove(key)
        return keys
