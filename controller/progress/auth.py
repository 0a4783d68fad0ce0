"""Whether a report is accepted: which pod a token belongs to, and whether that pod may report for the job.

The pod must be alive, owned by that very job, and of its current attempt. Both answers usually come from memory, so
that the reply does not wait for the API server.
"""

import hashlib
import math
import random
from base64 import urlsafe_b64decode
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import UnreadableLedgerError, load_ledger
from shunter.controller.api.owned_objects import Pod, decode_pod
from shunter.controller.api.state import peek_ledger
from shunter.controller.api.values import JsonObject, shorten
from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress.protocol import RefusalError, ReportTarget, is_object_name
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import PODS, Resource
from shunter.informers.transport import TransportError

log = structlog.get_logger()

TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)

REVIEW_AGAIN_SECONDS = 300.0
"""At the latest, a token that is in use is then reviewed again, in the background."""
REMEMBER_SECONDS = 600.0
MAX_REMEMBERED = 20_000
MAX_REVIEWS = 256
MAX_REVIEWS_PER_JOB = 32
_REVIEW_SECONDS = 4.0
_RETRY_SECONDS = 30.0
FindJob = Callable[[Resource, str, str], Document | None]
FindPod = Callable[[str, str], Pod | None]

REPORT_GRACE = timedelta(seconds=10)
"""How long after a pod's end a request that it began may still be arriving."""
_READ_SECONDS = 4.0
_MAX_DENIED_PODS = 4096


class PodIdentity(NamedTuple):
    name: str
    uid: str


@dataclass(slots=True)
class _Known:
    pod: PodIdentity
    review_at: float
    forget_at: float


@dataclass(slots=True)
class _Review:
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: PodIdentity | tuple[int, str] = (500, "the token could not be reviewed")


class _BoundPod(msgspec.Struct):
    name: str
    uid: str


class _Binding(msgspec.Struct):
    namespace: str = ""
    pod: _BoundPod | None = None


class _Claims(msgspec.Struct):
    aud: list[str] | str
    exp: float
    binding: _Binding | None = msgspec.field(name="kubernetes.io", default=None)


def _claims_for(target: ReportTarget, token: str) -> _Claims:
    try:
        _, payload, _ = token.encode("ascii").split(b".")
        claims = msgspec.json.decode(urlsafe_b64decode(payload + b"=="), type=_Claims)
    except (ValueError, RecursionError) as error:
        raise RefusalError(403, "the token is not a service account's") from error
    if target.audience not in ([claims.aud] if isinstance(claims.aud, str) else claims.aud):
        raise RefusalError(403, f"the token's audience is not {target.audience}")
    return claims


def claimed_pod(target: ReportTarget, token: str) -> PodIdentity | None:
    """Return the pod in the job's namespace to which the token says it is bound. Nobody has verified this."""
    try:
        binding = _claims_for(target, token).binding
    except RefusalError:
        return None
    pod = binding.pod if binding and binding.namespace == target.namespace else None
    return PodIdentity(pod.name, pod.uid) if pod and is_object_name(pod.name) else None


