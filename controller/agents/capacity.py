"""How many agents' connections one replica holds, so that no job and no stranger can keep the others out."""

from collections import Counter
from typing import Protocol

from shunter.controller.agents.lines import Receiver
from shunter.controller.agents.messages import AgentRefusedError, Reason
from shunter.controller.progress.protocol import ReportTarget

MAX_UNVERIFIED = 4096
MAX_UNVERIFIED_PER_JOB = 1024


class Handler(Receiver, Protocol):
    """What serves one agent: a conversation on the leader, and a relay on a standby."""

    def pulse(self, moment: float) -> None:
        """Called every PULSE_SECONDS."""


class Capacity:
    """One job may have half of the places. A connection whose token is not yet accepted gives way to a newer one."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._unverified: dict[Handler, ReportTarget | None] = {}
        """Oldest first, with the job that each has named."""
        self._unverified_by_job: Counter[ReportTarget] = Counter()
        self._admitted: dict[Handler, ReportTarget | None] = {}
        self._admitted_by_job: Counter[ReportTarget] = Counter()

    def __len__(self) -> int:
        return len(self._unverified) + len(self._admitted)

    def handlers(self) -> list[Handler]:
        return [*self._unverified, *self._admitted]

    def add(self, handler: Handler) -> None:
        if len(self._admitted) >= self.limit:
            raise AgentRefusedError(Reason.TOO_MANY_REQUESTS, f"this replica serves at most {self.limit} agents")
        if len(self) >= self.limit or len(self._unverified) >= MAX_UNVERIFIED:
            next(iter(self._unverified)).refuse(Reason.TOO_MANY_REQUESTS, "too many agents are waiting to be checked")
        self._unverified[handler] = None

    def assign(self, handler: Handler, job: ReportTarget) -> None:
        """The connection has named its job, which proves nothing yet."""
        if self._unverified_by_job[job] >= MAX_UNVERIFIED_PER_JOB:
            message = f"{MAX_UNVERIFIED_PER_JOB} agents of {job} are waiting to be checked"
            raise AgentRefusedError(Reason.TOO_MANY_REQUESTS, message)
        self._unverified[handler] = job
        self._unverified_by_job[job] += 1

    def admit(self, handler: Handler) -> None:
        job = self._unverified[handler]
        if job and self._admitted_by_job[job] >= self.limit // 2:
            raise AgentRefusedError(Reason.TOO_MANY_REQUESTS, f"a job has at most {self.limit // 2} agents")
        self.remove(handler)
        self._admitted[handler] = job
        if job:
            self._admitted_by_job[job] += 1

    def remove(self, handler: Handler) -> None:
        for places, counts in ((self._unverified, self._unverified_by_job), (self._admitted, self._admitted_by_job)):
            if job := places.pop(handler, None):
                counts[job] -= 1
                if not counts[job]:
                    del counts[job]
