"""The CustomResourceDefinitions, generated. Each is a superset of Kubeflow's, and needs no webhook."""

from shunter.controller.crds.mpijob import add_v2beta1
from shunter.controller.crds.runtime import runtime_crds
from shunter.controller.crds.schema import Schema
from shunter.controller.crds.trainjob import trainjob_crd
from shunter.controller.crds.v1 import v1_crds


def all_crds(*, mpijob_v2beta1: bool = True) -> list[Schema]:
    """Return every definition. No two places share a value, so a caller may edit them."""
    crds = [*v1_crds(), trainjob_crd(), *runtime_crds()]
    if mpijob_v2beta1:
        add_v2beta1(next(crd for crd in crds if crd["spec"]["names"]["kind"] == "MPIJob"))
    return crds
