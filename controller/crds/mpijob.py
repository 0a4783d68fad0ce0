"""MPIJob's second version, v2beta1.

With no conversion webhook, the API server changes only `apiVersion` between versions, and drops what a version's schema
lacks. So both versions have the fields of both. They differ in their defaults, and in what they accept on creation.
"""

from copy import deepcopy

from shunter.controller.crds.schema import Schema, boolean, checked, choice, literal, on_create, on_update, string
from shunter.controller.frameworks.mpi_v2beta1 import CREATION_POLICIES, MpiV2beta1
from shunter.controller.frameworks.ssh import Implementation
from shunter.controller.kinds.mpijob.version import V2BETA1_DEFAULTS

LAUNCHER_KEEPS_ITS_INDEX = on_update(
    "self.?runLauncherAsWorker.orValue(false) == oldSelf.?runLauncherAsWorker.orValue(false)"
    " || oldSelf.?runPolicy.?suspend.orValue(false)",
    "suspend the job before you change runLauncherAsWorker, which renumbers its pods",
    "runLauncherAsWorker",
)


def v2beta1_fields() -> dict[str, Schema]:
    only = "Only in v2beta1."
    return {
        "mpiImplementation": choice([each.value for each in Implementation], f"Which MPI the image has. {only}"),
        "launcherCreationPolicy": choice(CREATION_POLICIES, f"When the launcher's pod is created. {only}"),
        "sshAuthMountPath": string(f"Where the SSH keys are mounted. {only}"),
        "runLauncherAsWorker": boolean(f"Whether the launcher runs ranks too. {only}"),
    }


def add_v2beta1(crd: Schema) -> None:
    version = deepcopy(crd["spec"]["versions"][0]) | {"name": MpiV2beta1.api_version.split("/")[1], "storage": False}
    fields = version["schema"]["openAPIV3Schema"]["properties"]
    for name, default in (V2BETA1_DEFAULTS | {"slotsPerWorker": 1}).items():
        fields["spec"]["properties"][name]["default"] = default
    # This is checked on creation only, because Kueue also writes v1 jobs through this version.
    roles, policies = f"self.{MpiV2beta1.replica_map}", MpiV2beta1.restart_policies
    known_policies = on_create(
        f"!has({roles}) || {roles}.all(k, {roles}[k].?restartPolicy.orValue('') in {literal([*policies, ''])})",
        f"in v2beta1, a restartPolicy is {' or '.join(policies)}",
        MpiV2beta1.replica_map,
    )
    fields["spec"] = checked(fields["spec"], known_policies)
    crd["spec"]["versions"].append(version)
