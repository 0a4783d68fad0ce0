"""The objects that a job would get, without a cluster."""

from collections.abc import Iterator

from shunter.controller.api.description import Job, PodRevision
from shunter.controller.api.ledger import Ledger
from shunter.controller.api.options import Options
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.objects import build_pod, build_service, build_support


def objects_of(job: Job, options: Options | None = None) -> Iterator[JsonObject]:
    """Give every object of the first attempt in the order of creation, including pods that wait for others."""
    yield from (build_support(job, dependent) for dependent in job.dependent_objects)
    for group in job.groups:
        yield from (
            build_pod(job, options or Options(), Ledger(), group, index, PodRevision()) for index in range(group.size)
        )
    for group in job.groups:
        if group.render_service:
            yield from (build_service(job, group.render_service, index) for index in range(group.size))
