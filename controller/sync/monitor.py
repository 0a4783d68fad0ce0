"""Whether the API server is there, so that timeouts can leave out the time in which it was not."""

from collections.abc import Callable, Sequence
from datetime import datetime

import anyio

from shunter.controller.planning.snapshot import Outage
from shunter.informers.client import ApiClient
from shunter.informers.errors import ApiError
from shunter.informers.transport import Request, TransportError

_HEARTBEAT_SECONDS = 2.0
_BREAK_SECONDS = 6.0
MAX_OUTAGES = 1000


class ApiServerMonitor:
    """It polls, since a watch cannot tell a quiet cluster from a dead connection."""

    def __init__(self, client: ApiClient, now: Callable[[], datetime]) -> None:
        self._client = client
        self._now = now
        self.reachable_since: datetime | None = None
        self._heard_at: datetime | None = None
        self._failing = False
        self._past: tuple[Outage, ...] = ()

    @property
    def outages(self) -> Sequence[Outage]:
        present = self._present_outage()
        return (*self._past, present) if present else self._past

    def _present_outage(self) -> Outage | None:
        """It runs from the last good answer. A long silence counts too, as when this process was paused."""
        if self._heard_at and (self._failing or (self._now() - self._heard_at).total_seconds() > _BREAK_SECONDS):
            return Outage(self._heard_at)
        return None

    async def run(self) -> None:
        while True:
            if await self._server_is_ready():
                self._record_answer(self._now())
            else:
                self._failing = True
            await anyio.sleep(_HEARTBEAT_SECONDS)

    def _record_answer(self, now: datetime) -> None:
        if outage := self._present_outage():
            self._past += (Outage(outage.start, now),)
        if len(self._past) > MAX_OUTAGES:
            # Joining the oldest two bounds the memory, and can only make a timeout come later.
            first, second, *rest = self._past
            self._past = (Outage(first.start, second.end), *rest)
        self.reachable_since, self._heard_at, self._failing = self.reachable_since or now, now, False

    async def _server_is_ready(self) -> bool:
        try:
            with anyio.fail_after(_BREAK_SECONDS):
                await self._client.send(Request("GET", "/readyz", accept="*/*"))
        except ApiError as error:
            return error.status < 500  # A server that forbids this path has still shown that it is there.
        except (TransportError, TimeoutError):
            return False
        return True
