"""Where a job's time and GPUs went: the format of `status.shunter.usage` and `status.shunter.steps`.

The totals are stored up to the last transition only, so that a running job costs no writes. `planning.usage` brings
them up to any later moment.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Self

from msgspec import Meta
from msgspec.structs import replace

from shunter.controller.api.stored import Moment, Stored


class Bucket(StrEnum):
    """Every second of a job's life falls in one of these. One attempt passes through them in this order."""

    QUEUED = "queued"
    """Suspended, or not admitted by a queue, a quota or the scheduler."""
    STARTING = "starting"
    RESTARTING = "restarting"
    """From the verdict on a fault until the next step."""
    REDONE = "redone"
    """Steps that had been done before."""
    TRAINING = "training"
    STALLED = "stalled"
    """From the last progress until the verdict on a fault."""
    LINGERING = "lingering"
    """Pods hold GPUs after the job's end."""


# No job comes near these limits. Beyond them, the sums and dates that every reader computes could overflow.
_Seconds = Annotated[float, Meta(gt=0, le=1e10)]
_GpuSeconds = Annotated[float, Meta(gt=0, le=1e30)]
_YEARS = range(1970, 3000)


class Totals(Stored, frozen=True, kw_only=True):
    seconds: dict[Bucket, _Seconds] = {}
    gpu_seconds: dict[Bucket, _GpuSeconds] = {}
    """They count the GPUs of the pods that have a node and have not ended."""

    def plus(self, bucket: Bucket, seconds: float, gpus: int) -> Self:
        return replace(
            self,
            seconds=_plus(self.seconds, bucket, seconds),
            gpu_seconds=_plus(self.gpu_seconds, bucket, seconds * gpus),
        )


def _plus(amounts: Mapping[Bucket, float], bucket: Bucket, amount: float) -> dict[Bucket, float]:
    total = round(amounts.get(bucket, 0) + amount, 3)
    return {**amounts, bucket: total} if total else dict(amounts)


SUSPENDED, RESTARTED, SUCCEEDED, FAILED = "Suspended", "Restarted", "Succeeded", "Failed"


class AttemptEnd(Stored, frozen=True, kw_only=True):
    at: Moment
    """If an incident ended the attempt, this equals its `ended_at`."""
    reason: str
    """The `Cause` of a fault, or else SUSPENDED, RESTARTED (at the user's request), SUCCEEDED or FAILED."""
    message: str = ""
    node: str = ""
    """Where the fault began."""

    @property
    def is_fault(self) -> bool:
        return self.reason not in (SUSPENDED, RESTARTED, SUCCEEDED, FAILED)


class Attempt(Totals, frozen=True, kw_only=True):
    """One entry of the timeline. It begins where the one before it ends, so it includes the recovery from that end."""

    number: int = 0
    """Whole-job restarts before it. A suspension, or the restart of one pod, begins an entry with the same number."""
    started_at: Moment
    nodes: tuple[str, ...] = ()
    """The first few of `node_count`, by name."""
    node_count: int = 0
    steps_redone: int | None = None
    """None until it has reported a step."""
    end: AttemptEnd | None = None


class Usage(Totals, frozen=True, kw_only=True):
    counted_from: Moment
    partial: bool = False
    """The job had begun before `counted_from`, under an earlier release or another operator."""
    counted_until: Moment
    bucket: Bucket | None = None
    """Where its time goes since `counted_until`. None once it has ended, unless its pods linger."""
    gpus: Annotated[int, Meta(ge=0)] = 0
    """Held since `counted_until`."""
    furthest_step: int | None = None
    """How far the earlier attempts got."""
    container_restarts: int = 0
    """The kubelet's, in the present pods. They leave no incident, so a rise in this number is what shows one."""
    attempts: Annotated[tuple[Attempt, ...], Meta(min_length=1)]
    """The last few, oldest first. The totals also count those that were dropped."""

    def check_times(self) -> None:
        starts, ends = (each.started_at for each in self.attempts), (each.end.at for each in self.attempts if each.end)
        for moment in (self.counted_from, self.counted_until, *starts, *ends):
            if moment.year not in _YEARS:
                raise ValueError(f"its usage has a time in the year {moment.year}")

    @property
    def has_steps(self) -> bool:
        """Without a step number, stalls and repeated work pass for training."""
        return self.furthest_step is not None or self.attempts[-1].steps_redone is not None

    @property
    def last_fault(self) -> AttemptEnd | None:
        """The fault from which the present attempt recovers, if it does."""
        end = self.attempts[-2].end if len(self.attempts) > 1 else None
        return end if end and end.is_fault else None


class Step(Stored, frozen=True, kw_only=True):
    number: int
    at: Moment
    """By the operator's clock."""


class Steps(Stored, frozen=True, kw_only=True):
    """The present attempt's progress. It is stored along with each progress report, so it costs no write of its own."""

    first: Step
    last: Step
    caught_up_at: Moment | None = None
    """When it had redone the steps of the earlier attempts."""
