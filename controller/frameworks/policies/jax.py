"""JAX: the arguments of `jax.distributed.initialize`."""

from shunter.controller.api.pod_spec import env_vars
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.rendezvous import PORT, RendezvousPolicy, rank_env


class JaxPolicy(RendezvousPolicy):
    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        return [
            *env_vars({"JAX_NUM_PROCESSES": nodes}),
            rank_env("JAX_PROCESS_ID"),
            *env_vars({"JAX_COORDINATOR_ADDRESS": f"{head}:{PORT}"}),
        ]
