"""A job that could outgrow what the API server stores is refused at its start, and one that runs is never failed."""

import pytest

from shunter.controller.api.kind import Context
from shunter.controller.kinds import size_limits
from shunter.controller.kinds.mpijob.version import V2BETA1, V2BETA1_DEFAULTS
from shunter.controller.kinds.registry import KINDS
from tests.cli.test_lint import said
from tests.frameworks.rendering import pod_spec, render
from tests.support.fake.controller import running_controller
from tests.support.jobs import mpi_job, pytorch_job, train_job, training_runtime, v1_job
from tests.support.jobs import role as role_of
from tests.trainjob.manifests import role, runtime, trainer

LONG = "n" * 44


def with_variable(job, kibibytes, character="x"):
    pod_spec(job, "Worker")["containers"][0]["env"] = [{"name": "DATA", "value": character * 1024 * kibibytes}]
    return job


def mpi_runtime():
    return runtime(role("launcher"), trainer(), policy={"mpi": {}})


def large_runtime():
    return runtime(trainer(container={"env": [{"name": "DATA", "value": "x" * 2**20}]}))


def xgboost_with_sidecars():
    job = v1_job("XGBoostJob", LONG, {"Master": 1, "Worker": 9999})
    pod_spec(job, "Worker")["containers"] += [{"name": name, "image": "x"} for name in ("one", "two")]
    return job


TOO_LARGE = {
    "one-pod groups": (
        lambda: [runtime(trainer(), role("actor", replicas=9999)), train_job(nodes=1)],
        "once its 10000 pods in 10000 groups have been replaced",
    ),
    "replicas and a large spec": (
        lambda: [with_variable(pytorch_job(workers=9999), 400)],
        "could outgrow the 1,536 KiB that etcd stores",
    ),
    "a spec alone": (lambda: [with_variable(pytorch_job(), 1400)], "use a smaller spec"),
    "escaped characters": (lambda: [with_variable(pytorch_job(), 240, "<")], "use a smaller spec"),
    "MPIJob v1": (
        lambda: [v1_job("MPIJob", LONG, {"Launcher": 1, "Worker": 9999})],
        "for hostfile and discover_hosts.sh, and may hold 1,024 KiB",
    ),
    "MPIJob v2beta1": (lambda: [mpi_job(LONG, workers=5000)], "for hostfile and discover_hosts.sh"),
    "a TrainJob's hostfile": (
        lambda: [mpi_runtime(), train_job(LONG, nodes=9999)],
        f"ConfigMap {LONG}-mpi-hostfile would need",
    ),
    "a runtime's snapshot": (lambda: [large_runtime(), train_job()], "ConfigMap mnist-runtime-snapshot would need"),
    "WORKER_ADDRS": (lambda: [xgboost_with_sidecars()], "the longest variable is WORKER_ADDRS"),
}


def create(cluster, body):
    """The fake server has MPIJob only as v1, so one of v2beta1 gets the defaults that mark it as such."""
    if body["apiVersion"] == V2BETA1:
        body = body | {"apiVersion": "kubeflow.org/v1", "spec": V2BETA1_DEFAULTS | body["spec"]}
    cluster.create(body)


@pytest.mark.parametrize(("manifests", "cause"), TOO_LARGE.values(), ids=TOO_LARGE)
async def test_the_operator_and_lint_refuse_a_job_in_the_same_words(cluster, manifests, cause):
    *_, job = bodies = manifests()
    name = job["metadata"]["name"]
    [error] = [line for line in said(*bodies) if line.startswith("error")]
    assert cause in error

    async with running_controller(cluster, kinds=[KINDS[job["kind"]]]) as controller:
        for body in bodies:
            create(cluster, body)
        await controller.settle()

    assert cluster.outcome(name) == "Failed"
    assert cause in cluster.condition(name, "Failed")["message"]
    assert cluster.pods() == cluster.list("configmaps") == []


@pytest.mark.parametrize(
    "job",
    [
        pytorch_job(workers=9999),
        with_variable(pytorch_job(workers=499), 1024),
        v1_job("TFJob", "mnist", {"Worker": 10_000}),
        v1_job("MPIJob", "mnist", {"Launcher": 1, "Worker": 9999}),
        mpi_job(workers=9999),
        train_job(nodes=10_000),
    ],
    ids=["PyTorchJob", "large variables", "TFJob", "MPIJob v1", "MPIJob v2beta1", "TrainJob"],
)
def test_the_most_replicas_are_accepted_with_an_ordinary_spec(job):
    context = Context(lookup=lambda resource, *_: training_runtime() if resource.kind == "TrainingRuntime" else None)
    described = KINDS[job["kind"]].describe(job, context)

    assert (list(described.problems), described.blocked_reason) == ([], None)


def test_the_list_of_running_hosts_counts_before_any_host_runs():
    job = v1_job("MPIJob", LONG, {"Launcher": 1, "Worker": 8000})
    at_the_start = next(iter(render(job, "ConfigMap").values()))["data"]
    assert sum(map(len, at_the_start.values())) < 0.6 * size_limits.MAX_CONFIG_MAP_BYTES

    role_of(job, "Worker")["replicas"] = 9000
    assert KINDS["MPIJob"].describe(job, Context()).problems


def scale(cluster, workers):
    cluster.patch("jobs", "mnist", {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": workers}}}})


async def test_a_job_that_is_scaled_too_far_goes_on_at_its_size_until_the_edit_is_mended(cluster, controller, run):
    await run(with_variable(pytorch_job(restart_policy="ExitCode"), 400))
    before = cluster.pod_uids()

    scale(cluster, 9999)
    await controller.settle()
    assert cluster.pod_uids() == before
    assert "could outgrow" in cluster.ledger("mnist")["problems"][0]

    cluster.finish_pod("mnist-worker-1", 137)
    await controller.advance(30)
    assert cluster.pod_uids().keys() == before.keys()
    assert cluster.pod_uids()["mnist-worker-1"] != before["mnist-worker-1"]

    scale(cluster, 3)
    await controller.settle()
    assert (len(cluster.pods()), cluster.outcome("mnist"), cluster.ledger("mnist").get("problems")) == (4, None, None)


async def test_a_job_that_was_started_beyond_the_limits_goes_on_and_recovers(cluster, controller, run, monkeypatch):
    cluster.create(training_runtime())
    await run(pytorch_job(restart_policy="ExitCode"))
    await run(train_job("llama"))
    before = cluster.pod_uids()
    monkeypatch.setattr(size_limits, "MAX_OBJECT_BYTES", 0)

    for name in ("mnist", "llama"):
        cluster.finish_pod(cluster.pods(name)[-1], 137)
    cluster.create(pytorch_job("later"))
    await controller.advance(30)

    assert [cluster.outcome(name) for name in ("mnist", "llama", "later")] == [None, None, "Failed"]
    assert len(cluster.live_pods()) == len(before)
    assert len(set(cluster.pod_uids().values()) - set(before.values())) == 2
    assert [cluster.ledger(name).get("problems") for name in ("mnist", "llama")] == [None, None]


async def test_a_replacement_clears_out_the_backoffs_that_no_longer_count(cluster, controller, run):
    await run(pytorch_job(workers=3, restart_policy="ExitCode"))
    for index, seconds in enumerate([400, 400, 10]):
        cluster.finish_pod(f"mnist-worker-{index}", 137)
        await controller.advance(seconds)

    records = cluster.ledger("mnist")["groups"]["Worker"]["replicas"]
    assert records["0"] == {"generation": 1, "retries": 1}
    assert "backoff" in records["1"].keys() & records["2"].keys()
