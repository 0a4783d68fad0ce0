"""Storing a report in the job's status, and then telling of what changed."""

from datetime import datetime

import structlog

from shunter.controller.api.state import JobState
from shunter.controller.planning.plan import Report
from shunter.controller.planning.transitions import transitions
from shunter.controller.sync.counting import count_changes
from shunter.controller.sync.discovery import STRICT
from shunter.controller.sync.errand import Errand
from shunter.informers.errors import ApiError
from shunter.informers.objects import Document
from shunter.metrics.collectors import Metrics

log = structlog.get_logger()


class PruningSchemaError(Exception):
    """The kind's CRD no longer has room for our status."""


async def store(errand: Errand, before: JobState, report: Report, now: datetime, metrics: Metrics) -> None:
    """Raises ConflictError if the job has changed since it was read: the report must then be worked out again."""
    old, resource = errand.document, errand.kind.resource
    status = errand.kind.write_status(old.body, errand.job, report.state, report.replica_counts, now)
    if status == old.body.get("status"):
        return
    # The server takes nothing but the status from this write, so the spec need not travel.
    metadata = {"namespace": old.namespace, "name": old.name, "uid": old.uid, "resourceVersion": old.resource_version}
    body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status}
    try:
        reply = await errand.client.replace(
            resource, old.namespace, old.name, body, subresource="status", metadata_only=True, query=STRICT
        )
    except ApiError as error:
        if error.status == 400 and "status.shunter" in error.message:
            raise PruningSchemaError from error
        raise
    metadata = old.body["metadata"] | {"resourceVersion": reply["metadata"]["resourceVersion"]}
    errand.document = errand.memory.written = Document.of(old.body | {"metadata": metadata, "status": status})

    for notice in transitions(errand.job, before, report.state):
        errand.announce(notice)
    if report.state.ledger.phase != before.ledger.phase:
        terminal = report.state.terminal
        log.info(
            "job_state_changed", state=report.state.ledger.phase, **({"why": terminal.message} if terminal else {})
        )
    count_changes(errand, before, report.state, now, metrics, first_write=not old.body.get("status"))
