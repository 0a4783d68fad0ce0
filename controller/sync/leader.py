"""Leader election over a Lease, compatible with client-go's.

Clocks on different machines are never compared. A standby takes over when it has seen the record stay unchanged for
the lease's duration; the leader stops sooner than that, counting from when it *sent* its last accepted renewal.
"""

import math
import random
import socket
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import anyio
import structlog

from shunter.informers.client import ApiClient, Object
from shunter.informers.errors import AlreadyExistsError, ApiError, ConflictError, NotFoundError
from shunter.informers.resources import LEASES
from shunter.informers.transport import TransportError

log = structlog.get_logger()

ADDRESS_ANNOTATION = "shunter.dev/leader-address"
"""On the Lease: the holder's identity, a space, and the host and port to which standbys relay agents."""
_JITTER = 1.2
# A standby reads the Lease several times in each retry period, because a hand-over waits for its next read.
_POLLS_PER_RETRY = 4
_RELEASE_SECONDS = 3.0


class LeadershipLostError(Exception):
    """This process does not lead, or can no longer be sure that it does."""


@dataclass(frozen=True, slots=True)
class LeaseTimings:
    """In seconds."""

    lease: float = 15
    renew_deadline: float = 10
    retry: float = 2

    def __post_init__(self) -> None:
        if not self.retry > 0:
            raise ValueError(f"the retry period ({self.retry:g}s) must be above zero")
        if not self.renew_deadline > _JITTER * self.retry:
            raise ValueError(
                f"the renew deadline ({self.renew_deadline:g}s) must be more than {_JITTER} times "
                f"the retry period ({self.retry:g}s)"
            )
        if not self.renew_deadline < self.lease < 2**31 - 1:
            raise ValueError(
                f"the lease duration ({self.lease:g}s) must be longer than the renew deadline "
                f"({self.renew_deadline:g}s), and fit in 32 bits"
            )


def new_identity() -> str:
    """Return a name that differs even from that of the same pod before a restart."""
    return f"{socket.gethostname()}_{uuid.uuid4()}"


@dataclass(frozen=True, slots=True)
class LeaderElection:
    namespace: str
    name: str
    timings: LeaseTimings = field(default_factory=LeaseTimings)
    identity: str = field(default_factory=new_identity)
    address: str = ""
    """The host and port at which other replicas reach this one's status server."""


