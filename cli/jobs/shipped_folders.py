"""The Secrets in which `launch` ships a folder.

They belong to their job. A file cannot say so, since the job has no UID yet, and so a label stands in.
"""

from collections.abc import Sequence
from contextlib import suppress

from shunter.cli.jobs.session import Session
from shunter.cli.manifests import Manifest
from shunter.controller.api.values import JsonObject
from shunter.controller.api.well_known import queue_of
from shunter.controller.kinds.trainjob.patches import KUEUE_MANAGER
from shunter.controller.kinds.trainjob.spec import TRAIN_JOBS
from shunter.controller.view.job import FoundJob
from shunter.informers.errors import ConflictError, ForbiddenError, NotFoundError
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.resources import SECRETS
from shunter.informers.watching import identify

FOLDER_LABEL = "shunter.dev/folder-of"
"""Its value is the name of the TrainJob."""


def folder_of(body: JsonObject) -> object:
    metadata = body.get("metadata")
    labels = metadata.get("labels") if isinstance(metadata, dict) else None
    return labels.get(FOLDER_LABEL) if isinstance(labels, dict) else None


def is_part_of(secret: Manifest, job: Manifest) -> bool:
    kinds_match = (secret.kind, job.kind) == (SECRETS.kind, TRAIN_JOBS.kind)
    return kinds_match and secret.namespace == job.namespace and folder_of(secret.body) == job.name != ""


def is_part_of_any(secret: Manifest, manifests: Sequence[Manifest]) -> bool:
    return bool(folder_of(secret.body)) and any(is_part_of(secret, each) for each in manifests)


def is_held_by_kueue(job: FoundJob) -> bool:
    """Kueue's webhook may have given the job a queue, or taken it on without one."""
    managers = (patch["manager"] for patch in job.body["spec"].get("runtimePatches") or ())
    return bool(queue_of(job.body)) or KUEUE_MANAGER in managers


async def store_part(session: Session, secret: JsonObject, job: FoundJob) -> None:
    client, name = session.client, secret["metadata"]["name"]
    # It does not block the job's deletion, since a cluster may demand more than `edit` rights for that.
    owner = {"apiVersion": TRAIN_JOBS.api_version, "kind": TRAIN_JOBS.kind, "name": job.name, "uid": job.uid}
    with suppress(NotFoundError, ConflictError):
        existing = await client.get(SECRETS, job.namespace, name)
        if existing["metadata"].get("ownerReferences") == [owner] and existing.get("data") == secret.get("data"):
            return
        if folder_of(existing) == job.name:
            # It is an earlier job's, and the garbage collector may be about to take it.
            await client.delete(SECRETS, job.namespace, name, uid=existing["metadata"]["uid"])
    metadata = secret["metadata"] | {"ownerReferences": [owner]}
    await client.submit(SECRETS, job.namespace, secret | {"metadata": metadata})


async def delete_folder(session: Session, job: FoundJob) -> None:
    """Those that kubectl has created have no owner, so the garbage collector would leave them."""
    if job.kind.resource != TRAIN_JOBS:
        return
    query = ListQuery(SECRETS, job.namespace, f"{FOLDER_LABEL}={job.name}", metadata_only=True)
    with suppress(ForbiddenError):
        for secret in (await read_list(session.client.send, query, identify))[0]:
            with suppress(NotFoundError, ConflictError):
                await session.client.delete(SECRETS, job.namespace, secret.name, uid=secret.uid)
