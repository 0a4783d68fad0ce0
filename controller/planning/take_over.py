"""A job that we have never written to may be one that another controller runs, or has run until now."""

from typing import Any

from shunter.controller.api.events import Event
from shunter.controller.api.state import JobState
from shunter.controller.planning.deletion import Delete, DeleteMode
from shunter.controller.planning.recovery import fail_job
from shunter.controller.planning.snapshot import LiveRead, ReadFormerOwner, ReadOwnerUids, Snapshot


def take_over_reads(snapshot: Snapshot) -> tuple[LiveRead[Any], ...]:
    return tuple(filter(None, (_foreign_owner_read(snapshot), _former_owner_read(snapshot))))


def _foreign_owner_read(snapshot: Snapshot) -> ReadOwnerUids | None:
    if snapshot.foreign_owner is None or snapshot.state.ledger.phase is not None:
        return None
    return ReadOwnerUids(snapshot.foreign_owner, snapshot.job.ref.resource_version)


def _former_owner_read(snapshot: Snapshot) -> ReadFormerOwner | None:
    key, state = snapshot.job.former_owner, snapshot.state
    inherited = snapshot.has_status and state.ledger.phase is None and not state.terminal
    return ReadFormerOwner(key) if key and inherited else None


def managed_elsewhere(snapshot: Snapshot) -> Event | None:
    if (read := _foreign_owner_read(snapshot)) is None:
        return None
    owners = snapshot.result_of(read, None)
    # If we may not look, a status is the best sign that there is: someone wrote it, and it was not us.
    if snapshot.has_status if owners is None else snapshot.job.ref.uid in owners:
        message = f"The job is left alone, since it already has a {read.resource.kind} that another controller runs"
        return Event("ManagedElsewhere", message, warning=True)
    return None


def inherited_failure(snapshot: Snapshot) -> JobState | None:
    """A batch Job that fails deletes its live pods, so if it did that while no operator ran, only its status tells."""
    read = _former_owner_read(snapshot)
    owner = snapshot.result_of(read, None) if read else None
    if owner is None or owner.owner_uid != snapshot.job.ref.uid:
        return None
    for each in (owner.content.get("status") or {}).get("conditions") or ():
        if each.get("type") in ("Failed", "FailureTarget") and each.get("status") == "True":
            message = f"{owner.key} has failed: {each.get('message', '')}"
            return fail_job(snapshot, snapshot.state, each.get("reason", ""), message)
    return None


def release_from_former_owner(snapshot: Snapshot) -> tuple[Delete, ...] | None:
    """Return what must be deleted before the job can adopt its pods, or None once it can.

    The former owner's own controller would replace any pod that we took from it, so that owner has to go first.
    """
    if (read := _former_owner_read(snapshot)) is None:
        return None
    if owner := snapshot.result_of(read, None):
        if owner.owner_uid != snapshot.job.ref.uid:
            return None
        return () if owner.terminating else (Delete(owner.key, owner.uid, DeleteMode.ORPHAN),)
    # It is gone, but our cache may not have shown yet that its pods are free.
    owners = {(pod.owner.group_kind, pod.owner.name) for pod in snapshot.other_pods if pod.owner}
    return () if (read.key.resource.group_kind, read.key.name) in owners else None
