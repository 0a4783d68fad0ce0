"""Sending many requests at once, and few when they are all going to fail."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import anyio

T = TypeVar("T")
R = TypeVar("R")

# This is well below the API client's own limit, so that one huge job leaves room for the others.
MAX_IN_FLIGHT_PER_JOB = 16


async def concurrently(items: Sequence[T], send: Callable[[T], Awaitable[R]]) -> list[R]:
    """Return the results in the order of the items.

    After a failure, start nothing more and raise the first error. The requests in flight are allowed to finish first,
    because nobody can tell whether a cancelled write has landed.
    """
    if len(items) <= 1:
        return [await send(item) for item in items]
    results: dict[int, R] = {}
    errors: list[Exception] = []

    async def drain(shared: Iterator[tuple[int, T]]) -> None:
        try:
            for position, item in shared:
                results[position] = await send(item)
                if errors:
                    return
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as tasks:
        shared = enumerate(items)
        for _ in range(min(len(items), MAX_IN_FLIGHT_PER_JOB)):
            tasks.start_soon(drain, shared)
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(items))]
