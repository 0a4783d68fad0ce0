"""What there is to say about one job at one moment, whatever its kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from shunter.cli.jobs.finding import Found
from shunter.controller.api.description import Group, Job, PodRevision, ReplicaId
from shunter.controller.api.ledger import Phase, UnreadableLedgerError
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.quantity import is_gpu, pod_requests
from shunter.controller.api.state import JobState
from shunter.controller.api.values import JsonObject, format_time, parse_time
from shunter.controller.planning.outcome import restart_count

NEW = "New"
"""The phase of a job that our operator has not written to, and that shows no sign of life."""
UNKNOWN = "Unknown"
OPERATOR_PATIENCE_SECONDS = 10
"""How long the operator may take to act before that is worth a remark."""


class Progress(NamedTuple):
    percent: int | None
    seconds_left: int | None
    metrics: dict[str, str]
    reported_at: datetime | None


def replica_name(replica_id: ReplicaId) -> str:
    return f"{replica_id.group.lower()}-{replica_id.position}"


def read_state(found: Found) -> tuple[JobState, str]:
    """Return the state, and why its ledger is missing if that could not be read."""
    try:
        return found.kind.read_state(found.body), ""
    except UnreadableLedgerError as error:
        return found.kind.read_state(found.body | {"status": found.body["status"] | {"shunter": None}}), str(error)


@dataclass(frozen=True, slots=True)
class JobView:
    found: Found
    job: Job
    pods: Sequence[Pod] | None
    """None if the user may not list them."""
    now: datetime
    state: JobState
    damage: str

    @classmethod
    def of(cls, found: Found, job: Job, pods: Sequence[Pod] | None, now: datetime) -> "JobView":
        return cls(found, job, pods, now, *read_state(found))

    @property
    def phase(self) -> str:
        state = self.state
        if state.terminal:
            return Phase.SUCCEEDED if state.terminal.succeeded else Phase.FAILED
        if state.suspended:
            return Phase.SUSPENDED
        return state.ledger.phase or (UNKNOWN if self.damage else Phase.RUNNING if self.ready else NEW)

    @property
    def reason(self) -> str:
        """One word for why it waits, restarts or failed."""
        terminal, ledger = self.state.terminal, self.state.ledger
        if terminal and terminal.succeeded:
            return ""
        if ledger.waiting and not terminal:
            return ledger.waiting.reason
        # An ending that an incident brought about quotes it.
        explained = ledger.incidents and (
            ledger.incidents[-1].summary in terminal.message if terminal else self.phase == Phase.RESTARTING
        )
        if explained:
            first = ledger.incidents[-1].first
            return first.reason or first.cause
        return terminal.reason if terminal else ""

    @property
    def message(self) -> str:
        ledger = self.state.ledger
        if cause := self.state.terminal or ledger.waiting:
            return cause.message
        return ledger.incidents[-1].summary if ledger.incidents and self.phase == Phase.RESTARTING else self.damage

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
        in_place = sum(restart_count(pod, self.job.settings) for pod in self.pods or ())
        return sum(self.state.ledger.restarts.values()) + in_place

    @property
    def gpus(self) -> int | None:
        """How many all its pods ask for. The pods of an incomplete or invalid job cannot be rendered."""
        if self.job.blocked_reason or self.job.problems:
            return None
        return sum(group.size * _gpus_of_a_pod(group) for group in self.job.groups if group.size)

    @property
    def progress(self) -> Progress:
        report = (self.found.body.get("status") or {}).get("trainerStatus") or {}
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
            "gpus": self.gpus,
            "progressPercentage": progress.percent,
            "secondsLeft": progress.seconds_left,
            "metrics": progress.metrics,
        } | {key: format_time(moment) if moment else None for key, moment in times.items()}


def _gpus_of_a_pod(group: Group) -> int:
    requests = pod_requests(group.render_pod(0, PodRevision())["spec"])
    return sum(int(amount) for name, amount in requests.items() if is_gpu(name))
