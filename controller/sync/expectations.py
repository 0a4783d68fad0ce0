"""Our own writes that the caches have not shown yet."""

from collections.abc import Awaitable, Callable, Hashable

import anyio

from shunter.controller.api.owned_objects import OwnedObject
from shunter.informers.resources import Resource

PATIENCE_SECONDS = 30.0


def deleted(child: OwnedObject) -> Hashable:
    return ("deleted", child.uid)


def changed(child: OwnedObject) -> Hashable:
    return ("changed", child.uid)


class Expectations:
    """One job's. Record a write before sending it, since its watch event can beat the reply."""

    def __init__(self) -> None:
        self._creates: dict[tuple[str, str], Resource] = {}
        self._changes: set[Hashable] = set()
        self._review_at = 0.0
        self._expected_at = 0.0

    def __len__(self) -> int:
        return len(self._creates) + len(self._changes)

    def expect_create(self, resource: Resource, name: str) -> None:
        self._creates[resource.kind, name] = resource
        self._expected_at = anyio.current_time()
        self.review_in(PATIENCE_SECONDS)

    def withdraw_create(self, resource: Resource, name: str) -> None:
        self._creates.pop((resource.kind, name), None)

    def expect(self, change: Hashable) -> None:
        self._changes.add(change)
        self.review_in(PATIENCE_SECONDS)

    def withdraw(self, change: Hashable) -> None:
        self._changes.discard(change)

    def observe(self, child: OwnedObject, *, gone: bool) -> None:
        self._creates.pop((child.kind, child.name), None)
        self._changes.discard(changed(child))
        if gone or child.terminating:
            self._changes.discard(deleted(child))

    def review_in(self, seconds: float) -> None:
        self._review_at = anyio.current_time() + seconds

    async def review(self, will_show: Callable[[Resource, str], Awaitable[bool]]) -> Resource | None:
        """Once they are overdue, stop waiting for the writes that no cache is ever going to show.

        Time alone never clears a create: a plan that does not know of a live pod would start another beside it.
        Return the resource whose watch is behind, if one is.
        """
        if not self or anyio.current_time() < self._review_at:
            return None
        self._changes.clear()  # At worst, they are sent again.
        for (_, name), resource in list(self._creates.items()):
            if await will_show(resource, name):
                self.review_in(PATIENCE_SECONDS)
                return resource if anyio.current_time() - self._expected_at >= PATIENCE_SECONDS else None
            self.withdraw_create(resource, name)
        return None

    def seconds_to_wait(self) -> float | None:
        """Until the next review. None once every write has been seen."""
        return max(self._review_at - anyio.current_time(), 0.0) if self else None
