"""The node's process. It watches the pods that are bound to it, and has a worker run each and report on it.

Usage: python -m shunter.sandbox.node.main KUBECONFIG AUTHORITY CERTIFICATE KEY [--ignore-devices]
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from shunter.informers.client import ApiClient, PatchType
from shunter.informers.connection import connect
from shunter.informers.errors import ApiError, ConflictError, NotFoundError
from shunter.informers.informer import Informer
from shunter.informers.objects import Document, decode_document
from shunter.informers.resources import EVENTS, NODES, PODS, SERVICES
from shunter.informers.transport import Request, TransportError
from shunter.sandbox.admin import NAMESPACES, Object
from shunter.sandbox.credentials import KeyPair
from shunter.sandbox.errors import NotLaunchableError
from shunter.sandbox.node.capabilities import MANUAL_ANNOTATION, NODE_NAME, ignored_settings, node_object
from shunter.sandbox.node.claims import CLAIMS, PERSISTENT_VOLUMES, volume_for
from shunter.sandbox.node.container import ContainerProcess, timestamp
from shunter.sandbox.node.launch import BY_NAMESPACE, Names, prepare_launch, written_texts
from shunter.sandbox.node.log_server import serving_logs
from shunter.sandbox.node.pod import PodProcesses, has_ended
from shunter.sandbox.node.volumes import Volumes

T = TypeVar("T")

RETRY_SECONDS = 0.5
PEER_WAIT_SECONDS = 10.0
PEER_POLL_SECONDS = 0.05
RENEW_VOLUMES_SECONDS = 60.0

log = structlog.get_logger()


class PodWorker:
    def __init__(self, document: Document, client: ApiClient, names: Names, folder: Path, ignore_devices: bool) -> None:
        self.pod = PodProcesses(document.body)
        self.scope = anyio.CancelScope()
        """Cancel it when the pod's object is gone. That kills the pod's processes."""
        self._namespace, self._name, self._uid = document.namespace, document.name, document.uid
        self._client = client
        self._names = names
        self._folder = folder
        self._ignore_devices = ignore_devices
        self._deleted = asyncio.Event()
        self.update(document)

    def update(self, document: Document) -> None:
        self.pod.update(document.body)
        if "deletionTimestamp" in document.body["metadata"]:
            self._deleted.set()

    async def run(self) -> None:
        with self.scope:
            try:
                if not has_ended(self.pod.body) and not await self._is_manual():
                    await self._run_pod()
            except Exception:
                # One pod must not take the node down, and it can still be deleted.
                log.exception("pod_abandoned", pod=f"{self._namespace}/{self._name}")
            await self._deleted.wait()
            delete = partial(self._client.delete, PODS, self._namespace, self._name, uid=self._uid, grace_seconds=0)
            with suppress(NotFoundError, ConflictError):
                await retry(delete)

    async def _is_manual(self) -> bool:
        namespace = await retry(partial(self._client.get, NAMESPACES, None, self._namespace))
        annotations = namespace["metadata"].get("annotations", {}) | self.pod.body["metadata"].get("annotations", {})
        return bool(annotations.get(MANUAL_ANNOTATION) == "true")

    async def _run_pod(self) -> None:
        if ignored := list(ignored_settings(self.pod.body["spec"])):
            await self._warn("NotSupported", f"The sandbox ignores: {'; '.join(ignored)}")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._report_status)
            await self._wait_for_peers()
            with TemporaryDirectory(prefix="pod-", dir=self._folder) as folder:
                await self._run_containers(Volumes(self.pod.body, self._client, Path(folder), self._folder))

    async def _run_containers(self, volumes: Volumes) -> None:
        prepare = partial(prepare_launch, client=self._client, names=self._names, ignore_devices=self._ignore_devices)
        async with anyio.create_task_group() as renewal:
            renewal.start_soon(self._renew, volumes)
            await self.pod.run(lambda each: prepare(self.pod.body, each, volumes=volumes))
            renewal.cancel_scope.cancel()

    async def _renew(self, volumes: Volumes) -> None:
        """Tokens expire. If a source cannot be read, its files stay as they are."""
        while True:
            await anyio.sleep(RENEW_VOLUMES_SECONDS)
            with suppress(NotLaunchableError):
                await volumes.renew(each.spec for each in self.pod.containers.values() if each.running)

    async def _wait_for_peers(self) -> None:
        """Host names are replaced once, when the pod starts. So wait a moment for a Service that is created late."""
        texts = list(written_texts(self.pod.body))
        give_up_at = anyio.current_time() + PEER_WAIT_SECONDS
        while (missing := self._names.missing(texts, self.pod.body)) and not self.pod.stopping:
            if anyio.current_time() > give_up_at:
                await self._warn("NameNotResolved", f"Cluster DNS would not resolve: {', '.join(missing)}")
                return
            await anyio.sleep(PEER_POLL_SECONDS)

    async def _report_status(self) -> None:
        reported, final = None, False
        self.pod.changed.set()
        while not final:
            await self.pod.changed.wait()
            self.pod.changed.clear()
            status, final = self.pod.status(), self.pod.ended
            if status != reported and not has_ended(self.pod.body):
                # The UID keeps this off a new pod of the same name. A strategic merge keeps others' conditions.
                patch = {"metadata": {"uid": self._uid}, "status": status}
                send = partial(self._client.patch, patch_type=PatchType.STRATEGIC, subresource="status")
                with suppress(NotFoundError):
                    await retry(partial(send, PODS, self._namespace, self._name, patch))
                reported = status

    async def _warn(self, reason: str, message: str) -> None:
        subject = {"namespace": self._namespace, "name": self._name, "uid": self._uid}
        event = {
            "metadata": {"generateName": f"{self._name}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
            "source": {"component": NODE_NAME},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        with suppress(ApiError):
            await retry(partial(self._client.create, EVENTS, self._namespace, event))


async def retry(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request until the API server is there to answer it."""
    while True:
        try:
            return await request()
        except TransportError:
            pass
        except ApiError as error:
            if error.status < HTTPStatus.INTERNAL_SERVER_ERROR and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
        await anyio.sleep(RETRY_SECONDS)


