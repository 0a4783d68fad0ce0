"""Following all of a job's chosen containers, as its pods come and go."""

from anyio.abc import TaskGroup

from shunter.cli.jobs.logs.printer import LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions, Source
from shunter.cli.jobs.logs.stream import LogStream
from shunter.cli.jobs.terminal import remark, warn
from shunter.controller.api.description import Job
from shunter.controller.api.owned_objects import Pod
from shunter.informers.client import ApiClient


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