class LeaderElector:
    def __init__(self, client: ApiClient, election: LeaderElection, now: Callable[[], datetime]) -> None:
        """The client must be the Lease's own, with no rate limit or write guard, and no other writes to wait for."""
        self._client = client
        self._namespace, self._name = election.namespace, election.name
        self._identity, self._timings = election.identity, election.timings
        self._address = election.address
        self._advertised = ""
        self._now = now
        self._log = log.bind(lease=f"{election.namespace}/{election.name}")
        self._leading = False
        self._may_hold = False
        self._written: Object | None = None
        self._renewed_at = -math.inf
        self._renewed_at_wall = now()
        self._seen: dict[str, Any] = {}
        self._seen_at = -math.inf
        self._problem: str | None = None

    @property
    def is_leader(self) -> bool:
        return self._leading

    @property
    def may_write(self) -> bool:
        try:
            self.check()
        except LeadershipLostError:
            return False
        return True

    @property
    def leader_address(self) -> str:
        """Where another replica that holds the Lease takes agents' connections, or "" if none has said so."""
        holder, _, address = self._advertised.rpartition(" ")
        # An older release takes the Lease without touching the annotation, which then names the wrong holder.
        return address if holder == self._other_holder else ""

    def check(self) -> None:
        """Raise LeadershipLostError unless the Lease was renewed so recently that nobody else can hold it."""
        if not self._leading:
            raise LeadershipLostError("this process does not hold the Lease")
        # The wall clock is checked too. The loop's clock stands still while the machine sleeps or a callback blocks.
        wall_age = (self._now() - self._renewed_at_wall).total_seconds()
        if max(anyio.current_time() - self._renewed_at, wall_age) >= self._timings.renew_deadline:
            raise LeadershipLostError(f"the Lease was not renewed within {self._timings.renew_deadline:g}s")

    @asynccontextmanager
    async def leading(self) -> AsyncIterator[None]:
        """Wait for the Lease and hold it for the block. On loss, cancel the block and raise LeadershipLostError."""
        try:
            await self._acquire()
            async with self._renewing():
                yield
        finally:
            if self._may_hold:
                with anyio.move_on_after(_RELEASE_SECONDS, shield=True):
                    await self._release()

    @asynccontextmanager
    async def _renewing(self) -> AsyncIterator[None]:
        # Shielded, so that the Lease stays ours while a cancelled block cleans up.
        renewal = anyio.CancelScope(shield=True)
        failure: Exception | None = None

        async def renew() -> None:
            nonlocal failure
            with renewal:
                failure = LeadershipLostError(await self._renew_until_lost())
                self._leading = self._may_hold = False
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            self._leading = True
            tasks.start_soon(renew)
            try:
                yield
            except Exception as error:
                # Raised below, where the task group will not wrap it.
                failure = failure or error
            finally:
                self._leading = False
                renewal.cancel()
        if failure:
            raise failure

    async def _acquire(self) -> None:
        announced = None
        while not await self._try_to_hold():
            if self._other_holder not in (None, announced):
                announced = self._other_holder
                self._log.info("standing_by", leader=announced)
            await self._pause()
        self._log.info("leading", identity=self._identity)

    async def _renew_until_lost(self) -> str:
        """Return why the Lease was lost."""
        renewed = True
        while True:
            deadline = self._renewed_at + self._timings.renew_deadline
            with anyio.move_on_at(deadline) as attempt:
                await (anyio.sleep_until(self._renewed_at + self._timings.retry) if renewed else self._pause())
                # After the process was paused, the sleep can end before the deadline's cancellation is delivered.
                if anyio.current_time() >= deadline:
                    break
                renewed = await self._try_to_hold()
            if attempt.cancelled_caught:
                break
            if self._other_holder:
                return f"the Lease was taken by {self._other_holder}"
        cause = f": {self._problem}" if self._problem else ""
        return f"the Lease was not renewed within {self._timings.renew_deadline:g}s{cause}"

    async def _pause(self) -> None:
        await anyio.sleep(self._timings.retry / _POLLS_PER_RETRY * random.uniform(1, _JITTER))

    @property
    def _other_holder(self) -> str | None:
        holder = self._seen.get("holderIdentity")
        return str(holder) if holder and holder != self._identity else None

    async def _try_to_hold(self) -> bool:
        try:
            # Half the deadline, so that one hung connection leaves time for another.
            with anyio.fail_after(self._timings.renew_deadline / 2):
                held = await self._renew_from_memory() or await self._read_and_take()
        except (AlreadyExistsError, ConflictError):
            return False
        except (ApiError, TransportError, TimeoutError) as error:
            problem = str(error) or "timed out"
            if problem != self._problem:
                self._log.warning("lease_request_failed", error=problem)
            self._problem = problem
            return False
        self._problem = None
        return held

    async def _renew_from_memory(self) -> bool:
        lease, self._written = self._written, None
        if lease is not None:
            with suppress(ConflictError, NotFoundError):
                await self._take(lease)
                return True
        return False

    async def _read_and_take(self) -> bool:
        lease = None
        # If the Lease was deleted, its holder may not know that yet.
        # So we still wait until the last one we saw expires.
        with suppress(NotFoundError):
            lease = await self._client.get(LEASES, self._namespace, self._name)
            self._observe(lease)
        duration = self._seen.get("leaseDurationSeconds") or self._timings.lease
        if self._other_holder and anyio.current_time() - self._seen_at < duration:
            return False
        await self._take(lease)
        return True

    async def _take(self, lease: Object | None) -> None:
        sent_at, sent_at_wall = anyio.current_time(), self._now()
        stamp = sent_at_wall.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dict(lease.get("spec") or {}) if lease else {}
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", 0) + 1 if lease else 0
            spec.update(holderIdentity=self._identity, acquireTime=stamp, leaseTransitions=transitions)
        spec.update(renewTime=stamp, leaseDurationSeconds=math.ceil(self._timings.lease))

        metadata: Object = dict(lease["metadata"]) if lease else {"namespace": self._namespace, "name": self._name}
        if self._address:
            advertised = {ADDRESS_ANNOTATION: f"{self._identity} {self._address}"}
            metadata["annotations"] = (metadata.get("annotations") or {}) | advertised

        self._may_hold = True
        if lease:
            body = lease | {"metadata": metadata, "spec": spec}
            written = await self._client.replace(LEASES, self._namespace, self._name, body)
        else:
            body = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": spec}
            written = await self._client.create(LEASES, self._namespace, body)
        self._observe(written)
        self._written, self._renewed_at, self._renewed_at_wall = written, sent_at, sent_at_wall

    def _observe(self, lease: Object) -> None:
        self._advertised = (lease["metadata"].get("annotations") or {}).get(ADDRESS_ANNOTATION, "")
        if (spec := lease.get("spec") or {}) != self._seen:
            self._seen, self._seen_at = spec, anyio.current_time()

    async def _release(self) -> None:
        self._written, self._may_hold = None, False
        while True:
            try:
                # Read afresh: a renewal that was cut short may have landed.
                lease = await self._client.get(LEASES, self._namespace, self._name)
                if (lease.get("spec") or {}).get("holderIdentity") == self._identity:
                    lease["spec"].update(holderIdentity="", leaseDurationSeconds=1)
                    await self._client.replace(LEASES, self._namespace, self._name, lease)
                    self._log.info("lease_released")
                return
            except NotFoundError:
                return
            except ConflictError:
                await anyio.sleep(0.05)
            except (ApiError, TransportError) as error:
                self._log.warning("lease_not_released", error=str(error))
                return
