"""The writes that a plan can ask for, and the objects that they stand for.

A plan only names an object. It is rendered just before it is sent, since a full quota may refuse the first of hundreds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from shunter.controller.api.description import DependentObject, Job, JobRef, PodRevision, ReplicaId
from shunter.controller.api.options import FailureLog, Options
from shunter.controller.api.owned_objects import (
    ATTEMPT_LABEL,
    DIGEST_ANNOTATION,
    GENERATION_ANNOTATION,
    KIND_LABEL,
    ObjectKey,
    digest,
)
from shunter.controller.api.pod_spec import append
from shunter.controller.api.values import JsonObject
from shunter.controller.planning.edits import pod_digest
from shunter.controller.planning.restart_strategies import strategy_of
from shunter.informers.resources import PODS, SERVICES, Resource


@dataclass(frozen=True, slots=True)
class CreatePod:
    replica: ReplicaId
    revision: PodRevision = PodRevision()  # noqa: RUF009 (it is immutable)
    avoided_nodes: tuple[str, ...] = ()
    adopt: str = ""
    """The name of an existing pod to take instead: one that has no owner, or that has lost the labels that we watch."""


@dataclass(frozen=True, slots=True)
class CreateService:
    replica: ReplicaId


@dataclass(frozen=True, slots=True)
class CreateDependent:
    key: ObjectKey


Create = CreatePod | CreateService | CreateDependent


class Renderer:
    """Adds the engine's part to what a kind renders: names, the owner, and what recovery needs."""

    def __init__(self, job: Job, options: Options) -> None:
        self._job = job
        self._options = options
        self._groups = {group.name: group for group in job.groups}
        self._digest_of = cache(lambda name: pod_digest(job, self._groups[name]))

    def render(self, create: Create) -> tuple[ObjectKey, JsonObject]:
        if isinstance(create, CreateDependent):
            dependent = self._job.dependent_object(create.key)
            assert dependent, "a plan names only its own job's dependent objects"
            return create.key, render_dependent(self._job.ref, dependent)
        resource, body = (
            (PODS, self._pod(create)) if isinstance(create, CreatePod) else (SERVICES, self._service(create))
        )
        return ObjectKey(resource, body["metadata"]["name"]), body

    def _service(self, create: CreateService) -> JsonObject:
        render_service = self._groups[create.replica.group].render_service
        assert render_service, "a Service is planned only for a group that has them"
        return _with_owner(self._job.ref, SERVICES, render_service(create.replica.position))

    def _pod(self, create: CreatePod) -> JsonObject:
        group, index, revision = self._groups[create.replica.group], create.replica.position, create.revision
        name = create.adopt or group.pod_name(index, revision)
        pod = _with_owner(self._job.ref, PODS, group.render_pod(index, revision), name=name)
        metadata, spec = pod["metadata"], pod["spec"]
        _merge(metadata, "labels", {ATTEMPT_LABEL: str(revision.attempt)})
        # A template that was copied from a live pod may carry that pod's generation.
        (metadata.get("annotations") or {}).pop(GENERATION_ANNOTATION, None)
        # An adopted pod was made from some earlier spec.
        if not create.adopt:
            _merge(metadata, "annotations", {DIGEST_ANNOTATION: self._digest_of(group.name)})
        if revision.generation:
            _merge(metadata, "annotations", {GENERATION_ANNOTATION: str(revision.generation)})
        if self._options.failure_log is not FailureLog.OFF:
            for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
                container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        strategy_of(self._job).configure_pod(spec, revision)
        if create.avoided_nodes:
            # This is only a preference, so that a job with nowhere else to go still runs.
            terms = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in create.avoided_nodes]
            affinity = _merge(_merge(spec, "affinity", {}), "nodeAffinity", {})
            preference = {"weight": 100, "preference": {"matchFields": terms}}
            append(affinity, "preferredDuringSchedulingIgnoredDuringExecution", [preference])
        return pod


def objects_of(job: Job, options: Options | None = None) -> Iterator[JsonObject]:
    """Give every object of the first attempt, including the pods that would wait for others."""
    places = [(group, ReplicaId(group.name, index)) for group in job.groups for index in range(group.size)]
    creates: list[Create] = [CreateDependent(dependent.key) for dependent in job.dependent_objects]
    creates += [CreatePod(place) for _, place in places]
    creates += [CreateService(place) for group, place in places if group.render_service]
    renderer = Renderer(job, options or Options())
    return (renderer.render(create)[1] for create in creates)


def render_dependent(ref: JobRef, dependent: DependentObject) -> JsonObject:
    body = _with_owner(ref, dependent.resource, dependent.render(), name=dependent.name)
    _merge(body["metadata"], "labels", {KIND_LABEL: ref.kind})
    if dependent.updated:
        _merge(body["metadata"], "annotations", {DIGEST_ANNOTATION: digest(content_of(body))})
    if not dependent.owned:
        del body["metadata"]["ownerReferences"]
    return body


def content_of(body: JsonObject) -> JsonObject:
    return {key: value for key, value in body.items() if key not in ("apiVersion", "kind", "metadata", "status")}


def owner_reference(ref: JobRef) -> JsonObject:
    identity = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
    return identity | {"controller": True, "blockOwnerDeletion": True}


def _with_owner(ref: JobRef, resource: Resource, rendered: JsonObject, **name: str) -> JsonObject:
    # The first mention of a key fixes its place in `shunter render`'s output, and the last one gives its value.
    ours = name | {"namespace": ref.namespace, "ownerReferences": [owner_reference(ref)]}
    metadata = {"metadata": name | (rendered.get("metadata") or {}) | ours}
    return {"apiVersion": resource.api_version, "kind": resource.kind} | metadata | rendered | metadata


def _merge(parent: JsonObject, key: str, entries: JsonObject) -> JsonObject:
    merged = parent[key] = (parent.get(key) or {}) | entries
    return merged
