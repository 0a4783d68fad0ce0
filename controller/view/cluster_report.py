"""Who holds GPUs without training, and which nodes keep failing, as far as the jobs that still exist can tell."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shunter.controller.api.ledger import Cause
from shunter.controller.api.usage import Bucket
from shunter.controller.api.values import JsonObject, counted
from shunter.controller.view.job import JobView
from shunter.controller.view.job_report import JobReport


class GpuUse(NamedTuple):
    """The sums over some jobs."""

    jobs: int
    held_gpus: int
    idle_gpus: int
    gpu_seconds: float
    lost_gpu_seconds: float

    @classmethod
    def of(cls, reports: Sequence[JobReport]) -> "GpuUse":
        return cls(
            jobs=len(reports),
            held_gpus=sum(each.view.held_gpus or 0 for each in reports),
            idle_gpus=sum(each.view.idle_gpus or 0 for each in reports),
            gpu_seconds=round(sum(each.gpu_seconds for each in reports), 3),
            lost_gpu_seconds=round(sum(each.lost_gpu_seconds for each in reports), 3),
        )

    @property
    def lost_share(self) -> float | None:
        return self.lost_gpu_seconds / self.gpu_seconds if self.gpu_seconds else None

    def as_data(self) -> JsonObject:
        return {
            "jobs": self.jobs,
            "heldGpus": self.held_gpus,
            "idleGpus": self.idle_gpus,
            "usedGpuSeconds": self.gpu_seconds,
            "lostGpuSeconds": self.lost_gpu_seconds,
        }


class NodeReport(NamedTuple):
    """Both counts are by job, as `namespace/kind/name`, with the job that has most first."""

    name: str
    faults: dict[str, int]
    """Those known to be the node's: it was lost, its kubelet stopped or rejected a pod, or a log names its hardware."""
    crashes: dict[str, int]
    """The crashes and hangs that began on it, whoever was to blame. Most are a job's own bug."""

    def as_data(self) -> JsonObject:
        return {
            "name": self.name,
            "faults": sum(self.faults.values()),
            "faultsByJob": self.faults,
            "crashes": sum(self.crashes.values()),
            "crashesByJob": self.crashes,
        }


class ClusterReport(NamedTuple):
    """Each list has the worst first."""

    totals: GpuUse
    namespaces: list[tuple[str, GpuUse]]
    jobs: list[JobReport]
    nodes: list[NodeReport]
    notes: list[str]

    @classmethod
    def of(cls, views: Iterable[JobView]) -> "ClusterReport":
        jobs = sorted(map(JobReport, views), key=_job_rank)
        by_namespace: dict[str, list[JobReport]] = defaultdict(list)
        for report in jobs:
            by_namespace[report.view.found.namespace].append(report)
        namespaces = [(name, GpuUse.of(reports)) for name, reports in by_namespace.items()]
        namespaces.sort(key=lambda each: (-each[1].idle_gpus, -each[1].lost_gpu_seconds, each[0]))
        return cls(GpuUse.of(jobs), namespaces, jobs, _rank_nodes(each.view for each in jobs), list(_notes(jobs)))

    def as_data(self) -> JsonObject:
        return {
            "totals": self.totals.as_data(),
            "namespaces": [{"name": name} | use.as_data() for name, use in self.namespaces],
            "jobs": [report.summary_as_data() for report in self.jobs],
            "nodes": [node.as_data() for node in self.nodes],
            "notes": self.notes,
        }


def _job_rank(report: JobReport) -> tuple[int, float, float, str, str]:
    # Jobs without GPUs come last, the least productive first.
    found, share = report.view.found, 1 if report.goodput is None else report.goodput
    return -(report.view.idle_gpus or 0), -report.lost_gpu_seconds, share, found.namespace, found.name


def _rank_nodes(views: Iterable[JobView]) -> list[NodeReport]:
    faults: dict[str, Counter[str]] = defaultdict(Counter)
    crashes: dict[str, Counter[str]] = defaultdict(Counter)
    for view in views:
        job = f"{view.found.namespace}/{view.found.reference}"
        for node, count in view.state.ledger.node_faults.items():
            faults[node][job] += count
        for end in (attempt.end for attempt in (view.usage.attempts if view.usage else ())):
            if end and end.node and end.reason in (Cause.CRASH, Cause.HANG):
                crashes[end.node][job] += 1
    # One job that keeps crashing says nothing about the node that it happens to run on.
    suspects = {*faults, *(node for node, jobs in crashes.items() if len(jobs) > 1)}
    nodes = [NodeReport(node, dict(faults[node].most_common()), dict(crashes[node].most_common())) for node in suspects]
    return sorted(
        nodes, key=lambda each: (-len(each.faults), -sum(each.faults.values()), -len(each.crashes), each.name)
    )


def _notes(reports: Sequence[JobReport]) -> Iterator[str]:
    usages = [report.view.usage for report in reports]
    unreadable = sum(bool(report.view.ledger_error) for report in reports)
    gaps = {
        "Stalls and repeated steps count as training for {} without step numbers.": sum(
            not each.has_steps and Bucket.TRAINING in each.seconds for each in usages if each
        ),
        "The GPU-hours miss the beginning of {} that ran before usage was counted.": sum(
            each.partial for each in usages if each
        ),
        "The GPU-hours leave out {} without a record.": usages.count(None) - unreadable,
        "The GPU-hours and the nodes leave out {} with an unreadable status.": unreadable,
    }
    yield from (text.format(counted(number, "job")) for text, number in gaps.items() if number)
    if any(report.view.pods is None for report in reports):
        yield "You may not list pods, so the GPUs held are as the operator last recorded them."