class TokenReviewer:
    """Says who holds a token, not whether that pod is still alive: the caller checks this for every report."""

    def __init__(self, client: ApiClient, tasks: TaskGroup, now: Callable[[], datetime]) -> None:
        self._client = client
        self._tasks = tasks
        self._now = now
        self._known: OrderedDict[bytes, _Known] = OrderedDict()
        self._reviews: dict[bytes, _Review] = {}
        self._reviews_by_job: Counter[ReportTarget] = Counter()
        self._quiet_until = -math.inf

    async def identify(self, target: ReportTarget, token: str) -> PodIdentity:
        self._check_claims(target, token)
        key = hashlib.sha256(f"{target.audience} {token}".encode()).digest()
        moment = anyio.current_time()
        if (known := self._known.get(key)) and moment < known.forget_at:
            if moment >= known.review_at and self._start_review(key, target, token):
                known.review_at = moment + _RETRY_SECONDS
            return known.pod
        review = self._start_review(key, target, token)
        if review is None:
            raise RefusalError(429, "too many tokens are waiting to be reviewed; report again later")
        await review.done.wait()
        if isinstance(review.outcome, PodIdentity):
            return review.outcome
        raise RefusalError(*review.outcome)

    def _check_claims(self, target: ReportTarget, token: str) -> None:
        """Refuse what no review would accept. The claims are unverified, so they can only count against a token."""
        if _claims_for(target, token).exp <= self._now().timestamp():
            raise RefusalError(403, "the token has expired; read its file again")

    def _start_review(self, key: bytes, target: ReportTarget, token: str) -> _Review | None:
        has_room = len(self._reviews) < MAX_REVIEWS and self._reviews_by_job[target] < MAX_REVIEWS_PER_JOB
        if key not in self._reviews and has_room:
            self._reviews[key] = _Review()
            self._reviews_by_job[target] += 1
            self._tasks.start_soon(self._review, key, target, token)
        return self._reviews.get(key)

    async def _review(self, key: bytes, target: ReportTarget, token: str) -> None:
        review = self._reviews[key]
        request = {
            "apiVersion": TOKEN_REVIEWS.api_version,
            "kind": TOKEN_REVIEWS.kind,
            "spec": {"token": token, "audiences": [target.audience]},
        }
        try:
            with anyio.fail_after(_REVIEW_SECONDS):
                reply = await self._client.create(TOKEN_REVIEWS, None, request)
            review.outcome = _pod_in(reply.get("status") or {}, target)
            self._remember(key, review.outcome)
        except RefusalError as refusal:
            review.outcome = (refusal.code, str(refusal))
            self._known.pop(key, None)
        except (ApiError, TransportError, TimeoutError) as error:
            cause = str(error) or "timed out"
            review.outcome = (500, f"the token could not be reviewed: {cause}")
            # Training clients ignore a refused report, so this log line may be the only sign that we lack a right.
            if anyio.current_time() >= self._quiet_until:
                self._quiet_until = anyio.current_time() + _RETRY_SECONDS
                log.warning("token_review_failed", error=cause)
        finally:
            del self._reviews[key]
            self._reviews_by_job -= Counter([target])
            review.done.set()

    def _remember(self, key: bytes, pod: PodIdentity) -> None:
        moment = anyio.current_time()
        # The time is random, or all the tokens seen just after our start would be reviewed again at the same moment.
        review_at = moment + REVIEW_AGAIN_SECONDS * random.uniform(0.5, 1)
        self._known[key] = _Known(pod, review_at, moment + REMEMBER_SECONDS)
        self._known.move_to_end(key)
        while len(self._known) > MAX_REMEMBERED or next(iter(self._known.values())).forget_at <= moment:
            self._known.popitem(last=False)


def _pod_in(status: JsonObject, target: ReportTarget) -> PodIdentity:
    if not status.get("authenticated") or target.audience not in (status.get("audiences") or ()):
        raise RefusalError(403, f"the token was refused: {shorten(status.get('error') or 'it is not valid here', 200)}")
    user = status.get("user") or {}
    if not user.get("username", "").startswith(f"system:serviceaccount:{target.namespace}:"):
        raise RefusalError(403, f"the token is not from namespace {target.namespace}")
    extra = user.get("extra") or {}
    names, uids = (extra.get(f"authentication.kubernetes.io/pod-{key}") for key in ("name", "uid"))
    if not names or not uids:
        raise RefusalError(403, "the token is not bound to a pod")
    return PodIdentity(names[0], uids[0])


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
        if pod is None or pod.uid != identity.uid or not names_as_owner(pod, target):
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


def names_as_owner(pod: Pod, target: ReportTarget) -> bool:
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
