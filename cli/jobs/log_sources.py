"""Which containers' logs are wanted, and how their lines are printed."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.text import Text

from shunter.cli.jobs.log_lines import Line
from shunter.cli.jobs.options import DEFAULT_MAX_STREAMS
from shunter.cli.jobs.terminal import CommandError, console, one_line
from shunter.cli.jobs.view import replica_name
from shunter.controller.api.children import Container, Pod
from shunter.controller.api.description import Group, Job, Slot
from shunter.controller.api.values import shorten
from shunter.controller.planning.log_tail import plain_text
from shunter.informers.resources import PODS
from shunter.informers.transport import Request

_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "bright_cyan", "bright_green", "bright_magenta")


class Source(NamedTuple):
    """One container of one replica, whichever pod that is at present. Sources sort in the job's order."""

    order: tuple[int, int]
    label: str
    container: str


@dataclass(frozen=True, slots=True, kw_only=True)
class LogOptions:
    ranks: frozenset[int] = frozenset()
    replicas: Sequence[str] = ()
    """Such as `worker-1`, or `worker` for all of them."""
    container: str | None = None
    all_containers: bool = False
    tail: int | None = None
    since: float | None = None
    previous: bool = False
    timestamps: bool = False
    prefix: bool = True
    max_streams: int = DEFAULT_MAX_STREAMS

    def check(self, job: Job, pods: Sequence[Pod]) -> None:
        """Refuse a choice that the job can never meet, rather than print nothing."""
        self._check_container(pods)
        if job.hold or job.problems:
            return
        groups = [group for group in job.groups if group.size]
        slots = [(group, Slot(group.name, index)) for group in groups for index in range(group.size)]
        replicas = shorten(", ".join(map(_span, groups)), 300)
        if missing := self.ranks - {_rank(group, slot) for group, slot in slots}:
            raise CommandError(f"{job.ref.name} has no rank {min(missing)}; --replica takes {replicas}")
        for wanted in self.replicas:
            if not any(_is_named(slot, wanted) for _, slot in slots):
                raise CommandError(f"{job.ref.name} has no replica {wanted}; it has {replicas}")

    def _check_container(self, pods: Sequence[Pod]) -> None:
        names = {container.name for pod in pods for container in pod.all_containers}
        if self.container and names and self.container not in names:
            raise CommandError(f"the pods have no container {self.container}; they have {', '.join(sorted(names))}")

    def sources(self, job: Job, pod: Pod) -> list[Source]:
        slot = job.locate(pod.labels)
        if slot is None:
            return []
        position, group = next(((at, g) for at, g in enumerate(job.groups) if g.name == slot.group), (0, None))
        chosen = _rank(group, slot) in self.ranks or any(_is_named(slot, wanted) for wanted in self.replicas)
        if (self.ranks or self.replicas) and not chosen:
            return []
        order, label = (position, slot.position), replica_name(slot)
        names = [container.name for container in pod.all_containers]
        if self.all_containers:
            return [Source(order, f"{label}/{name}", name) for name in names]
        if self.container:
            return [Source(order, label, name) for name in names if name == self.container]
        working = [each.name for each in pod.containers if each.name not in job.settings.sidecars]
        main = [group.main_container] if group and group.main_container in names else working[:1]
        return [Source(order, label, name) for name in main]


def _rank(group: Group | None, slot: Slot) -> int | None:
    return group.rank_of(slot.position) if group else None


def _is_named(slot: Slot, wanted: str) -> bool:
    return f"{replica_name(slot)}-".startswith(f"{wanted.lower()}-")


def _span(group: Group) -> str:
    first, last = (replica_name(Slot(group.name, index)) for index in (0, group.size - 1))
    return first if first == last else f"{first} to {last}"


def container_of(pod: Pod, name: str) -> Container | None:
    return next((each for each in pod.all_containers if each.name == name), None)


def has_log(container: Container | None) -> bool:
    if container is None:
        return False
    ended = container.state.terminated or container.last_state.terminated
    return bool(container.state.running or (ended and ended.reason != "ContainerStatusUnknown"))


def log_request(pod: Pod, container: str, query: Mapping[str, str]) -> Request:
    path = PODS.path(pod.namespace, pod.name, "log")
    return Request("GET", path, {"container": container, "timestamps": "true", **query}, accept="*/*", timeout=None)


class LogPrinter:
    """Writes past rich, which would be the bottleneck of a busy job."""

    def __init__(self, options: LogOptions, job_name: str = "") -> None:
        self._options = options
        self._job_prefix = f"{job_name}/" if job_name else ""
        self._prefixes: dict[Source, str] = {}
        self._on_terminal = console().is_terminal

    def title(self, source: Source) -> str:
        return one_line(f"{self._job_prefix}{source.label}")

    def format(self, source: Source, line: Line) -> str:
        prefix = self._prefix(source)
        if self._options.timestamps:
            prefix += f"{line.time.isoformat(timespec='microseconds').replace('+00:00', 'Z')} "
        # A progress bar redraws its line after each carriage return. A file gets every drawing, a person the last.
        drawings = [plain_text(text) for text in line.text.decode(errors="replace").split("\r") if text] or [""]
        return "".join(f"{prefix}{text}\n" for text in (drawings[-1:] if self._on_terminal else drawings))

    def print(self, lines: Iterable[tuple[Source, Line]]) -> None:
        sys.stdout.writelines(self.format(source, line) for source, line in lines)
        sys.stdout.flush()

    def _prefix(self, source: Source) -> str:
        if source not in self._prefixes:
            colour = _COLOURS[len(self._prefixes) % len(_COLOURS)]
            with console().capture() as captured:
                console().print(Text(f"[{self.title(source)}]", colour), end=" ")
            self._prefixes[source] = captured.get() if self._options.prefix else ""
        return self._prefixes[source]
