"""Fetching what a view needs besides the job itself, as far as the user's rights go."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec

from shunter.controller.api.description import Job
from shunter.controller.api.kind import Context, Kind
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import KIND_LABEL, OwnedObject, Pod, decode_owned_object, decode_pod
from shunter.controller.api.values import JsonObject
from shunter.controller.concurrency import concurrently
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


class ViewReader:
    def __init__(self, client: ApiClient, namespace: str | None) -> None:
        self._client = client
        self._namespace = namespace
        self._forbidden: set[Resource] = set()
        self._described: dict[str, tuple[object, Job]] = {}

    async def views(self, jobs: Sequence[FoundJob]) -> list[JobView]:
        kinds = list(dict.fromkeys(found.kind for found in jobs))
        name = jobs[0].name if len(jobs) == 1 else None
        lists = await concurrently(kinds, lambda kind: self._owned(PODS, pod_selector(kind, name), decode_pod))
        pods = {uid: owned for by_owner in lists for uid, owned in by_owner.items()}
        return await self.views_with(jobs, lambda found: None if PODS in self._forbidden else pods.get(found.uid, []))

    async def views_with(
        self, jobs: Sequence[FoundJob], pods_of: Callable[[FoundJob], Sequence[Pod] | None]
    ) -> list[JobView]:
        known = {found.uid: self._described[found.uid] for found in jobs if self._is_current(found)}
        new = [found for found in jobs if found.uid not in known]
        for found, job in zip(new, await self._describe(new), strict=True):
            known[found.uid] = (_version(found, job), job)
        self._described = known
        now = datetime.now(UTC)
        return [JobView.of(found, known[found.uid][1], pods_of(found), now) for found in jobs]

    def _is_current(self, found: FoundJob) -> bool:
        entry = self._described.get(found.uid)
        return entry is not None and entry[0] == _version(found, entry[1])

    async def _describe(self, jobs: Sequence[FoundJob]) -> list[Job]:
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

        def describe(found: FoundJob) -> Job:
            context = Context(
                options=_OPTIONS,
                state=read_state(found)[0],
                owned_objects=owned.get(found.uid, ()),
                lookup=lambda *address: live.get(_address(*address)),
            )
            return found.kind.describe(found.body, context)

        return list(map(describe, jobs))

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


def _version(found: FoundJob, job: Job) -> object:
    """A whole description lasts until the spec changes. An incomplete one is tried again after any change."""
    return found.body["metadata"].get("resourceVersion" if job.blocked_reason else "generation")


def _address(resource: Resource, namespace: str, name: str) -> _Address:
    return resource, namespace if resource.namespaced else "", name
