"""Our own writes that the caches have not shown yet. A plan made without them would repeat or contradict them."""

import math

import anyio

from shunter.controller.api.owned_objects import ObjectKey, OwnedObject

TIMEOUT_SECONDS = 30.0


class Expectations:
    """One job's. Record a write before sending it, because its watch event can arrive before its reply."""

    def __init__(self) -> None:
        self._creates: dict[ObjectKey, None] = {}
        self._deletes: set[str] = set()
        self._updates: set[str] = set()
        self._deadline = 0.0
        self.last_create_at = -math.inf

    @property
    def satisfied(self) -> bool:
        return not (self._creates or self._deletes or self._updates)

    def seconds_left(self) -> float | None:
        """Return how long we go on waiting for the caches, or None if there is nothing to wait for."""
        return None if self.satisfied else max(self._deadline - anyio.current_time(), 0.0)

    def time_out_in(self, seconds: float) -> None:
        self._deadline = anyio.current_time() + seconds

    def expect_create(self, key: ObjectKey) -> None:
        self._creates[key] = None
        self.last_create_at = anyio.current_time()
        self.time_out_in(TIMEOUT_SECONDS)

    def expect_delete(self, uid: str) -> None:
        self._deletes.add(uid)
        self.time_out_in(TIMEOUT_SECONDS)

    def expect_update(self, uid: str) -> None:
        self._updates.add(uid)
        self.time_out_in(TIMEOUT_SECONDS)

    def withdraw_create(self, key: ObjectKey) -> None:
        self._creates.pop(key, None)

    def withdraw(self, uid: str) -> None:
        self._deletes.discard(uid)
        self._updates.discard(uid)

    def observe(self, seen: OwnedObject, *, gone: bool) -> None:
        self._creates.pop(seen.key, None)
        self._updates.discard(seen.uid)
        if gone or seen.terminating:
            self._deletes.discard(seen.uid)

    def expire(self) -> list[ObjectKey]:
        """If the time is up, stop waiting for deletes and updates, and return the creates that must be looked up.

        At worst, a delete or an update is sent again. But time alone never clears a create, because a plan that does
        not know of a live pod could start the next attempt beside it.
        """
        if self.seconds_left() != 0:
            return []
        self._deletes.clear()
        self._updates.clear()
        self.time_out_in(TIMEOUT_SECONDS)
        return list(self._creates)
