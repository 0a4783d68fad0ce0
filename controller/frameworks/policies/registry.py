"""The ML policies, by their field in a runtime's `mlPolicy`."""

from collections.abc import Mapping

from shunter.controller.frameworks.policies.mpi import MpiPolicy
from shunter.controller.frameworks.policies.policy import Policy, StrictStruct, Training
from shunter.controller.frameworks.policies.rendezvous import JaxPolicy, XGBoostPolicy
from shunter.controller.frameworks.policies.torch import TUNE_RUN, TorchPolicy, TorchtunePolicy

POLICIES: Mapping[str, type[Policy]] = {
    "torch": TorchPolicy,
    "mpi": MpiPolicy,
    "jax": JaxPolicy,
    "xgboost": XGBoostPolicy,
}


def policy_for(name: str, settings: StrictStruct, training: Training) -> Policy:
    """An empty name gives the plain policy."""
    if name == "torch" and training.trainer.command == TUNE_RUN:
        return TorchtunePolicy(training, settings)
    return POLICIES.get(name, Policy)(training, settings)
