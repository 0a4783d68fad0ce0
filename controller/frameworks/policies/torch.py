"""PyTorch: the `PET_*` variables that `torchrun` reads in place of its flags."""

from collections.abc import Iterator
from math import ceil

from shunter.controller.api.pod_spec import all_containers, env_vars, upsert
from shunter.controller.api.quantity import gpu_count, read_amounts
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.rendezvous import PORT, RendezvousPolicy, rank_env
from shunter.controller.frameworks.policies.trainer import StrictStruct


class _Target(StrictStruct, frozen=True):
    job_name: str
    container_names: list[str]


class _EnvInjection(StrictStruct, frozen=True):
    targets: tuple[_Target, ...] = ()


class TorchSettings(StrictStruct, frozen=True):
    env_injection: _EnvInjection = _EnvInjection()


class TorchPolicy(RendezvousPolicy):
    settings: TorchSettings
    settings_type = TorchSettings
    reserved = frozenset({"PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"})
    follows_user_env = True

    def processes_per_node(self) -> int | None:
        """None leaves it to torchrun, which starts one for each GPU."""
        if asked := self.training.trainer.num_proc_per_node:
            return asked
        resources = self.resources(self.training.trainer_role)
        if gpu_count(resources):
            return None
        # torchrun's own "auto" would count the machine's cores rather than the pod's.
        requested, limited = (read_amounts(resources.get(key)).get("cpu") for key in ("requests", "limits"))
        return max(ceil(requested or limited or 1), 1)

    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        return [*self.size_variables(nodes), *_master_variables(head)]

    def size_variables(self, nodes: int) -> list[JsonObject]:
        sizes = {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": self.processes_per_node() or "auto"}
        return [*env_vars(sizes), rank_env("PET_NODE_RANK")]

    def configure(self, role: str, pod_spec: JsonObject) -> None:
        super().configure(role, pod_spec)
        trainer_role = self.training.trainer_role
        if trainer_role is None:
            return
        targets = self.settings.env_injection.targets
        wanted = {name for target in targets if target.job_name == role for name in target.container_names}
        for container in all_containers(pod_spec):
            if container["name"] in wanted:
                head = self.training.address(trainer_role)
                upsert(container, "env", [*self.size_variables(self.size(trainer_role)), *_master_variables(head)])

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        for position, target in enumerate(self.settings.env_injection.targets):
            path = f"runtime.spec.mlPolicy.torch.envInjection.targets[{position}]"
            role = self.training.roles.get(target.job_name)
            if role is None:
                yield Problem(f"{path}.jobName", f"the runtime has no role {target.job_name!r}")
                continue
            present = {container["name"] for container in all_containers(role.pod_spec)}
            for name in target.container_names:
                if name not in present:
                    yield Problem(f"{path}.containerNames", f"role {target.job_name!r} has no container {name!r}")


def _master_variables(head: str) -> list[JsonObject]:
    return env_vars({"PET_MASTER_ADDR": head, "PET_MASTER_PORT": PORT})
