"""Requests as the server understood them, and what can go wrong with one."""

from dataclasses import dataclass
from typing import Any

from shunter.informers.resources import Resource
from tests.support.fake.catalog import JOBS

WRITES = ("create", "update", "patch", "delete")


def is_named(resource, name):
    """Tests name a resource by its plural; `jobs` stands for every kind of job."""
    return name in (resource, resource.plural) or (name == "jobs" and resource in JOBS)


@dataclass(slots=True)
class Call:
    client: str
    verb: str
    resource: Resource | None
    """None for discovery, and for a resource that is not installed."""
    namespace: str | None = None
    name: str | None = None
    subresource: str | None = None
    body: Any = None
    dry_run: bool = False
    at: float = 0
    status: int | None = None
    """None until it has been answered."""

    def matches(self, verb=None, resource=None, name=None):
        """`verb` may be `write`. `resource` may be `pods`, or `pods/log` for that subresource only."""
        if self.resource is None or self.dry_run:
            return False
        plural, _, subresource = resource.partition("/") if isinstance(resource, str) else (resource, "", "")
        return (
            (verb in (None, self.verb) or (verb == "write" and self.verb in WRITES))
            and (resource is None or (is_named(self.resource, plural) and subresource == (self.subresource or "")))
            and name in (None, self.name)
        )

    def __repr__(self):
        target = "/".join(filter(None, (self.resource and self.resource.plural, self.name, self.subresource)))
        return f"<{self.at:.3f}s {self.client}: {self.verb} {target} -> {self.status}>"


@dataclass(frozen=True, slots=True)
class Fault:
    delay: float = 0
    """Seconds before the request takes effect. It still does if the client has given up by then."""
    lands: bool = True
    status: int | None = None
    """Replaces the reply."""
    retry_after: float | None = None
    breaks_connection: bool = False


THROTTLED = Fault(lands=False, status=429, retry_after=1)
SERVER_ERROR = Fault(lands=False, status=500)
FORBIDDEN = Fault(lands=False, status=403)
LANDED_BUT_TIMED_OUT = Fault(status=504)
LOST_REQUEST = Fault(lands=False, breaks_connection=True)
LOST_REPLY = Fault(breaks_connection=True)
