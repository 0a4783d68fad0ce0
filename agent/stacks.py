"""Takes the stack of each rank, which costs the rank its life.

SIGABRT makes Python's faulthandler print the stack even while the interpreter is stuck, and needs no capability.
"""

from __future__ import annotations

import os
import resource
import stat
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import SIGABRT, SIGCONT, SIGKILL, SIGSTOP
from typing import Callable

from .output import Output
from .procfs import Process, own_tree
from .protocol import MAX_STACKS, JsonObject
from .ranks import Rank, find_ranks
from .tracebacks import main_thread_frames, source_line

FREEZE_SECONDS = 1.0
"""A rank that dies unblocks its peers, so every pod must have had time to freeze its own first."""
_ANSWER_SECONDS = 3.0
_ALL_ANSWERS_SECONDS = 8.0
_DUMP_SECONDS = 10.0
_SETTLED_SECONDS = 0.3
_POLL_SECONDS = 0.01
_READ_BYTES = 256 * 1024
_MAX_COMMAND_LENGTH = 200
_TGKILL = {"x86_64": 234, "aarch64": 131, "ppc64le": 250, "s390x": 241}


class StackDump:
    """It runs in a thread, since a look at a stuck process or at a source file on a stuck mount may never return."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._deadline = time.monotonic() + _DUMP_SECONDS
        self._cancelled = threading.Event()
        self._stacks: list[JsonObject] = []
        self._thread = threading.Thread(target=self._run, args=_freeze(), daemon=True)
        self._thread.start()

    def result(self) -> list[JsonObject] | None:
        if self._thread.is_alive() and time.monotonic() < self._deadline:
            return None
        self.cancel()
        return [dict(stack) for stack in self._stacks]

    def cancel(self) -> None:
        self._cancelled.set()

    def _run(self, agent: Process, stopped: set[int]) -> None:
        ranks = find_ranks(agent)[:MAX_STACKS]
        self._stacks = [_describe(rank, rank.process.pid in stopped) for rank in ranks]
        asked = [(rank.process, stack) for rank, stack in zip(ranks, self._stacks) if _can_answer(rank.process)]
        folders = [Path(process.link("cwd")) for process, _ in asked]
        self._cancelled.wait(FREEZE_SECONDS)
        deadline = time.monotonic() + _ALL_ANSWERS_SECONDS
        # Ranks answer one at a time, because they share a stream and write a word at a time.
        for index, (process, stack) in enumerate(asked):
            if self._cancelled.is_set():
                return
            frames = self._ask(process, min(_ANSWER_SECONDS, (deadline - time.monotonic()) / (len(asked) - index)))
            stack["frames"] = frames or []
            if frames is not None and stack["state"] == "unresponsive":
                stack["state"] = "answered"
        for folder, (_, stack) in zip(folders, asked):
            for frame in stack["frames"]:
                frame["code"] = source_line(folder / frame["file"], frame["line"])

    def _ask(self, process: Process, timeout: float) -> list[JsonObject] | None:
        """Return None if it did not react, and no frames if its answer went where we cannot read."""
        with ExitStack() as cleanup:
            read = self._open_stderr(process, cleanup)
            _forbid_core_dump(process)
            signalled_main_thread = _abort(process)
            text, frames, ended = b"", [], False
            grew_at = started_at = time.monotonic()
            while not (ended or self._cancelled.wait(_POLL_SECONDS)):
                ended = process.has_ended()
                more, now = read(), time.monotonic()
                if more:
                    text, grew_at = (text + more)[-_READ_BYTES:], now
                    frames = main_thread_frames(text, signalled_main_thread=signalled_main_thread)
                # A process that holds a GPU may take seconds to end after it has answered.
                if now > started_at + timeout or (frames and now > grew_at + _SETTLED_SECONDS):
                    break
        if not ended:
            # A late answer would pass for that of the next rank.
            process.send(SIGKILL)
        return frames if frames or ended else None

    def _open_stderr(self, process: Process, cleanup: ExitStack) -> Callable[[], bytes]:
        """Return a function that reads what the process writes from now on."""
        path = process.folder / "fd/2"
        with suppress(OSError):
            target = path.stat()
            ours = any(os.path.samestat(target, os.fstat(stream.pipe)) for stream in self._output.streams)
            # Whoever else reads such a pipe, such as tee or mpirun, is frozen.
            if not ours and (stat.S_ISREG(target.st_mode) or stat.S_ISFIFO(target.st_mode)):
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                cleanup.callback(os.close, descriptor)
                if stat.S_ISREG(target.st_mode):
                    os.lseek(descriptor, 0, os.SEEK_END)
                return lambda: self._read_elsewhere(descriptor)
        self._read_own_output()
        return self._read_own_output

    def _read_own_output(self) -> bytes:
        self._output.drain(0.1)
        return self._output.tail.take()

    def _read_elsewhere(self, descriptor: int) -> bytes:
        try:
            text = os.read(descriptor, _READ_BYTES)
        except OSError:
            return b""
        self._output.echo(text)
        return text


def _freeze() -> tuple[Process, set[int]]:
    """Stop every process. Return the tree, and those in it that were stopped already."""
    frozen: set[int] = set()
    stopped: set[int] = set()
    # Later rounds catch what was forked meanwhile.
    for _ in range(5):
        agent = own_tree()
        fresh = [process for process in agent.descendants() if process.pid not in frozen]
        if not fresh:
            break
        stopped.update(process.pid for process in fresh if process.is_stopped())
        for process in fresh:
            process.send(SIGSTOP)
            frozen.add(process.pid)
    return agent, stopped


def _can_answer(process: Process) -> bool:
    return process.is_python() and process.catches(SIGABRT)


def _describe(rank: Rank, stopped: bool) -> JsonObject:
    state = "stopped" if stopped else "unresponsive" if _can_answer(rank.process) else "not-python"
    stack: JsonObject = {"state": state, "command": " ".join(rank.process.arguments())[:_MAX_COMMAND_LENGTH]}
    if rank.number is not None:
        stack["rank"] = rank.number
    return {**stack, "frames": []}


def _forbid_core_dump(process: Process) -> None:
    # A limit of 0 does not stop a dump that the node pipes to a program. A limit of 1 stops both kinds.
    for limit in (1, 0):
        with suppress(OSError, ValueError):
            resource.prlimit(process.pid, resource.RLIMIT_CORE, (limit, limit))
            break
    with suppress(OSError):
        (process.folder / "coredump_filter").write_text("0")


def _abort(process: Process) -> bool:
    """Return whether the signal went to the main thread, which then cannot move on while its stack is printed."""
    directed = False
    with suppress(ImportError, OSError, KeyError):
        import ctypes

        directed = ctypes.CDLL(None).syscall(_TGKILL[os.uname().machine], process.pid, process.pid, int(SIGABRT)) == 0
    if not directed:
        process.send(SIGABRT)
    process.send(SIGCONT)
    return directed
