"""What jobs refer to and the files lack, read from a cluster: their runtimes, and their namespaces' defaults."""

from collections.abc import Sequence

from shunter.cli.checks.review import References, reference_key, review
from shunter.cli.jobs.session import Session, run
from shunter.cli.jobs.target import Target
from shunter.cli.jobs.terminal import warn
from shunter.cli.manifests import Manifest
from shunter.controller.api.values import JsonObject
from shunter.controller.concurrency import concurrently
from shunter.controller.kinds.registry import KINDS
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.resources import NAMESPACES, Resource

_Address = tuple[Resource, str, str]


def ask_cluster(target: Target, manifests: Sequence[Manifest]) -> tuple[str, References]:
    """Return the namespace of manifests that name none, and what `fetch_references` finds."""

    async def ask(session: Session) -> tuple[str, References]:
        return session.namespace, await fetch_references(session, manifests)

    return run(target, ask)


async def fetch_references(session: Session, manifests: Sequence[Manifest]) -> References:
    """Only reads. An object among the files is what the cluster will have, so it is not asked for."""
    stored = [each.stored for each in review(manifests, namespace=session.namespace) if each.stored]
    given = {(body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"]) for body in stored}
    given |= {reference_key(NAMESPACES, "", each.name) for each in manifests if each.kind == NAMESPACES.kind}
    addresses: list[_Address] = []
    for job in (body for body in stored if body["kind"] in KINDS):
        namespace = job["metadata"]["namespace"]
        addresses.append((NAMESPACES, "", namespace))
        if source := KINDS[job["kind"]].runtime_source(job):
            addresses.append((source.live.resource, namespace, source.live.name))
    wanted = {key: address for address in addresses if (key := reference_key(*address)) not in given}
    found = await concurrently(list(wanted.values()), lambda address: _find(session, *address))
    return {key: body for key, body in zip(wanted, found, strict=True) if body}


async def _find(session: Session, resource: Resource, namespace: str, name: str) -> JsonObject | None:
    try:
        return await session.client.get(resource, namespace if resource.namespaced else None, name)
    except (NotFoundError, ValueError):
        # The client refuses with a ValueError a name that no object can have.
        return None
    except ForbiddenError:
        if resource != NAMESPACES:
            raise
        warn(f"you may not read namespace {name}, so the settings that its jobs inherit are left out")
        return None
