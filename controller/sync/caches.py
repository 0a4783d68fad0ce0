"""The informers. Each runs while some kind needs it, and a kind is enabled as soon as its own have listed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import anyio
import structlog
from anyio.abc import TaskGroup

from shunter.controller.api.kind import Kind, Reference
from shunter.controller.api.owned_objects import (
    KIND_LABEL,
    ObjectKey,
    OwnedObject,
    Pod,
    decode_owned_object,
    decode_pod,
    keeps_content,
)
from shunter.controller.api.values import JsonObject
from shunter.controller.decoding import decode_compactly
from shunter.controller.sync.tracker import JobKey
from shunter.informers.client import ApiClient
from shunter.informers.informer import Informer
from shunter.informers.objects import Document, decode_document
from shunter.informers.resources import PODS, SERVICES, GroupKind, Resource

log = structlog.get_logger()

_BY_OWNER, _BY_JOB_NAME = "owner", "job name"
_RELIST_SECONDS = 60
# A watch lags when the API server is overloaded, which is when lists hurt it most.
MIN_RELIST_PAUSE_SECONDS = 30
_RELIST_PAUSE_FACTOR = 4


class ResourceEventHandler(Protocol):
    def job_changed(self, kind: Kind, old: Document | None, new: Document | None) -> None: ...

    def owned_object_changed(self, old: OwnedObject | None, new: OwnedObject | None) -> None: ...

    def reference_changed(self, reference: Reference, old: Document | None, new: Document | None) -> None: ...

    def enqueue_all(self, kind: Kind) -> None: ...


class _Watch(NamedTuple):
    resource: Resource
    label: str = ""
    """The label that selects what jobs own. Jobs and references are watched whole."""


@dataclass(slots=True)
class _Running:
    informer: Informer[Any] = field(init=False)
    on_change: Callable[[Any, Any], None]
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    tried: anyio.Event = field(default_factory=anyio.Event)
    """Set once its first list has either succeeded or failed."""
    outdated: anyio.Event = field(default_factory=anyio.Event)
    lagging: anyio.Event = field(default_factory=anyio.Event)

    @property
    def ready(self) -> bool:
        return self.informer.synced and not self.outdated.is_set()

    async def relist_when_lagging(self) -> None:
        """One list serves all the jobs that ask before it ends. A job that it did not help asks again."""
        while True:
            await self.lagging.wait()
            started = anyio.current_time()
            await self.informer.relist()
            self.lagging = anyio.Event()
            await anyio.sleep(max(MIN_RELIST_PAUSE_SECONDS, _RELIST_PAUSE_FACTOR * (anyio.current_time() - started)))


class Caches:
    def __init__(
        self,
        client: ApiClient,
        kinds: Sequence[Kind],
        namespaces: Sequence[str],
        on_watch_restart: Callable[[str, str], None],
        on_enabled: Callable[[], None],
    ) -> None:
        self._client = client
        self._namespaces = namespaces
        self._on_watch_restart = on_watch_restart
        self._on_enabled = on_enabled
        self._job_decoders = {kind.resource: partial(decode_compactly, kind) for kind in kinds}
        self._label_values = {KIND_LABEL: [kind.resource.kind for kind in kinds]}
        for label, values in (kind.pod_label for kind in kinds if kind.pod_label.key != KIND_LABEL):
            self._label_values.setdefault(label, []).extend(values)
        self._name_labels = {kind.pod_label.key: kind.name_label for kind in kinds}
        self._needs: dict[Kind, set[_Watch]] = {}
        self._running: dict[_Watch, _Running] = {}
        self.enabled: dict[GroupKind, Kind] = {}
        """The kinds whose jobs may be synced."""
        self.switched_off: set[Kind] = set()
        """Their CRDs cannot store our status. Their informers run on, so that nothing seen so far is forgotten."""

    # Starting and stopping.

    def watch(
        self,
        kind: Kind,
        dependents: Iterable[Resource],
        references: Iterable[Reference],
        tasks: TaskGroup,
        handler: ResourceEventHandler,
    ) -> None:
        """Make these, with the kind's jobs, pods and Services, all that is watched for the kind."""
        label = kind.pod_label.key
        owned = [_Watch(PODS, label), _Watch(SERVICES, label), *(_Watch(each, KIND_LABEL) for each in dependents)]
        needs: dict[_Watch, Callable[[Any, Any], None]] = {
            _Watch(kind.resource): partial(handler.job_changed, kind),
            **dict.fromkeys(owned, handler.owned_object_changed),
            **{_Watch(each.resource): partial(handler.reference_changed, each) for each in references},
        }
        if needs.keys() == self._needs.get(kind) and kind not in self.switched_off:
            return
        self.switched_off.discard(kind)
        self._needs[kind] = set(needs)
        for watch, on_change in needs.items():
            if watch not in self._running:
                self._running[watch] = running = _Running(on_change)
                running.informer = self._new_informer(watch, running)
                tasks.start_soon(self._run, watch, running, handler)
        self._stop_unneeded()
        self._enable_if_ready(kind, handler)

    def switch_off(self, kind: Kind) -> None:
        self.switched_off.add(kind)
        self.enabled.pop(kind.resource.group_kind, None)

    def unwatch(self, kind: Kind) -> None:
        if self._needs.pop(kind, None):
            self.enabled.pop(kind.resource.group_kind, None)
            self._stop_unneeded()

    def relist(self, resource: Resource) -> None:
        """List again soon, because a watch on this resource is known to be behind."""
        for watch, running in self._running.items():
            if watch.resource == resource:
                running.lagging.set()

    def relist_all(self) -> None:
        """Disable every kind until its informers have listed again."""
        self.enabled.clear()
        for running in self._running.values():
            running.outdated.set()

    async def wait_tried(self, kind: Kind) -> None:
        for running in [self._running[watch] for watch in self._needs.get(kind, ())]:
            await running.tried.wait()

    def _new_informer(self, watch: _Watch, running: _Running) -> Informer[Any]:
        resource, label = watch

        def on_restart(reason: str) -> None:
            running.tried.set()
            self._on_watch_restart(resource.plural, reason)

        decode_owned = decode_pod if resource == PODS else partial(decode_owned_object, resource)
        decode: Callable[[Any], Any] = decode_owned if label else self._job_decoders.get(resource, decode_document)
        indexes: dict[str, Callable[[Any], str | None]] = {_BY_OWNER: _owner_key} if label else {}
        if resource == PODS:
            indexes[_BY_JOB_NAME] = partial(_job_name_key, label, self._name_labels[label])
        return Informer(
            self._client,
            resource,
            decode,
            namespaces=self._namespaces,
            # Other operators use the same label keys, so the selector has to name our values.
            label_selector=f"{label} in ({','.join(self._label_values[label])})" if label else None,
            metadata_only=not keeps_content(resource),
            indexes=indexes,
            on_change=running.on_change,
            on_restart=on_restart,
        )

    async def _run(self, watch: _Watch, running: _Running, handler: ResourceEventHandler) -> None:
        with running.scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(running.informer.run)
                await running.informer.wait_synced()
                tasks.start_soon(running.relist_when_lagging)
                while True:
                    for kind in (kind for kind, needs in self._needs.items() if watch in needs):
                        self._enable_if_ready(kind, handler)
                    running.tried.set()
                    await running.outdated.wait()
                    # One resource that cannot be listed must not keep a kind off for ever.
                    with anyio.move_on_after(_RELIST_SECONDS):
                        await running.informer.relist()
                    running.outdated = anyio.Event()

    def _enable_if_ready(self, kind: Kind, handler: ResourceEventHandler) -> None:
        group_kind = kind.resource.group_kind
        ready = kind not in self.switched_off and all(self._running[watch].ready for watch in self._needs[kind])
        if ready and group_kind not in self.enabled:
            self.enabled[group_kind] = kind
            log.info("kind_enabled", kind=group_kind.kind)
            self._on_enabled()
        if group_kind in self.enabled:
            # Also when it was enabled before, since its jobs may have been waiting for the resource that is new.
            handler.enqueue_all(kind)

    def _stop_unneeded(self) -> None:
        for watch in self._running.keys() - set().union(*self._needs.values()):
            running = self._running.pop(watch)
            running.scope.cancel()
            running.tried.set()
            # To the handlers, what is no longer watched is gone. That is what frees the memory kept for each job.
            for item in running.informer.store if not watch.label else ():
                running.on_change(item, None)

    # Reading.

    def informers(self) -> list[Informer[Any]]:
        return [running.informer for running in self._running.values()]

    def is_watched(self, kind: Kind, resource: Resource) -> bool:
        return any(watch.resource == resource for watch in self._needs.get(kind, ()))

    def is_failing(self, resource: Resource) -> bool:
        return any(informer.resource == resource and informer.failing for informer in self.informers())

    def unlisted(self, kind: Kind) -> list[str]:
        """Name the resources whose failing lists keep this kind from being enabled."""
        needed = () if kind.resource.group_kind in self.enabled else self._needs.get(kind, ())
        waiting = (self._running[watch] for watch in needed if not self._running[watch].ready)
        return sorted(each.informer.resource.plural for each in waiting if each.informer.failing)

    def can_see(self, resource: Resource) -> bool:
        running = self._running.get(_Watch(resource)) or self._running.get(_Watch(resource, KIND_LABEL))
        return running is not None and running.informer.synced

    def jobs(self, kind: Kind) -> Iterable[Document]:
        return self._running[_Watch(kind.resource)].informer.store

    def job(self, resource: Resource, namespace: str, name: str) -> Document | None:
        running = self._running.get(_Watch(resource))
        return running.informer.store.get(namespace, name) if running else None

    def job_at(self, key: JobKey) -> Document | None:
        """None also while its kind is not enabled."""
        kind = self.enabled.get(key.group_kind)
        return self.job(kind.resource, key.namespace, key.name) if kind else None

    def lookup(self, resource: Resource, namespace: str, name: str) -> JsonObject | None:
        found = self.job(resource, namespace if resource.namespaced else "", name)
        return found.body if found else None

    def owned_object(self, namespace: str, key: ObjectKey) -> OwnedObject | None:
        candidates = (self._running.get(_Watch(key.resource, label)) for label in self._label_values)
        return next(filter(None, (each.informer.store.get(namespace, key.name) for each in candidates if each)), None)

    def pod(self, namespace: str, name: str) -> Pod | None:
        found = self.owned_object(namespace, ObjectKey(PODS, name))
        return found if isinstance(found, Pod) else None

    def pods_of(self, kind: Kind, namespace: str, uid: str) -> Collection[Pod]:
        return self._running[_Watch(PODS, kind.pod_label.key)].informer.store.by_index(_BY_OWNER, f"{namespace}/{uid}")

    def pods_named(self, kind: Kind, namespace: str, name: str) -> Collection[Pod]:
        """Return the pods that have the labels of a job with this name, whoever owns them."""
        label, values = kind.pod_label
        store = self._running[_Watch(PODS, label)].informer.store
        return [pod for value in values for pod in store.by_index(_BY_JOB_NAME, f"{namespace}/{value}/{name}")]

    def owned_objects_of(self, namespace: str, uid: str) -> list[OwnedObject]:
        """Return the job's Services and dependent objects."""
        others = (each for watch, each in self._running.items() if watch.label and watch.resource is not PODS)
        return [item for each in others for item in each.informer.store.by_index(_BY_OWNER, f"{namespace}/{uid}")]


def _owner_key(owned: OwnedObject) -> str | None:
    # The namespace is part of the key, because anyone can write any UID into an owner reference.
    return f"{owned.namespace}/{owned.owner.uid}" if owned.owner else None


def _job_name_key(kind_label: str, name_label: str, pod: Pod) -> str:
    return f"{pod.namespace}/{pod.labels.get(kind_label)}/{pod.labels.get(name_label)}"
