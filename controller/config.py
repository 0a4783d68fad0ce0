"""How one operator process is set up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shunter.controller.api.kind import Kind
from shunter.controller.api.options import Options
from shunter.controller.kinds.registry import KINDS
from shunter.controller.progress.service import ProgressConfig
from shunter.controller.sync.leader import LeaderElection, LeaseTimings, new_identity

__all__ = ["LeaderElection", "LeaseTimings", "OperatorConfig", "ProgressConfig", "new_identity"]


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
