"""What each agent last said, and what each is to be told. It is all in memory, and knows nothing of sockets.

A new leader starts empty. Its agents connect and say everything again, and its first plans direct them again.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Protocol

import anyio

from shunter.controller.agents.evidence import Evidence, EvidenceTotal
from shunter.controller.api.agents import UNHEARD_SECONDS, Action, Agent, Directive
from shunter.controller.api.owned_objects import Pod
from shunter.controller.progress.protocol import ReportTarget
from shunter.informers.objects import Document
from shunter.queue.rate_limiters import SharedBucket

# A sync passes over all of a job's agents. So the more it has, the longer we collect their news before one sync.
_BATCH_SECONDS_PER_AGENT = 0.0002
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS = 0.02, 0.25
SYNC_BURST = 30
SYNCS_PER_SECOND = 2
"""How often one job's agents can cause a sync, once they have used up the burst."""
_UNHEARD = timedelta(seconds=UNHEARD_SECONDS)
_FINISH = Directive(attempt=0, action=Action.FINISH, restart_grace_seconds=0)

PULSE_SECONDS = 0.25
_STALL_SECONDS = 1.0
_TRANSIT = timedelta(seconds=1)


class Link(Protocol):
    """An agent's open connection."""

    def direct(self, directive: Directive) -> None:
        """Send the directive, unless it is the last one that was sent on this connection."""

    def hang_up(self) -> None:
        """End the connection, since the pod has a newer one or another owner."""

    def pod_deleted(self) -> None:
        """The pod has left the cache. The registry has let go of the connection."""


@dataclass(slots=True)
class _Job:
    uid: str
    target: ReportTarget
    evidence: Evidence
    records: "dict[str, AgentRecord]" = field(default_factory=dict)
    """By the UID of its pod."""
    directives: dict[str, Directive] = field(default_factory=dict)
    finished: bool = False
    """No plan will be made for it any more."""
    syncs: SharedBucket = field(default_factory=lambda: SharedBucket(SYNCS_PER_SECOND, SYNC_BURST))
    sync_due_at: float | None = None


@dataclass(slots=True)
class AgentRecord:
    """Heartbeats change only the times here, so that a healthy agent costs next to nothing."""

    job: _Job
    pod_uid: str
    link: Link | None
    connected_at: datetime
    heard_at: datetime
    state: Agent | None = None
    output_at: datetime | None = None
    relay_lost_at: datetime | None = None

    def as_agent(self, state: Agent) -> Agent:
        return replace(
            state,
            heard_at=self.heard_at,
            connected_at=self.connected_at,
            output_at=self.output_at,
            relay_lost_at=self.relay_lost_at,
        )


