"""Counting down while leaving out the time in which we could not see."""

from datetime import datetime

from shunter.controller.planning.snapshot import Snapshot

_OUTAGE_POLL_SECONDS = 2.0


def observed_time_left(snapshot: Snapshot, timeout: float, since: datetime | None) -> float:
    """While the API server was away, pods could not start or report, so that time is left out.

    Nor does the time count before this process first saw the job, since it cannot know what happened then.
    """
    if snapshot.observed_since is None:
        return timeout
    since = max(snapshot.observed_since, since or snapshot.observed_since)
    overlaps = (((end or snapshot.now) - max(start, since)).total_seconds() for start, end in snapshot.outages)
    left = timeout - snapshot.seconds_since(since) + sum(seconds for seconds in overlaps if seconds > 0)
    # The clock stands still during an outage. With a moment left, the job would be synced again every moment.
    return max(left, _OUTAGE_POLL_SECONDS) if snapshot.outages and snapshot.outages[-1].end is None else left


def is_over(seconds_left: float | None) -> bool:
    return seconds_left is not None and seconds_left <= 0


def latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)
