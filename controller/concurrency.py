"""Sending many requests at once, and few when they are all going to fail."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

T = TypeVar("T")
R = TypeVar("R")

FIRST_IN_FLIGHT = 16
# This is below the API client's own limit, so that one huge job leaves room for the others in its namespace.
MAX_IN_FLIGHT_PER_JOB = 96
_TARGET_PER_SECOND = 1000


async def concurrently(items: Sequence[T], send: Callable[[T], Awaitable[R]]) -> list[R]:
    """Return the results in the order of the items.

    The first answer shows how long a request takes, and so how many must be in flight to reach the target rate. More
    than that would only stand in line at the server, in front of other jobs' requests.

    After a failure, start nothing more and raise the first error. The requests in flight are allowed to finish first,
    because nobody can tell whether a cancelled write has landed.
    """
    if len(items) <= 1:
        return [await send(item) for item in items]
    results: dict[int, R] = {}
    errors: list[Exception] = []
    unsent, began = enumerate(items), anyio.current_time()

    def start_senders(in_flight: int, already: int = 0) -> None:
        for _ in range(already, min(in_flight, len(items), MAX_IN_FLIGHT_PER_JOB)):
            tasks.start_soon(drain)

    async def drain() -> None:
        try:
            while not errors and (entry := next(unsent, None)):
                position, item = entry
                results[position] = await send(item)
                if len(results) == 1:
                    start_senders(round((anyio.current_time() - began) * _TARGET_PER_SECOND), FIRST_IN_FLIGHT)
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as tasks:
        start_senders(FIRST_IN_FLIGHT)
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(items))]
