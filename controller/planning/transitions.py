"""The events that a change of state deserves. They are sent once it is stored, and so never repeat."""

from collections.abc import Iterator

from shunter.controller.api.description import Job
from shunter.controller.api.ledger import Cause, Ledger, Phase, format_indexes
from shunter.controller.api.notices import Notice, Topic
from shunter.controller.api.state import JobState
from shunter.controller.planning.waiting import EXPECTED_REASONS


def notice(job: Job, topic: Topic, message: str, *, warning: bool = False, child: str = "Pod") -> Notice:
    return Notice(topic.reason(job.ref.kind, job.event_reasons, child), message, warning)


def transitions(job: Job, before: JobState, after: JobState) -> list[Notice]:
    return [each for each in _transitions(job, before, after) if each.reason]


def _transitions(job: Job, before: JobState, after: JobState) -> Iterator[Notice]:
    old, new = before.ledger, after.ledger
    if before.ending:
        return
    if new.problems and new.problems != old.problems:
        consequence = "" if after.ending else ". The job goes on without what is invalid"
        yield notice(job, Topic.INVALID, "; ".join(new.problems) + consequence, warning=True)
    if new.attempt_started_at and not old.attempt_started_at:
        yield from job.advice
    if after.suspended != before.suspended:
        topic, verb = (Topic.SUSPENDED, "suspended") if after.suspended else (Topic.RESUMED, "resumed")
        yield notice(job, topic, f"The job is {verb}")
    if new.waiting and new.waiting != old.waiting and new.waiting.reason not in EXPECTED_REASONS:
        yield Notice(new.waiting.reason, new.waiting.message, warning=True)
    inherited = old.phase is None and before.started_at is not None
    if new.phase is Phase.RUNNING and old.phase is not Phase.RUNNING and not inherited:
        yield notice(job, Topic.RUNNING, "The job is running")
    yield from _exits(job, old, new)
    if new.incidents != old.incidents and new.incidents[-1].first.cause is Cause.DISRUPTION:
        yield notice(job, Topic.DISRUPTED, new.incidents[-1].summary, warning=True)

    if new.restarts != old.restarts:
        incident = new.incidents[-1]
        restarting = notice(job, Topic.RESTARTING, f"{incident.response}. {incident.summary}", warning=True)
        yield Notice(incident.policy, restarting.message, warning=True) if incident.policy else restarting
    if ending := after.ending:
        topic = Topic.SUCCEEDED if ending.succeeded else Topic.FAILED
        yield notice(job, topic, ending.message, warning=not ending.succeeded and job.failure_is_warning(ending))


def _exits(job: Job, old: Ledger, new: Ledger) -> Iterator[Notice]:
    finished = {name: record.succeeded - old.group(name).succeeded for name, record in new.groups.items()}
    if replicas := [f"{name} {format_indexes(indexes)}" for name, indexes in finished.items() if indexes]:
        yield notice(job, Topic.EXITED, f"{', '.join(replicas)} exited with code 0")
    if new.incidents != old.incidents and (first := new.incidents[-1].first).exit_code is not None:
        yield notice(job, Topic.EXITED, f"Pod {first.pod} exited with code {first.exit_code}")
