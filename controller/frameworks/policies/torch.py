"""PyTorch: the variables for `torchrun`, and the command line for torchtune."""

from collections.abc import Iterator
from math import ceil

from shunter.controller.api.pod_spec import all_containers, env_vars, upsert
from shunter.controller.api.quantity import device_count, gpu_count, read_amounts
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.policy import StrictStruct
from shunter.controller.frameworks.policies.rendezvous import PORT, RendezvousPolicy, rank_env

TUNE_RUN = ["tune", "run"]
_MULTI_NODE_MODEL = "llama3_3/70B"
_QWEN = "qwen2_5/1.5B"
_MODELS = ("llama3_2/1B", "llama3_2/3B", _MULTI_NODE_MODEL, _QWEN)
# These say where the initializers put things, so only the runtime may set them.
_FIXED_KEYS = ("output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir")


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

    def follows_user_env(self) -> bool:
        return True

    def processes_per_node(self) -> int | None:
        """None leaves it to torchrun, which starts one for each GPU."""
        if asked := self.training.trainer.num_proc_per_node:
            return asked
        resources = self.resources(self.training.trainer_role)
        if gpu_count(resources):
            return None
        # torchrun counts other devices only if their vendor's plugin has been loaded.
        if devices := device_count(resources):
            return devices
        # Only the running pod knows how many devices a claim brings.
        if resources.get("claims"):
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


class TorchtunePolicy(TorchPolicy):
    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        # torchtune gets the rendezvous address on its command line, so it needs only the sizes as variables.
        return self.size_variables(nodes)

    def command(self) -> list[str] | None:
        role = self.training.trainer_role
        if role is None:
            return None
        several = self._nodes() > 1 or (self.processes_per_node() or self._gpus()) != 1
        rendezvous = [f"--rdzv_endpoint={self.training.address(role)}:{PORT}"] if several else []
        method = self._method()
        recipe = "full_finetune" if method == "full" else "lora_finetune"
        if self._on_one_device():
            recipe, config = f"{recipe}_single_device", f"{method}_single_device"
        else:
            recipe, config = f"{recipe}_distributed", f"{method}_multinode" if self._nodes() > 1 else method
        fixed = [item for item in self.training.node_container(role).get("command", ()) if _fixed_key(item)]
        return [*TUNE_RUN, *rendezvous, recipe, "--config", f"{self._model()}_{config}", *fixed]

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        model, method = self._model(), self._method()
        if model not in _MODELS:
            yield Problem(
                "spec.runtimeRef.name",
                f"torchtune takes its model from a name like torchtune-llama3.2-1b, and knows {', '.join(_MODELS)}",
            )
        elif self._nodes() > 1 and model != _MULTI_NODE_MODEL:
            yield Problem("spec.trainer.numNodes", f"must be 1: torchtune has no multi-node config for {model}")
        elif self._nodes() > 1 and method != "full":
            yield Problem("spec.trainer.numNodes", "must be 1: torchtune has no multi-node config for LoRA or QLoRA")
        elif method == "qlora" and model == _QWEN:
            yield Problem("spec.trainer.args", f"torchtune has no QLoRA config for {model}")
        elif method == "qlora" and model != _MULTI_NODE_MODEL and not self._on_one_device():
            yield Problem("spec.trainer.args", f"QLoRA on {model} needs a single device: set numProcPerNode to 1")
        for position, argument in enumerate(self.training.trainer.args or ()):
            if key := _fixed_key(argument):
                yield Problem(f"spec.trainer.args[{position}]", f"remove {key}: the runtime sets it")

    def _nodes(self) -> int:
        return self.size(self.training.trainer_role) if self.training.trainer_role else 1

    def _gpus(self) -> int:
        return gpu_count(self.resources(self.training.trainer_role))

    def _on_one_device(self) -> bool:
        return self._nodes() == 1 and 1 in (self.processes_per_node(), self._gpus())

    def _model(self) -> str:
        match self.training.runtime.split("-"):
            case [_, family, size]:
                return f"{family.replace('.', '_')}/{size.upper()}"
            case _:
                return ""

    def _method(self) -> str:
        arguments = self.training.trainer.args or ()
        enabled = {key for key, _, value in (item.partition("=") for item in arguments) if value.lower() == "true"}
        if "model.quantize_base" in enabled and "model.use_dora" not in enabled:
            return "qlora"
        return "lora" if any("model.lora_attn_modules" in argument for argument in arguments) else "full"


def _fixed_key(item: str) -> str | None:
    key, equals, _ = item.partition("=")
    return key if equals and key in _FIXED_KEYS else None
