"""The frameworks that have a `kubeflow.org/v1` kind."""

from collections.abc import Sequence

from shunter.controller.frameworks.base import Framework
from shunter.controller.frameworks.pytorch import PyTorch

FRAMEWORKS: Sequence[type[Framework]] = (PyTorch,)
