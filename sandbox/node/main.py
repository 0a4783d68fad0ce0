"""The node's process.

Usage: python -m shunter.sandbox.node.main KUBECONFIG AUTHORITY CERTIFICATE KEY
"""

import sys
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from shunter.informers.client import ApiClient
from shunter.informers.connection import connect
from shunter.informers.informer import Informer
from shunter.informers.objects import Document, decode_document
from shunter.informers.resources import NODES, PODS, SERVICES
from shunter.sandbox.credentials import KeyPair
from shunter.sandbox.node.container import ContainerProcess
from shunter.sandbox.node.identity import NODE_NAME, node_object
from shunter.sandbox.node.log_server import serving_logs
from shunter.sandbox.node.names import BY_NAMESPACE, Names
from shunter.sandbox.node.worker import PodWorker, retry


class Node:
    """Keeps one worker for each pod that is bound to it."""

    def __init__(self, client: ApiClient, tasks: TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._workers: dict[tuple[str, str], PodWorker] = {}
        # Unscheduled pods are watched too, because a pod that starts first must be able to resolve their names.
        indexes = {BY_NAMESPACE: lambda pod: pod.namespace}
        self._pods = Informer(client, PODS, decode_document, indexes=indexes, on_change=self._pod_changed)
        self._services = Informer(client, SERVICES, decode_document)
        self._names = Names(self._services.store, self._pods.store)

    async def start(self) -> None:
        for informer in (self._services, self._pods):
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
            worker = self._workers[new.namespace, new.name] = PodWorker(new, self._client, self._names)
            self._tasks.start_soon(worker.run)


async def run_node(kubeconfig: str, authority: Path, identity: KeyPair) -> None:
    async with connect(kubeconfig=kubeconfig) as connection, anyio.create_task_group() as tasks:
        client = ApiClient(connection)
        node = Node(client, tasks)
        async with serving_logs(node.find_container, identity, authority) as port:
            await node.start()
            await retry(partial(client.create, NODES, None, node_object(port)))
            await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(run_node, sys.argv[1], Path(sys.argv[2]), KeyPair(Path(sys.argv[3]), Path(sys.argv[4])))
