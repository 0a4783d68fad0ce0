"""What we remember about a job: the format of `status.shunter`.

Every later release must open it whole. Add fields with defaults; never rename one or change its meaning without
raising VERSION and migrating in `load_ledger`.
"""

from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby

import msgspec

from shunter.controller.api.settings import Defaults
from shunter.controller.api.stored import Moment, Stored
from shunter.controller.api.usage import Steps, Usage
from shunter.controller.api.values import JsonObject

VERSION = 1
VERSION_WITH_API_VERSION = 2
"""A release that does not know `apiVersion` would run the job by the wrong rules. This makes it leave the job alone."""
_INDEX_FIELDS = ("launched", "succeeded", "abandoned", "replacing")
_MAX_INDEX = 1_000_000


class UnreadableLedgerError(Exception):
    """`status.shunter` is damaged, or comes from a later release."""


class Phase(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Cause(StrEnum):
    CRASH = "Crash"
    """A container exited with an error, or the pod went over its storage limit or its own deadline."""
    DISRUPTION = "Disruption"
    """The pod was evicted, preempted or deleted from outside, or its node rejected it or was lost."""
    VANISHED = "Vanished"
    """The pod is gone and we never saw how it ended."""
    HANG = "Hang"


class Failure(Stored, frozen=True, kw_only=True):
    cause: Cause
    pod: str = ""
    group: str = ""
    index: int | None = None
    rank: int | None = None
    node: str = ""
    container: str = ""
    exit_code: int | None = None
    signal: str = ""
    reason: str = ""
    """Kubernetes' word for it, such as OOMKilled or PreemptionByScheduler."""
    message: str = ""
    log: str = ""
    lost_connection: bool = False
    """Its log says that a peer went away, so the root cause lies with another pod."""
    log_unread: bool = False
    """Only the very end of its log is known, which does not show whether it failed by itself."""
    node_fault: bool = False
    """Its node or that node's hardware caused the failure, so another node might have been spared."""
    at: Moment | None = None

    @property
    def is_disruption(self) -> bool:
        return self.cause in (Cause.DISRUPTION, Cause.VANISHED)


class Stack(Stored, frozen=True, kw_only=True):
    """Where some ranks stood when the job hung."""

    ranks: str
    """Such as `0-3,7`, or the names of pods that have no rank."""
    note: str = ""
    """What is unusual about these ranks, such as that they did not answer."""
    frames: tuple[str, ...] = ()
    """Innermost first."""


class Incident(Stored, frozen=True, kw_only=True):
    """The end of one attempt, of a pod or of the whole job."""

    first: Failure
    summary: str
    candidates: tuple[str, ...] = ()
    """Other pods that may have failed first."""
    attempt: int = 0
    started_at: Moment | None = None
    ended_at: Moment
    response: str
    """What we did, in words."""
    policy: str = ""
    """The failure policy's reason, if one ordered the restart."""
    stacks: tuple[Stack, ...] = ()
    """For a hang, the suspect's first."""
    checkpoint: str = ""
    """For a planned stop, what came of the checkpoint signal, in words."""


class Waiting(Stored, frozen=True, kw_only=True):
    reason: str
    message: str
    symptoms: tuple[str, ...] = ()
    """Values of `WaitSymptom`. They are text here, because a later release may know more of them."""


class Backoff(Stored, frozen=True, kw_only=True):
    streak: int
    until: Moment


class ReplicaRecord(Stored, frozen=True, kw_only=True):
    """Kept only for a replica whose pod was retired alone. The others have their group's generation."""

    generation: int
    retries: int = 0
    backoff: Backoff | None = None
    attempt: int = 0
    """The restart in place for which its pod was last replaced."""


class GroupRecord(Stored, frozen=True, kw_only=True):
    size: int = 0
    generation: int = 0
    """A pod of a lower generation is retired: it has been accounted for, so it is deleted and otherwise ignored."""
    launched: frozenset[int] = frozenset()
    """Indexes whose current pod has been created. If it is absent, it was lost."""
    succeeded: frozenset[int] = frozenset()
    abandoned: frozenset[int] = frozenset()
    """Indexes that failed and get no replacement."""
    replacing: frozenset[int] = frozenset()
    """Indexes that failed and whose replacement has not started yet."""
    replicas: dict[int, ReplicaRecord] = {}
    started_at: Moment | None = None
    """Kept only for a group with a deadline of its own."""
    backoff: Backoff | None = None

    def generation_of(self, index: int) -> int:
        replica = self.replicas.get(index)
        return replica.generation if replica else self.generation


class InPlaceRestart(Stored, frozen=True, kw_only=True):
    """The present attempt runs in pods that an earlier one has used."""

    released_at: Moment | None = None
    """When the agents were allowed to start. Until this is stored, no process of the attempt exists."""
    streak: int = 1
    """Restarts in place since the job last made progress, this one included."""
    furthest: int = 0
    """The highest step, or else percentage, that an earlier attempt has reported."""


class StopReason(StrEnum):
    HANG = "Hang"
    DISRUPTION = "Disruption"
    DEADLINE = "Deadline"


class PendingStop(Stored, frozen=True, kw_only=True):
    """The attempt is to end, once its ranks have given their stacks or saved a checkpoint."""

    reason: StopReason
    since: Moment
    until: Moment
    message: str
    pod: str = ""
    """For a disruption, the pod that was told to stop."""
    silent: bool = False
    """For a hang, that `silence-timeout` ran out, and not `progress-timeout`."""
    uncaught: bool = False
    """No process handled the checkpoint signal and one has exited anyway, so exits count as usual again."""


class Ledger(Stored, frozen=True, kw_only=True):
    phase: Phase | None = None
    """None until our first status write."""
    api_version: str = ""
    """The API version whose rules the job follows, unless that is the one in which its kind is stored."""
    groups: dict[str, GroupRecord] = {}
    has_run: bool = False
    admitted_generation: int = 0
    """The job's `metadata.generation` when a queue admitted it at its present size."""

    attempt: int = 0
    """Whole-job restarts so far."""
    attempt_started_at: Moment | None = None
    retries: dict[str, int] = {}
    """Spent so far, by the budget's name."""
    disruptions: int = 0
    """Free disruptions used so far."""
    restarts: dict[Cause, int] = {}
    """Every replacement and whole-job restart, whether or not it was charged."""
    node_faults: dict[str, int] = {}
    in_place: InPlaceRestart | None = None
    pending_stop: PendingStop | None = None
    non_finite_loss: str = ""
    """Says which loss is NaN or infinite, for as long as the reports show one."""

    outdated_pods: int = 0
    """How many live pods were created before an edit of the spec that they are made from."""

    waiting: Waiting | None = None
    refusal: Waiting | None = None
    """The API server's last refusal of a create that we still want."""
    problems: tuple[str, ...] = ()
    settings: dict[str, str] = {}
    """The last valid value of each `shunter.dev/` annotation, which holds while an edit has made it invalid."""
    inherited_settings: tuple[Defaults, ...] = ()
    """The nearest source first. They are fixed once the job has started."""
    fallbacks: dict[str, str] = {}
    """By its name, why a setting does not hold for this job."""
    incidents: tuple[Incident, ...] = ()
    """The last few, oldest first. Each keeps its log tail, but only the last its stacks."""
    usage: Usage | None = None
    """None for a job that ended before usage was counted."""
    steps: Steps | None = None

    unexplained_since: Moment | None = None
    """Since when every failed pod has only lost its connection to a peer, while no peer is known to have failed."""
    starting_since: Moment | None = None
    """Since when the startup timeout has been running."""
    all_started: bool = False
    """This attempt has met its startup timeout."""
    stale_report: str = ""
    """Identifies the progress report that was there before the current pods."""
    stop_pods: bool = False
    """The job failed in a way that stops its live pods, whatever its cleanPodPolicy."""
    failure_reasons: tuple[str, ...] = ()
    """Why the job failed, the most specific reason first. A v1 job's condition has one reason for every failure."""
    failed_by_incident: bool = False
    """The last incident is what failed the job."""
    last_wait: Waiting | None = None
    """What the job was waiting for when a time limit failed it."""

    def group(self, name: str) -> GroupRecord:
        return self.groups.get(name, _NO_RECORD)

    @property
    def at_barrier(self) -> bool:
        """Whether a restart in place is waiting for its agents."""
        return self.in_place is not None and self.in_place.released_at is None

    @property
    def stopping(self) -> PendingStop | None:
        """The stop that the ranks have been asked to prepare for, if there is one."""
        return None if self.pending_stop is None or self.pending_stop.uncaught else self.pending_stop


_NO_RECORD = GroupRecord()


def format_indexes(indexes: Iterable[int]) -> str:
    """Write indexes as Kubernetes' Job does: `0-3,7`."""
    runs = ([index for _, index in run] for _, run in groupby(enumerate(sorted(indexes)), lambda at: at[1] - at[0]))
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def parse_indexes(text: str) -> frozenset[int]:
    indexes: set[int] = set()
    for run in text.split(",") if text else ():
        first, dash, last = run.partition("-")
        low, high = int(first), int(last if dash else first)
        if not 0 <= low <= high < _MAX_INDEX:
            raise ValueError(f"{run!r} is not a range of indexes")
        indexes.update(range(low, high + 1))
    return frozenset(indexes)


def dump_ledger(ledger: Ledger) -> JsonObject:
    # Going through JSON makes this equal to what the API server gives back, so an unchanged status is not written.
    stored: JsonObject = msgspec.json.decode(msgspec.json.encode(ledger))
    for group in stored.get("groups", {}).values():
        for name in _INDEX_FIELDS:
            if indexes := group.pop(name, None):
                group[name] = format_indexes(indexes)
    return {"version": _version_for(stored), **stored}


def _version_for(stored: JsonObject) -> int:
    return VERSION_WITH_API_VERSION if "apiVersion" in stored else VERSION


def load_ledger(stored: JsonObject | None) -> Ledger:
    if not stored:
        return Ledger()
    try:
        if stored.get("version") != (known := _version_for(stored)):
            raise ValueError(f"it has version {stored.get('version')!r} and this release reads {known}")
        groups = {
            name: group | {key: parse_indexes(group[key]) for key in _INDEX_FIELDS if key in group}
            for name, group in stored.get("groups", {}).items()
        }
        ledger = msgspec.convert(stored | {"groups": groups}, Ledger, str_keys=True)
        if ledger.usage:
            ledger.usage.check_times()
    except (ValueError, TypeError, AttributeError) as error:
        raise UnreadableLedgerError(f"status.shunter cannot be read: {error}") from error
    return ledger
