"""XGBoost: where its tracker listens, and how many workers it waits for."""

from shunter.controller.api.pod_spec import env_vars
from shunter.controller.api.quantity import gpu_count
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.rendezvous import PORT, RendezvousPolicy, rank_env


class XGBoostPolicy(RendezvousPolicy):
    reserved = frozenset({"DMLC_TRACKER_URI", "DMLC_TRACKER_PORT", "DMLC_TASK_ID", "DMLC_NUM_WORKER"})

    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        workers_per_node = max(gpu_count(self.resources(self.training.trainer_role)), 1)
        return [
            *env_vars({"DMLC_TRACKER_URI": head, "DMLC_TRACKER_PORT": PORT}),
            rank_env("DMLC_TASK_ID"),
            *env_vars({"DMLC_NUM_WORKER": nodes * workers_per_node}),
        ]
