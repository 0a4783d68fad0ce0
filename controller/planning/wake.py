"""When a job needs another look even if nothing about it changes."""

from collections.abc import Iterator

from shunter.controller.api.state import JobState
from shunter.controller.planning import timeouts
from shunter.controller.planning.census import Census
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.records import backoff_ends
from shunter.controller.planning.recovery import WAIT_FOR_CAUSE_SECONDS
from shunter.controller.planning.removal import stuck_pods
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.waiting import (
    OVERDUE_SECONDS,
    RECENT_CRASH_SECONDS,
    SLOW_START_SECONDS,
    is_setting_up,
)


def next_wake(snapshot: Snapshot, census: Census, state: JobState) -> float | None:
    return min(
        (seconds for seconds in _timers(snapshot, census, state) if seconds is not None and seconds > 0), default=None
    )


def _timers(snapshot: Snapshot, census: Census, state: JobState) -> Iterator[float | None]:
    ledger, since = state.ledger, snapshot.seconds_since
    yield timeouts.until_ttl(snapshot, state)
    for _, due in stuck_pods(census):
        yield OVERDUE_SECONDS - since(due)
        if snapshot.options.force_delete_after is not None:
            yield snapshot.options.force_delete_after - since(due)
    if state.terminal or state.suspended:
        return

    yield timeouts.until_deadline(snapshot, state)
    yield timeouts.until_startup_timeout(snapshot, ledger)
    yield timeouts.until_progress_timeout(snapshot, census, ledger)
    if ledger.unexplained_since:
        yield WAIT_FOR_CAUSE_SECONDS - since(ledger.unexplained_since)
    if ledger.waiting and ledger.waiting.reason == "CrashLoopBackOff":
        yield RECENT_CRASH_SECONDS
    for group in snapshot.job.groups:
        if group.deadline is not None and (started := ledger.group(group.name).started_at):
            yield group.deadline - since(started)
    for replica in census.at(Stage.ABSENT, Stage.PENDING):
        if replica.pod is None and (until := backoff_ends(ledger.group(replica.group.name), replica.index)):
            yield -since(until)
        elif replica.pod and replica.pod.created_at and is_setting_up(replica.pod):
            yield SLOW_START_SECONDS - since(replica.pod.created_at)
