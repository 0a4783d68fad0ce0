"""Reading a job's usage in tests."""

from shunter.controller.api.ledger import load_ledger
from shunter.controller.planning.usage import usage_at
from tests.support import jobs

GPUS_PER_POD = 8


def with_gpus(body):
    for spec in jobs.pod_specs(body):
        spec["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": str(GPUS_PER_POD)}}


def ledger_of(training):
    return load_ledger(training.ledger)


def usage_of(training):
    return usage_at(ledger_of(training), training.cluster.now())


def endings(usage):
    return [(each.number, each.end and each.end.reason) for each in usage.attempts]
