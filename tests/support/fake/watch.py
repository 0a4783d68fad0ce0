"""One open watch."""

import asyncio
import bisect

import msgspec

from shunter.informers.transport import TransportError
from tests.support.fake import errors

BOOKMARK_PERIOD = 60


def metadata_only(body):
    return {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": body["metadata"]}


class Watch:
    def __init__(self, store, call, matches, request, is_held):
        self.client, self.resource = call.client, call.resource
        self.stalled = False
        """A dead connection that nobody has closed: it delivers nothing more, not even its end."""
        self._store, self._matches, self._is_held = store, matches, is_held
        self._view = metadata_only if "PartialObjectMetadata" in request.accept else lambda body: body
        self._pending = []
        self._ended = False
        self._error = None
        self._wake = asyncio.Event()
        self._timers = {}
        self._has_moved = False

        self._replay(int(request.query.get("resourceVersion") or 0))
        store.listeners.append(self._observe)
        if request.query.get("allowWatchBookmarks") == "true":
            # The real server also sends one just before it ends a watch.
            before_end = float(request.query.get("timeoutSeconds", "inf")) - 2
            self._after(min(BOOKMARK_PERIOD, before_end), self._bookmark_if_moved)
        if "timeoutSeconds" in request.query:
            self._after(float(request.query["timeoutSeconds"]), self.end)
        if request.timeout is not None:
            self._after(request.timeout, self.cut)

    def _replay(self, since):
        if not since:
            for body in filter(self._matches, self._store.list(self.resource)):
                self._send("ADDED", self._view(body))
        elif since < self._store.compacted:
            self._send("ERROR", errors.expired(f"too old resource version: {since} ({self._store.compacted})").status)
            self.end()
        else:
            history = self._store.history
            for change in history[bisect.bisect(history, since, key=lambda change: change.version) :]:
                self._observe(change)

    def _after(self, delay, action):
        if action in self._timers:
            self._timers[action].cancel()
        self._timers[action] = asyncio.get_running_loop().call_later(delay, action)

    def _observe(self, change):
        if change.resource != self.resource:
            return
        self._has_moved = True
        was = change.previous is not None and self._matches(change.previous)
        if change.type != "DELETED" and self._matches(change.body):
            self._send("MODIFIED" if was else "ADDED", self._view(change.body))
        elif was:
            metadata = change.previous["metadata"] | {"resourceVersion": str(change.version)}
            self._send("DELETED", self._view(change.previous | {"metadata": metadata}))

    def _send(self, type_, body):
        if not self._ended:
            self._pending.append(msgspec.json.encode({"type": type_, "object": body}) + b"\n")
            self.wake()

    def _bookmark_if_moved(self):
        """The real server sends no bookmark until some object of this type has changed, selected or not."""
        if self._has_moved:
            self.bookmark()
        self._after(BOOKMARK_PERIOD, self._bookmark_if_moved)

    def bookmark(self):
        kind = {"kind": self.resource.kind, "apiVersion": self.resource.api_version}
        self._send("BOOKMARK", self._view(kind | {"metadata": {"resourceVersion": str(self._store.version)}}))

    def wake(self):
        self._wake.set()

    def end(self):
        self._ended = True
        self.wake()

    def cut(self):
        self._error = TransportError("the connection was reset")
        self.wake()

    def close(self):
        self._store.listeners.remove(self._observe)
        for timer in self._timers.values():
            timer.cancel()

    async def chunks(self):
        while True:
            self._wake.clear()
            if self._error:
                raise self._error
            if self.stalled or self._is_held(self.resource):
                await self._wake.wait()
            elif self._pending:
                data, self._pending = b"".join(self._pending), []
                # A real connection splits the stream anywhere.
                yield data[: len(data) // 2]
                yield data[len(data) // 2 :]
            elif self._ended:
                return
            else:
                await self._wake.wait()
