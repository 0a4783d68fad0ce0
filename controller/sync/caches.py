"""The informers, started as the kinds that need them appear."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec
from anyio.abc import TaskGroup

from shunter.controller.api.kind import Kind, Reference
from shunter.controller.api.owned_objects import (
    KIND_LABEL,
    OwnedObject,
    Pod,
    decode_owned_object,
    decode_pod,
    keeps_content,
)
from shunter.controller.api.values import JsonObject
from shunter.controller.sync.memory import JobKey
from shunter.informers.client import ApiClient
from shunter.informers.informer import Informer
from shunter.informers.objects import Cached, Document, decode_document
from shunter.informers.resources import PODS, SERVICES, Resource

T = TypeVar("T", bound=Cached)
_BY_OWNER = "owner"


class Listener(Protocol):
    def job_changed(self, kind: Kind, old: Document | None, new: Document | None) -> None: ...

    def child_changed(self, old: OwnedObject | None, new: OwnedObject | None) -> None: ...

    def reference_changed(self, reference: Reference, old: Document | None, new: Document | None) -> None: ...


def _owner_key(child: OwnedObject) -> str | None:
    # With the namespace, because anyone can write any UID into an owner reference.
    return f"{child.namespace}/{child.owner.uid}" if child.owner else None


class Caches:
    def __init__(
        self,
        client: ApiClient,
        kinds: Sequence[Kind],
        namespaces: Sequence[str],
        on_watch_restart: Callable[[str, str], None],
    ) -> None:
        self._client = client
        self._kinds = kinds
        self._namespaces = namespaces
        self._on_watch_restart = on_watch_restart
        self._jobs: dict[Resource, Informer[Document]] = {}
        self._references: dict[Resource, Informer[Document]] = {}
        self._pods: dict[str, Informer[Pod]] = {}
        self._children: dict[tuple[Resource, str], Informer[OwnedObject]] = {}
        self.enabled: dict[str, Kind] = {}
        """The kinds whose jobs may be synced."""
        self.rivals: set[Resource] = set()
        """Other controllers' resources that this cluster serves."""

    def watch_kind(self, kind: Kind, tasks: TaskGroup, listener: Listener) -> None:
        label = kind.pod_label[0]
        if kind.resource not in self._jobs:
            changed = partial(listener.job_changed, kind)
            self._jobs[kind.resource] = self._start(tasks, kind.resource, decode_document, changed)
        if label not in self._pods:
            self._pods[label] = self._start(tasks, PODS, decode_pod, listener.child_changed, label)
        self.watch_children(SERVICES, tasks, listener, label)

    def watch_children(self, resource: Resource, tasks: TaskGroup, listener: Listener, label: str = KIND_LABEL) -> None:
        if (resource, label) not in self._children:
            decode = partial(decode_owned_object, resource.kind)
            self._children[resource, label] = self._start(tasks, resource, decode, listener.child_changed, label)

    def watch_reference(self, reference: Reference, tasks: TaskGroup, listener: Listener) -> None:
        if reference.resource not in self._references:
            changed = partial(listener.reference_changed, reference)
            self._references[reference.resource] = self._start(tasks, reference.resource, decode_document, changed)

    def _start(
        self,
        tasks: TaskGroup,
        resource: Resource,
        decode: Callable[[bytes | msgspec.Raw], T],
        on_change: Callable[[T | None, T | None], None],
        label: str | None = None,
    ) -> Informer[T]:
        indexes: dict[str, Any] = {_BY_OWNER: _owner_key} if label else {}
        informer = Informer(
            self._client,
            resource,
            decode,
            namespaces=self._namespaces,
            label_selector=self._selector(label) if label else None,
            metadata_only=not keeps_content(resource.kind),
            indexes=indexes,
            on_change=on_change,
            on_restart=partial(self._on_watch_restart, resource.plural),
        )
        tasks.start_soon(informer.run)
        return informer

    def _selector(self, label: str) -> str:
        """Other operators use the same label keys, so name our values."""
        if label == KIND_LABEL:
            values = [kind.resource.kind for kind in self._kinds]
        else:
            values = [kind.pod_label[1] for kind in self._kinds if kind.pod_label[0] == label]
        return f"{label} in ({','.join(values)})"

    def informers(self) -> list[Informer[Any]]:
        return [*self._jobs.values(), *self._references.values(), *self._pods.values(), *self._children.values()]

    def distrust(self, resource: Resource) -> None:
        """List again, since a watch on this resource is known to be behind."""
        for informer in self.informers():
            if informer.resource == resource:
                informer.request_list()

    def is_watching(self, resource: Resource) -> bool:
        return resource in self._references or (resource, KIND_LABEL) in self._children

    def can_see(self, resource: Resource) -> bool:
        informer = self._references.get(resource) or self._children.get((resource, KIND_LABEL))
        return informer is not None and informer.synced

    def jobs(self, kind: Kind) -> Iterable[Document]:
        return self._jobs[kind.resource].store

    def job(self, resource: Resource, namespace: str, name: str) -> Document | None:
        return self._jobs[resource].store.get(namespace, name) if resource in self._jobs else None

    def job_at(self, key: JobKey) -> Document | None:
        """None also while its kind is switched off."""
        kind = self.enabled.get(key.kind)
        return self.job(kind.resource, key.namespace, key.name) if kind else None

    def pod(self, namespace: str, name: str) -> Pod | None:
        return next(filter(None, (informer.store.get(namespace, name) for informer in self._pods.values())), None)

    def child(self, kind: str, namespace: str, name: str) -> OwnedObject | None:
        if kind == PODS.kind:
            return self.pod(namespace, name)
        stores = (informer.store for informer in self._children.values() if informer.resource.kind == kind)
        return next(filter(None, (store.get(namespace, name) for store in stores)), None)

    def resource_of(self, child: OwnedObject) -> Resource:
        if child.kind == PODS.kind:
            return PODS
        # Both gang schedulers have a kind named PodGroup.
        alike = [informer for informer in self._children.values() if informer.resource.kind == child.kind]
        holders = (
            each for each in alike if (held := each.store.get(child.namespace, child.name)) and held.uid == child.uid
        )
        return next(holders, alike[0]).resource

    def pods_of(self, kind: Kind, namespace: str, uid: str) -> Collection[Pod]:
        return self._pods[kind.pod_label[0]].store.by_index(_BY_OWNER, f"{namespace}/{uid}")

    def children_of(self, namespace: str, uid: str) -> list[OwnedObject]:
        key = f"{namespace}/{uid}"
        return [child for informer in self._children.values() for child in informer.store.by_index(_BY_OWNER, key)]

    def references(self, resource: Resource) -> Iterator[Document]:
        return iter(self._references[resource].store) if resource in self._references else iter(())

    def lookup(self, resource: Resource, namespace: str, name: str) -> JsonObject | None:
        informer = self._references.get(resource)
        found = informer.store.get(namespace if resource.namespaced else "", name) if informer else None
        return found.body if found else None
