"""Forgetting what outlives its job or its namespace, so that a process which runs for months does not grow."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import anyio

from shunter.controller.sync.caches import Caches
from shunter.informers.resources import NAMESPACES, Resource

SWEEP_SECONDS = 60
SERIES_LINGER_SECONDS = 600
"""How long a namespace's series outlive it. Every Prometheus has then scraped their last values several times."""


class SeriesByNamespace(Protocol):
    def namespaces(self) -> Collection[str]: ...

    def forget_namespace(self, namespace: str) -> None: ...


class Expiry:
    """A namespace's counters stay for as long as it does, since one that began again at 1 would show no increase."""

    def __init__(
        self,
        caches: Caches,
        job_resources: Collection[Resource],
        watched_namespaces: Collection[str],
        series: Sequence[SeriesByNamespace],
        keep_only_jobs: Callable[[Collection[str]], None],
    ) -> None:
        """`keep_only_jobs` gets the UIDs of the jobs that exist."""
        self._caches, self._job_resources, self._watched_namespaces = caches, job_resources, watched_namespaces
        self._series, self._keep_only_jobs = series, keep_only_jobs
        self._gone_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await anyio.sleep(SWEEP_SECONDS)
            self._sweep(anyio.current_time())

    def _sweep(self, moment: float) -> None:
        jobs = [job for each in self._caches.informers() if each.resource in self._job_resources for job in each.store]
        self._keep_only_jobs({job.uid for job in jobs})

        # An install that may not read namespaces knows of them only through its flags and its jobs.
        known = {*self._watched_namespaces, *(job.namespace for job in jobs)}
        labelled = {name for series in self._series for name in series.namespaces()}
        gone = (name for name in labelled - known if self._caches.job(NAMESPACES, "", name) is None)
        self._gone_since = {name: self._gone_since.get(name, moment) for name in gone}
        for name in [name for name, since in self._gone_since.items() if moment - since >= SERIES_LINGER_SECONDS]:
            del self._gone_since[name]
            for series in self._series:
                series.forget_namespace(name)
