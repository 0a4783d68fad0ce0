"""The events that a change of state deserves. They are sent once it is stored, and so never repeat."""

from collections.abc import Iterator

from shunter.controller.api.description import Job
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.ledger import Cause, Ledger, Phase, format_indexes
from shunter.controller.api.state import JobState
from shunter.controller.planning.waiting import EXPECTED_REASONS


def notice(job: Job, topic: EventReason, message: str, *, warning: bool = False, child: str = "Pod") -> Event:
    return Event(topic.text(job.ref.kind, job.event_reasons, child), message, warning)


def transitions(job: Job, before: JobState, after: JobState) -> list[Event]:
    return [each for each in _transitions(job, before, after) if each.reason]


def _transitions(job: Job, before: JobState, after: JobState) -> Iterator[Event]:
    old, new = before.ledger, after.ledger
    if before.terminal:
        return
    if new.problems and new.problems != old.problems:
        consequence = "" if after.terminal else ". The job goes on without what is invalid"
        yield notice(job, EventReason.INVALID, "; ".join(new.problems) + consequence, warning=True)
    if new.attempt_started_at and not old.attempt_started_at:
        yield from job.warnings
    if after.suspended != before.suspended:
        topic, verb = (EventReason.SUSPENDED, "suspended") if after.suspended else (EventReason.RESUMED, "resumed")
        yield notice(job, topic, f"The job is {verb}")
    if new.waiting and new.waiting != old.waiting and new.waiting.reason not in EXPECTED_REASONS:
        yield Event(new.waiting.reason, new.waiting.message, warning=True)
    inherited = old.phase is None and before.started_at is not None
    if new.phase is Phase.RUNNING and old.phase is not Phase.RUNNING and not inherited:
        yield notice(job, EventReason.RUNNING, "The job is running")
    yield from _exits(job, old, new)
    if new.incidents != old.incidents and new.incidents[-1].first.cause is Cause.DISRUPTION:
        yield notice(job, EventReason.DISRUPTED, new.incidents[-1].summary, warning=True)

    if new.restarts != old.restarts:
        incident = new.incidents[-1]
        restarting = notice(job, EventReason.RESTARTING, f"{incident.response}. {incident.summary}", warning=True)
        yield Event(incident.policy, restarting.message, warning=True) if incident.policy else restarting
    if terminal := after.terminal:
        topic = EventReason.SUCCEEDED if terminal.succeeded else EventReason.FAILED
        yield notice(job, topic, terminal.message, warning=not terminal.succeeded and job.failure_is_warning(terminal))


def _exits(job: Job, old: Ledger, new: Ledger) -> Iterator[Event]:
    finished = {name: record.succeeded - old.group(name).succeeded for name, record in new.groups.items()}
    if replicas := [f"{name} {format_indexes(indexes)}" for name, indexes in finished.items() if indexes]:
        yield notice(job, EventReason.EXITED, f"{', '.join(replicas)} exited with code 0")
    if new.incidents != old.incidents and (first := new.incidents[-1].first).exit_code is not None:
        yield notice(job, EventReason.EXITED, f"Pod {first.pod} exited with code {first.exit_code}")
