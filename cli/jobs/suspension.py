"""Suspending and resuming."""

from collections.abc import Sequence

from shunter.cli.jobs.finding import find_jobs
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.terminal import CommandError, say, warn
from shunter.controller.api.kind import Context
from shunter.controller.api.well_known import queue_of
from shunter.controller.view.job import read_state
from shunter.informers.client import PatchType


async def set_suspended(session: Session, references: Sequence[str], *, suspend: bool) -> None:
    jobs = await find_jobs(session, references)
    verb = "suspended" if suspend else "resumed"
    if ended := [found.reference for found in jobs if read_state(found)[0].terminal]:
        raise CommandError(f"{ended[0]} has ended, so it cannot be {verb}")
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
