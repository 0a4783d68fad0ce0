"""The limits on the series about jobs."""

from shunter.controller.api.ledger import Cause
from shunter.controller.api.usage import Bucket
from shunter.metrics.job_usage import (
    EXPIRY_SECONDS,
    MAX_NAMESPACES,
    MAX_NODES,
    NEW_NODE_SECONDS,
    OTHERS,
    JobReading,
    UsageCollector,
)
from tests.support.node.host import CHECKOUT


class Exporter:
    def __init__(self):
        self.now, self.jobs = 0, []
        self.collector = UsageCollector(
            buckets=list(Bucket),
            causes=[cause.lower() for cause in Cause],
            leading=lambda: True,
            read_jobs=lambda: self.jobs,
            clock=lambda: self.now,
        )

    def scrape(self, after=0):
        self.now += after
        samples = (sample for family in self.collector.collect() for sample in family.samples)
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def job(namespace, idle_seconds=0):
    return JobReading(namespace, "starting", 8, idle_seconds, crash_looping=False, partly_placed=False)


def test_namespaces_and_nodes_beyond_the_limit_are_counted_together():
    exporter = Exporter()
    exporter.jobs = [job(f"team-{number}", number) for number in range(MAX_NAMESPACES + 40)]
    for each in exporter.jobs:
        exporter.collector.add_gpu_seconds(each.namespace, "training", 2)
    for number in range(MAX_NODES + 30):
        exporter.collector.count_node_faults(f"node-{number}", 1)
    exporter.scrape()

    series = exporter.scrape(after=NEW_NODE_SECONDS)
    assert f"at most {len(series):,} series" in (CHECKOUT / "docs/monitoring.md").read_text()
    assert series["shunter_gpu_seconds_total", OTHERS, "training"] == 2 * 40
    assert series["shunter_gpus_held", OTHERS, "starting"] == 8 * 40
    assert series["shunter_gpus_longest_idle_seconds", OTHERS] == MAX_NAMESPACES + 39
    assert series["shunter_node_faults_total", OTHERS] == 30


def test_series_expire_unless_they_are_in_use():
    exporter = Exporter()
    exporter.jobs = [job("busy")]
    exporter.collector.count_incident("gone", "crash")
    exporter.collector.count_node_faults("node-0", 1)

    assert {key[1] for key in exporter.scrape(after=EXPIRY_SECONDS - 1)} == {"busy", "gone", "node-0"}
    assert {key[1] for key in exporter.scrape(after=1)} == {"busy"}


def test_a_new_series_shows_zero_before_its_first_increment():
    exporter = Exporter()
    exporter.collector.count_incident("team", "crash")
    exporter.collector.count_node_faults("node-0", 1)

    scrapes = [exporter.scrape(after=NEW_NODE_SECONDS / 2) for _ in range(3)]
    assert [each["shunter_incidents_total", "team", "crash"] for each in scrapes] == [0, 1, 1]
    assert [each["shunter_node_faults_total", "node-0"] for each in scrapes] == [0, 0, 1]
