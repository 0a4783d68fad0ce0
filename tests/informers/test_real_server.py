import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest

from shunter.informers import errors, paging, reflector
from shunter.informers.client import ApiClient, PatchType
from shunter.informers.connection import connect
from shunter.informers.informer import Informer
from shunter.informers.objects import decode_document
from shunter.informers.resources import CONFIG_MAPS
from tests.support.jobs import pytorch_job
from tests.support.waiting import eventually


class FallingBehind:
    """A transport that holds the first watch back, and then asks for history that the server no longer has."""

    def __init__(self, connection):
        self.send, self._stream = Mock(wraps=connection.send), connection.stream
        self.go_on = asyncio.Event()

    def stream(self, request):
        return self._stream(request) if self.go_on.is_set() else self._stale_stream(request)

    @asynccontextmanager
    async def _stale_stream(self, request):
        await self.go_on.wait()
        async with self._stream(replace(request, query={**request.query, "resourceVersion": "1"})) as stream:
            yield stream


@pytest.mark.parametrize("metadata_only", [False, True])
async def test_an_informer_pages_recovers_from_410_and_watches(cluster, manual_namespace, monkeypatch, metadata_only):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    namespace, changes, restarts = manual_namespace, [], []

    def create(name):
        job = pytorch_job(name)
        namespace.create(job | {"metadata": {"name": name}})

    for name in "abcde":
        create(name)
    async with connect(kubeconfig=str(cluster.kubeconfig)) as connection:
        transport = FallingBehind(connection)
        informer = Informer(
            ApiClient(transport),
            cluster.resources["PyTorchJob"],
            decode_document,
            namespaces=[namespace],
            metadata_only=metadata_only,
            on_change=lambda old, new: changes.append((old and old.name, new and new.name)),
            on_restart=restarts.append,
        )
        running = asyncio.create_task(informer.run())
        await eventually(lambda: informer.synced, "the first list")
        assert (transport.send.call_count, len(informer.store)) == (3, 5)

        namespace.delete("PyTorchJob", "a")
        transport.go_on.set()
        await eventually(lambda: ("a", None) in changes, "the missed delete")
        create("f")
        namespace.delete("PyTorchJob", "b")
        await eventually(lambda: ("b", None) in changes, "the watched delete")
        running.cancel()

    assert restarts == ["expired"]
    assert changes[5:] == [("a", None), (None, "f"), ("b", None)]
    assert {"spec" in item.body for item in informer.store} == {not metadata_only}


async def test_each_verb_and_precondition_means_what_the_client_says(cluster, manual_namespace):
    where = CONFIG_MAPS, manual_namespace
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"kept": "1"}}
    patches = {
        PatchType.MERGE: {"data": {"merge": "1"}},
        PatchType.STRATEGIC: {"data": {"strategic": "1"}},
        PatchType.JSON: [{"op": "add", "path": "/data/json", "value": "1"}],
        PatchType.APPLY: body | {"data": {"apply": "1"}},
    }
    async with connect(kubeconfig=str(cluster.kubeconfig)) as connection:
        client = ApiClient(connection)
        created = await client.create(*where, body, metadata_only=True)
        assert "data" not in created
        with pytest.raises(errors.AlreadyExistsError):
            await client.create(*where, body, metadata_only=True)
        with pytest.raises(errors.InvalidError, match=r"metadata\.name"):
            await client.create(*where, {"metadata": {"name": "Not A Name"}})

        for patch_type, patch in patches.items():
            await client.patch(*where, "a", patch, patch_type=patch_type, query={"fieldManager": "test"})
        assert set((await client.get(*where, "a"))["data"]) == {"kept", "merge", "strategic", "json", "apply"}

        with pytest.raises(errors.ConflictError):
            await client.replace(*where, "a", body | {"metadata": created["metadata"]})
        with pytest.raises(errors.ConflictError):
            await client.delete(*where, "a", uid="another")
        await client.delete(*where, "a", uid=created["metadata"]["uid"], grace_seconds=0, propagation="Background")
        with pytest.raises(errors.NotFoundError):
            await client.get(*where, "a")


async def test_a_page_that_is_too_large_is_not_read_to_its_end(cluster, manual_namespace, monkeypatch):
    monkeypatch.setattr(paging, "MAX_PAGE_BYTES", 1 << 20)
    names, lengths = [f"large-{number:02}" for number in range(16)], []
    for name in names:
        body = {"metadata": {"name": name, "labels": {"large": "yes"}}, "data": {"value": "x" * 400_000}}
        manual_namespace.create(body, CONFIG_MAPS)
    async with connect(kubeconfig=str(cluster.kubeconfig)) as connection:

        async def send(request):
            body = await ApiClient(connection).send(request)
            lengths.append(len(body))
            return body

        query = paging.ListQuery(CONFIG_MAPS, manual_namespace, "large")
        listed, _ = await paging.read_list(send, query, decode_document)
    manual_namespace.delete(CONFIG_MAPS, labelSelector="large")
    assert [each.name for each in listed] == names
    assert max(lengths) < 3 << 20


@pytest.mark.parametrize("kind", ["PyTorchJob", "ConfigMap"])
async def test_the_server_ends_a_quiet_watch_on_time(cluster, manual_namespace, monkeypatch, kind):
    monkeypatch.setattr(reflector, "_WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(reflector, "_SHORTEST_EMPTY_WATCH_SECONDS", 0.1)
    resource, restarts = cluster.resources.get(kind, CONFIG_MAPS), []
    async with connect(kubeconfig=str(cluster.kubeconfig)) as connection:
        options = {"namespaces": [manual_namespace], "on_restart": restarts.append}
        running = asyncio.create_task(Informer(ApiClient(connection), resource, decode_document, **options).run())
        await eventually(lambda: restarts, "the watch to end")
        running.cancel()
    assert restarts[0] == "closed"
