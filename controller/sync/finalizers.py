"""Removing the finalizers that a predecessor left on shared objects, which could otherwise never be deleted."""

import asyncio

import anyio
import structlog

from shunter.controller.api.kind import Reference
from shunter.informers.client import ApiClient, PatchType
from shunter.informers.errors import ApiError, ConflictError, NotFoundError
from shunter.informers.objects import Document
from shunter.informers.transport import TransportError

log = structlog.get_logger()
_RETRY_SECONDS = 60


class FinalizerRemover:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._pending: dict[str, tuple[Reference, Document]] = {}
        self._has_work = asyncio.Event()

    def check(self, reference: Reference, document: Document) -> None:
        self._pending.pop(document.uid, None)
        if reference.obsolete_finalizer in (document.body["metadata"].get("finalizers") or ()):
            self._pending[document.uid] = (reference, document)
            self._has_work.set()

    async def run(self) -> None:
        while True:
            with anyio.move_on_after(_RETRY_SECONDS if self._pending else None):
                await self._has_work.wait()
            self._has_work.clear()
            for uid in list(self._pending):
                if (work := self._pending.pop(uid, None)) and not await self._remove(*work):
                    self._pending.setdefault(uid, work)

    async def _remove(self, reference: Reference, document: Document) -> bool:
        kept = [name for name in document.body["metadata"]["finalizers"] if name != reference.obsolete_finalizer]
        patch = {"metadata": {"resourceVersion": document.resource_version, "finalizers": kept}}
        try:
            await self._client.patch(
                reference.resource, document.namespace, document.name, patch, patch_type=PatchType.MERGE
            )
        except (ConflictError, NotFoundError):
            pass  # A newer version, if there is one, comes through the watch.
        except (ApiError, TransportError) as error:
            log.warning("finalizer_not_removed", kind=reference.resource.kind, name=document.name, error=str(error))
            return False
        return True
