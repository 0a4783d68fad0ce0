"""Storing a job's status, and then announcing the change in Events, the log and the metrics."""

from collections import Counter

import structlog

from shunter.controller.api.ledger import Cause
from shunter.controller.api.state import JobState, without_usage
from shunter.controller.planning.plan import StatusUpdate
from shunter.controller.sync.context import SyncContext
from shunter.informers.errors import ApiError
from shunter.informers.objects import Document

log = structlog.get_logger()

STRICT = {"fieldValidation": "Strict"}
"""Makes the server refuse a field that it would otherwise drop in silence."""
_CAUSE_LABELS = {
    Cause.CRASH: "failure",
    Cause.DISRUPTION: "disruption",
    Cause.VANISHED: "disruption",
    Cause.HANG: "hang",
}


class PruningSchemaError(Exception):
    """The kind's CRD no longer has room for our status."""


async def store_status(context: SyncContext, update: StatusUpdate | None) -> Document | None:
    """Return the job as written, or None if nothing had changed. Raises ConflictError if the plan is out of date."""
    if update is None:
        return None
    old, kind = context.document, context.tracker.kind
    status = kind.write_status(old.body, context.job, update.state, update.replica_counts, context.snapshot.now)
    stored = old.body.get("status") or {}
    if status == stored or (update.usage_can_wait and without_usage(status) == without_usage(stored)):
        return None
    # The server stores nothing but the status from this write, so the spec need not be sent. The metadata must be,
    # because whoever manages a label, an annotation or a finalizer loses it to a write that leaves it out.
    metadata = {key: value for key, value in old.body["metadata"].items() if key != "managedFields"}
    body = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind, "metadata": metadata, "status": status}
    context.tracker.expect_status(status)
    try:
        reply = await context.client.replace(
            kind.resource, old.namespace, old.name, body, subresource="status", metadata_only=True, query=STRICT
        )
    except ApiError as error:
        if error.status == 400 and "status.shunter" in error.message:
            raise PruningSchemaError from error
        raise

    for event in update.events:
        context.record_event(event)
    if update.state.ledger.phase != context.snapshot.state.ledger.phase:
        terminal = update.state.terminal
        log.info(
            "job_state_changed", state=update.state.ledger.phase, **({"why": terminal.message} if terminal else {})
        )
    _count_changes(context, update.state)
    metadata = metadata | {"resourceVersion": reply["metadata"]["resourceVersion"]}
    return Document.of(old.body | {"metadata": metadata, "status": status})


def _count_changes(context: SyncContext, after: JobState) -> None:
    snapshot, metrics, framework = context.snapshot, context.metrics, context.tracker.kind.framework
    before, ref = snapshot.state, snapshot.job.ref
    if not snapshot.has_status:
        metrics.count_job("created", ref.namespace, framework)
    if after.terminal and not before.terminal:
        metrics.count_job("successful" if after.terminal.succeeded else "failed", ref.namespace, framework)
    for cause, number in (Counter(after.ledger.restarts) - Counter(before.ledger.restarts)).items():
        metrics.count_job("restarted", ref.namespace, framework, number)
        metrics.restarted(ref.kind, _CAUSE_LABELS[cause], number)
    # A job that we take over from another operator may have been running for days, which is not its time to start.
    inherited = before.ledger.phase is None and snapshot.has_status
    if after.ledger.has_run and not before.ledger.has_run and not inherited and ref.created_at:
        metrics.job_running(ref.kind, snapshot.seconds_since(ref.created_at))
