"""The frameworks that have a `kubeflow.org/v1` kind."""

from collections.abc import Sequence

from shunter.controller.frameworks.base import Framework
from shunter.controller.frameworks.jax import Jax
from shunter.controller.frameworks.mpi import Mpi
from shunter.controller.frameworks.paddle import Paddle
from shunter.controller.frameworks.pytorch import PyTorch
from shunter.controller.frameworks.tensorflow import TensorFlow
from shunter.controller.frameworks.xgboost import XGBoost

FRAMEWORKS: Sequence[type[Framework]] = (PyTorch, TensorFlow, XGBoost, Paddle, Jax, Mpi)
