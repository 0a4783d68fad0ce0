"""Whether an agent is served: its token must be that of a present pod of the job that it names.

`PodGone` makes an agent kill its training. So it rests on nothing but the API server's own answer to a read of that
pod, and never on a cache, a refused token or a failed request.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from shunter.controller.agents.messages import AgentRefusedError, Hello, Reason
from shunter.controller.api.kind import Kind, is_managed
from shunter.controller.api.owned_objects import Pod
from shunter.controller.progress.auth import FindJob, FindPod, PodIdentity, TokenReviewer, claimed_pod, names_as_owner
from shunter.controller.progress.protocol import RefusalError, ReportTarget, parse_target
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import PODS, Resource
from shunter.informers.transport import TransportError

MAX_CHECKS = 48
MAX_CHECKS_PER_JOB = 16
"""Token reviews and reads under way. Further agents wait their turn, since all of a job's agents connect at once."""
_READ_SECONDS = 4.0
_REASONS = {403: Reason.FORBIDDEN, 429: Reason.TOO_MANY_REQUESTS}


class Admitted(NamedTuple):
    pod: Pod
    job_finished: bool
    """The pod's job is gone, is being deleted or is no longer ours."""


class Admission:
    def __init__(
        self, client: ApiClient, tokens: TokenReviewer, kinds: Sequence[Kind], find_job: FindJob, find_pod: FindPod
    ) -> None:
        self._client = client
        self._tokens = tokens
        self._kinds = {kind.resource: kind for kind in kinds}
        self._find_job = find_job
        self._find_pod = find_pod
        self._turns = anyio.Semaphore(MAX_CHECKS)
        self._turns_by_job: WeakValueDictionary[ReportTarget, anyio.Semaphore] = WeakValueDictionary()

    def target_of(self, hello: Hello) -> ReportTarget:
        try:
            return parse_target("POST", hello.path, self._kinds)
        except RefusalError:
            raise AgentRefusedError(Reason.INVALID, "the hello's path is not that of a job's reports") from None

    async def admit(self, target: ReportTarget, token: str) -> Admitted:
        """The answer holds until the caller next awaits anything. From then on, the watches tell of each change."""
        async with self._turn(target):
            identity = await self._identify(target, token)
            if self._cached(target, identity) is None:
                await self._refuse_if_gone(target, identity)
            pod = self._present_pod(target, identity)
            job = self._cached_job(target, pod)
            if job is None and await self._read_uid(*target) == pod.owner_uid:
                raise AgentRefusedError(Reason.UNAVAILABLE, f"the operator has not seen {target} yet")
        job_finished = job is None or not is_managed(self._kinds[target.resource], job.body)
        return Admitted(self._present_pod(target, identity), job_finished)

    async def refuse_if_gone(self, target: ReportTarget, pod: Pod) -> None:
        async with self._turn(target):
            await self._refuse_if_gone(target, PodIdentity(pod.name, pod.uid))

    @asynccontextmanager
    async def _turn(self, target: ReportTarget) -> AsyncIterator[None]:
        async with self._turns_by_job.setdefault(target, anyio.Semaphore(MAX_CHECKS_PER_JOB)), self._turns:
            yield

    async def _identify(self, target: ReportTarget, token: str) -> PodIdentity:
        try:
            return await self._tokens.identify(target, token)
        except RefusalError as refusal:
            # The API server refuses a deleted pod's token, and on a node that was cut off it may have expired too.
            # The claim is unverified, but whoever forges one learns only whether a UID that they know still exists.
            claimed = claimed_pod(target, token) if refusal.code == 403 else None
            if claimed and self._cached(target, claimed) is None:
                await self._refuse_if_gone(target, claimed)
            raise AgentRefusedError(_REASONS.get(refusal.code, Reason.UNAVAILABLE), str(refusal)) from refusal

    def _cached(self, target: ReportTarget, identity: PodIdentity) -> Pod | None:
        pod = self._find_pod(target.namespace, identity.name)
        return pod if pod and pod.uid == identity.uid else None

    def _cached_job(self, target: ReportTarget, pod: Pod) -> Document | None:
        job = self._find_job(*target)
        return job if job and job.uid == pod.owner_uid else None

    def _present_pod(self, target: ReportTarget, identity: PodIdentity) -> Pod:
        """A retired or terminating pod is served, since it may have to save a checkpoint."""
        if (pod := self._cached(target, identity)) is None:
            raise AgentRefusedError(Reason.UNAVAILABLE, f"the operator has not seen pod {identity.name} in any job")
        if not names_as_owner(pod, target):
            raise AgentRefusedError(Reason.FORBIDDEN, f"pod {pod.name} does not belong to {target}")
        if not pod.agent_mode:
            raise AgentRefusedError(Reason.FORBIDDEN, f"pod {pod.name} was not given an agent")
        if pod.ended:
            raise AgentRefusedError(Reason.FORBIDDEN, f"pod {pod.name} has ended")
        return pod

    async def _refuse_if_gone(self, target: ReportTarget, identity: PodIdentity) -> None:
        if await self._read_uid(PODS, target.namespace, identity.name) != identity.uid:
            raise AgentRefusedError(Reason.POD_GONE, f"pod {identity.name} has been deleted")

    async def _read_uid(self, resource: Resource, namespace: str, name: str) -> str | None:
        """Return the UID of the object that has this name now, or None if there is none."""
        try:
            with anyio.fail_after(_READ_SECONDS):
                return str((await self._client.get(resource, namespace, name))["metadata"]["uid"])
        except (ApiError, TransportError, TimeoutError) as error:
            # A proxy that has lost the API server may answer 404 too, but it does not name the object.
            if isinstance(error, NotFoundError) and error.details.get("name") == name:
                return None
            message = f"{resource.kind} {name} could not be read: {str(error) or 'timed out'}"
            raise AgentRefusedError(Reason.UNAVAILABLE, message) from error
