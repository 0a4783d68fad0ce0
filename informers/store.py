"""Objects by name, and by any other key that they can be asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Generic, TypeVar

from shunter.informers.objects import Cached

T = TypeVar("T", bound=Cached)

_Name = tuple[str, str]


class Store(Generic[T]):
    """Only its informer writes to it. What it returns is live: do not iterate across an `await`."""

    def __init__(self, indexes: Mapping[str, Callable[[T], str | None]] | None = None) -> None:
        """Each index is a pure function that gives an object's key, or None to leave the object out."""
        self._objects: dict[_Name, T] = {}
        self._key_functions = dict(indexes or {})
        self._indexes: dict[str, dict[str, dict[_Name, T]]] = {name: {} for name in self._key_functions}

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def get(self, namespace: str | None, name: str) -> T | None:
        return self._objects.get((namespace or "", name))

    def by_index(self, index_name: str, key: str) -> Collection[T]:
        bucket = self._indexes[index_name].get(key)
        return bucket.values() if bucket else ()

    def put(self, new: T) -> None:
        """Add or replace an object. If an index function raises, nothing has changed."""
        name = (new.namespace, new.name)
        old = self._objects.get(name)
        moves = [
            (self._indexes[index_name], None if old is None else key_of(old), key_of(new))
            for index_name, key_of in self._key_functions.items()
        ]
        self._objects[name] = new
        for index, old_key, new_key in moves:
            if old_key != new_key:
                _unlist(index, old_key, name)
            if new_key is not None:
                index.setdefault(new_key, {})[name] = new

    def remove(self, old: T) -> None:
        """Remove the object of that name, which must be present."""
        name = (old.namespace, old.name)
        stored = self._objects.pop(name)
        for index_name, key_of in self._key_functions.items():
            _unlist(self._indexes[index_name], key_of(stored), name)


def _unlist(index: dict[str, dict[_Name, T]], key: str | None, name: _Name) -> None:
    if key is not None:
        del index[key][name]
        if not index[key]:
            del index[key]
