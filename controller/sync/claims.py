"""Dealing with an object that already has a name that a job needs."""

import msgspec

from shunter.controller.api.events import EventReason
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.owned_objects import (
    GENERATION_ANNOTATION,
    KIND_LABEL,
    OwnedObject,
    Pod,
    decode_owned_object,
    decode_pod,
)
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.creation import Creation
from shunter.controller.planning.objects import owner_reference
from shunter.controller.sync.errand import Errand
from shunter.informers.client import PatchType
from shunter.informers.errors import ConflictError
from shunter.informers.resources import PODS


class RefusedError(Exception):
    """A write cannot succeed as things stand, for a reason that belongs in the job's status."""

    def __init__(self, reason: str, message: str, *, invalid: bool = False) -> None:
        super().__init__(message)
        self.waiting = Waiting(reason=reason, message=message)
        self.invalid = invalid


async def claim(errand: Errand, creation: Creation, wanted: JsonObject) -> bool:
    """Make the existing object serve the job, or raise RefusedError. Return whether it now belongs to the job."""
    resource, dependent, ref = creation.resource, creation.dependent, errand.job.ref
    name, labels = wanted["metadata"]["name"], wanted["metadata"].get("labels") or {}
    live = await errand.client.get(resource, ref.namespace, name)
    child, title = _view(resource.kind, live), f"{resource.kind} {name}"
    ours = child.owner is not None and child.owner.uid == ref.uid
    of_predecessor = child.owner is not None and not ours and child.owner[:2] == (ref.kind, ref.name)

    if child.terminating or of_predecessor or (ours and _is_older(child, wanted)):
        raise RefusedError("Terminating", f"an earlier {title} is still being deleted")
    if not ours and dependent and dependent.reuse:
        if objection := dependent.reuse(live):
            raise _name_taken(errand, f"{title} exists and cannot be used: {objection}")
        return False
    identity = {KIND_LABEL: ref.kind} if dependent else errand.job.selector
    if not ours and (child.owner or not identity.items() <= child.labels.items()):
        holder = f"{child.owner.kind} {child.owner.name}" if child.owner else "something else"
        raise _name_taken(errand, f"{title} belongs to {holder}; delete it, or give the job another name")

    metadata: JsonObject = {} if labels.items() <= child.labels.items() else {"labels": labels}
    if not ours:
        await _check_job_is_alive(errand)
        metadata["ownerReferences"] = [*(live["metadata"].get("ownerReferences") or ()), owner_reference(ref)]
    if metadata:
        patch = {"metadata": metadata | {"resourceVersion": child.resource_version}}
        await errand.client.patch(resource, ref.namespace, name, patch, patch_type=PatchType.MERGE, metadata_only=True)
    return not _is_older(child, wanted)


def _view(kind: str, body: JsonObject) -> OwnedObject:
    raw = msgspec.json.encode(body)
    return decode_pod(raw) if kind == PODS.kind else decode_owned_object(kind, raw)


def _is_older(child: OwnedObject, wanted: JsonObject) -> bool:
    annotations = wanted["metadata"].get("annotations") or {}
    return isinstance(child, Pod) and child.generation < int(annotations.get(GENERATION_ANNOTATION, 0))


def _name_taken(errand: Errand, message: str) -> RefusedError:
    return RefusedError(EventReason.NAME_TAKEN.text(errand.job.ref.kind, errand.job.event_reasons), message)


async def _check_job_is_alive(errand: Errand) -> None:
    """Adopting for a job that is being deleted would hand the orphan to the garbage collector."""
    ref = errand.job.ref
    metadata = (await errand.client.get(errand.kind.resource, ref.namespace, ref.name))["metadata"]
    if metadata["uid"] != ref.uid or metadata.get("deletionTimestamp"):
        raise ConflictError(409, "Conflict", "the job is being deleted")
