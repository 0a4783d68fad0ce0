"""Fetching what a view needs besides the job itself, as far as the user's rights go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TypeVar

import msgspec

from shunter.controller.api.description import Job
from shunter.controller.api.kind import Context, Kind
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import KIND_LABEL, OwnedObject, Pod, decode_owned_object, decode_pod
from shunter.controller.api.values import JsonObject
from shunter.controller.concurrency import concurrently
from shunter.controller.decoding import FinishedJob
from shunter.controller.view.job import FoundJob, JobView, read_state
from shunter.informers.client import ApiClient
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.resources import PODS, Resource

C = TypeVar("C", bound=OwnedObject)

# A front end cannot know the operator's flags, so it takes those under which the fewest jobs are invalid.
_OPTIONS = Options(max_replicas=1_000_000)

_Address = tuple[Resource, str, str]


def pod_selector(kind: Kind, name: str | None = None) -> str:
    """Select the pods of one job, or of all jobs of the kind."""
    return f"{kind.pod_label},{kind.name_label}={name}" if name else str(kind.pod_label)


@dataclass(frozen=True, slots=True, eq=False)
class _Inputs:
    """All that a job's description is made from. It is far smaller than the description if the job is compressed."""

    found: FoundJob
    owned_objects: Sequence[OwnedObject]
    runtimes: Mapping[_Address, JsonObject | None]

    def description(self) -> Job | Callable[[], Job]:
        return partial(_describe_on_demand, self) if isinstance(self.found.source, FinishedJob) else self.describe()

    def describe(self) -> Job:
        context = Context(
            options=_OPTIONS,
            state=read_state(self.found)[0],
            owned_objects=self.owned_objects,
            lookup=lambda *address: self.runtimes.get(_address(*address)),
        )
        return self.found.kind.describe(self.found.body, context)


# A row or a page reads its job's description many times in a row.
_describe_on_demand = lru_cache(maxsize=4)(_Inputs.describe)


class ViewReader:
    def __init__(self, client: ApiClient, namespace: str | None) -> None:
        self._client = client
        self._namespace = namespace
        self._forbidden: set[Resource] = set()
        self._views: dict[str, JobView] = {}

    async def views(self, jobs: Sequence[FoundJob]) -> list[JobView]:
        return await self.views_with(jobs, await self._list_pods(jobs))

    async def each_view(self, jobs: Sequence[FoundJob]) -> Iterator[JobView]:
        """Make each view only when it is due, and keep none, so that one pass over many jobs takes little memory."""
        pods_of, inputs, now = await self._list_pods(jobs), await self._gather(jobs), datetime.now(UTC)
        return (JobView.of(each.found, each.describe(), pods_of(each.found), now) for each in inputs)

    async def _list_pods(self, jobs: Sequence[FoundJob]) -> Callable[[FoundJob], Sequence[Pod] | None]:
        kinds = list(dict.fromkeys(found.kind for found in jobs))
        name = jobs[0].name if len(jobs) == 1 else None
        lists = await concurrently(kinds, lambda kind: self._owned(PODS, pod_selector(kind, name), decode_pod))
        pods = {uid: owned for by_owner in lists for uid, owned in by_owner.items()}
        return lambda found: None if PODS in self._forbidden else pods.get(found.uid, [])

    async def views_with(
        self, jobs: Sequence[FoundJob], pods_of: Callable[[FoundJob], Sequence[Pod] | None]
    ) -> list[JobView]:
        known = self._views
        new = [found for found in jobs if not (found.uid in known and _describes(known[found.uid], found))]
        inputs = {each.found.uid: each for each in await self._gather(new)}
        views, now = [], datetime.now(UTC)
        for found in jobs:
            if found.uid in inputs:
                view = JobView.of(found, inputs[found.uid].description(), pods_of(found), now)
            elif (last := known[found.uid]).found.source is found.source:
                view = last.at(now, pods_of(found))
            else:
                view = JobView.of(found, last.description, pods_of(found), now)
            views.append(view)
        self._views = {view.found.uid: view for view in views}
        return views

    async def _gather(self, jobs: Sequence[FoundJob]) -> list[_Inputs]:
        """Fetch the runtime of each job that has one: its snapshot, or if there is none yet, the live runtime."""
        sources = {found.uid: source for found in jobs if (source := found.kind.runtime_source(found.body))}
        with_runtime = [found for found in jobs if found.uid in sources]
        owned: dict[str | None, list[OwnedObject]] = {}
        for kind, resource in {(found.kind, sources[found.uid].snapshot.resource) for found in with_runtime}:
            selector = f"{KIND_LABEL}={kind.resource.kind}"
            owned |= await self._owned(resource, selector, partial(decode_owned_object, resource))
        wanted = {
            _address(sources[found.uid].live.resource, found.namespace, sources[found.uid].live.name)
            for found in with_runtime
            if all(each.key != sources[found.uid].snapshot for each in owned.get(found.uid, ()))
        }
        live = dict(zip(wanted, await concurrently(list(wanted), self._find), strict=True))
        return [_Inputs(found, owned.get(found.uid, ()), live) for found in jobs]

    async def _owned(
        self, resource: Resource, selector: str, decode: Callable[[msgspec.Raw], C]
    ) -> Mapping[str | None, list[C]]:
        owned: dict[str | None, list[C]] = {}
        if resource not in self._forbidden:
            try:
                items, _ = await read_list(self._client.send, ListQuery(resource, self._namespace, selector), decode)
            except ForbiddenError:
                self._forbidden.add(resource)
            else:
                for item in items:
                    owned.setdefault(item.owner_uid, []).append(item)
        return owned

    async def _find(self, key: _Address) -> JsonObject | None:
        try:
            return None if key[0] in self._forbidden else await self._client.get(*key)
        except ForbiddenError:
            self._forbidden.add(key[0])
        except (NotFoundError, ValueError):
            pass
        return None


def _describes(view: JobView, found: FoundJob) -> bool:
    """A whole description lasts until the spec changes. An incomplete one is tried again after any change."""
    if view.found.source is found.source:
        return True
    if isinstance(found.source, FinishedJob) or isinstance(view.found.source, FinishedJob):
        return False
    version = "resourceVersion" if view.job.blocked_reason else "generation"
    return bool(view.found.body["metadata"].get(version) == found.body["metadata"].get(version))


def _address(resource: Resource, namespace: str, name: str) -> _Address:
    return resource, namespace if resource.namespaced else "", name
