"""Staying with jobs until they end: telling their news, and perhaps their logs."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import anyio
from rich.console import Group
from rich.live import Live

from shunter.cli.jobs.explaining import print_explanation
from shunter.cli.jobs.logs.follow import LogFollower
from shunter.cli.jobs.logs.lines import LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.table import Table
from shunter.cli.jobs.terminal import console, remark
from shunter.cli.jobs.watching import SingleJobWatcher
from shunter.controller.api.ledger import Incident, Phase
from shunter.controller.api.values import format_duration
from shunter.controller.view.explanation import describe_progress, explain
from shunter.controller.view.job import NEW, OPERATOR_PATIENCE_SECONDS, FoundJob, JobView

_PERCENT_STEP = 10
_FIRST_LOOK_SECONDS = 10

Observer = Callable[[JobView], None]


class _Narrator:
    """Says what has changed, a line at a time."""

    def __init__(self) -> None:
        self._said: object = None
        self._incidents: Sequence[Incident] | None = None

    def __call__(self, view: JobView) -> None:
        name, ledger = view.found.reference, view.state.ledger
        # The status of a job that has just been resumed still says that it is suspended.
        if view.state.terminal or (view.state.suspended and not view.job.suspend):
            return
        if self._incidents is not None:
            # An incident loses its stacks when the next is stored, so whole records cannot be compared.
            known = {(each.ended_at, each.summary) for each in self._incidents}
            for incident in ledger.incidents:
                if (incident.ended_at, incident.summary) not in known:
                    remark(f"{name}: {incident.summary}. {incident.response}.", "yellow")
        self._incidents = ledger.incidents

        neglected = view.phase == NEW and view.seconds_since(view.job.ref.created_at) >= OPERATOR_PATIENCE_SECONDS
        detail = ledger.waiting.message if ledger.waiting else "no operator has touched it" if neglected else ""
        news = (view.phase, detail, (view.progress.percent or 0) // _PERCENT_STEP)
        if news != self._said and (view.phase != NEW or neglected):
            self._said = news
            detail = detail or (describe_progress(view) if view.phase == Phase.RUNNING else "")
            remark(f"{name}: {view.phase}" + (f": {detail}" if detail else ""))


async def follow_job(
    session: Session,
    found: FoundJob,
    logs: LogOptions | None,
    observe: Observer = lambda view: None,
    *,
    named: bool = False,
) -> JobView:
    """Return the last view. `named` puts the job's name into each log line's prefix."""
    narrate, options = _Narrator(), logs or LogOptions()
    follower = LogFollower(session.client, options, LogPrinter(options, found.name if named else ""))
    watcher = SingleJobWatcher(session, found, follower.pod_changed) if logs else SingleJobWatcher(session, found)
    async with watcher.running(), anyio.create_task_group() as streams:
        if logs and watcher.pods_refusal:
            raise watcher.pods_refusal
        checked = False
        async for view in watcher.until_over():
            if not checked:
                options.check(view.job, view.pods or ())
                checked = not view.job.blocked_reason
            follower.describe(view.job, streams)
            narrate(view)
            observe(view)
        if logs:
            await watcher.catch_up_on_pods()
        follower.finish()
    return view


async def await_outcome(
    session: Session,
    jobs: Sequence[FoundJob],
    *,
    timeout: float | None,
    logs: LogOptions | None = None,
    observe: Observer = lambda view: None,
) -> ExitCode:
    """Wait for all the jobs, explain how each ended, and return the first exit code that is not OK."""
    screen = console(stderr=True)
    table = Table(bars=not screen.options.ascii_only)
    live = Live(console=screen, auto_refresh=False, transient=True) if screen.is_interactive and not logs else None
    latest: dict[str, JobView] = {}
    outcomes: dict[str, ExitCode] = {}
    started_at = anyio.current_time()

    async def attend(found: FoundJob) -> None:
        def show(view: JobView) -> None:
            latest[found.uid] = view
            observe(view)
            if live:
                live.update(Group(*table.lines(latest.values())), refresh=True)
            # Even a timeout of 0 gets one look, and the logs of a job that has ended are never cut short.
            if timeout is not None:
                scope.deadline = math.inf if view.state.terminal else started_at + timeout

        with anyio.move_on_after(None if timeout is None else max(timeout, _FIRST_LOOK_SECONDS)) as scope:
            terminal = (await follow_job(session, found, logs, show, named=len(jobs) > 1)).state.terminal
        if scope.cancelled_caught:
            outcomes[found.uid] = ExitCode.TIMED_OUT
            remark(f"{found.reference} has not ended within {format_duration(timeout or 0)}", "yellow")
        elif terminal is None:
            outcomes[found.uid] = ExitCode.JOB_DELETED
            remark(f"{found.reference} was deleted before it ended", "red")
            return
        else:
            outcomes[found.uid] = ExitCode.OK if terminal.succeeded else ExitCode.JOB_FAILED
        if found.uid in latest:
            print_explanation(explain(latest[found.uid]), session.target_for(found.namespace), screen)

    with live or nullcontext():
        async with anyio.create_task_group() as tasks:
            for found in jobs:
                tasks.start_soon(attend, found)
    return next((outcomes[found.uid] for found in jobs if outcomes[found.uid]), ExitCode.OK)
