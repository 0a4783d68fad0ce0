"""Asking the operator to restart jobs."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from shunter.cli.jobs.finding import find_jobs
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.target import program_name
from shunter.cli.jobs.terminal import CommandError, say, warn
from shunter.controller.api.kind import Context
from shunter.controller.api.restart_request import restart_request
from shunter.controller.view.job import OPERATOR_PATIENCE_SECONDS, FoundJob, read_state
from shunter.informers.client import PatchType
from shunter.informers.errors import ConflictError

_POLL_SECONDS = 0.1


async def restart_jobs(session: Session, references: Sequence[str]) -> None:
    jobs = await find_jobs(session, references)
    for found in jobs:
        _check_restartable(found)
    ended = [await _request_restart(session, found) for found in jobs]
    give_up_at = anyio.current_time() + OPERATOR_PATIENCE_SECONDS
    for found, attempt in zip(jobs, ended, strict=True):
        while not (acted := read_state(await _current(session, found))[0].ledger.attempt > attempt):
            if anyio.current_time() > give_up_at:
                why = session.target.command_line(program_name(), "why", found.reference)
                warn(f"{found.reference} has not restarted yet, and the request stands; see: {why}")
                break
            await anyio.sleep(_POLL_SECONDS)
        if acted:
            say(f"{found.reference} restarted")


def _check_restartable(found: FoundJob) -> None:
    state, ledger_error = read_state(found)
    if ledger_error:
        raise CommandError(f"{found.reference}: {ledger_error}")
    if state.terminal:
        raise CommandError(f"{found.reference} has ended; run it again with: {program_name()} submit --replace FILE")
    if state.suspended or found.kind.describe(found.body, Context()).suspend:
        raise CommandError(f"{found.reference} is suspended; when it resumes, it gets new pods with the present spec")
    if not found.kind.is_ours(found.body):
        raise CommandError(f"{found.reference} is run by another controller, which its managedBy names")


async def _request_restart(session: Session, found: FoundJob) -> int:
    """Return the attempt that is to end."""
    while True:
        attempt = read_state(found)[0].ledger.attempt
        # Without the precondition, a restart in place just before would make the request look met.
        metadata = {
            "resourceVersion": found.body["metadata"]["resourceVersion"],
            "annotations": restart_request(found.uid, attempt),
        }
        with suppress(ConflictError):
            await session.client.patch(
                found.kind.resource, found.namespace, found.name, {"metadata": metadata}, patch_type=PatchType.MERGE
            )
            return attempt
        found = await _current(session, found)
        _check_restartable(found)


async def _current(session: Session, found: FoundJob) -> FoundJob:
    current = FoundJob(found.kind, await session.client.get(found.kind.resource, found.namespace, found.name))
    if current.uid != found.uid:
        raise CommandError(f"{found.reference} was replaced meanwhile")
    return current
