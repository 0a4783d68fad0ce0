"""The logs of a job so far, in the order of their times."""

import heapq
import math
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO

import anyio

from shunter.cli.jobs.logs.lines import Line, LineReader, LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions, Source, container_of, has_log, log_request
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.target import program_name
from shunter.cli.jobs.terminal import CommandError, warn
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.values import counted
from shunter.controller.view.job import JobView
from shunter.informers.errors import ApiError, ForbiddenError
from shunter.informers.transport import TransportError

_SILENCE_SECONDS = 60
_BLOCK_BYTES = 16 << 10


class _Download:
    """One log, kept in a file that all share, so that neither memory nor open files grow with the job."""

    def __init__(self, source: Source, pod: Pod, spool: IO[bytes], title: str) -> None:
        self._source, self._pod, self._spool, self._title = source, pod, spool, title
        self._blocks: list[tuple[int, int]] = []
        self.failed = False

    async def fetch(self, session: Session, query: dict[str, str], limiter: anyio.CapacityLimiter) -> None:
        try:
            async with limiter:
                with anyio.fail_after(_SILENCE_SECONDS) as silence:
                    async with session.client.stream(log_request(self._pod, self._source.container, query)) as chunks:
                        async for chunk in chunks:
                            self._keep(chunk)
                            silence.deadline = anyio.current_time() + _SILENCE_SECONDS
        except ForbiddenError:
            raise
        except (ApiError, TransportError, TimeoutError) as error:
            self._complain(str(error) or "its node does not answer")

    def lines(self) -> Iterator[tuple[Source, Line]]:
        reader = LineReader(self._complain)
        for offset, size in self._blocks:
            self._spool.seek(offset)
            yield from ((self._source, line) for line in reader.feed(self._spool.read(size)))
        yield from ((self._source, line) for line in reader.finish())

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
    pods = sorted(view.pods, key=lambda pod: pod.generation)
    chosen = sorted(((source, pod) for pod in pods for source in options.sources(view.job, pod)), key=lambda e: e[0])
    readable = [(source, pod) for source, pod in chosen if _is_readable(pod, source, previous=options.previous)]
    if not readable:
        lack = "no pods" if not pods else f"no such container that has {'re' * options.previous}started"
        why = session.target.command_line(program_name(), "why", view.found.reference)
        raise CommandError(f"{view.found.reference} is {view.phase} and has {lack}; try `{why}`")

    query = {"previous": "true"} if options.previous else {}
    query |= {} if options.tail is None else {"tailLines": str(options.tail)}
    query |= {} if options.since is None else {"sinceSeconds": str(max(math.ceil(options.since), 1))}
    printer, limiter = LogPrinter(options), anyio.CapacityLimiter(options.max_streams)
    with TemporaryFile() as spool:
        downloads = [_Download(source, pod, spool, printer.title(source)) for source, pod in readable]
        async with anyio.create_task_group() as tasks:
            for download in downloads:
                tasks.start_soon(download.fetch, session, query, limiter)
        printer.print(heapq.merge(*(download.lines() for download in downloads), key=lambda entry: entry[1].time))
    if failed := sum(download.failed for download in downloads):
        raise CommandError(f"{failed} of {counted(len(downloads), 'log')} could not be read in full")


def _is_readable(pod: Pod, source: Source, *, previous: bool) -> bool:
    container = container_of(pod, source.container)
    return bool(container and container.last_state.terminated) if previous else has_log(container)
