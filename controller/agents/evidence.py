"""Bounds the memory that the logs and stacks of agents take. Equal ones are kept once."""

import sys
from dataclasses import dataclass, field, replace

from shunter.controller.api.agents import Agent, Frame, ProcessStack

MAX_BYTES = 128 * 2**20
MAX_BYTES_PER_JOB = 16 * 2**20
_ASSURED_BYTES_PER_JOB = 128 * 1024
"""A job gets this much even when others have used up the total."""
SHORT_LOG_LENGTH = 4096
_BYTES_PER_FRAME = 200


@dataclass(slots=True)
class EvidenceTotal:
    size: int = 0


@dataclass(slots=True)
class Evidence:
    """One job's share. Past it, a log is cut short and a stack loses its frames, so the first to come are whole."""

    total: EvidenceTotal
    _size: int = 0
    _logs: dict[str, str] = field(default_factory=dict)
    _frames: dict[tuple[Frame, ...], tuple[Frame, ...]] = field(default_factory=dict)
    _holders: set[str] = field(default_factory=set)

    def keep(self, pod_uid: str, state: Agent) -> Agent:
        """Return the state as it is to be kept in place of this pod's last."""
        self.release(pod_uid)
        if not (state.log or state.stacks):
            return state
        self._holders.add(pod_uid)
        stacks = state.stacks and tuple(map(self._keep_stack, state.stacks))
        return replace(state, stacks=stacks, log=self._keep_log(state.log))

    def release(self, pod_uid: str) -> None:
        """The share is given back whole once no pod uses it, which is at the latest in the next attempt."""
        self._holders.discard(pod_uid)
        if not self._holders:
            self.total.size -= self._size
            self._size = 0
            self._logs.clear()
            self._frames.clear()

    def _keep_log(self, log: str) -> str:
        # Half of the share is saved for stacks, since the one that differs may be the last to come.
        if log not in self._logs and self._reserve(sys.getsizeof(log), MAX_BYTES_PER_JOB // 2):
            self._logs[log] = log
        return self._logs.get(log, log[-SHORT_LOG_LENGTH:])

    def _keep_stack(self, stack: ProcessStack) -> ProcessStack:
        frames = self._frames.get(stack.frames)
        if frames is None and self._reserve(sum(map(_size_of, stack.frames)), MAX_BYTES_PER_JOB):
            frames = self._frames[stack.frames] = stack.frames
        return ProcessStack(stack.state, stack.rank, stack.command, frames or ())

    def _reserve(self, size: int, limit: int) -> bool:
        wanted = self._size + size
        if wanted > limit or (wanted > _ASSURED_BYTES_PER_JOB and self.total.size + size > MAX_BYTES):
            return False
        self._size = wanted
        self.total.size += size
        return True


def _size_of(frame: Frame) -> int:
    return _BYTES_PER_FRAME + len((frame.file + frame.function + frame.code).encode())
