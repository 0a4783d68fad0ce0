"""Deleting jobs, and waiting until their pods have given their resources back."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from shunter.cli.jobs.session import Session
from shunter.cli.jobs.shipped_folders import delete_folder
from shunter.cli.jobs.terminal import remark
from shunter.controller.view.job import FoundJob
from shunter.controller.view.reader import pod_selector
from shunter.informers.errors import ConflictError, NotFoundError

_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.05, 2
_PATIENCE_SECONDS = 5


async def delete_jobs(session: Session, jobs: Sequence[FoundJob], tell: Callable[[str], None]) -> None:
    """Each job stays, marked as deleted, until its pods are gone."""
    for found in jobs:
        # Either error means that this job is gone already.
        with suppress(NotFoundError, ConflictError):
            await session.client.delete(
                found.kind.resource, found.namespace, found.name, uid=found.uid, propagation="Foreground"
            )
            await delete_folder(session, found)
        tell(f"{found.reference} deleted")


async def until_gone(session: Session, jobs: Sequence[FoundJob]) -> None:
    for found in jobs:
        with anyio.move_on_after(_PATIENCE_SECONDS):
            await _until_gone(session, found)
            continue
        target = session.target_for(found.namespace) or session.target
        pods = target.command_line("kubectl", "get", "pods", "-l", pod_selector(found.kind, found.name))
        remark(f"{found.reference}: waiting for its pods to stop; see them with: {pods}")
        await _until_gone(session, found)


async def _until_gone(session: Session, found: FoundJob) -> None:
    address, pause = (found.kind.resource, found.namespace, found.name), _FIRST_POLL_SECONDS
    with suppress(NotFoundError):
        while (await session.client.get(*address))["metadata"]["uid"] == found.uid:
            await anyio.sleep(pause)
            pause = min(pause * 1.5, _SLOWEST_POLL_SECONDS)
