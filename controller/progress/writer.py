"""Stores each job's latest report, at a pace that the API server and the controller can bear.

Every write moves the job's resourceVersion, which guards the controller's own status writes. So a job is left alone
for a while after each one, however often it reports, and it is our write that gives way in a conflict.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from shunter.controller.api.agents import AgentMode
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.state import peek_ledger, progress_report
from shunter.controller.api.steps import reported_step, with_steps
from shunter.controller.api.usage import Step, Steps, Usage
from shunter.controller.api.values import JsonObject
from shunter.controller.progress.auth import FindJob, denial_reason
from shunter.controller.progress.estimates import TimeLeft
from shunter.controller.progress.protocol import REPORT_FIELDS, ReportTarget
from shunter.informers.client import ApiClient, PatchType
from shunter.informers.errors import ApiError, ConflictError, InvalidError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.throttle import Throttle
from shunter.informers.transport import TransportError

log = structlog.get_logger()

WRITE_INTERVAL_SECONDS = 2.0
WRITES_PER_SECOND = 50.0
# Well below the client's own limit, so that a token review never queues behind writes.
_MAX_WRITES_IN_FLIGHT = 16
_MAX_CONFLICTS = 3
_MAX_PAUSE_SECONDS = 30.0
_MAX_STEPS = 16


@dataclass(frozen=True, slots=True)
class _Pending:
    report: JsonObject
    pod: Pod
    preceded_by: JsonObject
    """What the job held when this report arrived."""
    attempt: int
    steps: tuple[Step, ...]
    """Of this report and of those that it replaced. An attempt's first step shows how much of its work is redone."""


@dataclass(slots=True)
class _Outbox:
    target: ReportTarget
    pending: _Pending | None = None
    written: JsonObject | None = None
    wait: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancelled so that a report of 100% is written without waiting for its turn."""
    has_skipped: bool = False


class ReportWriter:
    def __init__(
        self,
        client: ApiClient,
        tasks: TaskGroup,
        find_job: FindJob,
        *,
        interval: float = WRITE_INTERVAL_SECONDS,
        writes_per_second: float = WRITES_PER_SECOND,
        now: Callable[[], datetime] = partial(datetime.now, UTC),  # noqa: B008 (it is immutable)
    ) -> None:
        self._now = now
        self._client = client
        self._tasks = tasks
        self._find_job = find_job
        self._interval = interval
        # A job waits here with at most one report at a time, so the writes are shared evenly among jobs.
        self._budget = Throttle(writes_per_second, burst=max(1, round(writes_per_second)))
        self._in_flight = anyio.Semaphore(_MAX_WRITES_IN_FLIGHT)
        self._outboxes: dict[str, _Outbox] = {}
        self._time_left = TimeLeft()

    def submit(
        self, target: ReportTarget, job: Document, pod: Pod, report: JsonObject, steps: Sequence[Step] = ()
    ) -> None:
        """Take a report in place of the job's unwritten one, if any. Without `steps`, its step is taken as of now."""
        if _is_at_barrier(job):
            return
        if pod.agent_mode:
            report = self._time_left.complete(report, job, anyio.current_time())
        outbox = self._outboxes.get(job.uid)
        if outbox is None:
            outbox = self._outboxes[job.uid] = _Outbox(target)
            self._tasks.start_soon(self._drain, job.uid)
        steps = steps or tuple(filter(None, [reported_step(report, self._now())]))
        steps = (*self.unstored_steps(job.uid)[:_MAX_STEPS], *steps)
        outbox.pending = _Pending(report, pod, progress_report(job.body), _attempt(job), steps)
        # The job is about to end. A client that waits for the end reads the progress next, and should see 100%.
        if report.get("progressPercentage") == 100 and not outbox.has_skipped:
            outbox.has_skipped = True
            outbox.wait.cancel()

    def unstored_steps(self, job_uid: str) -> tuple[Step, ...]:
        outbox = self._outboxes.get(job_uid)
        return outbox.pending.steps if outbox and outbox.pending else ()

    def keep_only(self, job_uids: Collection[str]) -> None:
        """Forget how fast any other job has advanced."""
        self._time_left.keep_only(job_uids)

    async def flush(self) -> None:
        """Write all that is unwritten, without pacing. For use once the writer's tasks have been cancelled."""
        async with anyio.create_task_group() as writes:
            for outbox in self._outboxes.values():
                writes.start_soon(self._write_pending, outbox)

    async def _drain(self, uid: str) -> None:
        outbox = self._outboxes[uid]
        pause = 0.0
        while True:
            with outbox.wait:
                await anyio.sleep(pause)
                if outbox.pending:
                    await self._budget.wait()
            outbox.wait = anyio.CancelScope()
            if outbox.pending is None:
                break
            settled = await self._write_pending(outbox)
            pause = self._interval if settled else min(max(2 * pause, self._interval), _MAX_PAUSE_SECONDS)
        del self._outboxes[uid]

    async def _write_pending(self, outbox: _Outbox) -> bool:
        """Return False if the report is still to be written."""
        async with self._in_flight:
            if (pending := outbox.pending) is None:
                return True
            try:
                await self._store(outbox, pending)
            except NotFoundError:
                pass
            except (ApiError, TransportError) as error:
                retry = not isinstance(error, InvalidError)
                log.warning("report_not_stored", job=str(outbox.target), error=str(error), will_retry=retry)
                if retry:
                    return False
            except Exception:
                log.exception("report_not_stored", job=str(outbox.target), will_retry=False)
        if outbox.pending is pending:
            outbox.pending = None
        return True

    async def _store(self, outbox: _Outbox, pending: _Pending) -> None:
        target = outbox.target
        job = self._find_job(*target)
        if job and _is_denied(pending, job, target):
            job = None  # The denial may come from a stale cache, so the job is read again before the report is dropped.
        for conflicts_left in reversed(range(_MAX_CONFLICTS)):
            job = job or Document.of(await self._client.get(*target))
            if _is_denied(pending, job, target) or _is_overtaken(pending, job, outbox.written):
                return
            # With the resourceVersion, the write fails if the job has changed since the checks above.
            # The nulls remove the fields that an earlier report had and this one lacks.
            patch = {
                "metadata": {"resourceVersion": job.resource_version},
                "status": {"trainerStatus": dict.fromkeys(REPORT_FIELDS) | pending.report} | _steps_patch(pending, job),
            }
            try:
                await self._client.patch(
                    *target,
                    patch,
                    patch_type=PatchType.MERGE,
                    subresource="status",
                    metadata_only=True,
                    query={"fieldManager": "trainer-status"},
                )
            except ConflictError:
                if not conflicts_left:
                    raise
                job = None
            else:
                outbox.written = pending.report
                return