class AgentRegistry:
    def __init__(
        self,
        enqueue: Callable[[ReportTarget, float], None],
        may_write: Callable[[], bool],
        now: Callable[[], datetime],
    ) -> None:
        """`enqueue` asks for a sync of the job in so many seconds. No directive is sent unless `may_write`."""
        self._enqueue = enqueue
        self.may_write = may_write
        self._now = now
        self._jobs: dict[tuple[str, str], _Job] = {}
        self._evidence = EvidenceTotal()
        self._pulsed_at: float | None = None

    def __len__(self) -> int:
        """Return for how many jobs and pods anything is remembered."""
        return sum(1 + len(job.records.keys() | job.directives) for job in self._jobs.values())

    def count_connected(self) -> int:
        return sum(record.link is not None for job in self._jobs.values() for record in job.records.values())

    # What connections bring.

    def connect(self, target: ReportTarget, pod: Pod, link: Link, *, job_finished: bool = False) -> AgentRecord:
        """The caller has made sure that the pod belongs to a job of this name."""
        job, now = self._job(target, pod.owner_uid or ""), self._now()
        job.finished |= job_finished
        record = job.records.setdefault(pod.uid, AgentRecord(job, pod.uid, None, now, now))
        older, record.link = record.link, link
        record.connected_at = record.heard_at = now
        # The command may have written while its agent was out of touch. The first heartbeat will tell.
        record.output_at = record.output_at and now
        record.relay_lost_at = None
        if older:
            older.hang_up()
        self._direct(record)
        self._sync_soon(job)
        return record

    def disconnect(self, record: AgentRecord, link: Link, *, relay_lost: bool = False) -> None:
        if record.link is link:
            record.link = None
            record.relay_lost_at = self._now() if relay_lost else None
            if record.state is None or record.job.finished:
                self._forget(record.job, [record.pod_uid])
            self._sync_soon(record.job)

    def hear_state(self, record: AgentRecord, state: Agent) -> None:
        before = record.state
        state = record.state = record.job.evidence.keep(record.pod_uid, _with_known_times(state, before))
        self._hear(record, state.heard_at)
        if before is None or (before.attempt, before.started_at) != (state.attempt, state.started_at):
            # Only the heartbeat that follows tells how long the command has been quiet. Until then, it has not been.
            record.output_at = state.started_at and state.heard_at
        if before is None or replace(before, heard_at=state.heard_at, connected_at=state.connected_at) != state:
            self._sync_soon(record.job)

    def hear_heartbeat(self, record: AgentRecord, quiet_seconds: float | None, received_at: datetime) -> None:
        self._hear(record, received_at)
        if quiet_seconds is not None:
            record.output_at = received_at - timedelta(seconds=quiet_seconds)

    def _hear(self, record: AgentRecord, received_at: datetime) -> None:
        if received_at - record.heard_at >= _UNHEARD:
            self._sync_soon(record.job)
        record.heard_at = max(received_at, record.connected_at)

    def _sync_soon(self, job: _Job) -> None:
        moment = anyio.current_time()
        if job.finished or (job.sync_due_at is not None and moment < job.sync_due_at):
            return
        batch = min(max(len(job.records) * _BATCH_SECONDS_PER_AGENT, _MIN_BATCH_SECONDS), _MAX_BATCH_SECONDS)
        seconds = max(batch, job.syncs.next_delay(job.uid))
        job.sync_due_at = moment + seconds
        self._enqueue(job.target, seconds)

    # Our own stalls.

    def pulse(self) -> None:
        """While any connection is open, call this every PULSE_SECONDS. A late call shows that we were not listening.

        What agents sent meanwhile is still unread, so that time counts neither as their silence nor their commands'.
        """
        moment = anyio.current_time()
        late = 0 if self._pulsed_at is None else moment - self._pulsed_at - PULSE_SECONDS
        self._pulsed_at = moment
        if late >= _STALL_SECONDS:
            now, stall = self._now(), timedelta(seconds=late)
            for record in (record for job in self._jobs.values() for record in job.records.values()):
                record.heard_at = min(record.heard_at + stall, now)
                record.output_at = record.output_at and min(record.output_at + stall, now)

    def stop_pulse(self) -> None:
        self._pulsed_at = None

    # What a sync reads and decides.

    def knows(self, document: Document) -> bool:
        return (document.namespace, document.uid) in self._jobs

    def agents_of(self, document: Document) -> dict[str, Agent]:
        """By the UID of its pod, each agent of this job that has told us its state."""
        if (job := self._jobs.get((document.namespace, document.uid))) is None:
            return {}
        if self._pulsed_at is not None:
            # A worker may be the first to run after a stall.
            self.pulse()
        # This sync sees all the news so far. Its own wake-up may displace the one that we asked for.
        job.sync_due_at = None
        return {uid: record.as_agent(record.state) for uid, record in job.records.items() if record.state}

    def publish(self, target: ReportTarget, job_uid: str, directives: Mapping[str, Directive]) -> None:
        """Call this only once the decisions behind the directives are stored."""
        if not directives or not self.may_write():
            return
        job = self._job(target, job_uid)
        job.directives.update(directives)
        job.finished = False
        for uid, directive in directives.items():
            if (record := job.records.get(uid)) and record.link:
                record.link.direct(directive)

    def keep_only(self, document: Document, pods: Collection[str], seen: Collection[str]) -> None:
        """Forget the job's other pods, except those whose agent is connected or has not been `seen` by a plan."""
        if job := self._jobs.get((document.namespace, document.uid)):
            job.directives = {uid: directive for uid, directive in job.directives.items() if uid in pods}
            self._forget(job, [uid for uid in seen if uid not in pods and _is_unlinked(job.records.get(uid))])

    # What the watches show.

    def finish_job(self, document: Document) -> None:
        """The job is gone, is being deleted, or is no longer ours. Its agents must not wait for a further attempt."""
        if job := self._jobs.get((document.namespace, document.uid)):
            job.finished = True
            job.directives.clear()
            for record in list(job.records.values()):
                self._direct(record)
            self._forget(job, [uid for uid, record in job.records.items() if record.link is None])

    def release_pod(self, pod: Pod, *, deleted: bool) -> None:
        """The pod is gone or has changed hands. Its agent's last state stays until a sync has seen it."""
        job = self._jobs.get((pod.namespace, pod.owner_uid or ""))
        if job and (record := job.records.get(pod.uid)) and (link := record.link):
            self.disconnect(record, link)
            if deleted:
                link.pod_deleted()
            else:
                link.hang_up()

    def _direct(self, record: AgentRecord) -> None:
        directive = _FINISH if record.job.finished else record.job.directives.get(record.pod_uid)
        if directive and record.link and self.may_write():
            record.link.direct(directive)

    def _job(self, target: ReportTarget, uid: str) -> _Job:
        # The namespace is part of the key, because anyone can write any UID into an owner reference.
        if (job := self._jobs.get((target.namespace, uid))) is None:
            job = self._jobs[target.namespace, uid] = _Job(uid, target, Evidence(self._evidence))
        return job

    def _forget(self, job: _Job, pod_uids: Collection[str]) -> None:
        for uid in pod_uids:
            job.records.pop(uid, None)
            job.evidence.release(uid)
        if not (job.records or job.directives):
            self._jobs.pop((job.target.namespace, job.uid), None)


def _is_unlinked(record: AgentRecord | None) -> bool:
    return record is not None and record.link is None


def _with_known_times(state: Agent, before: Agent | None) -> Agent:
    """Each repetition of an age has spent another time in transit. The first is kept, so the order of exits holds."""
    if before is None or before.attempt != state.attempt:
        return state
    if before.started_at and state.started_at and abs(state.started_at - before.started_at) < _TRANSIT:
        state = replace(state, started_at=before.started_at)
    if before.exit and state.exit and abs(state.exit.at - before.exit.at) < _TRANSIT:
        state = replace(state, exit=replace(state.exit, at=before.exit.at))
    return state
