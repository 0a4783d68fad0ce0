"""Since when this process has been running and in touch with the API server. Timeouts count only that time."""

from collections.abc import Callable
from datetime import datetime

import anyio

from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError
from shunter.informers.transport import Request, TransportError

_HEARTBEAT_SECONDS = 2.0
_BREAK_SECONDS = 6.0


class ApiServerMonitor:
    """Polls `/readyz`, because a watch cannot tell a quiet cluster from a dead connection."""

    def __init__(self, client: ApiClient, now: Callable[[], datetime]) -> None:
        self._client = client
        self._now = now
        self._since: datetime | None = None
        self._heard_at = now()

    @property
    def reachable_since(self) -> datetime | None:
        unbroken = abs((self._now() - self._heard_at).total_seconds()) <= _BREAK_SECONDS
        return self._since if unbroken else None

    async def run(self) -> None:
        while True:
            self._since = (self.reachable_since or self._now()) if await self._server_is_ready() else None
            self._heard_at = self._now()
            await anyio.sleep(_HEARTBEAT_SECONDS)

    async def _server_is_ready(self) -> bool:
        try:
            with anyio.fail_after(_BREAK_SECONDS):
                await self._client.send(Request("GET", "/readyz", accept="*/*"))
        except ApiError as error:
            return error.status < 500  # A server that forbids this path has still shown that it is there.
        except (TransportError, TimeoutError):
            return False
        return True