class Node:
    """Keeps one worker for each pod that is bound to it, and gives each volume claim a volume.

    With `ignore_devices` it binds every pod to itself, whatever devices or nodes that asks for. No scheduler is needed.
    """

    def __init__(self, client: ApiClient, tasks: TaskGroup, folder: Path, ignore_devices: bool) -> None:
        self._ignore_devices = ignore_devices
        self._client = client
        self._folder = folder
        self._tasks = tasks
        self._workers: dict[tuple[str, str], PodWorker] = {}
        # Unscheduled pods are watched too, because a pod that starts first must be able to resolve their names.
        indexes = {BY_NAMESPACE: lambda pod: pod.namespace}
        self._pods = Informer(client, PODS, decode_document, indexes=indexes, on_change=self._pod_changed)
        self._services = Informer(client, SERVICES, decode_document)
        self._claims = Informer(client, CLAIMS, decode_document, on_change=self._claim_changed)
        self._names = Names(self._services.store, self._pods.store)

    async def start(self) -> None:
        for informer in (self._claims, self._services, self._pods):
            self._tasks.start_soon(informer.run)
            await informer.wait_synced()

    def find_container(self, namespace: str, pod: str, name: str) -> ContainerProcess | None:
        worker = self._workers.get((namespace, pod))
        return worker.pod.containers.get(name) if worker else None

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        if new is None:
            if old and (worker := self._workers.pop((old.namespace, old.name), None)):
                worker.scope.cancel()
        elif worker := self._workers.get((new.namespace, new.name)):
            worker.update(new)
        elif new.body["spec"].get("nodeName") == NODE_NAME:
            worker = PodWorker(new, self._client, self._names, self._folder, self._ignore_devices)
            self._workers[new.namespace, new.name] = worker
            self._tasks.start_soon(worker.run)
        elif self._ignore_devices and not new.body["spec"].keys() & {"nodeName", "schedulingGates"}:
            binding = {"metadata": {"name": new.name, "uid": new.uid}, "target": {"kind": "Node", "name": NODE_NAME}}
            self._tasks.start_soon(self._post, PODS.path(new.namespace, new.name, "binding"), binding)

    def _claim_changed(self, old: Document | None, new: Document | None) -> None:
        if new and not old:
            self._tasks.start_soon(self._post, PERSISTENT_VOLUMES.path(), volume_for(new.body, self._folder))

    async def _post(self, path: str, body: Object) -> None:
        """A refusal is no reason to stop: the object may be gone, or have been dealt with already."""
        try:
            await retry(partial(self._client.send, Request("POST", path, body=msgspec.json.encode(body))))
        except ApiError as error:
            log.warning("request_refused", path=path, error=str(error))


async def run_node(kubeconfig: str, authority: Path, identity: KeyPair, ignore_devices: bool) -> None:
    async with connect(kubeconfig=kubeconfig) as connection, anyio.create_task_group() as tasks:
        client = ApiClient(connection)
        node = Node(client, tasks, Path(kubeconfig).parent, ignore_devices)
        async with serving_logs(node.find_container, identity, authority) as port:
            await node.start()
            await retry(partial(client.create, NODES, None, node_object(port)))
            await anyio.sleep_forever()


if __name__ == "__main__":
    serving = KeyPair(Path(sys.argv[3]), Path(sys.argv[4]))
    anyio.run(run_node, sys.argv[1], Path(sys.argv[2]), serving, "--ignore-devices" in sys.argv[5:])
