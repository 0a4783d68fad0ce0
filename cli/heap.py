"""Giving freed memory back to the system, since a container's limit counts it for as long as the process keeps it."""

import ctypes

import anyio

TRIM_SECONDS = 5


async def trim_periodically() -> None:
    """By itself glibc returns only the end of its heap, so one small object can keep hundreds of freed megabytes.

    Each TLS connection has a buffer of 256 KiB, and a crowd of them that comes and goes would leave those behind.
    """
    # Only glibc has this function. Our image uses glibc, but a developer's machine may not.
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while malloc_trim:
        await anyio.sleep(TRIM_SECONDS)
        malloc_trim(ctypes.c_size_t(0))
