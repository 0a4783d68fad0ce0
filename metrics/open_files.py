"""How the operator's servers share the files that it may open, so that a crowd at one port starves nothing else."""

import resource
from contextlib import suppress
from typing import NamedTuple

MAX_AGENTS = 20_000
MAX_SHORT_CONNECTIONS = 2048
"""For the status server, and as many again for the metrics and health ports together."""
_FILES_FOR_OTHER_USES = 512
"""Mostly our own connections to the API server."""
_FILES_PER_AGENT = 2
"""A standby needs a second one, to the leader."""


class ConnectionLimits(NamedTuple):
    reports: int
    probes: int
    agents: int


def connection_limits() -> ConnectionLimits:
    """Raise the limit on open files, which some runtimes set to 1,024, and return how many connections fit in it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_PER_AGENT * MAX_AGENTS + 2 * MAX_SHORT_CONNECTIONS + _FILES_FOR_OTHER_USES
    files = wanted if soft == resource.RLIM_INFINITY else soft
    if files < (possible := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)):
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (possible, hard))
            files = possible
    short = min(files // 8, MAX_SHORT_CONNECTIONS)
    agents = (files - 2 * short - _FILES_FOR_OTHER_USES) // _FILES_PER_AGENT
    return ConnectionLimits(reports=short, probes=short, agents=min(max(agents, 64), MAX_AGENTS))
