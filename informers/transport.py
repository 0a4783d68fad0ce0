"""The wire under the API client: one HTTP exchange, with no retry and no meaning given to the status."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol


class TransportError(Exception):
    """The exchange broke or timed out. A write may or may not have landed."""


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    accept: str = "application/json"
    timeout: float | None = 30.0
    """Seconds for the whole exchange. Only a stream may go without."""
    max_bytes: int | None = None
    """The sender has no use for a longer reply, so a transport may cut one off anywhere past this length."""

    @property
    def namespace(self) -> str:
        """Empty for a request across the cluster."""
        return self.path.partition("/namespaces/")[2].partition("/")[0]


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes
    retry_after: float | None = None


@dataclass(frozen=True, slots=True)
class Stream:
    status: int
    chunks: AsyncIterator[bytes]
    """The body, split anywhere. Iterating raises TransportError if the connection breaks."""
    retry_after: float | None = None


class Transport(Protocol):
    async def send(self, request: Request) -> Response: ...

    def stream(self, request: Request) -> AbstractAsyncContextManager[Stream]: ...
