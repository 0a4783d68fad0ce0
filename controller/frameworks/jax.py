"""JAXJob: the arguments of `jax.distributed.initialize`."""

from shunter.controller.api.pod_spec import env_vars
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.base import Framework, Port, Role, add_to_every_container


class Jax(Framework):
    kind = "JAXJob"
    metric_label = "jax"
    replica_map = "jaxReplicaSpecs"
    role_names = ("Worker",)
    main_container = "jax"
    port = Port("jaxjob-port", 6666)
    scalable = True

    @property
    def leading_role(self) -> str:
        return "Worker"

    def first_rank(self, role: Role) -> int:
        return 0

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        variables = {
            "PYTHONUNBUFFERED": 1,
            "COORDINATOR_PORT": role.port,
            "COORDINATOR_ADDRESS": self.workload.address("Worker", 0),
            "NUM_PROCESSES": self.workload.total_replicas,
            "PROCESS_ID": index,
        }
        add_to_every_container(spec, env_vars(variables))
