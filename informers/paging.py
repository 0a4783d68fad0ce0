"""Reading a collection a page at a time."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import anyio.lowlevel
import msgspec

from shunter.informers.errors import GoneError
from shunter.informers.resources import Resource
from shunter.informers.transport import Request, TransportError

T = TypeVar("T")

PAGE_SIZE = 500
_PAGE_TIMEOUT_SECONDS = 65.0  # The server's own limit is a minute.
_ITEMS_BETWEEN_YIELDS = 100


@dataclass(frozen=True, slots=True)
class ListQuery:
    """Which objects to list or watch."""

    resource: Resource
    namespace: str | None = None
    label_selector: str | None = None
    field_selector: str | None = None
    metadata_only: bool = False

    def request(self, parameters: dict[str, str], *, timeout: float) -> Request:
        selectors = {"labelSelector": self.label_selector, "fieldSelector": self.field_selector}
        query = {name: selector for name, selector in selectors.items() if selector} | parameters
        accept = "application/json"
        if self.metadata_only:
            kind = "PartialObjectMetadata" if "watch" in parameters else "PartialObjectMetadataList"
            accept = f"{accept};as={kind};g=meta.k8s.io;v=v1,{accept}"
        return Request("GET", self.resource.path(self.namespace), query, accept=accept, timeout=timeout)


class _PageMetadata(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    token: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None


async def read_list(
    send: Callable[[Request], Awaitable[bytes]], query: ListQuery, decode: Callable[[msgspec.Raw], T]
) -> tuple[list[T], str]:
    """Return a whole, current collection and its resourceVersion."""
    try:
        return await _read_pages(send, query, decode, {"limit": str(PAGE_SIZE)})
    except GoneError:
        # The snapshot expired between two pages. Paging again could lose the same race for ever.
        return await _read_pages(send, query, decode, {})


async def _read_pages(
    send: Callable[[Request], Awaitable[bytes]],
    query: ListQuery,
    decode: Callable[[msgspec.Raw], T],
    parameters: dict[str, str],
) -> tuple[list[T], str]:
    items: list[T] = []
    while True:
        body = await send(query.request(parameters, timeout=_PAGE_TIMEOUT_SECONDS))
        try:
            page = msgspec.json.decode(body, type=_Page)
        except ValueError as error:
            raise TransportError(f"the reply is not a list of {query.resource.plural}: {error}") from error
        for raw in page.items or ():
            # Each item is copied, because a slice that the decoder kept would keep the whole page in memory.
            items.append(decode(raw.copy()))
            if len(items) % _ITEMS_BETWEEN_YIELDS == 0:
                await anyio.lowlevel.checkpoint()
        if not page.metadata.token:
            return items, page.metadata.resource_version
        parameters = parameters | {"continue": page.metadata.token}
