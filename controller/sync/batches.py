"""Sending many requests at once, and few when they are all going to fail."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import anyio

from shunter.controller.api.values import counted

T = TypeVar("T")

# Well below the client's limit, so that one huge job leaves room for the others.
MAX_IN_FLIGHT_PER_JOB = 16
_SECOND_BATCH = 8
_NAMES_LISTED = 8


async def slow_start(items: Sequence[T], send: Callable[[T], Awaitable[None]]) -> None:
    """Send one, then a few, then the rest, so that a full quota costs one request. See `concurrently` for errors.

    Doubling would waste fewer requests on a quota that is nearly full, but cost every small job another round trip.
    """
    await concurrently(items[:1], send)
    await concurrently(items[1 : 1 + _SECOND_BATCH], send)
    await concurrently(items[1 + _SECOND_BATCH :], send)


async def concurrently(items: Sequence[T], send: Callable[[T], Awaitable[None]]) -> None:
    """After a failure, start nothing more, let the requests in flight finish, and raise the first error."""
    if len(items) <= 1:
        for item in items:
            await send(item)
        return
    errors: list[Exception] = []

    async def drain(shared: Iterator[T]) -> None:
        try:
            for item in shared:
                await send(item)
                if errors:
                    return
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as tasks:
        shared = iter(items)
        for _ in range(min(len(items), MAX_IN_FLIGHT_PER_JOB)):
            tasks.start_soon(drain, shared)
    if errors:
        raise errors[0]


def enumerate_objects(objects: Sequence[tuple[str, str]]) -> str:
    """Put kinds and names in words: "2 pods and 1 Service: a, b"."""
    counts = Counter("pod" if kind == "Pod" else kind for kind, _ in objects)
    names = list(dict.fromkeys(name for _, name in objects))
    listed = ", ".join(names[:_NAMES_LISTED]) + (", ..." if len(names) > _NAMES_LISTED else "")
    return f"{' and '.join(counted(number, kind) for kind, number in counts.items())}: {listed}"
