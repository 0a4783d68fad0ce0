"""The garbage collector: follows owner references, a moment after the fact."""

import asyncio
from collections import defaultdict

from tests.support.fake.store import with_metadata

DELAY = 0.02


def _owners(body):
    return body["metadata"].get("ownerReferences", ()) if body else ()


class GarbageCollector:
    def __init__(self, store):
        self._store = store
        self._live = {}
        self._dependents = defaultdict(dict)
        store.listeners.append(self._observe)

    def _observe(self, change):
        metadata = change.body["metadata"]
        uid, gone = metadata["uid"], change.type == "DELETED"
        suspects = [uid] if gone or "deletionTimestamp" in metadata else []
        for owner in _owners(change.previous):
            self._dependents[owner["uid"]].pop(uid, None)
        if gone:
            del self._live[uid]
        else:
            self._live[uid] = change.resource, change.body
        for owner in _owners(change.body):
            if not gone:
                self._dependents[owner["uid"]][uid] = None
            if self._is_leaving(owner["uid"]):
                suspects.append(owner["uid"])
        for suspect in suspects:
            if self._dependents.get(suspect) or self._finalizer(suspect):
                asyncio.get_running_loop().call_later(DELAY, self._collect, suspect)

    def _finalizer(self, uid):
        metadata = self._live[uid][1]["metadata"] if uid in self._live else {}
        finalizers = metadata.get("finalizers", ()) if "deletionTimestamp" in metadata else ()
        return next((name for name in finalizers if name in ("orphan", "foregroundDeletion")), None)

    def _is_leaving(self, uid):
        return uid not in self._live or self._finalizer(uid) is not None

    def _collect(self, uid):
        if not self._is_leaving(uid):
            return
        finalizer = self._finalizer(uid)
        for resource, body in [self._live[dependent] for dependent in self._dependents[uid]]:
            others = [owner for owner in _owners(body) if owner["uid"] != uid]
            if finalizer == "orphan" or any(not self._is_leaving(owner["uid"]) for owner in others):
                self._store.put(resource, with_metadata(body, ownerReferences=others))
            else:
                self._store.delete(resource, body["metadata"].get("namespace"), body["metadata"]["name"])
        if finalizer and not self._dependents[uid]:
            resource, body = self._live[uid]
            rest = [name for name in body["metadata"]["finalizers"] if name != finalizer]
            self._store.update(resource, body, with_metadata(body, finalizers=rest))
