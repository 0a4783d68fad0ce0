"""torchtune: completes `tune run` with the recipe and the config that suit the job's size and arguments."""

from collections.abc import Iterator

from shunter.controller.api.quantity import gpu_count
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.policies.rendezvous import PORT
from shunter.controller.frameworks.policies.torch import TorchPolicy

TUNE_RUN = ["tune", "run"]
_MULTI_NODE_MODEL = "llama3_3/70B"
_QWEN = "qwen2_5/1.5B"
_MODELS = ("llama3_2/1B", "llama3_2/3B", _MULTI_NODE_MODEL, _QWEN)
# These say where the initializers put things, so only the runtime may set them.
_FIXED_KEYS = ("output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir")


class TorchtunePolicy(TorchPolicy):
    def variables(self, nodes: int, head: str) -> list[JsonObject]:
        # torchtune gets the rendezvous address on its command line, so it needs only the sizes as variables.
        return self.size_variables(nodes)

    def command(self) -> list[str] | None:
        role = self.training.trainer_role
        if role is None:
            return None
        several = self._nodes() > 1 or (self.processes_per_node() or self._gpus()) > 1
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
