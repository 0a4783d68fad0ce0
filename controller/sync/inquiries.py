"""Asking the API server what a plan wants to know and the caches cannot tell."""

import math
from collections.abc import Sequence

import anyio
import structlog

from shunter.controller.api.kind import Kind
from shunter.controller.api.owned_objects import KIND_LABEL
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.snapshot import Inquiry, Question
from shunter.controller.sync.batches import concurrently
from shunter.controller.sync.errand import Errand
from shunter.controller.sync.memory import Answer
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.resources import EVENTS, NODES, PODS, Resource
from shunter.informers.transport import Request, TransportError

log = structlog.get_logger()

_LOG_QUERY = {"tailLines": "150", "limitBytes": "262144"}
_LOG_CHARACTERS_KEPT = 32_768
# A restart waits for the logs, so a kubelet that is slow to serve them is not waited for.
_LOG_SECONDS = 2.0
_POD_RECHECK_SECONDS = 5.0
_RECHECK_SECONDS = {Question.POD_WARNING: 30.0, Question.NODE_LOST: 15.0}


async def answer(errand: Errand, inquiries: Sequence[Inquiry]) -> float | None:
    """Bring the job's answers up to date. Return in how many seconds the plan should be made again, if at all."""
    memory, started = errand.memory, anyio.current_time()
    known = memory.answers = {inquiry: memory.answers[inquiry] for inquiry in inquiries if inquiry in memory.answers}
    before = {inquiry: each.text for inquiry, each in known.items()}

    async def ask(inquiry: Inquiry) -> None:
        if inquiry.question in (Question.POD_EXISTS, Question.POD_PAST_PENDING):
            text = await _ask_about_pod(errand, inquiry)
            seconds = _POD_RECHECK_SECONDS if text else math.inf
        else:
            text = await _best_effort(errand, inquiry, started + _LOG_SECONDS)
            seconds = _RECHECK_SECONDS.get(inquiry.question, math.inf)
        known[inquiry] = Answer(text, anyio.current_time() + seconds)

    await concurrently([each for each in inquiries if each not in known or known[each].expires_at <= started], ask)
    if before != {inquiry: each.text for inquiry, each in known.items()}:
        return 0.0
    expires_at = min((each.expires_at for each in known.values()), default=math.inf)
    return None if expires_at == math.inf else max(expires_at - anyio.current_time(), 0.0)


async def will_show(client: ApiClient, kind: Kind, job: Document, resource: Resource, name: str) -> bool:
    """Whether an object of this job exists that a watch of ours has yet to deliver."""
    try:
        metadata = (await client.get(resource, job.namespace, name))["metadata"]
    except NotFoundError:
        return False
    labels = (metadata.get("labels") or {}).items()
    watched = kind.pod_label in labels or (resource != PODS and (KIND_LABEL, kind.resource.kind) in labels)
    return watched and job.uid in _controllers(metadata)


def _controllers(metadata: JsonObject) -> list[str]:
    return [owner["uid"] for owner in metadata.get("ownerReferences") or () if owner.get("controller")]


async def _ask_about_pod(errand: Errand, inquiry: Inquiry) -> str:
    """A verdict rests on these answers, so a failed request fails the sync."""
    try:
        pod = await errand.client.get(PODS, errand.namespace, inquiry.name)
    except NotFoundError:
        return "gone" if inquiry.question is Question.POD_PAST_PENDING else ""
    if inquiry.question is Question.POD_PAST_PENDING:
        phase: str = (pod.get("status") or {}).get("phase", "Pending")
        return "" if phase == "Pending" else phase
    metadata = pod["metadata"]
    controllers = _controllers(metadata)
    adoptable = not controllers and errand.job.selector.items() <= (metadata.get("labels") or {}).items()
    return metadata["uid"] if adoptable or errand.document.uid in controllers else ""


async def _best_effort(errand: Errand, inquiry: Inquiry, log_deadline: float) -> str:
    try:
        if inquiry.question is Question.POD_LOG:
            with anyio.CancelScope(deadline=log_deadline):
                return await _pod_log(errand, inquiry)
            return ""
        return await (_pod_warning if inquiry.question is Question.POD_WARNING else _node_lost)(errand, inquiry)
    except (ApiError, TransportError) as error:
        log.info("inquiry_failed", question=inquiry.question.name.lower(), about=inquiry.name, error=str(error))
        return ""


async def _pod_log(errand: Errand, inquiry: Inquiry) -> str:
    path = PODS.path(errand.namespace, inquiry.name, "log")
    body = await errand.client.send(Request("GET", path, _LOG_QUERY | {"container": inquiry.container}, accept="*/*"))
    # The limit cuts off the end, which is the part that matters.
    return "" if len(body) >= int(_LOG_QUERY["limitBytes"]) else body[-_LOG_CHARACTERS_KEPT:].decode(errors="replace")


async def _pod_warning(errand: Errand, inquiry: Inquiry) -> str:
    selector = f"involvedObject.uid={inquiry.instance},type=Warning"
    events = await errand.client.list(EVENTS, errand.namespace, field_selector=selector)
    current = [event for event in events if event.get("reason") not in (None, "FailedScheduling")]
    latest = max(current, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", default=None)
    return f"{latest['reason']}: {latest.get('message', '')}" if latest else ""


async def _node_lost(errand: Errand, inquiry: Inquiry) -> str:
    try:
        node = await errand.client.get(NODES, None, inquiry.name)
    except NotFoundError:
        return "deleted"
    conditions = (node.get("status") or {}).get("conditions") or ()
    return "unreachable" if any(each["type"] == "Ready" and each["status"] == "Unknown" for each in conditions) else ""
