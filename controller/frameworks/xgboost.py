"""XGBoostJob: where XGBoost's tracker listens, and the list of machines that LightGBM needs."""

from collections.abc import Sequence
from functools import cached_property

from shunter.controller.api.events import Event
from shunter.controller.api.pod_spec import env_vars
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.base import Framework, Port, Role, add_to_every_container, long_variable_warnings


class XGBoost(Framework):
    kind = "XGBoostJob"
    metric_label = "xgboost"
    replica_map = "xgbReplicaSpecs"
    role_names = ("Master", "Worker")
    single_roles = ("Master",)
    required_roles = ("Master",)
    main_container = "xgboost"
    port = Port("xgboostjob-port", 9999)
    always_reports_running = True

    @property
    def leading_role(self) -> str:
        return "Master"

    def first_rank(self, role: Role) -> int:
        return 0 if role.name == "Master" else 1

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        variables = {
            "MASTER_PORT": self.workload.roles["Master"].port,
            "MASTER_ADDR": self.workload.address("Master", 0),
            "WORLD_SIZE": self.workload.total_replicas,
            "RANK": self.first_rank(role) + index,
            "PYTHONUNBUFFERED": 1,
            **self._workers,
        }
        add_to_every_container(spec, env_vars(variables))

    def warnings(self) -> Sequence[Event]:
        workers = self.workload.replicas("Worker")
        return long_variable_warnings("WORKER_ADDRS", workers * len(f"{self.workload.address('Worker', workers)},"))

    @cached_property
    def _workers(self) -> dict[str, object]:
        if not (addresses := self.workload.addresses("Worker")):
            return {}
        return {"WORKER_PORT": self.workload.roles["Worker"].port, "WORKER_ADDRS": ",".join(addresses)}
