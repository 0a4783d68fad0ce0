"""Which rank a hang is put down to."""

import msgspec
import pytest

from shunter.controller.api.agents import Agent, CommandPhase, Frame, ProcessStack, ProcessState
from shunter.controller.api.description import PodRevision
from shunter.controller.planning.replicas import Replica
from shunter.controller.planning.stacks import MAX_FRAMES, MAX_STACKS, explain_hang
from tests.planning.snapshots import NOW, described, pod

[GROUP] = described().groups
ALL_REDUCE = Frame("/usr/lib/python3/site-packages/torch/distributed/distributed_c10d.py", 2810, "all_reduce")
STEP = Frame("/app/train.py", 40, "step", "dist.all_reduce(loss)")
LOCK = Frame("/app/train.py", 88, "load", "lock.acquire()")
QUEUE = Frame("/usr/lib/python3.11/queue.py", 171, "get")


def stack(*frames, state=ProcessState.ANSWERED, **fields):
    return ProcessStack(state, frames=frames, **fields)


IN_COLLECTIVE, DEADLOCKED = stack(ALL_REDUCE, STEP), stack(LOCK)


def explain(pods, *, show_log=True):
    """Each pod is given as the stacks of its ranks, as one stack, or as None if its agent does not answer."""
    replicas = []
    for index, stacks in enumerate(pods):
        stacks = (stacks,) if isinstance(stacks, ProcessStack) else stacks
        times = {"heard_at": NOW, "connected_at": NOW}
        agent = stacks and Agent(attempt=0, phase=CommandPhase.EXITED, stacks=stacks, log="step 7\n", **times)
        replicas.append(Replica(GROUP, index, PodRevision(), True, pod(index=index), agent=agent))
    return explain_hang(replicas, "Hung", show_log=show_log)


SUSPECTS = {
    "one is outside the collective": (
        [IN_COLLECTIVE, DEADLOCKED, IN_COLLECTIVE],
        "mnist-worker-1",
        "Rank 1 stands at /app/train.py:88 in load: lock.acquire()",
    ),
    "of two, the one outside the collective": ([DEADLOCKED, IN_COLLECTIVE], "mnist-worker-0", "Rank 0 stands at"),
    "one is in a collective that no other has entered": (
        [DEADLOCKED, DEADLOCKED, IN_COLLECTIVE],
        "mnist-worker-2",
        "Rank 2 stands at /app/train.py:40 in step",
    ),
    "the user's line is named, not the library's": (
        [IN_COLLECTIVE, IN_COLLECTIVE, stack(QUEUE, LOCK)],
        "mnist-worker-2",
        "/app/train.py:88",
    ),
    "a stopped rank, wherever it stands": (
        [IN_COLLECTIVE, stack(ALL_REDUCE, STEP, state=ProcessState.STOPPED), DEADLOCKED],
        "mnist-worker-1",
        "Rank 1 was stopped by a signal at /app/train.py:40",
    ),
    "a rank in the kernel": (
        [IN_COLLECTIVE, stack(state=ProcessState.UNRESPONSIVE), IN_COLLECTIVE],
        "mnist-worker-1",
        "Rank 1 gives no stack",
    ),
    "a silent agent": ([IN_COLLECTIVE, DEADLOCKED, None], "mnist-worker-2", "Rank 2 does not answer"),
    "one of several ranks in a pod": (
        [(stack(ALL_REDUCE, rank=0), stack(ALL_REDUCE, rank=1)), (stack(ALL_REDUCE, rank=2), stack(LOCK, rank=3))],
        "mnist-worker-1",
        "Rank 3 stands at",
    ),
    "several alike": ([IN_COLLECTIVE] * 3 + [DEADLOCKED] * 2, "mnist-worker-3", "Rank 3, like 1 more, stands at"),
    "a stack that was lost is no evidence": ([IN_COLLECTIVE, stack(), IN_COLLECTIVE], "", "Hung"),
    "nor does it hide the suspect": ([IN_COLLECTIVE, stack(), DEADLOCKED], "mnist-worker-2", "Rank 2 stands at"),
    "all alike": ([IN_COLLECTIVE] * 3, "", "Every rank stands at /app/train.py:40"),
    "all alike, in code that each pod has from a ConfigMap": (
        [stack(Frame(f"/app/..2026_01_02_03_04_05.{pod}/model.py", 7, "step")) for pod in (11, 12, 13)],
        "",
        "Every rank stands at /app/model.py:7",
    ),
    "all different": ([DEADLOCKED, stack(QUEUE), stack(STEP)], "", "Hung"),
    "nobody answers": ([None, None], "", "Hung"),
}


@pytest.mark.parametrize(("pods", "blamed", "words"), SUSPECTS.values(), ids=SUSPECTS)
def test_the_rank_that_stands_out_is_named_and_no_other(pods, blamed, words):
    hang, _ = explain(pods)
    assert hang.pod == blamed
    assert words in hang.message


def test_ranks_at_one_place_share_an_entry_and_the_suspect_comes_first():
    _, stacks = explain([IN_COLLECTIVE, IN_COLLECTIVE, DEADLOCKED, IN_COLLECTIVE])
    assert [each.ranks for each in stacks] == ["2", "0-1,3"]
    assert stacks[1].frames[0] == "torch/distributed/distributed_c10d.py:2810 in all_reduce"


def test_the_result_is_small_and_plain_whatever_the_ranks_send():
    def frames(rank):
        return [Frame("/app/" + "x" * 1000, rank * 100 + depth, "f\x1b[31m\n", "y" * 1000) for depth in range(32)]

    hang, stacks = explain([stack(*frames(rank)) for rank in range(1000)])
    assert (len(stacks), max(len(each.frames) for each in stacks)) <= (MAX_STACKS, MAX_FRAMES)
    assert len(msgspec.json.encode([hang, stacks])) < 16_000
    assert all(frame.isprintable() for each in stacks for frame in each.frames)


def test_no_code_or_log_is_stored_where_log_text_is_switched_off():
    hang, stacks = explain([IN_COLLECTIVE, DEADLOCKED, IN_COLLECTIVE], show_log=False)
    assert hang.message.endswith("/app/train.py:88 in load")
    assert (hang.log, stacks[0].frames) == ("", ("/app/train.py:88 in load",))
