"""The Events that announce a change of a job's state."""

from collections.abc import Iterator
from dataclasses import replace as evolve

from shunter.controller.api.description import Job
from shunter.controller.api.events import Event, EventReason
from shunter.controller.api.ledger import Cause, Ledger, Phase, StopReason, format_indexes
from shunter.controller.api.state import JobState
from shunter.controller.planning.checkpoints import uncaught_message
from shunter.controller.planning.edits import outdated_message, was_restarted_on_request
from shunter.controller.planning.waiting import EXPECTED_REASONS


def events_between(job: Job, before: JobState, after: JobState) -> Iterator[Event]:
    """Events follow from the change of the stored state, so each is sent once, however often a sync is repeated."""
    old, new = before.ledger, after.ledger
    if before.terminal:
        return
    if new.problems and new.problems != old.problems:
        consequence = "" if after.terminal else ". The job goes on without what is invalid"
        yield job.event(EventReason.INVALID, "; ".join(new.problems) + consequence, warning=True)
    if new.attempt_started_at and not old.attempt_started_at:
        yield from job.warnings
    if after.suspended != before.suspended:
        reason, verb = (EventReason.SUSPENDED, "suspended") if after.suspended else (EventReason.RESUMED, "resumed")
        yield job.event(reason, f"The job is {verb}")
    if new.waiting and new.waiting != old.waiting and new.waiting.reason not in EXPECTED_REASONS:
        yield Event(new.waiting.reason, new.waiting.message, warning=True)
    inherited = old.phase is None and before.started_at is not None
    if new.phase is Phase.RUNNING and old.phase is not Phase.RUNNING and not inherited:
        yield job.event(EventReason.RUNNING, "The job is running")
    if new.non_finite_loss and not old.non_finite_loss:
        yield job.event(EventReason.NON_FINITE_LOSS, f"The training's {new.non_finite_loss}", warning=True)
    if new.outdated_pods > old.outdated_pods:
        message = f"{outdated_message(new.outdated_pods)}; `shunter restart` applies it now"
        yield job.event(EventReason.OUTDATED, message, warning=True)
    if was_restarted_on_request(job, old, new):
        yield job.event(EventReason.RESTART_REQUESTED, "The job gets new pods, as requested. This spends no retry")
    yield from _checkpoint_events(job, before, after)
    yield from _pod_events(job, old, new)
    if new.restarts != old.restarts or _is_last_incident_amended(old, new):
        incident = new.incidents[-1]
        message = ". ".join(filter(None, (incident.response, incident.summary, incident.checkpoint)))
        restarting = job.event(EventReason.RESTARTING, message, warning=True)
        yield evolve(restarting, reason=incident.policy or restarting.reason)
    if terminal := after.terminal:
        reason = EventReason.SUCCEEDED if terminal.succeeded else EventReason.FAILED
        yield job.event(reason, terminal.message, warning=not terminal.succeeded and job.failure_is_warning(terminal))


def _pod_events(job: Job, old: Ledger, new: Ledger) -> Iterator[Event]:
    finished = {name: record.succeeded - old.group(name).succeeded for name, record in new.groups.items()}
    if replicas := [f"{name} {format_indexes(indexes)}" for name, indexes in finished.items() if indexes]:
        yield job.event(EventReason.EXITED, f"{', '.join(replicas)} exited with code 0")
    if new.incidents != old.incidents and not _is_last_incident_amended(old, new):
        incident = new.incidents[-1]
        if incident.first.exit_code is not None:
            yield job.event(EventReason.EXITED, f"Pod {incident.first.pod} exited with code {incident.first.exit_code}")
        if incident.first.cause is Cause.DISRUPTION:
            yield job.event(EventReason.DISRUPTED, incident.summary, warning=True)


def _checkpoint_events(job: Job, before: JobState, after: JobState) -> Iterator[Event]:
    signal, stop = job.settings.checkpoint_signal, after.ledger.pending_stop
    if after.suspended and not before.suspended and signal and before.ledger.phase is Phase.RUNNING:
        yield job.event(EventReason.CHECKPOINTING, f"The job is suspended, so all ranks get {signal}")
    elif not signal or stop is None or stop == before.ledger.pending_stop or stop.reason is StopReason.HANG:
        return
    elif stop.uncaught:
        yield job.event(EventReason.SIGNAL_UNCAUGHT, uncaught_message(signal), warning=True)
    else:
        yield job.event(EventReason.CHECKPOINTING, f"{stop.message}, so all ranks get {signal}")


def _is_last_incident_amended(old: Ledger, new: Ledger) -> bool:
    """A restart in place may still turn into one with new pods. That changes the response, and is no new failure."""
    return old.at_barrier and new.in_place is None and new.attempt == old.attempt and new.phase is Phase.RESTARTING
