"""What a cache needs to know of an object."""

from dataclasses import dataclass
from typing import Any, Protocol

import msgspec


class Cached(Protocol):
    @property
    def namespace(self) -> str:
        """Empty for a cluster-scoped object."""

    @property
    def name(self) -> str: ...

    @property
    def uid(self) -> str: ...

    @property
    def resource_version(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Document:
    """A whole object. Its body is shared with every reader of the cache: copy before changing it."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    body: dict[str, Any]

    @classmethod
    def of(cls, body: dict[str, Any]) -> "Document":
        """Wrap an object from the server, and take its managedFields out: they can be over half its size."""
        metadata = body["metadata"]
        metadata.pop("managedFields", None)
        return cls(metadata.get("namespace", ""), metadata["name"], metadata["uid"], metadata["resourceVersion"], body)


def decode_document(raw: bytes | msgspec.Raw) -> Document:
    return Document.of(msgspec.json.decode(raw))


def is_newer_or_same(version: str, other: str) -> bool:
    """Compare two resourceVersions of one resource type. They are decimal integers, of any length."""
    return (len(version), version) >= (len(other), other)
