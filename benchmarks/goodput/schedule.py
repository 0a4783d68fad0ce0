"""The faults that every subject suffers, and the steps at which they strike."""

import random
from enum import StrEnum
from typing import NamedTuple

from tests.support.node.resilient import RANKS

CHECKPOINT_EVERY = 100


class Kind(StrEnum):
    CRASH = "Crash"
    HANG = "Hang"
    DRAIN = "Drain"
    LOST_NODE = "Lost node"


KINDS = (Kind.CRASH, Kind.CRASH, Kind.HANG, Kind.HANG, Kind.DRAIN, Kind.DRAIN, Kind.LOST_NODE)


class Fault(NamedTuple):
    kind: Kind
    step: int
    rank: int
    """The rank that crashes or hangs. The other faults strike a node."""


def schedule(seed):
    """Each fault has a checkpoint interval to itself, and the first interval has none."""
    dice = random.Random(seed)
    return [
        Fault(kind, interval * CHECKPOINT_EVERY + dice.randrange(10, CHECKPOINT_EVERY - 10), dice.choice(RANKS))
        for interval, kind in enumerate(dice.sample(KINDS, len(KINDS)), start=1)
    ]


def last_step(faults):
    return (faults[-1].step // CHECKPOINT_EVERY + 1) * CHECKPOINT_EVERY
