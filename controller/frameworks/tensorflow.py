"""TFJob: the cluster that `TF_CONFIG` describes."""

from collections.abc import Sequence
from functools import cached_property

import msgspec

from shunter.controller.api.description import EarlySuccess
from shunter.controller.api.events import Event
from shunter.controller.api.pod_spec import append, container_named, env_vars
from shunter.controller.api.values import JsonObject, suggestion
from shunter.controller.frameworks.base import Framework, Port, Role, Workload, long_variable_warnings

CHIEF_ROLES = ("Chief", "Master")


class TensorFlow(Framework):
    kind = "TFJob"
    metric_label = "tensorflow"
    replica_map = "tfReplicaSpecs"
    role_names = (*CHIEF_ROLES, "PS", "Worker", "Evaluator")
    any_role = True
    main_container = "tensorflow"
    port = Port("tfjob-port", 2222)

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        spec = workload.spec
        self.dynamic = spec.get("enableDynamicWorker", bool) or False
        self.awaits_all_workers = spec.raw.get("successPolicy") != "" and spec.choice("successPolicy", ["AllWorkers"])
        if all(name in workload.roles for name in CHIEF_ROLES):
            spec.refuse(self.replica_map, "Chief and Master are two names for one role: keep one")

    @property
    def leading_role(self) -> str:
        return next((name for name in CHIEF_ROLES if self.workload.replicas(name)), "Worker")

    def is_master(self, role: Role, index: int) -> bool:
        return role.name in CHIEF_ROLES or super().is_master(role, index)

    def early_success(self, role: Role) -> Sequence[EarlySuccess]:
        first_worker_decides = role.name == self.leading_role == "Worker" and not self.awaits_all_workers
        return [EarlySuccess(1, frozenset({0}))] if first_worker_decides else []

    def tolerates_failure(self, role: Role) -> bool:
        return role.name not in self.role_names or (self.dynamic and role.name == "Worker")

    def scales_live(self, role: Role) -> bool:
        return self.dynamic and role.name == "Worker"

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        main = container_named(spec, role.main_container)
        if main is None or sum(map(self.workload.replicas, self.role_names)) == 1:
            return
        task = {"type": role.name.lower(), "index": index}
        config: JsonObject = (
            {"cluster": self._sparse_cluster(role, index), "task": task}
            if self.dynamic
            else {"cluster": self._cluster, "task": task, "environment": "cloud"}
        )
        append(main, "env", env_vars({"TF_CONFIG": msgspec.json.encode(config).decode()}))

    def warnings(self) -> Sequence[Event]:
        roles = self.workload.roles.values()
        listed = [role for role in roles if not (self.dynamic and role.name == "Worker")]
        length = sum(role.replicas * len(f'"{self._endpoint(role, role.replicas)}",') for role in listed)
        own_roles = [role.name for role in roles if role.name not in self.role_names]
        return [*map(self._own_role_warning, own_roles), *long_variable_warnings("TF_CONFIG", length)]

    def _own_role_warning(self, name: str) -> Event:
        message = f"The pods of role {name} have no say in the job's outcome{suggestion(name, self.role_names)}"
        return Event("UnknownReplicaType", message, warning=True)

    def _endpoint(self, role: Role, index: int) -> str:
        domain = self.workload.context.options.cluster_domain
        host = f"{self.workload.address(role.name, index)}.{self.workload.ref.namespace}.svc"
        return f"{host}.{domain}:{role.port}" if domain else f"{host}:{role.port}"

    @cached_property
    def _cluster(self) -> dict[str, list[str]]:
        roles = sorted(self.workload.roles.values(), key=lambda role: role.name.lower())
        return {role.name.lower(): [self._endpoint(role, index) for index in range(role.replicas)] for role in roles}

    def _sparse_cluster(self, role: Role, index: int) -> JsonObject:
        """No task knows another worker, so workers can come and go. Each must still find itself."""
        name = role.name.lower()
        own = {str(index): self._endpoint(role, index)} if role.name == "Worker" else self._cluster[name]
        # TensorFlow refuses null in place of an empty list.
        return {"worker": {}, "ps": self._cluster.get("ps", []), name: own}
