"""What a manifest that was written for a real cluster takes for granted, and a new sandbox does not have yet."""

from collections.abc import Iterator, Sequence
from functools import partial

from shunter.cli.jobs.terminal import remark
from shunter.cli.manifests.manifest import Manifest, Place
from shunter.cli.sandbox_runtimes import default_runtimes
from shunter.controller.api.description import Job, PodRevision
from shunter.controller.api.gang import PRIORITY_CLASSES
from shunter.controller.api.values import JsonObject
from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES
from shunter.informers.resources import Resource
from shunter.sandbox.admin import NAMESPACES, SERVICE_ACCOUNTS
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.node.claims import CLAIMS

_RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
_STAND_INS: dict[Resource, JsonObject] = {
    CLAIMS: {"spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}},
    SERVICE_ACCOUNTS: {},
    PRIORITY_CLASSES: {"value": 0},
    _RUNTIME_CLASSES: {"handler": "sandbox"},
}


def pod_specs(job: Job) -> dict[str, JsonObject]:
    """Return the spec of each group's first pod, by the group's name."""
    return {group.name: group.render_pod(0, PodRevision())["spec"] for group in job.groups if group.size}


def missing_runtimes(manifests: Sequence[Manifest]) -> list[Manifest]:
    """Return the default runtimes that a TrainJob names and that the manifests do not hold."""
    runtimes, wanted = default_runtimes(), set()
    for manifest in manifests:
        match manifest.body:
            case {"kind": "TrainJob", "spec": {"runtimeRef": {"name": str(name)}}}:
                wanted.add(name)
    wanted -= {manifest.name for manifest in manifests if manifest.kind == CLUSTER_TRAINING_RUNTIMES.kind}
    return [Manifest(body, "<sandbox>", Place(0)) for name, body in runtimes.items() if name in wanted]


def create_prerequisites(plane: ControlPlane, manifests: Sequence[Manifest], jobs: Sequence[Job]) -> None:
    """Create the namespaces, and a stand-in for each object that the pods name and nothing else will create."""
    for name in {manifest.namespace for manifest in manifests} | {job.ref.namespace for job in jobs}:
        if name and not plane.api.find(NAMESPACES, None, name):
            plane.api.create(NAMESPACES, None, {"metadata": {"name": name}})
            account = partial(plane.api.find, SERVICE_ACCOUNTS, name, "default")
            plane.processes["operator"].wait_until(account, "the namespace's service account")
    given = {(manifest.kind, manifest.name) for manifest in manifests}
    for job in jobs:
        coming = given | {(each.resource.kind, each.name) for each in job.dependent_objects}
        for resource, name in (each for spec in pod_specs(job).values() for each in _named_by(spec)):
            if name and (resource.kind, name) not in coming and not plane.api.find(resource, job.ref.namespace, name):
                plane.api.create(resource, job.ref.namespace, {"metadata": {"name": name}, **_STAND_INS[resource]})
                remark(f"{resource.kind.lower()}/{name} is not among the files, so an empty one stands in for it")


def _named_by(spec: JsonObject) -> Iterator[tuple[Resource, str]]:
    yield SERVICE_ACCOUNTS, spec.get("serviceAccountName", "")
    yield PRIORITY_CLASSES, spec.get("priorityClassName", "")
    yield _RUNTIME_CLASSES, spec.get("runtimeClassName", "")
    for volume in spec.get("volumes") or ():
        yield CLAIMS, (volume.get("persistentVolumeClaim") or {}).get("claimName", "")
