"""How one operator process is set up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shunter.controller.api.kind import Kind
from shunter.controller.api.options import Options
from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress.service import ProgressConfig
from shunter.controller.sync.leader import LeaseTimings, new_identity


@dataclass(frozen=True, slots=True)
class LeaderElection:
    namespace: str
    name: str
    timings: LeaseTimings = field(default_factory=LeaseTimings)
    identity: str = field(default_factory=new_identity)


@dataclass(frozen=True, slots=True, kw_only=True)
class OperatorConfig:
    options: Options = field(default_factory=Options)
    namespaces: Sequence[str] = ()
    """Empty means all."""
    kinds: Sequence[Kind] = tuple(KINDS.values())
    workers: int = 16
    qps: float | None = 1000
    burst: int = 2000
    leader_election: LeaderElection | None = None
    progress: ProgressConfig | None = None
