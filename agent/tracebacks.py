"""Reads what Python's faulthandler prints."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from .protocol import MAX_FRAMES, JsonObject

_MAX_TEXT_LENGTH = 200
_MAX_SOURCE_BYTES = 4 * 1024 * 1024
_START = b"Fatal Python error: Aborted"
_THREAD = re.compile(r"^(Current thread 0x|Thread 0x|Stack ).*\(most recent call first\):", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*?)\r?\n', re.MULTILINE)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
_LIBRARY = re.compile(r"/lib(64)?/python\d|/(site|dist)-packages/|^<frozen ")


def main_thread_frames(output: bytes, *, signalled_main_thread: bool) -> list[JsonObject]:
    """Return the frames of the last dump in the output, innermost first."""
    parts = _THREAD.split(output.rpartition(_START)[2].decode(errors="replace"))
    threads = list(zip(parts[1::2], parts[2::2]))
    if signalled_main_thread:
        threads = [thread for thread in threads if not thread[0].startswith("Thread")]
    # Threads are listed from the newest to the oldest.
    found = _FRAME.findall(threads[-1][1]) if threads else []
    frames: list[JsonObject] = [
        {"file": _unescape(file), "line": int(line), "function": _unescape(function)[:_MAX_TEXT_LENGTH], "code": ""}
        for file, line, function in found
    ]
    # The user's own line says most, and may lie below more frames of libraries than can be sent.
    own = next((index for index, frame in enumerate(frames) if not _LIBRARY.search(frame["file"])), 0)
    return frames[:MAX_FRAMES] if own < MAX_FRAMES else [*frames[: MAX_FRAMES - 1], frames[own]]


def source_line(path: Path, number: int) -> str:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_SOURCE_BYTES:
            with path.open("rb") as lines:
                line = next((line for index, line in enumerate(lines, 1) if index == number), b"")
            return line.decode(errors="replace").strip()[:_MAX_TEXT_LENGTH]
    return ""


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), text)
