"""Which version's rules an MPIJob follows. We read every job as v1, whichever version it was created through."""

from collections.abc import Iterator
from typing import Any

from shunter.controller.api.events import Event
from shunter.controller.api.state import peek_ledger
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.mpi_v2beta1 import AT_STARTUP, ROOT_SSH_FOLDER, MpiV2beta1
from shunter.controller.frameworks.ssh import Implementation

V2BETA1 = MpiV2beta1.api_version
V2BETA1_DEFAULTS = {
    "mpiImplementation": Implementation.OPEN_MPI.value,
    "launcherCreationPolicy": AT_STARTUP,
    "sshAuthMountPath": ROOT_SSH_FOLDER,
    "runLauncherAsWorker": False,
}
"""The fields that only v2beta1 has. The API server fills them in at any write through that version."""
_V1_FIELDS = ("mainContainer", "cleanPodPolicy")


def is_v2beta1(body: JsonObject) -> bool:
    """The first status write settles this for good, because later writes can blur the other signs."""
    if ledger := peek_ledger(body):
        return ledger.get("apiVersion") == V2BETA1
    # Kueue's webhook gives a v1 job the defaults too, before we ever see it. So we go by what the job's author wrote.
    for entry in (body.get("metadata") or {}).get("managedFields") or ():
        written: Any = (entry.get("fieldsV1") or {}).get("f:spec")
        if _manages_an_image(written):
            return entry.get("apiVersion") == V2BETA1 or all(f"f:{name}" in written for name in V2BETA1_DEFAULTS)
    # With all the defaults, it is a copy of a v2beta1 job, such as `kubectl get` or a backup makes.
    spec = body.get("spec")
    return body.get("apiVersion") == V2BETA1 or (isinstance(spec, dict) and V2BETA1_DEFAULTS.keys() <= spec.keys())


def _manages_an_image(fields: object) -> bool:
    return isinstance(fields, dict) and ("f:image" in fields or any(map(_manages_an_image, fields.values())))


def other_versions_fields(body: JsonObject, *, v2beta1: bool) -> Iterator[Event]:
    """Each version's schema has the other's fields, or the API server would drop them from the stored job."""
    spec = body["spec"] if isinstance(body.get("spec"), dict) else {}
    unused, version = (dict.fromkeys(_V1_FIELDS), "v1") if v2beta1 else (V2BETA1_DEFAULTS, "v2beta1")
    for name, default in unused.items():
        if spec.get(name) not in (None, default):
            message = f"spec.{name} has no effect here, since only an MPIJob of kubeflow.org/{version} has that field"
            yield Event("FieldOfOtherVersion", message, warning=True)
