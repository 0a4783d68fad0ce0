"""Following the chosen containers of a job, through their restarts and as its pods come and go."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import anyio
from anyio.abc import TaskGroup

from shunter.cli.jobs.logs.lines import Bookmark, Line, LineReader, LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions, Source, container_of, has_log, log_request
from shunter.cli.jobs.terminal import remark, warn
from shunter.controller.api.description import Job
from shunter.controller.api.owned_objects import Container, Pod, decode_pod
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, ForbiddenError, NotFoundError
from shunter.informers.resources import PODS
from shunter.informers.transport import Request, TransportError

GRACE_SECONDS = 3.0
"""How long a container may go on after its job has ended, and a deleted pod's stream may be silent."""
_LAST_READ_SECONDS = 30.0
_RETRY_SECONDS = (0.25, 8.0)


class LogStream:
    def __init__(
        self, client: ApiClient, pod: Pod, source: Source, printer: LogPrinter, options: LogOptions, *, late: bool
    ) -> None:
        """`late` is for a pod that was there before us: only then do `--tail` and `--since` leave lines out."""
        self._client, self._pod, self._source, self._printer = client, pod, source, printer
        self._tail = options.tail if late and has_log(self._container) else None
        self._bookmark = Bookmark()
        if late and options.since is not None:
            self._bookmark.skip_to(datetime.now(UTC) - timedelta(seconds=min(options.since, 10**9)))
        self._next_run = self._container.restart_count if late else 0
        self._has_read = False
        self._gone = False
        self._changed = asyncio.Event()
        self._following = anyio.CancelScope()
        self._last_note = ""

    def update(self, pod: Pod, *, gone: bool) -> None:
        self._pod, self._gone = pod, gone
        self._changed.set()
        if gone:
            self._following.deadline = anyio.current_time() + GRACE_SECONDS

    def finish(self) -> None:
        """The job is over. Its pods may be left running, so end with what has been written in a moment from now."""
        if not self._gone:
            self._following.deadline = anyio.current_time() + (GRACE_SECONDS if has_log(self._container) else 0)

    async def run(self) -> None:
        with self._following:
            await self._follow()
        if self._following.cancelled_caught and has_log(self._container) and not self._gone:
            await self._try_reading(follow=False)
        if has_log(self._container) and self._gone and not self._has_read:
            self._note(f"pod {self._pod.name} was deleted before its log could be read")

    @property
    def _container(self) -> Container:
        return container_of(self._pod, self._source.container) or Container(self._source.container)

    async def _follow(self) -> None:
        pause = _RETRY_SECONDS[0]
        while not self._gone:
            before, pod_ended = self._container, self._pod.ended
            complete = not has_log(before) or await self._try_reading(follow=True)
            if pod_ended and (complete or pause >= _RETRY_SECONDS[1]):
                return
            # A proxy may close a stream while the container runs on.
            # No change of status follows then, so we use a timer.
            with anyio.move_on_after(math.inf if complete and not before.state.running else pause) as timer:
                while self._container == before and self._pod.ended == pod_ended and not self._gone:
                    self._changed.clear()
                    await self._changed.wait()
            pause = min(pause * 2, _RETRY_SECONDS[1]) if timer.cancelled_caught else _RETRY_SECONDS[0]

    async def _try_reading(self, *, follow: bool) -> bool:
        try:
            with anyio.fail_after(None if follow else _LAST_READ_SECONDS) as silence:
                await self._read(silence, follow=follow)
        except ForbiddenError:
            raise
        except (ApiError, TransportError, TimeoutError) as error:
            # 400 and 404 mean that the container or the pod is gone, which the watch is about to tell us.
            if not (isinstance(error, ApiError) and error.status in (400, 404)):
                self._note(f"cannot read its log: {str(error) or 'no answer'}")
            return False
        return True

    async def _read(self, silence: anyio.CancelScope, *, follow: bool) -> None:
        if self._tail is not None:
            await self._show_tail(self._tail)
            self._tail, self._next_run = None, self._next_run + 1
        query = self._bookmark.query() | {"follow": str(follow).lower()}
        async with self._client.stream(self._request(query)) as chunks:
            # A stream shows one run of the container.
            # Only once it is open can we learn which, and whether we missed one.
            container = await self._check_identity()
            if container.restart_count and container.restart_count >= self._next_run:
                await self._show_previous_run(container, silence)
            self._next_run = container.restart_count + 1
            self._has_read = True
            await self._show(chunks, silence)

    async def _check_identity(self) -> Container:
        """A log is asked for by the pod's name, which may have passed to a replacement."""
        try:
            pod = decode_pod(await self._client.send(Request("GET", PODS.path(self._pod.namespace, self._pod.name))))
        except (NotFoundError, ForbiddenError):
            return self._container
        container = container_of(pod, self._source.container)
        if pod.uid != self._pod.uid and has_log(container):
            raise NotFoundError(404)
        return container if container and pod.uid == self._pod.uid else self._container

    async def _show_previous_run(self, container: Container, silence: anyio.CancelScope) -> None:
        # Between runs, "previous" means the same run as the stream that we hold.
        between_runs = container.state.waiting is not None and container.state.waiting.reason != "ContainerCreating"
        if container.restart_count - (not between_runs) > self._next_run:
            self._note("it restarts faster than its node keeps logs, so a run may be missing")
        if not between_runs:
            with suppress(ApiError):
                async with self._client.stream(self._request(self._bookmark.query() | {"previous": "true"})) as chunks:
                    await self._show(chunks, silence)
        self._note(f"restart {container.restart_count} of container {container.name}")

    async def _show_tail(self, count: int) -> None:
        """Even for a count of 0 a line is fetched, to learn where the log ends by the node's clock."""
        lines = await self._fetch({"tailLines": str(max(count, 1))})
        shown = self._bookmark.new_reading()(lines) if count else []
        if not lines and self._container.restart_count:
            with suppress(ApiError):
                lines = await self._fetch({"tailLines": "1", "previous": "true"})
        self._printer.print((self._source, line) for line in shown)
        if lines:
            self._bookmark.skip_to(max(line.time for line in lines))

    async def _fetch(self, query: dict[str, str]) -> list[Line]:
        async with self._client.stream(self._request(query)) as chunks:
            return [line async for batch in LineReader(self._note).batches(chunks) for line in batch]

    async def _show(self, chunks: AsyncIterator[bytes], silence: anyio.CancelScope) -> None:
        unseen = self._bookmark.new_reading()
        async for batch in LineReader(self._note).batches(chunks):
            self._printer.print((self._source, line) for line in unseen(batch))
            if silence.deadline < math.inf:
                silence.deadline = anyio.current_time() + _LAST_READ_SECONDS
            if self._gone:
                self._following.deadline = anyio.current_time() + GRACE_SECONDS

    def _request(self, query: dict[str, str]) -> Request:
        return log_request(self._pod, self._source.container, query)

    def _note(self, text: str) -> None:
        if text != self._last_note:
            self._last_note = text
            remark(f"{self._printer.title(self._source)}: {text}")


