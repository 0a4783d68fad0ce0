import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest

from shunter.informers import errors, paging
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