def _steps_patch(pending: _Pending, job: Document) -> JsonObject:
    ledger = peek_ledger(job.body)
    try:
        usage, old = msgspec.convert((ledger.get("usage"), ledger.get("steps")), tuple[Usage, Steps | None])
    except msgspec.ValidationError:
        return {}  # The leader has not begun to count this job's usage, or is of a release that does not.
    new = with_steps(usage, old, pending.steps)
    return {} if new == old else {"shunter": {"steps": msgspec.to_builtins(new)}}


def _attempt(job: Document) -> int:
    return int(peek_ledger(job.body).get("attempt", 0))


def _is_at_barrier(job: Document) -> bool:
    """No process of the present attempt exists yet, so any report comes from an earlier one."""
    restart = peek_ledger(job.body).get("inPlace")
    return restart is not None and not restart.get("releasedAt")


def _is_denied(pending: _Pending, job: Document, target: ReportTarget) -> bool:
    # A restart in place retires no pod, so only the attempt tells that a report is from before it.
    outlived = pending.pod.agent_mode == AgentMode.IN_PLACE and pending.attempt != _attempt(job)
    return outlived or denial_reason(pending.pod, job, target.resource) is not None


def _is_overtaken(pending: _Pending, job: Document, our_last: JsonObject | None) -> bool:
    """Whether another operator replica stored a later report while this one waited.

    The times come from the pods' clocks, and are used for nothing else. If every report had to be later than the stored
    one, a single clock that ran ahead would block all further reports.
    """
    stored = progress_report(job.body)
    return bool(stored and stored not in (pending.preceded_by, our_last) and _order(stored) > _order(pending.report))


def _order(report: JsonObject) -> tuple[str, int]:
    return report.get("lastUpdatedTime", ""), report.get("progressPercentage", 0)