class LogFollower:
    """Told of each pod as the watch sees it, since a pod that fails at once may be replaced within moments."""

    def __init__(self, client: ApiClient, options: LogOptions, printer: LogPrinter) -> None:
        self._client, self._options, self._printer = client, options, printer
        self._tasks: TaskGroup | None = None
        self._job: Job | None = None
        self._over = False
        self._early: dict[str, Pod] = {}
        self._streams: dict[str, dict[str, LogStream]] = {}
        self._admitted: set[str] = set()
        self._turned_away = False

    def describe(self, job: Job, tasks: TaskGroup) -> None:
        """Nothing is followed until the first description says which container is the main one."""
        self._job, self._tasks = job, tasks
        early, self._early = self._early, {}
        for pod in sorted(early.values(), key=lambda pod: self._options.sources(job, pod)):
            self._attach(job, pod, late=True)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._job:
            for stream in self._streams.get(new.uid, {}).values():
                stream.update(new, gone=False)
            self._attach(self._job, new, late=False)
        elif new:
            self._early[new.uid] = new
        elif old:
            self._early.pop(old.uid, None)
            for stream in self._streams.pop(old.uid, {}).values():
                stream.update(old, gone=True)

    def finish(self) -> None:
        self._over = True
        for streams in self._streams.values():
            for stream in streams.values():
                stream.finish()

    def _attach(self, job: Job, pod: Pod, *, late: bool) -> None:
        if self._over or not self._tasks or pod.owner_uid != job.ref.uid:
            return
        streams = self._streams.setdefault(pod.uid, {})
        for source in self._options.sources(job, pod):
            if source.container not in streams and self._admit(source, pod):
                streams[source.container] = LogStream(
                    self._client, pod, source, self._printer, self._options, late=late
                )
                self._tasks.start_soon(streams[source.container].run)

    def _admit(self, source: Source, pod: Pod) -> bool:
        """A replica keeps its place among the streams, whichever pod it has."""
        limit = self._options.max_streams
        if source.label in self._admitted:
            remark(f"{self._printer.title(source)}: new pod {pod.name}")
        elif len(self._admitted) < limit:
            self._admitted.add(source.label)
        elif not self._turned_away:
            self._turned_away = True
            warn(f"following only the first {limit}; `logs` has --rank, --replica and --max-streams to choose others")
        return source.label in self._admitted
