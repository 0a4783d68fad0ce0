"""Recognising a job that another controller started and is still running."""

from shunter.informers.client import ApiClient
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import Resource


async def is_run_by_rival(client: ApiClient, resource: Resource, job: Document) -> bool:
    try:
        foreign_owner = await client.get(resource, job.namespace, job.name)
    except NotFoundError:
        return False
    except ForbiddenError:
        return bool(job.body.get("status"))  # Someone wrote it, and it was not us.
    return any(owner.get("uid") == job.uid for owner in foreign_owner["metadata"].get("ownerReferences") or ())
