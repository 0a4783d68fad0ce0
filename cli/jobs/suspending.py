"""Suspending and resuming jobs."""

from collections.abc import Sequence

from shunter.cli.jobs.finding import find_jobs
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.terminal import CommandError, say, warn
from shunter.controller.api.kind import Context
from shunter.controller.api.well_known import queue_of
from shunter.controller.view.job import FoundJob, read_state
from shunter.informers.client import PatchType
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.resources import Resource

WORKLOADS = Resource("kueue.x-k8s.io/v1beta2", "Workload", "workloads")


async def set_suspended(session: Session, references: Sequence[str], *, suspend: bool) -> None:
    jobs = await find_jobs(session, references)
    verb = "suspended" if suspend else "resumed"
    if ended := [found.reference for found in jobs if read_state(found)[0].terminal]:
        raise CommandError(f"{ended[0]} has ended, so it cannot be {verb}")
    for found in () if suspend else jobs:
        if workload := await _unadmitted_workload(session, found):
            raise CommandError(
                f"{found.reference} waits for Kueue, and would start without quota; "
                f"see why with: {session.target.command_line('kubectl', 'describe', 'workload', workload)}"
            )
    for found in jobs:
        if found.kind.describe(found.body, Context()).suspend == suspend:
            say(f"{found.reference} is {'already' if suspend else 'not'} suspended")
            continue
        # With its UID, the patch cannot reach a successor of the same name.
        patch = {"metadata": {"uid": found.uid}, "spec": found.kind.suspension_patch(suspend=suspend)}
        await session.client.patch(found.kind.resource, found.namespace, found.name, patch, patch_type=PatchType.MERGE)
        say(f"{found.reference} {verb}")
        if queue_of(found.body):
            warn(f"{found.reference} is in a Kueue queue, which may undo this; set its Workload's spec.active instead")


async def _unadmitted_workload(session: Session, found: FoundJob) -> str | None:
    """A queue label alone proves nothing, since Kueue's integration for the kind may be off. A Workload does."""
    try:
        selector = f"kueue.x-k8s.io/job-uid={found.uid}"
        workloads = await session.client.list(WORKLOADS, found.namespace, label_selector=selector)
    except (NotFoundError, ForbiddenError):
        return None
    for workload in workloads:
        conditions = (workload.get("status") or {}).get("conditions") or ()
        if not any((each["type"], each["status"]) == ("Admitted", "True") for each in conditions):
            return str(workload["metadata"]["name"])
    return None
