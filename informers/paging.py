"""Reading a collection a page at a time, with each page bounded in bytes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import anyio.lowlevel
import msgspec

from shunter.informers.errors import GoneError
from shunter.informers.resources import Resource
from shunter.informers.transport import Request, TransportError

T = TypeVar("T")

PAGE_SIZE = 500
MAX_PAGE_BYTES = 8 << 20
"""The API limits a page only by its number of objects, and one object may have over a megabyte."""
_SHRINK_FACTOR = 8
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
        return await _read_pages(send, query, decode)
    except GoneError:
        # The snapshot expired between two pages. The next one is fresh, and lasts for minutes.
        return await _read_pages(send, query, decode)


async def _read_pages(
    send: Callable[[Request], Awaitable[bytes]], query: ListQuery, decode: Callable[[msgspec.Raw], T]
) -> tuple[list[T], str]:
    items: list[T] = []
    limit, position = PAGE_SIZE, dict[str, str]()
    while True:
        request = query.request({"limit": str(limit)} | position, timeout=_PAGE_TIMEOUT_SECONDS)
        max_bytes = MAX_PAGE_BYTES if limit > 1 else None
        body = await send(replace(request, max_bytes=max_bytes))
        if max_bytes and len(body) > max_bytes:
            limit = max(limit // _SHRINK_FACTOR, 1)
            continue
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
        position = {"continue": page.metadata.token}
        if page.items:
            # Aiming at half the bound leaves room for the next objects to be larger than these.
            limit = min(max(len(page.items) * MAX_PAGE_BYTES // (2 * len(body)), 1), PAGE_SIZE)
