"""torchrun's elastic mode, while workers come and go."""

import re
import sys

from tests.conformance.examples import PATIENCE_SECONDS, apply_example, wait_for_log, wait_for_success
from tests.support.waiting import wait_for

JOB = "elastic-example"
START = re.compile(r"rank \d+ of (\d+) starts at step (\d+)")


def test_training_carries_on_after_losing_a_worker_and_gaining_one(built_in, namespace):
    def step_of_start(index, *, size, after):
        """Wait until this worker trains in a group of this size, from a later step than `after`."""

        def started():
            starts = START.findall(namespace.kubectl("logs", f"{JOB}-worker-{index}"))
            assert starts, "no start yet"
            assert int(starts[-1][0]) == size, starts
            assert int(starts[-1][1]) > after, starts
            namespace.kubectl("exec", f"{JOB}-worker-{index}", "--", "test", "-e", "/state/checkpoint")
            return [int(starts[-1][1])]

        return wait_for(started, f"worker {index} to train among {size}", timeout=PATIENCE_SECONDS)[0]

    job = apply_example(built_in, namespace, "pytorch/elastic", sys.prefix)
    step = step_of_start(0, size=2, after=-1)
    first = namespace.pods()[f"{JOB}-worker-0"]["metadata"]["uid"]

    namespace.kubectl("delete", "pod", f"{JOB}-worker-1", "--grace-period=1", "--wait=false")
    step = step_of_start(1, size=2, after=step)

    namespace.kubectl("scale", "pytorchjob", JOB, "--replicas=3")
    step = step_of_start(2, size=3, after=step)

    namespace.kubectl("scale", "pytorchjob", JOB, "--replicas=2")
    step_of_start(0, size=2, after=step)

    namespace.kubectl("exec", f"{JOB}-worker-0", "--", "touch", "/state/stop")
    wait_for_success(namespace, job)
    for index in (0, 1):
        assert wait_for_log(namespace, f"{JOB}-worker-{index}", re.compile(r"learned (.*)")) == ["[1.0, 2.0, 3.0]"]
    survivor = namespace.pods()[f"{JOB}-worker-0"]
    assert (survivor["metadata"]["uid"], survivor["status"]["containerStatuses"][0]["restartCount"]) == (first, 0)
