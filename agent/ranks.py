"""Tells the processes that train from the shells and launchers above them, and the data loaders below them."""

from __future__ import annotations

from pathlib import PurePath
from typing import NamedTuple

from .procfs import Process

_GLOBAL_RANKS = (b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK", b"HOROVOD_RANK", b"PADDLE_TRAINER_ID", b"RANK")
_RANK_VARIABLES = (*_GLOBAL_RANKS, b"LOCAL_RANK")
# Only a member of a process group has these threads. They show the ranks of a launcher that sets no variable.
_COLLECTIVE_THREADS = (b"pt_gloo", b"gloo_", b"pt_nccl")
_MAX_DEPTH = 64


class Rank(NamedTuple):
    process: Process
    number: int | None
    """None unless a launcher gave it one."""
    certain: bool
    """A launcher started it as a rank, or it has joined a process group."""


def find_ranks(agent: Process) -> list[Rank]:
    ranks = _best(_ranks_below(agent, _rank_variables(agent), None, False, 0))
    return sorted(ranks, key=lambda rank: (rank.number or 0, rank.process.pid))


def checkpoint_receivers(agent: Process, number: int) -> list[Process]:
    """Return the ranks that catch the signal. It would kill any other process, or make a launcher stop its ranks."""
    ranks = find_ranks(agent)
    receivers = [rank.process for rank in ranks if rank.process.catches(number)]
    if receivers or any(rank.certain or rank.process.is_python() for rank in ranks):
        return receivers
    # With no Python in sight, the program that trains may be any of them, such as a script with a trap.
    return [process for process in agent.descendants() if process.catches(number)][:1]


def _ranks_below(
    parent: Process, variables: dict[bytes, bytes], number: int | None, launched: bool, depth: int
) -> list[Rank]:
    children = [child for child in parent.children if depth < _MAX_DEPTH and not child.has_ended()]
    return [rank for child in children for rank in _ranks_from(child, variables, number, launched, depth + 1)]


def _ranks_from(
    process: Process, inherited: dict[bytes, bytes], number: int | None, launched: bool, depth: int
) -> list[Rank]:
    variables = _rank_variables(process)
    if variables and variables != inherited:
        number, launched = _global_rank(variables, inherited), True
    joined = _has_joined_a_group(process)
    itself = Rank(process, number, launched or joined)
    if not (joined or process.is_python()):
        # A shell hands on whatever a launcher gave it.
        return _best(_ranks_below(process, variables, number, launched, depth)) or [itself]

    below = [rank for rank in _ranks_below(process, variables, None, False, depth) if rank.certain]
    if copies := [rank for rank in below if _is_started_again(process, rank.process)]:
        # Lightning's first rank starts the others. Their RANK is the pod's, and not their own.
        return [rank._replace(number=None, certain=True) for rank in (itself, *copies)]
    if joined:
        return [itself, *(rank for rank in below if _has_joined_a_group(rank.process))]
    return below or [itself]


def _best(ranks: list[Rank]) -> list[Rank]:
    return [rank for rank in ranks if rank.certain] or [rank for rank in ranks if rank.process.is_python()] or ranks


def _rank_variables(process: Process) -> dict[bytes, bytes]:
    return {name: value for name, value in process.environment().items() if name in _RANK_VARIABLES}


def _global_rank(variables: dict[bytes, bytes], inherited: dict[bytes, bytes]) -> int | None:
    # The pod has a RANK of its own, which a launcher may leave as it is or happen to repeat.
    names = sorted(_GLOBAL_RANKS, key=lambda name: variables.get(name) == inherited.get(name))
    values = (variables.get(name, b"") for name in names)
    return next((int(value) for value in values if value.isdigit() and len(value) < 10), None)


def _has_joined_a_group(process: Process) -> bool:
    return any(name.startswith(_COLLECTIVE_THREADS) for name in process.thread_names())


def _is_started_again(parent: Process, child: Process) -> bool:
    """Whether the child runs its parent's script under another local rank."""
    local_ranks = [process.environment().get(b"LOCAL_RANK", b"0") for process in (parent, child)]
    return local_ranks[0] != local_ranks[1] and _script(parent) == _script(child)


def _script(process: Process) -> str:
    return next((PurePath(word).name for word in process.arguments()[1:] if not word.startswith("-")), "")
