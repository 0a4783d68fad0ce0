"""What there is to say about one job at one moment, whatever its kind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from shunter.controller.api.description import Group, Job, PodRevision, ReplicaId
from shunter.controller.api.kind import Kind
from shunter.controller.api.ledger import Phase, UnreadableLedgerError
from shunter.controller.api.migrations import with_failure_reasons
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.quantity import pod_gpus
from shunter.controller.api.state import EndReason, JobState, progress_report
from shunter.controller.api.usage import Bucket, Usage
from shunter.controller.api.values import JsonObject, format_time, parse_time
from shunter.controller.planning.pod_status import restart_count
from shunter.controller.planning.usage import held_gpus, is_crash_looping, usage_at
from shunter.informers.objects import Document

NEW = "New"
"""The phase of a job that our operator has not written to, and that shows no sign of life."""
UNKNOWN = "Unknown"
CRASH_LOOP = "CrashLoop"
OPERATOR_PATIENCE_SECONDS = 10
"""How long the operator may take to act before that is worth a remark."""
_TIME_LIMITS = (EndReason.DEADLINE, EndReason.STARTUP_TIMEOUT, EndReason.PROGRESS_TIMEOUT, EndReason.SILENCE_TIMEOUT)
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


@dataclass(frozen=True, slots=True)
class FoundJob:
    kind: Kind
    source: JsonObject | Document

    @property
    def body(self) -> JsonObject:
        return self.source.body if isinstance(self.source, Document) else self.source

    @property
    def name(self) -> str:
        return self._identity("name")

    @property
    def namespace(self) -> str:
        return self._identity("namespace")

    @property
    def uid(self) -> str:
        return self._identity("uid")

    def _identity(self, field: str) -> str:
        source = self.source
        return str(getattr(source, field) if isinstance(source, Document) else source["metadata"][field])

    @property
    def reference(self) -> str:
        return f"{self.kind.resource.kind.lower()}/{self.name}"


class Progress(NamedTuple):
    percent: int | None
    seconds_left: int | None
    metrics: dict[str, str]
    reported_at: datetime | None


def replica_name(replica_id: ReplicaId) -> str:
    return f"{replica_id.group.lower()}-{replica_id.position}"


def brief_duration(seconds: int) -> str:
    """Write the largest unit, and the next one too while the first has a single digit: 45s, 3m20s, 17h."""
    for (unit, size), (next_unit, next_size) in pairwise(_UNITS):
        if seconds >= size:
            whole, rest = seconds // size, seconds % size // next_size
            return f"{whole}{unit}" + (f"{rest}{next_unit}" if rest and whole < 10 else "")
    return f"{seconds}s"


def read_state(found: FoundJob) -> tuple[JobState, str]:
    """Return the state, and why its ledger is missing if that could not be read."""
    try:
        return with_failure_reasons(found.kind.read_state(found.body)), ""
    except UnreadableLedgerError as error:
        without_ledger = found.body | {"status": found.body["status"] | {"shunter": None}}
        return with_failure_reasons(found.kind.read_state(without_ledger)), str(error)


@dataclass(frozen=True, slots=True)
class JobView:
    found: FoundJob
    description: Job | Callable[[], Job]
    """A finished job's is made on demand, since it holds on to the whole spec."""
    pods: Sequence[Pod] | None
    """None if the user may not list them."""
    now: datetime
    state: JobState
    ledger_error: str
    """Why `status.shunter` could not be read, if it could not."""
    usage: Usage | None
    """Counted until `now`. None if the job has no record."""

    @classmethod
    def of(cls, found: FoundJob, job: Job | Callable[[], Job], pods: Sequence[Pod] | None, now: datetime) -> "JobView":
        state, ledger_error = read_state(found)
        return cls(found, job, pods, now, state, ledger_error, usage_at(state.ledger, now))

    def at(self, now: datetime, pods: Sequence[Pod] | None) -> "JobView":
        """Return the same version of the job at another moment."""
        return replace(self, pods=pods, now=now, usage=usage_at(self.state.ledger, now))

    @property
    def job(self) -> Job:
        return self.description if isinstance(self.description, Job) else self.description()

    @property
    def phase(self) -> str:
        state = self.state
        if state.terminal:
            return Phase.SUCCEEDED if state.terminal.succeeded else Phase.FAILED
        if state.suspended:
            return Phase.SUSPENDED
        return state.ledger.phase or (UNKNOWN if self.ledger_error else Phase.RUNNING if self.ready else NEW)

    @property
    def crash_looping(self) -> bool:
        return not (self.state.terminal or self.state.suspended) and is_crash_looping(self.state.ledger, self.usage)

    @property
    def shown_state(self) -> str:
        """The phase, for people. A job in a crash loop changes its phase every few seconds, and each looks harmless."""
        return CRASH_LOOP if self.crash_looping else self.phase

    @property
    def reason(self) -> str:
        """One word for why it waits, restarts or failed."""
        terminal, ledger = self.state.terminal, self.state.ledger
        if terminal and terminal.succeeded:
            return ""
        if ledger.waiting and not terminal:
            return ledger.waiting.reason
        # A v1 job's condition has one reason for every failure.
        if terminal and (limit := next((each for each in ledger.failure_reasons if each in _TIME_LIMITS), None)):
            return limit
        if ledger.incidents and (ledger.failed_by_incident if terminal else self._is_recovering):
            first = ledger.incidents[-1].first
            return first.reason or first.cause
        return terminal.reason if terminal else ""

    @property
    def message(self) -> str:
        ledger = self.state.ledger
        if cause := self.state.terminal or ledger.waiting:
            return cause.message
        return ledger.incidents[-1].summary if ledger.incidents and self._is_recovering else self.ledger_error

    @property
    def _is_recovering(self) -> bool:
        return self.phase == Phase.RESTARTING or self.crash_looping

    @property
    def size(self) -> int | None:
        return None if self.job.blocked_reason and not self.job.groups else sum(group.size for group in self.job.groups)

    @property
    def ready(self) -> int | None:
        if self.pods is None:
            return None
        return sum(1 for pod in self.pods if pod.condition("Ready") and not (pod.terminating or pod.ended))

    @property
    def restarts(self) -> int:
        """The operator's replacements and restarts, and the kubelet's restarts within the present pods."""
        in_place = sum(restart_count(pod, group, self.job.settings.sidecars) for pod, group, _ in self.placed_pods())
        return sum(self.state.ledger.restarts.values()) + in_place

    def placed_pods(self) -> Iterator[tuple[Pod, Group, int]]:
        """Give each pod with its group and its index."""
        groups = {group.name: group for group in self.job.groups} if self.pods else {}
        for pod in self.pods or ():
            if (place := self.job.locate(pod.labels)) and place.group in groups:
                yield pod, groups[place.group], place.position

    @property
    def gpus(self) -> int | None:
        """How many all its pods ask for. The pods of an incomplete or invalid job cannot be rendered."""
        if self.job.blocked_reason or self.job.problems:
            return None
        return sum(group.size * _gpus_of_a_pod(group) for group in self.job.groups if group.size)

    @property
    def held_gpus(self) -> int | None:
        """How many its pods have now. Without the right to list pods, the record tells, if there is one."""
        if self.pods is not None:
            return held_gpus(self.pods)
        return self.usage.gpus if self.usage else None

    @property
    def bucket(self) -> Bucket | None:
        """Where its time goes now. None if it is over and holds no GPUs, or if there is no record to tell."""
        if self.state.terminal:
            return Bucket.LINGERING if self.held_gpus else None
        return self.usage.bucket if self.usage else None

    @property
    def idle_gpus(self) -> int | None:
        """How many it holds in any bucket but training. None if that is unknown."""
        if not self.held_gpus:
            return self.held_gpus
        return None if self.bucket is None else 0 if self.bucket is Bucket.TRAINING else self.held_gpus

    @property
    def progress(self) -> Progress:
        report = progress_report(self.found.body)
        reported_at, left = parse_time(report.get("lastUpdatedTime")), report.get("estimatedRemainingSeconds")
        if self.phase != Phase.RUNNING:
            left = None
        elif left is not None:
            left = max(left - self.seconds_since(reported_at), 0)
        metrics = {metric.get("name", ""): metric.get("value", "") for metric in report.get("metrics") or ()}
        return Progress(report.get("progressPercentage"), left, metrics, reported_at)

    def seconds_since(self, moment: datetime | None) -> int:
        return max(int((self.now - moment).total_seconds()), 0) if moment else 0

    def as_data(self) -> JsonObject:
        ref, terminal, progress = self.job.ref, self.state.terminal, self.progress
        times = {"createdAt": ref.created_at, "startedAt": self.state.started_at, "endedAt": terminal and terminal.at}
        return {
            "kind": ref.kind,
            "namespace": ref.namespace,
            "name": ref.name,
            "state": str(self.phase),
            "reason": str(self.reason),
            "message": self.message,
            "readyPods": self.ready,
            "pods": self.size,
            "restarts": self.restarts,
            "crashLooping": self.crash_looping,
            "gpus": self.gpus,
            "heldGpus": self.held_gpus,
            "progressPercentage": progress.percent,
            "secondsLeft": progress.seconds_left,
            "metrics": progress.metrics,
        } | {key: format_time(moment) if moment else None for key, moment in times.items()}


def _gpus_of_a_pod(group: Group) -> int:
    return pod_gpus(group.render_pod(0, PodRevision())["spec"])
