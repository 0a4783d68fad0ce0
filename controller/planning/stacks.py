"""Which rank a hung job is waiting for, going by the stacks of all of them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shunter.controller.api.agents import Frame, ProcessStack, ProcessState
from shunter.controller.api.ledger import Cause, Failure, Stack, format_indexes
from shunter.controller.api.values import shorten
from shunter.controller.planning.log_tail import one_line, read_agent_log
from shunter.controller.planning.pod_status import AGENT_LOST
from shunter.controller.planning.replicas import Replica

MAX_STACKS, MAX_FRAMES = 4, 12
_MAX_LINE = 240
_NO_ANSWER, _EXITED = "does not answer", "has exited"
_STOPPED, _UNRESPONSIVE = "was stopped by a signal", "gives no stack, and may be stuck in the kernel"
_TROUBLES = {ProcessState.STOPPED: _STOPPED, ProcessState.UNRESPONSIVE: _UNRESPONSIVE}
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3|^<frozen")
# The files of a ConfigMap's volume are links into a folder that is named after the time of their writing.
_KUBELETS_FOLDER = re.compile(r"/\.\.\d{4}(_\d\d){5}\.\d+(?=/)")
_COMMUNICATION = re.compile(
    r"/(torch/(distributed|autograd|nn/parallel|cuda)|deepspeed/comm|horovod|mpi4py|paddle/distributed)/"
    r"|/(jax/_src/distributed|xgboost/collective)\.py"
)


class _Rank(NamedTuple):
    replica: Replica
    number: int | None
    note: str = ""
    frames: tuple[Frame, ...] = ()


class _Alike(NamedTuple):
    """Ranks that stand at the same place."""

    ranks: Sequence[_Rank]

    @property
    def first(self) -> _Rank:
        return self.ranks[0]

    @property
    def waits_for_peers(self) -> bool:
        return bool(self.first.frames and _COMMUNICATION.search(self.first.frames[0].file))

    @property
    def names(self) -> str:
        numbers = format_indexes({each.number for each in self.ranks if each.number is not None})
        pods = dict.fromkeys(each.replica.pod_name for each in self.ranks if each.number is None)
        return shorten(", ".join(filter(None, (numbers, *pods))), _MAX_LINE)


def explain_hang(replicas: Sequence[Replica], message: str, *, show_log: bool) -> tuple[Failure, tuple[Stack, ...]]:
    """Return the hang with its suspect, if one stands out, and a bounded summary of the stacks."""
    places: dict[object, list[_Rank]] = defaultdict(list)
    for rank in (rank for replica in replicas for rank in _ranks_of(replica)):
        places[rank.note, tuple(map(_place, rank.frames))].append(rank)
    groups = sorted(map(_Alike, places.values()), key=lambda group: -len(group.ranks))
    hang, suspect = Failure(cause=Cause.HANG, message=message), _suspect(groups)
    if suspect:
        groups = [suspect, *(group for group in groups if group is not suspect)]
        replica, who = suspect.first.replica, _subject(suspect)
        hang = replace(
            hang,
            pod=replica.pod_name,
            group=replica.group.name,
            index=replica.index,
            rank=replica.group.rank_of(replica.index),
            node=replica.pod.node if replica.pod else "",
            reason=AGENT_LOST if suspect.first.note == _NO_ANSWER else "",
            message=f"{message}. {who} {_whereabouts(suspect.first, show_code=show_log)}",
            log=read_agent_log(replica.agent.log).text if replica.agent and show_log else "",
        )
    elif len(groups) == 1 and groups[0].first.frames:
        hang = replace(hang, message=f"{message}. Every rank {_whereabouts(groups[0].first, show_code=show_log)}")
    return hang, tuple(_summary(group, show_code=show_log) for group in groups[:MAX_STACKS])


def _place(frame: Frame) -> tuple[str, str, int]:
    """The same file may be in another folder in each pod, as when it comes from a ConfigMap or is unpacked there."""
    return frame.file.rpartition("/")[2], frame.function, frame.line


def _ranks_of(replica: Replica) -> Iterator[_Rank]:
    agent, pods_rank = replica.agent, replica.group.rank_of(replica.index)
    if agent and agent.stacks:
        for each in agent.stacks:
            yield _Rank(replica, pods_rank if each.rank is None else each.rank, _note(each), each.frames)
    else:
        yield _Rank(replica, pods_rank, _EXITED if agent and agent.exit else _NO_ANSWER)


def _note(stack: ProcessStack) -> str:
    if stack.state is ProcessState.NOT_PYTHON:
        return f"runs no Python, but {shorten(one_line(stack.command), 80) or 'another program'}"
    return _TROUBLES.get(stack.state, "")


def _suspect(groups: Sequence[_Alike]) -> _Alike | None:
    """A rank that is plainly in trouble comes first, then one that is outside the collective, then the odd one out."""
    if len(groups) == 1:
        return groups[0] if len(groups[0].ranks) == 1 else None
    for trouble in (_NO_ANSWER, _STOPPED, _UNRESPONSIVE):
        if troubled := [group for group in groups if group.first.note == trouble]:
            return troubled[-1]
    # A stack is lost if the rank discards its stderr, which says nothing about where it stands.
    groups = [group for group in groups if group.first.note or group.first.frames]
    if len(groups) == 1:
        return None
    total = sum(len(group.ranks) for group in groups)
    outside = [group for group in groups if not group.waits_for_peers]
    # If most ranks are outside, it is the few in a collective that have gone astray.
    candidates = outside if 0 < 2 * sum(len(group.ranks) for group in outside) <= total else groups
    *others, smallest = candidates
    return smallest if not others or len(others[-1].ranks) > len(smallest.ranks) else None


def _subject(group: _Alike) -> str:
    first, more = group.first, len(group.ranks) - 1
    name = "It" if first.number is None else f"Rank {first.number}"
    return f"{name}, like {more} more," if more else name


def _own_frame(frames: Sequence[Frame]) -> Frame:
    return next((frame for frame in frames if not _LIBRARY.search(frame.file)), frames[0])


def _whereabouts(rank: _Rank, *, show_code: bool) -> str:
    if not rank.frames:
        return rank.note or "gives no stack"
    return f"{rank.note or 'stands'} at {_line(_own_frame(rank.frames), show_code=show_code)}"


def _line(frame: Frame, *, show_code: bool) -> str:
    file = _KUBELETS_FOLDER.sub("", re.sub(r".*/(site|dist)-packages/", "", frame.file))
    code = f": {frame.code}" if frame.code and show_code else ""
    return shorten(one_line(f"{file}:{frame.line} in {frame.function}{code}"), _MAX_LINE)


def _summary(group: _Alike, *, show_code: bool) -> Stack:
    frames = group.first.frames
    # However deep a library has gone, the user's own line is the one to read.
    shown = dict.fromkeys((*frames[: MAX_FRAMES - 1], _own_frame(frames))) if frames else {}
    return Stack(
        ranks=group.names, note=group.first.note, frames=tuple(_line(each, show_code=show_code) for each in shown)
    )
