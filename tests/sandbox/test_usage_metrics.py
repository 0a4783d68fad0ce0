"""The GPU-seconds of two real operators, across a change of leader."""

from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from shunter.controller.api.ledger import load_ledger
from shunter.controller.planning.usage import usage_at
from shunter.sandbox.node.capabilities import NODE_NAME
from tests.engine.usage import GPUS_PER_POD, with_gpus
from tests.support.jobs import pod_specs, pytorch_job
from tests.support.waiting import wait_for

FLAGS = ("--enable-scheme=pytorchjob", "--leader-elect", "--leader-election-retry-period=1s")


def total(operator, name):
    families = text_string_to_metric_families(operator.metrics())
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def test_a_change_of_leader_counts_nothing_twice(manual_namespace, start_operator):
    namespace, env = manual_namespace, {"MY_POD_NAMESPACE": manual_namespace}

    def recorded_at(moment):
        ledger = load_ledger(namespace.get("PyTorchJob", "mnist")["status"]["shunter"])
        return sum(usage_at(ledger, moment).gpu_seconds.values())

    def ends(operator):
        return [each for each in operator.log_records() if each["event"] == "job_ended"]

    old = start_operator(namespace, *FLAGS, env=env)
    wait_for(lambda: total(old, "shunter_leader"), "the first operator to lead")
    job = pytorch_job(namespace=namespace, workers=None, restart_policy="Never")
    with_gpus(job)
    # The sandbox's node has no GPUs, so its scheduler would leave the pod waiting.
    (spec,) = pod_specs(job)
    spec["nodeName"] = NODE_NAME
    namespace.create(job)
    namespace.set_pod_status("mnist-master-0")
    new = start_operator(namespace, *FLAGS, env=env)
    wait_for(lambda: total(old, "shunter_gpu_seconds_total") > GPUS_PER_POD, "the first leader to count")
    assert total(new, "shunter_gpu_seconds_total") == total(new, "shunter_gpus_held") == 0

    gap_start = datetime.now(UTC)
    first = total(old, "shunter_gpu_seconds_total")
    assert old.stop() == 0
    wait_for(lambda: total(new, "shunter_gpus_held") == GPUS_PER_POD, "the second operator to take over")
    gap = recorded_at(datetime.now(UTC)) - recorded_at(gap_start)
    wait_for(lambda: total(new, "shunter_gpu_seconds_total") > GPUS_PER_POD, "the second leader to count")
    namespace.set_pod_status("mnist-master-0", exit_code=1)
    (line,) = wait_for(lambda: ends(new), "the job's end to be logged")

    whole = recorded_at(datetime.now(UTC))
    assert whole - gap - 0.01 <= first + total(new, "shunter_gpu_seconds_total") <= whole + 0.01
    assert (ends(old), line["outcome"]) == ([], "Failed")
    assert sum(line["gpu_seconds"].values()) == pytest.approx(whole)
