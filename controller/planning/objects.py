"""What the engine adds to the objects that a kind renders."""

from collections.abc import Callable

from shunter.controller.api.description import DependentObject, Group, Job, JobRef, PodRevision
from shunter.controller.api.ledger import Ledger
from shunter.controller.api.options import FailureLog, Options
from shunter.controller.api.owned_objects import DIGEST_ANNOTATION, GENERATION_ANNOTATION, KIND_LABEL
from shunter.controller.api.pod_spec import append, env_vars
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.drift import digest
from shunter.informers.resources import PODS, SERVICES, Resource

ATTEMPT_VARIABLE = "SHUNTER_ATTEMPT"
FAULTS_TO_AVOID_NODE = 2


def owner_reference(ref: JobRef) -> JsonObject:
    identity = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
    return identity | {"controller": True, "blockOwnerDeletion": True}


def build_pod(
    job: Job, options: Options, ledger: Ledger, group: Group, index: int, revision: PodRevision
) -> JsonObject:
    pod = _placed(job, PODS, group.render_pod(index, revision), name=group.pod_name(index, revision))
    metadata, spec = pod["metadata"], pod["spec"]
    # A template copied from a live pod may carry a generation that is not this pod's.
    (metadata.get("annotations") or {}).pop(GENERATION_ANNOTATION, None)
    if revision.generation:
        _merge(metadata, "annotations", {GENERATION_ANNOTATION: str(revision.generation)})

    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        if options.failure_log is not FailureLog.OFF:
            container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        if job.settings.restarts_together:
            # First, so that the user's own variables can refer to it.
            container["env"] = [*env_vars({ATTEMPT_VARIABLE: revision.attempt}), *(container.get("env") or ())]
    if job.settings.restarts_together:
        spec["restartPolicy"] = "Never"
    if job.settings.max_disruptions is not None:
        _avoid(spec, sorted(node for node, faults in ledger.node_faults.items() if faults >= FAULTS_TO_AVOID_NODE))
    return pod


def _avoid(spec: JsonObject, nodes: list[str]) -> None:
    """A preference, so that a job with nowhere else to go still runs."""
    if nodes:
        terms = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
        affinity = _merge(_merge(spec, "affinity", {}), "nodeAffinity", {})
        preference = {"weight": 100, "preference": {"matchFields": terms}}
        append(affinity, "preferredDuringSchedulingIgnoredDuringExecution", [preference])


def build_service(job: Job, render: Callable[[int], JsonObject], index: int) -> JsonObject:
    return _placed(job, SERVICES, render(index))


def build_support(job: Job, dependent: DependentObject) -> JsonObject:
    built = _placed(job, dependent.resource, dependent.render(), name=dependent.name)
    metadata = built["metadata"]
    _merge(metadata, "labels", {KIND_LABEL: job.ref.kind})
    if dependent.updated:
        _merge(metadata, "annotations", {DIGEST_ANNOTATION: digest(built)})
    if not dependent.owned:
        del metadata["ownerReferences"]
    return built


def _placed(job: Job, resource: Resource, rendered: JsonObject, **name: str) -> JsonObject:
    place = {"namespace": job.ref.namespace, "ownerReferences": [owner_reference(job.ref)]}
    metadata = name | (rendered.get("metadata") or {}) | name | place
    return (
        {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {}} | rendered | {"metadata": metadata}
    )


def _merge(parent: JsonObject, key: str, entries: JsonObject) -> JsonObject:
    merged = parent[key] = (parent.get(key) or {}) | entries
    return merged
