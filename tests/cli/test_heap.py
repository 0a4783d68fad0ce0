import anyio
import psutil

from shunter.cli import heap
from tests.support.waiting import eventually

MIB = 1 << 20


async def test_memory_that_is_freed_between_live_objects_goes_back_to_the_system(monkeypatch):
    monkeypatch.setattr(heap, "TRIM_SECONDS", 0.01)
    process = psutil.Process()
    # Larger blocks would get mappings of their own, which glibc returns without being asked.
    blocks = [b"x" * (MIB // 16) for _ in range(128 * 16)]
    del blocks[::2]
    before = process.memory_info().rss

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(heap.trim_periodically)
        await eventually(lambda: process.memory_info().rss < before - 48 * MIB, "most of the freed 64 MiB", timeout=20)
        tasks.cancel_scope.cancel()
