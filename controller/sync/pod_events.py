"""Reading the Events of pods. The API server scans all of a namespace's Events for each list, so jobs share one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.abc import TaskGroup

from shunter.informers.client import ApiClient
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.resources import EVENTS


class _InvolvedObject(msgspec.Struct):
    uid: str = ""


class PodEvent(msgspec.Struct, rename="camel"):
    involved_object: _InvolvedObject
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None


@dataclass
class _SharedList:
    pod_uids: set[str] = field(default_factory=set)
    events: dict[str, list[PodEvent]] = field(default_factory=lambda: defaultdict(list))
    error: Exception | None = None
    done: anyio.Event = field(default_factory=anyio.Event)


class PodEventReader:
    """Lists the Events that match one selector, and pauses between two lists of the same namespace.

    An answer always comes from a list that began after the question, so it is never stale.
    """

    def __init__(self, tasks: TaskGroup, client: ApiClient, selector: str, *, pause_seconds: float) -> None:
        self._tasks, self._client, self._pause_seconds = tasks, client, pause_seconds
        self._selector = f"involvedObject.kind=Pod,{selector}"
        self._next_lists: dict[str, _SharedList] = {}
        """Has each namespace that is being listed, or was a moment ago."""

    @property
    def idle(self) -> bool:
        return not any(each.pod_uids for each in self._next_lists.values())

    async def read(self, namespace: str, pod_uids: Iterable[str]) -> Mapping[str, Sequence[PodEvent]]:
        """Return the Events by the UID of their pod, latest first. There may be other pods' Events too."""
        if namespace not in self._next_lists:
            self._next_lists[namespace] = _SharedList()
            self._tasks.start_soon(self._list_while_asked, namespace)
        shared = self._next_lists[namespace]
        shared.pod_uids.update(pod_uids)
        await shared.done.wait()
        if shared.error:
            raise shared.error
        return shared.events

    async def _list_while_asked(self, namespace: str) -> None:
        while (shared := self._next_lists[namespace]).pod_uids:
            self._next_lists[namespace] = _SharedList()
            try:
                await self._fill(shared, namespace)
            except Exception as error:
                shared.error = error
            shared.done.set()
            await anyio.sleep(self._pause_seconds)
        del self._next_lists[namespace]

    async def _fill(self, shared: _SharedList, namespace: str) -> None:
        def decode_if_wanted(raw: msgspec.Raw) -> PodEvent | None:
            event = msgspec.json.decode(raw, type=PodEvent)
            return event if event.involved_object.uid in shared.pod_uids else None

        query = ListQuery(EVENTS, namespace, field_selector=self._selector)
        events, _ = await read_list(self._client.send, query, decode_if_wanted)
        wanted = filter(None, events)
        for event in sorted(wanted, key=lambda each: each.last_timestamp or each.event_time or "", reverse=True):
            shared.events[event.involved_object.uid].append(event)
