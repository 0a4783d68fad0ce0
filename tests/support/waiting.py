"""Wait on conditions in real time."""

import asyncio
import inspect
import time

TIMEOUT_SECONDS = 90
POLL_SECONDS = 0.05


def wait_for(condition, what, timeout=TIMEOUT_SECONDS):
    """Return the condition's first true value. A failed `assert` inside it means "not yet", and is shown on timeout."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if seen := condition():
                return seen
        except AssertionError as error:
            seen = error
        _give_up_after(deadline, what, timeout, seen)
        time.sleep(POLL_SECONDS)


async def eventually(condition, what, timeout=TIMEOUT_SECONDS):
    """`wait_for` for async tests. The condition may be async."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            seen = condition()
            if seen := await seen if inspect.isawaitable(seen) else seen:
                return seen
        except AssertionError as error:
            seen = error
        _give_up_after(deadline, what, timeout, seen)
        await asyncio.sleep(POLL_SECONDS)


def _give_up_after(deadline, what, timeout, seen):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        raise TimeoutError(f"waited {timeout} s for {what}; last saw: {seen}")
