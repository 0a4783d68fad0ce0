"""Slim, typed views of the objects that jobs own. The caches hold these rather than whole objects."""

import sys
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from shunter.controller.api.quantity import is_gpu, pod_gpus
from shunter.controller.api.values import JsonObject, parse_count
from shunter.informers.resources import CONFIG_MAPS, PODS, SECRETS, SERVICES, GroupKind, Resource, group_kind

KIND_LABEL = "shunter.dev/kind"
"""On every dependent object, so that we watch only our own."""
POSITION_LABEL = "shunter.dev/position"
"""A pod's index in its group, where Kubeflow's own labels do not give that."""
ATTEMPT_LABEL = "shunter.dev/attempt"
"""The attempt that a pod was created for. A pod that restarts in place keeps it through later attempts."""
GENERATION_ANNOTATION = "shunter.dev/generation"
"""On a pod that is not its replica's first."""
AGENT_ANNOTATION = "shunter.dev/agent"
"""On a pod whose command runs under the agent. Its value is an `AgentMode`."""
DIGEST_ANNOTATION = "shunter.dev/digest"
"""On a dependent object that we keep up to date: identifies the content that we last wrote.

On a pod: identifies the spec that it was made from.
"""


class ObjectKey(NamedTuple):
    """Names an object within its job's namespace."""

    resource: Resource
    name: str

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.name}"


class Owner(NamedTuple):
    group_kind: GroupKind
    name: str
    uid: str


class _Wire(Struct, frozen=True, gc=False, rename="camel"):
    """Decodes the named fields only; the rest of an object is skipped unread."""


