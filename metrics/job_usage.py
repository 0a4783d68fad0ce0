"""The series about jobs' GPUs and faults. Their labels name namespaces and nodes, so they are limited and expire.

The labels are `job_namespace` and `job_node`, because Prometheus commonly uses `namespace` and `node` for the
operator's own pod, and would rename ours.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

MAX_NAMESPACES = 500
MAX_NODES = 1000
OTHERS = "_other"
"""Stands for every namespace or node beyond the limit. No real one can have this name."""
EXPIRY_SECONDS = 3600
NEW_NODE_SECONDS = 60
"""A node's series appears only with its first fault, so it stays at zero until every Prometheus has seen that."""


class JobReading(NamedTuple):
    """A job that has not ended, or that still holds GPUs, at the moment of a scrape."""

    namespace: str
    bucket: str
    gpus: int
    idle_seconds: float
    crash_looping: bool
    partly_placed: bool


@dataclass(slots=True)
class _Counts:
    """The counters of one namespace or node."""

    used_at: float
    first_scraped_at: float | None = None
    amounts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class _ExpiringCounters:
    """Counters by the name of a namespace or a node."""

    def __init__(self, limit: int, zero_seconds: float, clock: Callable[[], float]) -> None:
        self._limit, self._zero_seconds, self._clock = limit, zero_seconds, clock
        self._counts: dict[str, _Counts] = {}

    def keep(self, name: str) -> str:
        """Put off the name's expiry, and return the label under which it is counted."""
        if name not in self._counts and len(self._counts) - (OTHERS in self._counts) >= self._limit:
            name = OTHERS
        now = self._clock()
        self._counts.setdefault(name, _Counts(now)).used_at = now
        return name

    def add(self, name: str, key: str, amount: float) -> None:
        self._counts[self.keep(name)].amounts[key] += amount

    def names(self) -> Collection[str]:
        return self._counts.keys() - {OTHERS}

    def forget(self, name: str) -> None:
        self._counts.pop(name, None)

    def scrape(self) -> Iterator[tuple[str, dict[str, float]]]:
        """A new series is shown at zero first, because `increase` leaves out whatever a series begins with."""
        now = self._clock()
        self._counts = {name: each for name, each in self._counts.items() if now - each.used_at < EXPIRY_SECONDS}
        for name, counts in self._counts.items():
            if counts.first_scraped_at is None:
                counts.first_scraped_at = now
                yield name, {}
            else:
                is_new = 0 <= now - counts.first_scraped_at < self._zero_seconds
                yield name, {} if is_new else counts.amounts


class UsageCollector:
    def __init__(
        self,
        *,
        buckets: Sequence[str],
        causes: Sequence[str],
        leading: Callable[[], bool],
        read_jobs: Callable[[], Iterable[JobReading]],
        clock: Callable[[], float],
    ) -> None:
        """`read_jobs` is called at each scrape, and may add to the counters."""
        self._buckets, self._causes = buckets, causes
        self._leading, self._read_jobs = leading, read_jobs
        # No bucket has the name of a cause, so they share a namespace's counters, and expire together.
        self._namespaces = _ExpiringCounters(MAX_NAMESPACES, 0, clock)
        self._nodes = _ExpiringCounters(MAX_NODES, NEW_NODE_SECONDS, clock)

    def add_gpu_seconds(self, namespace: str, bucket: str, amount: float) -> None:
        self._namespaces.add(namespace, bucket, amount)

    def count_incident(self, namespace: str, cause: str) -> None:
        self._namespaces.add(namespace, cause, 1)

    def count_node_faults(self, node: str, number: int) -> None:
        self._nodes.add(node, "faults", number)

    def namespaces(self) -> Collection[str]:
        """Return those that have series."""
        return self._namespaces.names()

    def forget_namespace(self, namespace: str) -> None:
        self._namespaces.forget(namespace)

    def collect(self) -> Iterable[Metric]:
        families = _Families()
        if self._leading():
            jobs: dict[str, list[JobReading]] = defaultdict(list)
            for job in self._read_jobs():
                jobs[self._namespaces.keep(job.namespace)].append(job)
            for namespace, amounts in self._namespaces.scrape():
                self._add_namespace(families, namespace, amounts, jobs[namespace])
            for node, amounts in self._nodes.scrape():
                families.node_faults.add_metric([node], amounts.get("faults", 0))
        return list(vars(families).values())

    def _add_namespace(
        self, families: "_Families", namespace: str, amounts: dict[str, float], jobs: Sequence[JobReading]
    ) -> None:
        held = Counter[str]()
        for job in jobs:
            held[job.bucket] += job.gpus
        for bucket in self._buckets:
            families.gpu_seconds.add_metric([namespace, bucket], amounts.get(bucket, 0))
            families.gpus_held.add_metric([namespace, bucket], held[bucket])
        for cause in self._causes:
            families.incidents.add_metric([namespace, cause], amounts.get(cause, 0))
        families.longest_idle.add_metric([namespace], max((job.idle_seconds for job in jobs), default=0))
        families.crash_looping.add_metric([namespace], sum(job.crash_looping for job in jobs))
        families.partly_placed.add_metric([namespace], sum(job.partly_placed for job in jobs))


class _Families:
    def __init__(self) -> None:
        def gauge(name: str, help_: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(name, help_, labels=["job_namespace", *labels])

        self.gpu_seconds = CounterMetricFamily(
            "shunter_gpu_seconds_total", "GPU-seconds that jobs have held.", labels=["job_namespace", "bucket"]
        )
        self.incidents = CounterMetricFamily(
            "shunter_incidents_total", "Faults that ended a pod or an attempt.", labels=["job_namespace", "cause"]
        )
        self.node_faults = CounterMetricFamily(
            "shunter_node_faults_total", "Incidents that a node or its hardware caused.", labels=["job_node"]
        )
        self.gpus_held = gauge("shunter_gpus_held", "GPUs that jobs hold now.", "bucket")
        self.longest_idle = gauge(
            "shunter_gpus_longest_idle_seconds", "The longest that a job has now held its GPUs without working."
        )
        self.crash_looping = gauge("shunter_jobs_crash_looping", "Jobs in a crash loop.")
        self.partly_placed = gauge(
            "shunter_jobs_partly_placed", "Jobs that hold nodes with some pods, and wait for room for the others."
        )
