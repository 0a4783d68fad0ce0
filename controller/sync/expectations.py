"""Our own writes that the caches have not shown yet."""

from collections.abc import Hashable

import anyio

from shunter.controller.api.children import Child

# An object that came and went while a watch was down is never seen. Giving up early is safe, because a plan checks
# with the API server before it takes a missing pod for lost.
PATIENCE_SECONDS = 30.0


def created(kind: str, name: str) -> Hashable:
    return ("created", kind, name)


def deleted(child: Child) -> Hashable:
    return ("deleted", child.uid)


def changed(child: Child) -> Hashable:
    return ("changed", child.uid)


class Expectations:
    """One job's. Record a write before sending it, since its watch event can beat the reply."""

    def __init__(self) -> None:
        self._pending: set[Hashable] = set()
        self._give_up_at = 0.0

    def __len__(self) -> int:
        return len(self._pending)

    def expect(self, write: Hashable) -> None:
        self._pending.add(write)
        self._give_up_at = anyio.current_time() + PATIENCE_SECONDS

    def withdraw(self, write: Hashable) -> None:
        self._pending.discard(write)

    def observe(self, child: Child, *, gone: bool) -> None:
        if self._pending:
            self._pending -= {created(child.kind, child.name), changed(child)}
            if gone or child.terminating:
                self._pending.discard(deleted(child))

    def seconds_to_wait(self) -> float:
        """Zero once every write has been seen, or given up on."""
        seconds = self._give_up_at - anyio.current_time() if self._pending else 0.0
        if seconds <= 0:
            self._pending.clear()
        return max(seconds, 0.0)
