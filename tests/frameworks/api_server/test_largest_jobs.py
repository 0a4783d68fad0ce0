"""The real API server and etcd store the largest job that we accept, at its largest. No operator runs here."""

from bisect import bisect_left
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import (
    Backoff,
    Cause,
    Failure,
    GroupRecord,
    Incident,
    Ledger,
    Phase,
    ReplicaRecord,
    Stack,
    dump_ledger,
    load_ledger,
)
from shunter.controller.api.usage import Attempt, AttemptEnd, Bucket, Usage
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning import accounting, attempts, ledger_updates, log_tail, root_cause, stacks
from shunter.controller.progress.protocol import MAX_METRIC_LENGTH, MAX_METRICS
from shunter.informers.resources import CONFIG_MAPS
from shunter.sandbox.admin import RefusedError
from tests.frameworks.rendering import pod_spec
from tests.support.jobs import mpi_job, pytorch_job, train_job, v1_job
from tests.trainjob.manifests import role, runtime, trainer

NOW = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC)
NAME = "n" * 63


def describe(job, its_runtime=None):
    def lookup(resource, *_):
        return its_runtime if resource.kind == "TrainingRuntime" else None

    return KINDS[job["kind"]].describe(job, Context(lookup=lookup))


def largest_accepted(sizes, described_at):
    first_refused = bisect_left(sizes, True, key=lambda size: bool(described_at(size).problems))
    assert 0 < first_refused < len(sizes)
    return sizes[first_refused - 1]


def after_many_replacements(size):
    """Every replica is backing off, and no two neighbours are alike, so no range of indexes is written short."""
    backoff, even = Backoff(streak=999, until=NOW), frozenset(range(0, size, 2))
    return GroupRecord(
        size=size,
        generation=998,
        launched=even,
        replacing=even,
        succeeded=frozenset(range(1, size, 2)),
        replicas=dict.fromkeys(range(size), ReplicaRecord(generation=999, retries=999, backoff=backoff)),
        backoff=backoff,
    )


def fullest_status(groups):
    log = "\N{GRINNING FACE}" * log_tail.MAX_LOG_CHARACTERS
    failure = Failure(cause=Cause.HANG, pod=NAME, node=NAME, container=NAME, message="m" * 300, log=log, at=NOW)
    stack = Stack(ranks="r" * 240, note="n" * 240, frames=("f" * 240,) * stacks.MAX_FRAMES)
    incident = Incident(
        first=failure,
        summary="s" * 1500,
        candidates=(NAME,) * root_cause.MAX_CANDIDATES,
        ended_at=NOW,
        response="r" * 200,
        stacks=(stack,) * stacks.MAX_STACKS,
    )
    totals = dict.fromkeys(("seconds", "gpu_seconds"), dict.fromkeys(Bucket, 123456789.123))
    end = AttemptEnd(at=NOW, reason="Hang", message="m" * attempts.MAX_MESSAGE, node=NAME)
    attempt = Attempt(started_at=NOW, nodes=(NAME,) * accounting.NODES_KEPT, end=end, **totals)
    ledger = Ledger(
        phase=Phase.RESTARTING,
        groups={group.name: after_many_replacements(group.size) for group in groups},
        retries={group.budget: 999 for group in groups},
        node_faults={f"{number}{NAME}": 999 for number in range(ledger_updates.NODES_REMEMBERED)},
        incidents=(incident,) * ledger_updates.INCIDENTS_KEPT,
        usage=Usage(counted_from=NOW, counted_until=NOW, attempts=(attempt,) * accounting.ATTEMPTS_KEPT, **totals),
    )
    metrics = [dict.fromkeys(("name", "value"), "x" * MAX_METRIC_LENGTH)] * MAX_METRICS
    report = {"lastUpdatedTime": "2030-01-02T03:04:05Z", "metrics": metrics}
    return ledger, {"shunter": dump_ledger(ledger), "trainerStatus": report}


def store_fullest_status(namespace, job, groups):
    ledger, status = fullest_status(groups)
    namespace.create(job | {"metadata": job["metadata"] | {"namespace": str(namespace)}})
    stored = namespace.patch(job["kind"], job["metadata"]["name"], {"status": status}, "status")
    assert load_ledger(stored["status"]["shunter"]) == ledger
    return stored


def padded(kibibytes):
    job = pytorch_job(workers=9999)
    pod_spec(job, "Worker")["containers"][0]["env"] = [{"name": "DATA", "value": "x" * 1024 * kibibytes}]
    return job


def one_pod_groups(count):
    return describe(train_job(nodes=1), runtime(trainer(), role("actor", replicas=count - 1)))


def test_the_most_replicas_fit_beside_the_largest_spec_that_is_accepted_with_them(manual_namespace):
    job = padded(size := largest_accepted(range(500), lambda size: describe(padded(size))))
    assert size >= 200

    stored = store_fullest_status(manual_namespace, job, describe(job).groups)

    # The server would drop them to make room, and server-side apply would no longer know who owns which field.
    assert stored["metadata"]["managedFields"]


def test_the_most_one_pod_groups_fit_and_ten_thousand_would_not(manual_namespace):
    count = largest_accepted(range(4400, 5200, 50), one_pod_groups)
    groups = one_pod_groups(count).groups
    assert len(groups) == count >= 4500

    assert store_fullest_status(manual_namespace, train_job(nodes=1), groups)["metadata"]["managedFields"]

    too_many = [replace(groups[-1], name=f"actor-{number}") for number in range(10_000)]
    with pytest.raises(RefusedError, match=r"too large|larger than max"):
        store_fullest_status(manual_namespace, train_job("more", nodes=1), too_many)


@pytest.mark.parametrize(
    "job_with",
    [
        lambda workers: v1_job("MPIJob", "n" * 44, {"Launcher": 1, "Worker": workers}),
        lambda workers: mpi_job("n" * 44, workers=workers),
    ],
    ids=["v1", "v2beta1"],
)
def test_we_refuse_an_mpijob_at_the_very_size_at_which_the_server_refuses_its_files(manual_namespace, job_with):
    def store_files(workers):
        files = next(each for each in describe(job_with(workers)).dependent_objects if each.render_largest)
        return manual_namespace.create(files.render_largest() | {"metadata": {"generateName": "files-"}}, CONFIG_MAPS)

    workers = largest_accepted(range(10_000), lambda workers: describe(job_with(workers)))

    assert store_files(workers)["data"]["discover_hosts.sh"].count("echo") == workers
    with pytest.raises(RefusedError, match="1048576"):
        store_files(workers + 1)
