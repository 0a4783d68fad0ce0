"""What the frameworks share whose processes meet at the trainer role's first pod, on one port."""

from abc import ABC, abstractmethod

from shunter.controller.api.pod_spec import append, container_named, field_env, upsert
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
