"""An event loop whose clock jumps to the next timer whenever nothing is ready to run.

    from tests.support.virtual_time import pytest_asyncio_loop_factories  # in a conftest.py: the whole folder
    @on_virtual_time                                                      # one async test, with plain fixtures
    run_virtual(main())                                                   # anywhere else

`await asyncio.sleep(x)` therefore also means "let everything that can happen within x seconds happen".
"""

import asyncio
import functools
import math
import selectors
from datetime import UTC, datetime, timedelta

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class _JumpingSelector(selectors.DefaultSelector):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop

    def select(self, timeout=None):
        if timeout is None or self._loop.busy_threads:
            return super().select(timeout)
        # The loop's own wake-up pipe is always registered. Polling it alone would only cost a system call.
        ready = super().select(0) if len(self.get_map()) > 1 else []
        if not ready and timeout > 0:
            self._loop.jump_to_next_timer()
        return ready


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = 0.0
        self.busy_threads = 0
        super().__init__(_JumpingSelector(self))

    def time(self):
        return self._now

    def jump_to_next_timer(self):
        self._now = max(self._now, self._scheduled[0].when())
        # A timer is due when it is less than one resolution ahead, which must not round away in a distant future.
        self._clock_resolution = max(1e-9, 2 * math.ulp(self._now))

    def stall(self, seconds):
        """Let time pass with nothing running, as when the process is frozen."""
        self._now += seconds

    def run_in_executor(self, executor, func, *args):
        future = super().run_in_executor(executor, func, *args)
        self.busy_threads += 1
        future.add_done_callback(self._thread_finished)
        return future

    def _thread_finished(self, _future):
        self.busy_threads -= 1


def now():
    """The wall clock that goes with the running virtual loop."""
    return EPOCH + timedelta(seconds=asyncio.get_running_loop().time())


def run_virtual(coroutine):
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(coroutine)


def on_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        return run_virtual(test(*args, **kwargs))

    return run


def pytest_asyncio_loop_factories(config, item):
    return {"virtual": VirtualTimeLoop}
