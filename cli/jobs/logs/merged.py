"""The logs of a job so far, in the order of their times."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO

import anyio

from shunter.cli.jobs.logs.attempts import Selection, attempts_of, check_attempt, check_marked, first_mark, stored_tails
from shunter.cli.jobs.logs.lines import Line, LineReader, LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions, Source, container_of, has_log, log_request
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.target import program_name
from shunter.cli.jobs.terminal import CommandError, remark, warn
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.values import counted
from shunter.controller.view.job import JobView
from shunter.informers.errors import ApiError, ForbiddenError
from shunter.informers.transport import TransportError

_SILENCE_SECONDS = 60
_BLOCK_BYTES = 16 << 10


class _Download:
    """One log, kept in a file that all share, so that neither memory nor open files grow with the job."""

    def __init__(
        self, view: JobView, source: Source, pod: Pod, options: LogOptions, spool: IO[bytes], title: str
    ) -> None:
        self._source, self.pod, self._options, self._spool, self._title = source, pod, options, spool, title
        self._now, self._attempts = view.now, attempts_of(view, pod)
        self._marked_attempt = options.attempt if len(self._attempts) > 1 else None
        """The attempt to pick out of a log that holds several."""
        if self._marked_attempt is not None:
            check_marked(view, pod, source)
        self.has_log = self._marked_attempt is None
        """Whether the log holds the wanted attempt. Where that takes marks, it is known once `lines` has ended."""
        self._blocks: list[tuple[int, int]] = []
        self.failed = False

    async def fetch(self, session: Session, limiter: anyio.CapacityLimiter) -> None:
        options = self._options
        query = {"previous": "true"} if options.previous else {}
        if self._marked_attempt is None:
            query |= {} if options.tail is None else {"tailLines": str(options.tail)}
            query |= {} if options.since is None else {"sinceSeconds": str(max(math.ceil(options.since), 1))}
        try:
            async with limiter:
                with anyio.fail_after(_SILENCE_SECONDS) as silence:
                    async with session.client.stream(log_request(self.pod, self._source.container, query)) as chunks:
                        async for chunk in chunks:
                            self._keep(chunk)
                            silence.deadline = anyio.current_time() + _SILENCE_SECONDS
        except ForbiddenError:
            raise
        except (ApiError, TransportError, TimeoutError) as error:
            self._complain(str(error) or "its node does not answer")

    def lines(self) -> Iterator[tuple[Source, Line]]:
        if self._marked_attempt is None:
            lines: Iterable[Line] = self._read(self._complain)
        else:
            lines = _newest(self._read_attempt(self._marked_attempt), self._options, self._now)
        return ((self._source, line) for line in lines)

    def _read_attempt(self, attempt: int) -> Iterator[Line]:
        selection = Selection(attempt, self._attempts, first_mark(self._read(lambda _: None)))
        if selection.gap and not self.failed:
            warn(f"{self._title}: {selection.gap}")
        for line in selection.lines(self._read(self._complain)):
            self.has_log = True
            yield line

    def _read(self, on_complaint: Callable[[str], None]) -> Iterator[Line]:
        reader = LineReader(on_complaint)
        for offset, size in self._blocks:
            self._spool.seek(offset)
            yield from reader.feed(self._spool.read(size))
        yield from reader.finish()

    def _keep(self, chunk: bytes) -> None:
        start = self._spool.tell()
        self._spool.write(chunk)
        self._blocks += [(start + at, min(_BLOCK_BYTES, len(chunk) - at)) for at in range(0, len(chunk), _BLOCK_BYTES)]

    def _complain(self, cause: str) -> None:
        self.failed = True
        warn(f"{self._title}: {cause}")


async def print_logs(session: Session, view: JobView, options: LogOptions) -> None:
    if view.pods is None:
        raise CommandError(f"no permission to list pods in namespace {view.found.namespace}")
    options.check(view.job, view.pods)
    pods, attempt = sorted(view.pods, key=lambda pod: pod.generation), options.attempt
    if attempt is not None:
        check_attempt(view, attempt)
        pods = [pod for pod in pods if attempt in attempts_of(view, pod)]
    chosen = sorted(((source, pod) for pod in pods for source in options.sources(view.job, pod)), key=lambda e: e[0])
    readable = [(source, pod) for source, pod in chosen if _is_readable(pod, source, previous=options.previous)]
    why = session.target.command_line(program_name(), "why", view.found.reference)
    if not readable and attempt is None:
        lack = "no pods" if not pods else f"no such container that has {'re' * options.previous}started"
        raise CommandError(f"{view.found.reference} is {view.phase} and has {lack}; try `{why}`")

    printer, limiter = LogPrinter(options), anyio.CapacityLimiter(options.max_streams)
    with TemporaryFile() as spool:
        downloads = [_Download(view, source, pod, options, spool, printer.title(source)) for source, pod in readable]
        async with anyio.create_task_group() as tasks:
            for download in downloads:
                tasks.start_soon(download.fetch, session, limiter)
        printer.print(heapq.merge(*(download.lines() for download in downloads), key=lambda entry: entry[1].time))
    shown = [download.pod for download in downloads if download.has_log]
    stored = attempt is not None and _print_stored_tails(view, options, printer, shown)
    if failed := sum(download.failed for download in downloads):
        raise CommandError(f"{failed} of {counted(len(downloads), 'log')} could not be read in full")
    if not (shown or stored):
        raise CommandError(
            f"{view.found.reference} has no such log of attempt {attempt}, in its pods or in its status; try `{why}`"
        )


def _print_stored_tails(view: JobView, options: LogOptions, printer: LogPrinter, shown: Sequence[Pod]) -> bool:
    tails = list(stored_tails(view, options, shown))
    for source, incident in tails:
        first = incident.first
        remark(f"{printer.title(source)}: the log of pod {first.pod} is gone; this is its end, from the job's status")
        lines = (Line(first.at or incident.ended_at, text.encode()) for text in first.log.split("\n"))
        printer.print((source, line) for line in _newest(lines, options, view.now))
    return bool(tails)


def _newest(lines: Iterable[Line], options: LogOptions, now: datetime) -> Iterable[Line]:
    """Apply --since and --tail, where the kubelet has not."""
    recent = (line for line in lines if options.since is None or (now - line.time).total_seconds() <= options.since)
    return recent if options.tail is None else deque(recent, maxlen=options.tail)


def _is_readable(pod: Pod, source: Source, *, previous: bool) -> bool:
    container = container_of(pod, source.container)
    return bool(container and container.last_state.terminated) if previous else has_log(container)
