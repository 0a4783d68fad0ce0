"""What a job's progress adds to the metrics."""

from collections import Counter
from datetime import datetime

from shunter.controller.api.ledger import Cause
from shunter.controller.api.state import JobState
from shunter.controller.planning.plan import Plan, Report
from shunter.controller.sync.errand import Errand
from shunter.metrics.collectors import Metrics

_RESTART_CAUSES = {
    Cause.CRASH: "failure",
    Cause.DISRUPTION: "disruption",
    Cause.VANISHED: "disruption",
    Cause.HANG: "hang",
}


def count_changes(
    errand: Errand, before: JobState, after: JobState, now: datetime, metrics: Metrics, *, first_write: bool
) -> None:
    ref, framework = errand.job.ref, errand.kind.framework
    if first_write:
        metrics.count_job("created", ref.namespace, framework)
    if after.terminal and not before.terminal:
        metrics.count_job("successful" if after.terminal.succeeded else "failed", ref.namespace, framework)
    for cause, number in (Counter(after.ledger.restarts) - Counter(before.ledger.restarts)).items():
        metrics.count_job("restarted", ref.namespace, framework, number)
        metrics.restarted(ref.kind, _RESTART_CAUSES[cause], number)
    inherited = before.ledger.phase is None and not first_write
    if after.ledger.has_run and not before.ledger.has_run and not inherited and ref.created_at:
        metrics.job_running(ref.kind, (now - ref.created_at).total_seconds())


def time_launch(errand: Errand, plan: Plan, report: Report, now: datetime, metrics: Metrics) -> None:
    """Note how long a job's first pods took, if this plan's creates were the last of them."""
    ref, memory, ledger = errand.job.ref, errand.memory, plan.report.state.ledger
    first = not (memory.launch_timed or ledger.has_run or ledger.restarts)
    if first and report.all_launched and not plan.report.all_launched and ref.created_at:
        memory.launch_timed = True
        metrics.pods_created(ref.kind, (now - ref.created_at).total_seconds())
