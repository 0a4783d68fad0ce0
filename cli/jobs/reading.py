"""Fetching what a view needs besides the job itself, as far as the user's rights go."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec

from shunter.cli.jobs.finding import Found, find_job
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.view import JobView, read_state
from shunter.controller.api.description import Job
from shunter.controller.api.kind import Context, Kind
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import KIND_LABEL, OwnedObject, Pod, decode_owned_object, decode_pod
from shunter.controller.api.values import JsonObject
from shunter.informers.errors import ForbiddenError, NotFoundError
from shunter.informers.paging import ListQuery, read_list
from shunter.informers.resources import CONFIG_MAPS, PODS, Resource

C = TypeVar("C", bound=OwnedObject)

# The operator's flags are not ours to know, so take those under which the fewest jobs are invalid.
_OPTIONS = Options(max_replicas=1_000_000)

_Key = tuple[Resource, str, str]


def owner_uid(child: OwnedObject) -> str | None:
    return child.owner.uid if child.owner else None


def pod_selector(kind: Kind, name: str | None = None) -> str:
    """Select the pods of one job, or of all jobs of the kind."""
    labels = kind.selector(name) if name else dict([kind.pod_label])
    return ",".join(f"{key}={value}" for key, value in labels.items())


class Reader:
    def __init__(self, session: Session, namespace: str | None) -> None:
        self._client = session.client
        self._namespace = namespace
        self._forbidden: set[Resource] = set()
        self._described: dict[str, tuple[object, Job]] = {}

    async def views(self, jobs: Sequence[Found]) -> list[JobView]:
        kinds = list(dict.fromkeys(found.kind for found in jobs))
        name = jobs[0].name if len(jobs) == 1 else None
        lists = await asyncio.gather(*(self._owned(PODS, pod_selector(kind, name), decode_pod) for kind in kinds))
        pods = {uid: owned for by_owner in lists for uid, owned in by_owner.items()}
        return await self.views_with(jobs, lambda found: None if PODS in self._forbidden else pods.get(found.uid, []))

    async def views_with(
        self, jobs: Sequence[Found], pods_of: Callable[[Found], Sequence[Pod] | None]
    ) -> list[JobView]:
        known = {found.uid: self._described[found.uid] for found in jobs if self._is_current(found)}
        new = [found for found in jobs if found.uid not in known]
        for found, job in zip(new, await self._describe(new), strict=True):
            known[found.uid] = (_version(found, job), job)
        self._described = known
        now = datetime.now(UTC)
        return [JobView.of(found, known[found.uid][1], pods_of(found), now) for found in jobs]

    def _is_current(self, found: Found) -> bool:
        entry = self._described.get(found.uid)
        return entry is not None and entry[0] == _version(found, entry[1])

    async def _describe(self, jobs: Sequence[Found]) -> list[Job]:
        """Describe each from its manifest; failing that, with its ConfigMaps; failing that, with what it refers to."""
        owned_objects: dict[str | None, list[OwnedObject]] = {}
        references: dict[_Key, JsonObject | None] = {}

        def describe(found: Found) -> Job:
            state, own = read_state(found)[0], owned_objects.get(found.uid, ())
            context = Context(options=_OPTIONS, state=state, owned_objects=own, lookup=lookup)
            return found.kind.describe(found.body, context)

        def lookup(resource: Resource, namespace: str, name: str) -> JsonObject | None:
            return references.setdefault((resource, namespace if resource.namespaced else "", name), None)

        def again(described: list[Job]) -> list[Job]:
            return [describe(found) if job.blocked_reason else job for found, job in zip(jobs, described, strict=True)]

        described = list(map(describe, jobs))
        for kind in {job.ref.kind for job in described if job.blocked_reason}:
            owned_objects |= await self._owned(
                CONFIG_MAPS, f"{KIND_LABEL}={kind}", partial(decode_owned_object, CONFIG_MAPS.kind)
            )
        references.clear()
        described = again(described)
        references.update(zip(list(references), await asyncio.gather(*map(self._find, references)), strict=True))
        return again(described)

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
                    owned.setdefault(owner_uid(item), []).append(item)
        return owned

    async def _find(self, key: _Key) -> JsonObject | None:
        try:
            return None if key[0] in self._forbidden else await self._client.get(*key)
        except ForbiddenError:
            self._forbidden.add(key[0])
        except (NotFoundError, ValueError):
            pass
        return None


def _version(found: Found, job: Job) -> object:
    """A whole description lasts until the spec changes. An incomplete one is tried again after any change."""
    return found.body["metadata"].get("resourceVersion" if job.blocked_reason else "generation")


async def view_of(session: Session, reference: str) -> JobView:
    (view,) = await Reader(session, session.namespace).views([await find_job(session, reference)])
    return view
