"""Reading a job's usage: its totals at any moment, and what follows from them. The CLI and the metrics share this."""

from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from shunter.controller.api.ledger import Cause, Ledger, StopReason
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.usage import Bucket, Steps, Totals, Usage

STALL_SECONDS = 600
"""A job that has reported no step for this long is shown as stalled, until it reports one or a verdict is made."""
CRASHES_OF_A_LOOP = 3
_LOOP_TRAINING_SECONDS = 600
_RECOVERED_SECONDS = 120
WORKING = (Bucket.REDONE, Bucket.TRAINING)


def held_gpus(pods: Iterable[Pod]) -> int:
    return sum(pod.gpus for pod in pods if pod.occupies_node)


def lead_in(usage: Usage) -> Bucket:
    """Return the bucket for the time before the present attempt's first step."""
    return Bucket.RESTARTING if usage.last_fault else Bucket.STARTING


def count_until(usage: Usage, steps: Steps | None, moment: datetime, *, stalled_at: datetime | None = None) -> Usage:
    """Add the time since `counted_until` to the totals, and move `bucket` on as far as the steps show."""
    if usage.bucket is None:
        return usage
    spans = [(usage.bucket, usage.counted_until)]
    if steps and usage.bucket not in (Bucket.QUEUED, Bucket.LINGERING):
        spans = [(lead_in(usage), usage.counted_until), (Bucket.REDONE, steps.first.at)]
        spans += [(Bucket.TRAINING, steps.caught_up_at)] if steps.caught_up_at else []
        usage = _with_steps_redone(usage, steps)
    if stalled_at and spans[-1][0] in WORKING:
        spans = [*((bucket, min(start, stalled_at)) for bucket, start in spans), (Bucket.STALLED, stalled_at)]

    attempt, counted, moment = usage.attempts[-1], usage.counted_until, max(moment, usage.counted_until)
    for (bucket, _), (_, end) in pairwise([*spans, (Bucket.STALLED, moment)]):
        seconds = max((min(end, moment) - counted).total_seconds(), 0)
        usage, attempt = usage.plus(bucket, seconds, usage.gpus), attempt.plus(bucket, seconds, usage.gpus)
        counted = max(counted, min(end, moment))
    return replace(usage, counted_until=moment, bucket=spans[-1][0], attempts=(*usage.attempts[:-1], attempt))


def _with_steps_redone(usage: Usage, steps: Steps) -> Usage:
    redone = 0
    if usage.furthest_step is not None:
        redone = max((usage.furthest_step if steps.caught_up_at else steps.last.number) - steps.first.number + 1, 0)
    return replace(usage, attempts=(*usage.attempts[:-1], replace(usage.attempts[-1], steps_redone=redone)))


def usage_at(ledger: Ledger, now: datetime) -> Usage | None:
    """Return the usage as it stands now, or None for a job that ended before usage was counted.

    The time since the last step is provisional: a verdict, or a late step, moves it between training and stalled.
    """
    if ledger.usage is None:
        return None
    stalled_at = None
    if steps := ledger.steps:
        hung = ledger.pending_stop is not None and ledger.pending_stop.reason is StopReason.HANG
        stalled_at = steps.last.at if hung or (now - steps.last.at).total_seconds() > STALL_SECONDS else None
    return count_until(ledger.usage, steps, now, stalled_at=stalled_at)


def goodput(totals: Totals) -> float | None:
    """Return training's share of the GPU time or, for a job without GPUs, of the time outside the queue.

    Unless `Usage.has_steps`, this is only the job's uptime.
    """
    amounts = totals.gpu_seconds or {key: value for key, value in totals.seconds.items() if key is not Bucket.QUEUED}
    return amounts.get(Bucket.TRAINING, 0) / sum(amounts.values()) if amounts else None


class Cost(NamedTuple):
    """What one fault cost: the stall before its verdict, and the restart and the repeated steps after it."""

    totals: Totals
    steps_redone: int | None
    recovery_seconds: float | None
    """From the verdict until the next step. None if there has been none, as when the fault failed the job."""


def cost_of(usage: Usage, ended_at: datetime) -> Cost | None:
    """Return None unless a fault at that moment ended an attempt on the timeline. One during a recovery ends none."""
    for attempt, following in pairwise([*usage.attempts, None]):
        if not (attempt and attempt.end and attempt.end.is_fault and attempt.end.at == ended_at):
            continue
        parts = [(attempt, Bucket.STALLED), *((following, each) for each in (Bucket.RESTARTING, Bucket.REDONE))]
        totals = Totals(
            seconds={key: part.seconds[key] for part, key in parts if part and key in part.seconds},
            gpu_seconds={key: part.gpu_seconds[key] for part, key in parts if part and key in part.gpu_seconds},
        )
        if following is None:
            return Cost(totals, None, None)
        recovered = following.steps_redone is not None or any(each in following.seconds for each in WORKING)
        return Cost(totals, following.steps_redone, following.seconds.get(Bucket.RESTARTING, 0) if recovered else None)
    return None


def is_crash_looping(ledger: Ledger, usage: Usage | None) -> bool:
    """Whether the job keeps crashing or hanging with next to no training in between. Pass the result of `usage_at`."""
    if usage and usage.bucket in (None, Bucket.QUEUED, Bucket.LINGERING):
        return False
    if ledger.waiting and ledger.waiting.reason == "CrashLoopBackOff":
        return True
    recent = ledger.incidents[-CRASHES_OF_A_LOOP:]
    if usage is None or len(recent) < CRASHES_OF_A_LOOP:
        return False
    if any(each.first.cause not in (Cause.CRASH, Cause.HANG) for each in recent):
        return False
    # Under `restart-scope: pod`, one crash takes its peers down one by one, and each leaves an incident.
    if len({each.attempt for each in recent}) == 1 and len({each.first.pod for each in recent}) == len(recent):
        return False
    since = [each for each in usage.attempts if each.started_at >= recent[0].ended_at] or usage.attempts[-1:]
    trained = [each.seconds.get(Bucket.TRAINING, 0) for each in since]
    return sum(trained) < _LOOP_TRAINING_SECONDS and trained[-1] < _RECOVERED_SECONDS
