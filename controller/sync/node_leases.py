"""Whether kubelets still renew their Leases. Each is read twice, since a node's clock may differ from ours."""

from collections.abc import Sequence
from datetime import datetime

import anyio
import structlog

from shunter.controller.api.values import JsonObject, parse_time
from shunter.controller.concurrency import concurrently
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError
from shunter.informers.fair_queuing import FairLimiter
from shunter.informers.resources import LEASES
from shunter.informers.transport import TransportError

log = structlog.get_logger()

NODE_LEASE_NAMESPACE = "kube-node-lease"
_RENEWALS_PER_DURATION = 4
_SLACK_SECONDS = 2.0
_USUAL_DURATION_SECONDS, _LONGEST_DURATION_SECONDS = 40, 600


async def stale_leases(client: ApiClient, limiter: FairLimiter, nodes: Sequence[str]) -> dict[str, datetime | None]:
    """Return the last renewal of each node that has missed one. A Lease that cannot be read proves nothing."""

    async def read(node: str) -> JsonObject:
        try:
            async with limiter.seat(NODE_LEASE_NAMESPACE):
                return (await client.get(LEASES, NODE_LEASE_NAMESPACE, node)).get("spec") or {}
        except (ApiError, TransportError) as error:
            log.info("node_lease_unavailable", node=node, error=str(error))
            return {}

    before = {node: spec for node, spec in zip(nodes, await concurrently(nodes, read), strict=True) if spec}
    if not before:
        return {}
    durations = (spec.get("leaseDurationSeconds") or _USUAL_DURATION_SECONDS for spec in before.values())
    duration = min(max(durations), _LONGEST_DURATION_SECONDS)
    await anyio.sleep(duration / _RENEWALS_PER_DURATION + _SLACK_SECONDS)
    after = await concurrently(list(before), read)
    unchanged = (node for (node, old), new in zip(before.items(), after, strict=True) if old == new)
    return {node: parse_time(before[node].get("renewTime")) for node in unchanged}
