"""The series about the operator's own work. None has a label per job, so their number stays bounded."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily

QUEUE_NAME = "jobs"
JobEvent = Literal["created", "deleted", "successful", "failed", "restarted"]
RESTART_CAUSES = ("failure", "disruption", "hang", "container")

_JOB_EVENTS: Mapping[JobEvent, str] = {
    "created": "Jobs created.",
    "deleted": "Jobs deleted because their time to live was over.",
    "successful": "Jobs that succeeded.",
    "failed": "Jobs that failed.",
    "restarted": "Pod replacements and whole-job restarts.",
}
_REQUEST_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_START_BUCKETS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 24 * 3600)

GaugeReading = Mapping[tuple[str, ...], float]


class _ReadAtScrape:
    def __init__(self, name: str, help_: str, labels: Sequence[str], read: Callable[[], GaugeReading]) -> None:
        self._name, self._help, self._labels, self._read = name, help_, labels, read

    def collect(self) -> Iterable[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._help, labels=self._labels)
        for values, number in self._read().items():
            family.add_metric(values, number)
        return [family]


class Metrics:
    """Also the observer of the work queue and of the API client."""

    def __init__(self, kinds: Sequence[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, help_: str, *labels: str) -> Counter:
            return Counter(name, help_, labels, registry=self.registry)

        def histogram(name: str, help_: str, label: str, buckets: Sequence[float] = _REQUEST_BUCKETS) -> Histogram:
            return Histogram(name, help_, [label], buckets=buckets, registry=self.registry)

        self._jobs = {
            event: counter(f"training_operator_jobs_{event}_total", help_, "job_namespace", "framework")
            for event, help_ in _JOB_EVENTS.items()
        }
        self._frameworks_by_namespace: dict[str, set[str]] = {}
        self._pods_created = histogram(
            "shunter_job_pods_created_seconds", "From a job's submission until its pods exist.", "kind", _START_BUCKETS
        )
        self._running = histogram(
            "shunter_job_running_seconds", "From a job's submission until it first runs.", "kind", _START_BUCKETS
        )
        self._restarts = counter("shunter_restarts_total", "Restarts of containers, pods and jobs.", "kind", "cause")
        self._syncs = histogram("shunter_sync_duration_seconds", "One pass over one job.", "kind")
        self._sync_errors = counter("shunter_sync_errors_total", "Passes that failed and will be retried.", "kind")
        self._api_seconds = histogram("shunter_api_request_duration_seconds", "Requests to the API server.", "method")
        self._api_requests = counter(
            "shunter_api_requests_total", "Requests to the API server; code 0 means no answer.", "method", "code"
        )
        self._throttled = counter("shunter_api_throttled_seconds_total", "Time that requests were held back.", "source")
        self._watch_restarts = counter("shunter_watch_restarts_total", "Watches opened again.", "resource", "reason")
        self._reports = counter("shunter_progress_reports_total", "Replies of the status server.", "code")
        self._agent_refusals = counter("shunter_agent_refusals_total", "Agents' connections that we ended.", "reason")

        self._adds = counter("workqueue_adds_total", "Keys added to the queue.", "name").labels(QUEUE_NAME)
        self._retries = counter("workqueue_retries_total", "Keys added with a delay.", "name").labels(QUEUE_NAME)
        self._waited = histogram("workqueue_queue_duration_seconds", "Time in the queue.", "name").labels(QUEUE_NAME)
        self._worked = histogram("workqueue_work_duration_seconds", "Time with a worker.", "name").labels(QUEUE_NAME)

        # A series that first appears at 1 shows no increase, so alerts would miss the first occurrence.
        for source in ("client", "server"):
            self._throttled.labels(source)
        for kind in kinds:
            for family in (self._pods_created, self._running, self._syncs, self._sync_errors):
                family.labels(kind)
            for cause in RESTART_CAUSES:
                self._restarts.labels(kind, cause)

    def watch_queue(self, depth: Callable[[], int], processing_seconds: Callable[[], Sequence[float]]) -> None:
        def gauge(name: str, help_: str, read: Callable[[], float]) -> None:
            self._gauge(f"workqueue_{name}", help_, ["name"], lambda: {(QUEUE_NAME,): read()})

        gauge("depth", "Keys waiting for a worker.", depth)
        gauge("unfinished_work_seconds", "Time spent on passes under way.", lambda: sum(processing_seconds()))
        gauge(
            "longest_running_processor_seconds",
            "The oldest pass under way.",
            lambda: max(processing_seconds(), default=0),
        )

    def watch_operator(
        self, *, leading: Callable[[], bool], kinds: Callable[[], GaugeReading], jobs: Callable[[], GaugeReading]
    ) -> None:
        self._gauge("shunter_leader", "1 on the replica that syncs jobs.", [], lambda: {(): leading()})
        self._gauge("shunter_kind_enabled", "1 if jobs of this kind are run.", ["kind"], kinds)
        self._gauge("shunter_jobs", "Jobs by state, from the leader only.", ["kind", "state"], jobs)

    def watch_agents(self, *, connected: Callable[[], int], relayed: Callable[[], int], reasons: Iterable[str]) -> None:
        self._gauge("shunter_agents_connected", "Agents in touch, from the leader only.", [], lambda: {(): connected()})
        self._gauge("shunter_agent_relays", "Agents that this standby relays.", [], lambda: {(): relayed()})
        for reason in reasons:
            self._agent_refusals.labels(reason)

    def _gauge(self, name: str, help_: str, labels: Sequence[str], read: Callable[[], GaugeReading]) -> None:
        self.registry.register(_ReadAtScrape(name, help_, labels, read))

    def count_job(self, event: JobEvent, namespace: str, framework: str, number: int = 1) -> None:
        frameworks = self._frameworks_by_namespace.setdefault(namespace, set())
        if framework not in frameworks:
            frameworks.add(framework)
            for counter in self._jobs.values():
                counter.labels(namespace, framework)
        self._jobs[event].labels(namespace, framework).inc(number)

    def namespaces(self) -> Collection[str]:
        """Return those that have series."""
        return self._frameworks_by_namespace.keys()

    def forget_namespace(self, namespace: str) -> None:
        for framework in self._frameworks_by_namespace.pop(namespace, ()):
            for counter in self._jobs.values():
                counter.remove(namespace, framework)

    def pods_created(self, kind: str, seconds: float) -> None:
        self._pods_created.labels(kind).observe(max(seconds, 0))

    def job_running(self, kind: str, seconds: float) -> None:
        self._running.labels(kind).observe(max(seconds, 0))

    def restarted(self, kind: str, cause: str, number: int) -> None:
        if number > 0:
            self._restarts.labels(kind, cause).inc(number)

    def synced(self, kind: str, seconds: float) -> None:
        self._syncs.labels(kind).observe(seconds)

    def sync_failed(self, kind: str) -> None:
        self._sync_errors.labels(kind).inc()

    def watch_restarted(self, resource: str, reason: str, number: int = 1) -> None:
        self._watch_restarts.labels(resource, reason).inc(number)

    def report_answered(self, code: int) -> None:
        self._reports.labels(str(code)).inc()

    def agent_refused(self, reason: str) -> None:
        self._agent_refusals.labels(reason).inc()

    def responded(self, method: str, code: int, seconds: float) -> None:
        self._api_seconds.labels(method).observe(seconds)
        self._api_requests.labels(method, str(code)).inc()

    def throttled(self, source: Literal["client", "server"], seconds: float) -> None:
        self._throttled.labels(source).inc(seconds)

    def added(self) -> None:
        self._adds.inc()

    def retried(self) -> None:
        self._retries.inc()

    def waited(self, seconds: float) -> None:
        self._waited.observe(seconds)

    def worked(self, seconds: float) -> None:
        self._worked.observe(seconds)
