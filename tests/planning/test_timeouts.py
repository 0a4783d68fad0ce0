"""When each clock runs out, and when the plan asks to be made again until then."""

from dataclasses import replace as evolve

import pytest

from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.api.state import TerminalCondition
from shunter.controller.planning.plan import plan_job
from shunter.controller.planning.reports import made_progress
from shunter.controller.planning.snapshot import Outage, ReadPodPending
from tests.planning.snapshots import ago, described, pod, snapshot, started

TRAINING, STUCK = [pod(), pod(index=1)], [pod("Pending"), pod(index=1)]
STARTUP = {"settings": {"startup-timeout": "60s"}}
PROGRESS = {"backoff_limit": 1, "settings": {"progress-timeout": "60s", "report-progress": "true"}}
OVERDUE = {"starting_since": ago(60)}


# Of these, 5 s and 10 s lie within the last 70 s.
OUTAGES = {"outages": [Outage(ago(200), ago(190)), Outage(ago(80), ago(65)), Outage(ago(30), ago(20))]}


def serving(**fields):
    return {"status_endpoint": StatusEndpoint(base_url="https://shunter", **fields)}


def reported(seconds_ago):
    return {"report_id": "report", "progressed_at": ago(seconds_ago)}


def live_pending(pending):
    return {"live_results": {ReadPodPending("mnist-worker-0"): pending}}


# The job's fields, its pods, its ledger and the rest of the snapshot. Then its phase or why it failed, and the wake-up.
CASES = {
    "no clock": ({}, TRAINING, {}, {}, "Running", None),
    "deadline ahead": ({"active_deadline_seconds": 3601}, TRAINING, {}, {}, "Running", 1),
    "deadline reached": ({"active_deadline_seconds": 3600}, TRAINING, {}, {}, "DeadlineExceeded", None),
    "a suspension stops the deadline": ({"active_deadline_seconds": 1, "suspend": True}, [], {}, {}, "Suspended", None),
    "startup: the clock starts": (STARTUP, STUCK, {}, {}, "Running", 60),
    "startup: it runs": (STARTUP, STUCK, {"starting_since": ago(59)}, {}, "Running", 1),
    "startup: over, but not confirmed": (STARTUP, STUCK, OVERDUE, {}, "Running", None),
    "startup: over, but the cache is behind": (STARTUP, STUCK, OVERDUE, live_pending(False), "Running", None),
    "startup: over and confirmed": (STARTUP, STUCK, OVERDUE, live_pending(True), "StartupTimeout", None),
    "startup: met in time": (STARTUP, TRAINING, OVERDUE, {}, "Running", None),
    "startup: a later pod does not count": (STARTUP, STUCK, {"all_started": True}, {}, "Running", None),
    "startup: we were away": (STARTUP, STUCK, OVERDUE, {"observed_since": ago(10)}, "Running", 50),
    "progress: no report yet": (PROGRESS, TRAINING, {}, {}, "Running", 60),
    "progress: an earlier attempt's": (PROGRESS, TRAINING, {"stale_report": "report"}, reported(99), "Running", 60),
    "progress: it runs": (PROGRESS, TRAINING, {}, reported(45), "Running", 15),
    "progress: a hang": (PROGRESS, TRAINING, {}, reported(60), "Restarting", 0),
    "progress: the last hang": (PROGRESS, TRAINING, {"retries": {"job": 1}}, reported(60), "ProgressTimeout", None),
    "progress: we are away": (PROGRESS, TRAINING, {}, reported(99) | {"observed_since": None}, "Running", 60),
    "progress: outages are left out": (PROGRESS, TRAINING, {}, reported(70) | OUTAGES, "Running", 5),
    "progress: an outage goes on": (
        PROGRESS,
        TRAINING,
        {},
        reported(99) | {"outages": [Outage(ago(39))]},
        "Running",
        2,
    ),
    "progress: the status server is down": (
        PROGRESS,
        TRAINING,
        {},
        reported(99) | serving(error="no"),
        "Running",
        None,
    ),
    "progress: it has just come up": (
        PROGRESS,
        TRAINING,
        {},
        reported(99) | serving(serving_since=ago(9)),
        "Running",
        51,
    ),
}


@pytest.mark.parametrize(("fields", "pods", "ledger", "more", "outcome", "wake_up"), CASES.values(), ids=CASES)
def test_the_clocks(fields, pods, ledger, more, outcome, wake_up):
    plan = plan_job(snapshot(described(**fields), pods, started(**ledger), **more))
    state = plan.status.state
    assert (state.terminal.reason if state.terminal else state.ledger.phase, plan.requeue_after) == (outcome, wake_up)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (False, None)),
        ({"ttl_seconds_after_finished": 31}, (False, 1)),
        ({"ttl_seconds_after_finished": 30}, (True, None)),
        ({"ttl_seconds_after_finished": 30, "suspend": True}, (False, None)),
    ],
    ids=["none", "ahead", "over", "suspended"],
)
def test_the_time_to_live(fields, expected):
    state = evolve(started(), terminal=TerminalCondition(succeeded=True, reason="", message="", at=ago(30)))
    plan = plan_job(snapshot(described(**fields), [], state))
    assert (plan.delete_job, plan.requeue_after) == expected


def with_report(percent, time, **status):
    return {"status": {"trainerStatus": {"progressPercentage": percent, "lastUpdatedTime": time}, **status}}


# The stored ID of `with_report(5, "a")`. It is spelt out, since ledgers of earlier releases hold such IDs.
STALE = {"staleReport": "4238494a45587a8c"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, with_report(5, "a"), True),
        (with_report(5, "a"), with_report(6, "b"), True),
        (with_report(5, "a"), with_report(5, "a"), False),
        (with_report(5, "a"), with_report(5, "b"), False),
        (with_report(5, "a", shunter=STALE), with_report(5, "b"), True),
    ],
    ids=["the first", "new figures", "the same", "only a new time", "a new attempt's first"],
)
def test_what_counts_as_progress(old, new, expected):
    assert made_progress(old, new) is expected
