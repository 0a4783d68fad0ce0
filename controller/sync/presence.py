"""Since when this process has been running and in touch with the API server. Timeouts count only that time."""

from collections.abc import Callable
from datetime import datetime

import anyio

_HEARTBEAT_SECONDS = 2.0
_PAUSE_SECONDS = 5.0
_NO_ANSWER, _UNAVAILABLE = 0, 503


class Presence:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self._now = now
        self._since: datetime | None = None
        self._beat = now()
        self._last_write = now()

    @property
    def since(self) -> datetime | None:
        self._notice_pause()
        return self._since

    @property
    def seconds_since_write(self) -> float:
        return (self._now() - self._last_write).total_seconds()

    def responded(self, method: str, code: int) -> None:
        if method != "GET":
            self._last_write = self._now()
        if code not in (_NO_ANSWER, _UNAVAILABLE):
            self._since = self._since or self._now()
        elif method != "POST":  # One job's slow admission webhook says nothing about the server.
            self._since = None

    async def run(self) -> None:
        self._since = self._beat = self._now()
        while True:
            await anyio.sleep(_HEARTBEAT_SECONDS)
            self._notice_pause()

    def _notice_pause(self) -> None:
        now = self._now()
        if self._since and abs((now - self._beat).total_seconds()) > _PAUSE_SECONDS:
            self._since = now
        self._beat = now
