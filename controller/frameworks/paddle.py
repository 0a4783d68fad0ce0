"""PaddleJob: the variables that `paddle.distributed.launch` reads.

With Masters, they are parameter servers. Without, the workers train collectively.
"""

from shunter.controller.api.pod_spec import env_vars, field_env
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.base import Framework, Port, Role, Workload, add_to_every_container
from shunter.controller.frameworks.elastic import read_elastic_policy


class Paddle(Framework):
    kind = "PaddleJob"
    metric_label = "paddle"
    replica_map = "paddleReplicaSpecs"
    role_names = ("Master", "Worker")
    main_container = "paddle"
    port = Port("master", 36543)
    default_restart_policy = "OnFailure"
    scalable = True

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        # As under Training Operator, elasticPolicy is validated and then has no effect.
        read_elastic_policy(workload, self.replica_map)

    @property
    def leading_role(self) -> str:
        return "Master" if self.workload.replicas("Master") else "Worker"

    def is_master(self, role: Role, index: int) -> bool:
        return role.name == "Master" or super().is_master(role, index)

    def configure_pod(self, role: Role, index: int, spec: JsonObject) -> None:
        workload, leader = self.workload, self.workload.roles[self.leading_role]
        env = env_vars(
            {"PYTHONUNBUFFERED": 1, "PADDLE_JOB_ID": workload.ref.name, "PADDLE_NNODES": workload.total_replicas}
        )
        host = workload.address(leader.name, 0)
        if role is leader and index == 0:
            # The launcher serves the rendezvous only if it finds an address of its own here.
            env.append(field_env("POD_IP_DUMMY", "status.podIP"))
            host = "$(POD_IP_DUMMY)"
        env += env_vars({"PADDLE_MASTER": f"{host}:{leader.port}"})
        if leader.name == "Master":
            env += env_vars({"PADDLE_SERVER_NUM" if role is leader else "PADDLE_TRAINER_NUM": 1})
        add_to_every_container(spec, env)