class Exit(_Wire, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None
    started_at: datetime | None = None


class Wait(_Wire, frozen=True):
    reason: str = ""
    message: str = ""


class Run(_Wire, frozen=True):
    started_at: datetime | None = None


class ContainerState(_Wire, frozen=True):
    waiting: Wait | None = None
    running: Run | None = None
    terminated: Exit | None = None


class Container(_Wire, frozen=True):
    name: str
    image: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    ready: bool = False
    started: bool | None = None
    """False while a running container has not passed its startup probe."""


class PodCondition(_Wire, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class OwnedObject(Struct, frozen=True, gc=False, kw_only=True):
    """A Service or a dependent object; also what a pod has in common with them."""

    resource: Resource
    namespace: str
    name: str
    uid: str
    resource_version: str = ""
    labels: dict[str, str] = {}
    owner: Owner | None = None
    deletion_at: datetime | None = None
    digest: str = ""
    content: JsonObject = {}
    """Everything but the metadata. Empty for pods, Services and Secrets."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.resource, self.name)

    @property
    def owner_uid(self) -> str | None:
        return self.owner.uid if self.owner else None

    @property
    def terminating(self) -> bool:
        return self.deletion_at is not None


class Pod(OwnedObject, frozen=True, gc=False, kw_only=True):
    resource: Resource = PODS
    generation: int = 0
    created_at: datetime | None = None
    grace_seconds: int = 0
    """Above zero only while a pod that was deleted alive is being given time to stop."""
    termination_grace_seconds: int = 30
    agent_mode: str = ""
    node: str = ""
    gpus: int = 0
    restart_policy: str = "Never"
    deadline_seconds: int | None = None
    has_storage_limit: bool = False
    """Worked out only for a pod that has succeeded, since it matters for no other."""
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[PodCondition, ...] = ()
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()

    @property
    def ended(self) -> bool:
        """Whether all its containers have stopped for good, so that it holds no resources."""
        return self.phase in ("Succeeded", "Failed")

    @property
    def occupies_node(self) -> bool:
        return bool(self.node) and not self.ended

    @property
    def scheduled_at(self) -> datetime | None:
        scheduled = self.condition("PodScheduled")
        return (scheduled and scheduled.last_transition_time) or (self.created_at if self.node else None)

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return self.init_containers + self.containers

    def condition(self, type_: str, status: str = "True") -> PodCondition | None:
        return next((entry for entry in self.conditions if entry.type == type_ and entry.status == status), None)


class _OwnerReference(_Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = False


class _Annotations(_Wire, frozen=True):
    generation: str = field(name=GENERATION_ANNOTATION, default="")
    agent: str = field(name=AGENT_ANNOTATION, default="")
    digest: str = field(name=DIGEST_ANNOTATION, default="")


class _Metadata(_Wire, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    annotations: _Annotations | None = None
    owner_references: tuple[_OwnerReference, ...] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None


class _Resources(_Wire, frozen=True):
    limits: dict[str, str | float] | None = None


class _ContainerSpec(_Wire, frozen=True):
    resources: _Resources | None = None
    restart_policy: str = ""

    @property
    def limits(self) -> dict[str, str | float]:
        return (self.resources and self.resources.limits) or {}


class _EmptyDir(_Wire, frozen=True):
    size_limit: str | float | None = None


class _Volume(_Wire, frozen=True):
    empty_dir: _EmptyDir | None = None


class _PodSpec(_Wire, frozen=True):
    node_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    init_containers: tuple[_ContainerSpec, ...] | None = None
    containers: tuple[_ContainerSpec, ...] | None = None
    volumes: tuple[_Volume, ...] | None = None

    def has_storage_limit(self) -> bool:
        # The kubelet derives a limit for the whole pod, to which an init container's counts too.
        containers = (*(self.init_containers or ()), *(self.containers or ()))
        limits = (each.limits.get("ephemeral-storage") for each in containers)
        folders = (each.empty_dir for each in self.volumes or ())
        return any(limits) or any(each and each.size_limit for each in folders)

    def gpus(self) -> int:
        # The API server demands a limit for every device, and a request equal to it.
        def with_gpus(containers: tuple[_ContainerSpec, ...] | None) -> list[JsonObject]:
            asking = (each for each in containers or () if any(map(is_gpu, each.limits)))
            return [{"restartPolicy": each.restart_policy, "resources": {"limits": each.limits}} for each in asking]

        spec = {"initContainers": with_gpus(self.init_containers), "containers": with_gpus(self.containers)}
        return pod_gpus(spec) if any(spec.values()) else 0


class _PodStatus(_Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[PodCondition, ...] = ()
    init_container_statuses: tuple[Container, ...] = ()
    container_statuses: tuple[Container, ...] = ()


class _Object(_Wire, frozen=True):
    metadata: _Metadata


class _Pod(_Object, frozen=True):
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_pod = msgspec.json.Decoder(_Pod).decode


def _common_fields(metadata: _Metadata) -> dict[str, Any]:
    owner = next((entry for entry in metadata.owner_references or () if entry.controller), None)
    return {
        "namespace": sys.intern(metadata.namespace),
        "name": metadata.name,
        "uid": metadata.uid,
        "resource_version": metadata.resource_version,
        # The pods of one job repeat the same labels; sharing the strings more than halves the cache.
        "labels": {sys.intern(key): sys.intern(value) for key, value in (metadata.labels or {}).items()},
        "owner": owner
        and Owner(group_kind(owner.api_version, owner.kind), sys.intern(owner.name), sys.intern(owner.uid)),
        "deletion_at": metadata.deletion_timestamp,
    }


def decode_pod(raw: bytes | msgspec.Raw) -> Pod:
    pod = _decode_pod(raw)
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    generation = metadata.annotations.generation if metadata.annotations else ""
    return Pod(
        **_common_fields(metadata),
        digest=sys.intern(metadata.annotations.digest) if metadata.annotations else "",
        generation=parse_count(generation) or 0,
        created_at=metadata.creation_timestamp,
        grace_seconds=metadata.deletion_grace_period_seconds or 0,
        termination_grace_seconds=spec.termination_grace_period_seconds,
        agent_mode=metadata.annotations.agent if metadata.annotations else "",
        node=spec.node_name,
        gpus=spec.gpus(),
        restart_policy=spec.restart_policy,
        deadline_seconds=spec.active_deadline_seconds,
        has_storage_limit=status.phase == "Succeeded" and spec.has_storage_limit(),
        phase=status.phase,
        reason=status.reason,
        message=status.message,
        conditions=status.conditions,
        init_containers=status.init_container_statuses,
        containers=status.container_statuses,
    )


def keeps_content(resource: Resource) -> bool:
    return resource not in (SERVICES, SECRETS)


def decode_owned_object(resource: Resource, raw: bytes | msgspec.Raw) -> OwnedObject:
    if resource == PODS:
        return decode_pod(raw)
    metadata = _decode_object(raw).metadata
    content = msgspec.json.decode(raw) if keeps_content(resource) else {}
    content.pop("metadata", None)
    for section in ("data", "binaryData") if resource == CONFIG_MAPS else ():
        for key, text in (content.get(section) or {}).items():
            content[section][key] = _shared(text)
    written = metadata.annotations.digest if metadata.annotations else ""
    return OwnedObject(resource=resource, **_common_fields(metadata), digest=written, content=content)


@lru_cache(maxsize=16)
def _shared(text: str) -> str:
    """Most jobs' ConfigMaps hold the same runtime, CA or agent. Python 3.12 would never free an interned string."""
    return text


def digest(content: JsonObject) -> str:
    """Return a short hash of JSON. Digests are stored, so the same content must give the same one in every release."""
    return blake2b(msgspec.json.encode(content, order="sorted"), digest_size=8).hexdigest()
