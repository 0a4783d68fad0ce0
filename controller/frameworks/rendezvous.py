"""How the `torchrun` agents of an elastic PyTorchJob find each other."""

from msgspec import Struct

from shunter.controller.api.events import Event
from shunter.controller.frameworks.base import Workload
from shunter.controller.frameworks.elastic import ElasticPolicy


class _Setting(Struct):
    key: str = ""
    value: str = ""


class Rendezvous:
    def __init__(self, workload: Workload, policy: ElasticPolicy) -> None:
        fields = policy.fields
        self._policy = policy
        self._host = fields.get("rdzvHost", str) or workload.address("Worker", 0)
        self._port = fields.integer("rdzvPort", minimum=1, maximum=65535) or workload.roles["Worker"].port
        self._backend = fields.get("rdzvBackend", str) or "c10d"
        self._id = fields.get("rdzvId", str)
        self._settings = fields.get("rdzvConf", list[_Setting]) or []
        self._standalone = fields.get("standalone", bool)
        self.processes_per_node = fields.integer("nProcPerNode", minimum=1)

    def refuse_processes_per_node(self) -> None:
        if self.processes_per_node:
            self._policy.fields.refuse("nProcPerNode", "remove it: spec.nprocPerNode is set too, and replaces it")
            self.processes_per_node = None

    def variables(self) -> dict[str, object]:
        variables = {
            "PET_RDZV_ENDPOINT": f"{self._host}:{self._port}",
            "PET_RDZV_BACKEND": self._backend,
            "PET_NNODES": f"{self._policy.fewest}:{self._policy.most}",
            "PET_MAX_RESTARTS": self._policy.max_restarts,
            "PET_NPROC_PER_NODE": self.processes_per_node,
            "PET_RDZV_ID": self._id,
            "PET_RDZV_CONF": ",".join(f"{setting.key}={setting.value}" for setting in self._settings) or None,
            # torchrun reads this flag's variable as an integer.
            "PET_STANDALONE": 1 if self._standalone else None,
        }
        return {name: value for name, value in variables.items() if value is not None}

    def warnings(self) -> list[Event]:
        message = f"{self._policy.fields.path_of('nProcPerNode')} is deprecated; use spec.nprocPerNode"
        return [Event("DeprecatedField", message, warning=True)] if self.processes_per_node else []
