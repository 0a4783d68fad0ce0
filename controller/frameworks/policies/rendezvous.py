"""The frameworks whose processes meet at the trainer role's first pod, on one port, and need only variables for it."""

from abc import ABC, abstractmethod

from shunter.controller.api.pod_spec import append, container_named, env_vars, field_env, upsert
from shunter.controller.api.quantity import gpu_count
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.policy import INDEX_KEY, NODE, Policy

PORT = 29500


class RendezvousPolicy(Policy, ABC):
    @abstractmethod
    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        """Return the trainer's variables. `head` is the address at which its pods meet."""

    def configure(self, role: str, pod_spec: JsonObject) -> None:
        container = container_named(pod_spec, NODE)
        if role != self.training.trainer_role or container is None:
            return
        upsert(container, "env", self.variables(self.size(role), self.training.address(role)))
        ports = {(port.get("containerPort"), port.get("protocol", "TCP")) for port in container.get("ports", ())}
        if (PORT, "TCP") not in ports:
            append(container, "ports", [{"containerPort": PORT}])


def rank_env(name: str) -> JsonObject:
    return field_env(name, f"metadata.annotations['{INDEX_KEY}']")


class JaxPolicy(RendezvousPolicy):
    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        return [
            *env_vars({"JAX_NUM_PROCESSES": nodes}),
            rank_env("JAX_PROCESS_ID"),
            *env_vars({"JAX_COORDINATOR_ADDRESS": f"{head}:{PORT}"}),
        ]


class XGBoostPolicy(RendezvousPolicy):
    reserved = frozenset({"DMLC_TRACKER_URI", "DMLC_TRACKER_PORT", "DMLC_TASK_ID", "DMLC_NUM_WORKER"})

    def follows_user_env(self) -> bool:
        # That is Kubeflow Trainer's order, but a variable can refer only to one that comes before it.
        return not any("$(DMLC_" in (variable.value or "") for variable in self.training.trainer.env)

    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        resources = self.resources(self.training.trainer_role)
        # A claim does not say how many GPUs it brings, so the job has to.
        claimed = self.training.trainer.num_proc_per_node if resources.get("claims") else None
        workers_per_node = gpu_count(resources) or claimed or 1
        return [
            *env_vars({"DMLC_TRACKER_URI": head, "DMLC_TRACKER_PORT": PORT}),
            rank_env("DMLC_TASK_ID"),
            *env_vars({"DMLC_NUM_WORKER": nodes * workers_per_node}),
        ]
