"""Decides whether a pod may report for a job: it must be alive, owned by that very job, and of its current attempt."""

from collections import OrderedDict
from collections.abc import Callable
from datetime import datetime, timedelta

import anyio
import msgspec

from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import UnreadableLedgerError, load_ledger
from shunter.controller.api.owned_objects import Pod, decode_pod
from shunter.controller.api.state import peek_ledger
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress.protocol import RefusalError, ReportTarget
from shunter.controller.progress.tokens import PodIdentity
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import PODS, Resource
from shunter.informers.transport import TransportError

FindJob = Callable[[Resource, str, str], Document | None]
FindPod = Callable[[str, str], Pod | None]

REPORT_GRACE = timedelta(seconds=10)
"""How long after a pod's end a request that it began may still be arriving."""
_READ_SECONDS = 4.0
_MAX_DENIED_PODS = 4096


class Senders:
    """Answers from the caches, and asks the API server only about what they have not seen yet."""

    def __init__(self, client: ApiClient, find_job: FindJob, find_pod: FindPod, now: Callable[[], datetime]) -> None:
        self._client = client
        self._find_job = find_job
        self._find_pod = find_pod
        self._now = now
        # These pods are gone or belong to another job. Remembering them spares the API server a read for each report.
        self._denied_pods: OrderedDict[tuple[ReportTarget, str], None] = OrderedDict()

    async def live_pod(self, target: ReportTarget, identity: PodIdentity) -> Pod:
        pod = self._find_pod(target.namespace, identity.name)
        if (pod is None or pod.uid != identity.uid) and (target, identity.uid) not in self._denied_pods:
            body = await self._read(PODS, target.namespace, identity.name)
            pod = decode_pod(msgspec.json.encode(body)) if body else None
        if pod is None or pod.uid != identity.uid or not _names_as_owner(pod, target):
            self._denied_pods[target, identity.uid] = None
            if len(self._denied_pods) > _MAX_DENIED_PODS:
                self._denied_pods.popitem(last=False)
            raise RefusalError(403, f"the token's pod, {identity.name}, is gone or does not belong to {target}")
        if pod.ended and not self._has_just_ended(pod):
            raise RefusalError(403, f"pod {pod.name} has ended")
        return pod

    async def job_of(self, target: ReportTarget, pod: Pod) -> Document:
        job = self._find_job(*target)
        if job is None or not _owns(job, pod):
            body = await self._read(*target)
            if body is None:
                raise RefusalError(404, f"{target} does not exist")
            job = Document.of(body)
        if denial := denial_reason(pod, job, target.resource):
            raise RefusalError(403, denial)
        return job

    def _has_just_ended(self, pod: Pod) -> bool:
        exits = (container.state.terminated for container in pod.containers)
        return any(end and end.finished_at and self._now() - end.finished_at <= REPORT_GRACE for end in exits)

    async def _read(self, resource: Resource, namespace: str, name: str) -> JsonObject | None:
        try:
            with anyio.fail_after(_READ_SECONDS):
                return await self._client.get(resource, namespace, name)
        except NotFoundError:
            return None
        except (ApiError, TransportError, TimeoutError) as error:
            raise RefusalError(500, f"{resource.kind} {name} could not be read: {str(error) or 'timed out'}") from error


def denial_reason(pod: Pod, job: Document, resource: Resource) -> str | None:
    """Say why this pod's report must not be stored in the job as it now stands."""
    if not _owns(job, pod):
        return f"pod {pod.name} belongs to an earlier {resource.kind} of this name"
    if _is_retired(pod, job, resource):
        return f"pod {pod.name} has been retired by a restart or a suspension"
    return None


def _names_as_owner(pod: Pod, target: ReportTarget) -> bool:
    return pod.owner is not None and (pod.owner.group_kind, pod.owner.name) == (target.resource.group_kind, target.name)


def _owns(job: Document, pod: Pod) -> bool:
    return pod.owner_uid == job.uid


def _is_retired(pod: Pod, job: Document, resource: Resource) -> bool:
    try:
        ledger = load_ledger(peek_ledger(job.body))
    except UnreadableLedgerError:
        return False
    # Describing a job is costly. Most jobs have never retired a pod, and then it is not needed.
    if not any(group.replicas or group.generation > pod.generation for group in ledger.groups.values()):
        return False
    replica_id = KINDS[resource.kind].describe(job.body, Context()).locate(pod.labels)
    return replica_id is not None and pod.generation < ledger.group(replica_id.group).generation_of(replica_id.position)
