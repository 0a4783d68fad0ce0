"""Every kind of job that Shunter runs, by name."""

from collections.abc import Mapping

from shunter.controller.api.kind import Kind
from shunter.controller.frameworks.mpi import Mpi
from shunter.controller.frameworks.registry import FRAMEWORKS
from shunter.controller.kinds.mpijob.kind import MpiJobKind
from shunter.controller.kinds.trainjob.kind import TRAIN_JOB
from shunter.controller.kinds.v1.kind import V1Kind

_ALL: list[Kind] = [*(MpiJobKind() if each is Mpi else V1Kind(each) for each in FRAMEWORKS), TRAIN_JOB]
KINDS: Mapping[str, Kind] = {kind.resource.kind: kind for kind in _ALL}
