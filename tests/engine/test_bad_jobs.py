"""Jobs that no schema has checked."""

import random

import pytest

from shunter.controller.api.options import Options
from shunter.controller.api.values import deep_copy
from shunter.controller.kinds.registry import KINDS
from tests.engine.trainings import KILLED, MASTER, PODS, WORKER_0
from tests.support import jobs
from tests.support.fake.controller import running_controller
from tests.support.fake.faults import Fault
from tests.support.fake.patches import merge_patch

MAP = "spec.pytorchReplicaSpecs"


def roles(**replica_specs):
    return {"spec": {"pytorchReplicaSpecs": replica_specs}}


def containers(*entries):
    return roles(Worker={"template": {"spec": {"containers": list(entries)}}})


def run_policy(**fields):
    return {"spec": {"runPolicy": fields}}


def annotation(key, value):
    return {"metadata": {"annotations": {f"shunter.dev/{key}": value}}}


BAD_EDITS = [
    (f"{MAP}", {"spec": None}),
    (f"{MAP}", roles(Master=None, Worker=None)),
    (f"{MAP}[Wroker]", roles(Worker=None, Wroker=jobs.role(jobs.pytorch_job(), "Worker"))),
    (f"{MAP}[worker]", roles(worker=jobs.role(jobs.pytorch_job(), "Worker"))),
    (f"{MAP}[Master].replicas", roles(Master={"replicas": 2})),
    (f"{MAP}[Worker].replicas", roles(Worker={"replicas": -1})),
    (f"{MAP}[Worker].replicas", roles(Worker={"replicas": "2"})),
    ("at most 10000", roles(Worker={"replicas": 2**31 - 1})),
    (f"{MAP}[Worker].restartPolicy", roles(Worker={"restartPolicy": "never"})),
    (f"{MAP}[Worker].template.spec.containers", containers()),
    (f"{MAP}[Worker].template.spec.containers", containers({"name": "torch", "image": "a"})),
    (f"{MAP}[Worker].template.spec.containers[0].image", containers({"name": "pytorch"})),
    ("spec.runPolicy.cleanPodPolicy", run_policy(cleanPodPolicy="none")),
    ("spec.runPolicy.backoffLimit", run_policy(backoffLimit=-1)),
    ("spec.runPolicy.activeDeadlineSeconds", run_policy(activeDeadlineSeconds=-1)),
    ("spec.runPolicy.ttlSecondsAfterFinished", run_policy(ttlSecondsAfterFinished=-1)),
    ("spec.runPolicy.suspend", run_policy(suspend="yes")),
    ("spec.runPolicy.managedBy", run_policy(managedBy="kueue.x-k8s.io/multikeue")),
    ("shunter.dev/restart-scope", annotation("restart-scope", "all")),
    ("shunter.dev/restart-scop", annotation("restart-scop", "job")),
    ("shunter.dev/startup-timeout", annotation("startup-timeout", "10")),
    ("shunter.dev/max-disruptions", annotation("max-disruptions", "-1")),
    ("shunter.dev/sidecars", annotation("sidecars", "pytorch")),
]
IDS = [path.removeprefix(MAP) or "map" for path, _ in BAD_EDITS]
JUNK = [None, True, -1, 0, 1.5, 2**63 - 1, "", "x", "é" * 300, [], [None], [[]], ["x"], [{}], {}, {"": None}, {"a": {}}]


@pytest.mark.parametrize(("path", "edit"), BAD_EDITS, ids=IDS)
async def test_a_malformed_job_fails_with_the_fields_path_and_gets_no_pod(cluster, controller, path, edit):
    cluster.create(merge_patch(jobs.pytorch_job(), edit))
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Failed"]
    assert path in cluster.condition("mnist", "Failed")["message"]
    assert cluster.requests("create", "pods") == cluster.requests("create", "services") == []


@pytest.mark.parametrize(("path", "edit"), BAD_EDITS, ids=IDS)
async def test_a_bad_edit_never_kills_a_job_that_is_training(cluster, controller, run, path, edit):
    await run(jobs.pytorch_job())
    cluster.patch("jobs", "mnist", edit)
    await controller.advance(60)
    assert cluster.conditions("mnist") == ["Created", "Running"]
    assert cluster.requests("write", "pods") == cluster.requests("write", "services") == []
    (warning,) = cluster.events(reason="PyTorchJobFailedValidation")
    assert (warning["type"], path in warning["message"]) == ("Warning", True)

    cluster.finish_pods()
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.pod_names()) == ("Succeeded", PODS)


@pytest.mark.parametrize(
    "edit",
    [{"max_disruptions": "1O", "restart_scope": "Job"}, {"max_disruptions": None, "max_disruption": "10"}],
    ids=["in values", "in a name"],
)
async def test_after_a_typo_the_last_good_value_holds_even_for_a_new_operator(cluster, controller, any_job, edit):
    await any_job.start(controller, policy="Never", max_disruptions=1)
    any_job.annotate(max_disruptions="5")
    await controller.settle()
    any_job.annotate(**edit)
    await controller.settle()
    await controller.stop()
    async with running_controller(cluster, kinds=[KINDS[any_job.kind]]) as successor:
        for _ in range(2):
            cluster.evict_pod(any_job.pod(1))
            await successor.settle()
            await any_job.start_pods(successor)
    assert (any_job.outcome, any_job.disruptions) == (None, 2)
    assert any_job.ledger.get("attempt", 0) == (2 if any_job.scope == "job" else 0)
    assert any_job.ledger["settings"] == {"max-disruptions": "5", "restart-scope": any_job.scope}
    assert "max-disruption" in any_job.ledger["problems"][0] + any_job.ledger["problems"][-1]


async def test_a_setting_that_is_removed_is_forgotten(cluster, controller, run):
    await run(jobs.pytorch_job(settings={"max-disruptions": 5}))
    for value in (None, "1O"):
        cluster.patch("jobs", "mnist", annotation("max-disruptions", value))
        await controller.settle()
    assert "settings" not in cluster.ledger("mnist")


async def test_naming_the_trainer_as_a_sidecar_leaves_the_real_one_a_sidecar(cluster, controller, run):
    cluster.inject_sidecar("shipper")
    await run(jobs.pytorch_job(settings={"sidecars": "shipper"}))
    cluster.patch("jobs", "mnist", annotation("sidecars", "pytorch"))
    await controller.settle()
    cluster.finish_pod(MASTER)
    await controller.settle()
    assert cluster.outcome("mnist") == "Succeeded"


@pytest.mark.parametrize("grace", [10**10, 10**12, 2**63 - 1])
async def test_a_pod_with_an_endless_grace_period_is_replaced_when_it_is_deleted(cluster, controller, any_job, grace):
    await any_job.start(controller, pod_spec={"terminationGracePeriodSeconds": grace})
    lost = any_job.pod(1)["metadata"]
    cluster.delete("pods", lost["name"])
    await controller.settle()
    assert any_job.incident["first"]["cause"] == "Disruption"
    assert (len(any_job.live_pods), lost["uid"] in any_job.uids) == (3, False)


async def test_a_pod_that_fails_during_a_bad_edit_is_replaced_once_that_is_mended(cluster, controller, run):
    await run(jobs.pytorch_job(restart_policy="ExitCode"))
    cluster.patch("jobs", "mnist", containers())
    cluster.finish_pod(WORKER_0, KILLED)
    await controller.advance(60)
    cluster.patch("jobs", "mnist", containers({"name": "pytorch", "image": "mended"}))
    await controller.settle()
    assert cluster.pod(WORKER_0)["spec"]["containers"][0]["image"] == "mended"
    assert cluster.ledger("mnist")["retries"] == {"job": 1}


@pytest.mark.parametrize(("name", "workers", "valid"), [("a" * 54, 10, True), ("a" * 54, 11, False), ("1st", 1, False)])
async def test_a_name_must_fit_a_dns_label_at_the_highest_index(cluster, controller, name, workers, valid):
    cluster.create(jobs.pytorch_job(name, workers=workers))
    await controller.settle()
    assert len(cluster.pods()) == (workers + 1 if valid else 0)
    assert valid or "metadata.name" in cluster.condition(name, "Failed")["message"]


async def test_a_pod_that_the_server_finds_invalid_fails_the_job_and_leaves_nothing_running(cluster, controller):
    cluster.create(merge_patch(jobs.pytorch_job(), roles(Worker={"template": {"spec": {"hostname": "Not_A_Label"}}})))
    await controller.settle()
    assert "spec.hostname" in cluster.condition("mnist", "Failed")["message"]
    assert cluster.live_pods() == []


async def test_the_limit_on_replicas_is_exact(cluster):
    async with running_controller(cluster, Options(max_replicas=3)) as controller:
        cluster.create(jobs.pytorch_job("fits", workers=2))
        cluster.create(jobs.pytorch_job("too-wide", workers=3))
        await controller.settle()
    assert (cluster.outcome("fits"), cluster.outcome("too-wide")) == (None, "Failed")


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(body, chance):
    holder = {"spec": deep_copy(body["spec"])}
    for _ in range(chance.randint(1, 3)):
        parent, key = chance.choice(list(places(holder)))
        parent[key] = deep_copy(chance.choice(JUNK))
    return body | holder


def rich_job(kind, name):
    role_names = {"JAXJob": ["Worker"], "MPIJob": ["Launcher", "Worker"]}.get(kind, ["Master", "Worker"])
    limits = {"backoff_limit": 2, "active_deadline_seconds": 900, "scheduling_policy": {"minAvailable": 1}}
    job = jobs.v1_job(kind, name, dict.fromkeys(role_names, 1), restart_policy="ExitCode", **limits)
    job["metadata"]["annotations"] = {"shunter.dev/restart-scope": "job"}
    job["spec"] |= {"nprocPerNode": "2", "slotsPerWorker": 1, "successPolicy": ""}
    template = jobs.role(job, "Worker")["template"]
    template["metadata"] = {"labels": {"a": "b"}, "annotations": {"a": "b"}, "finalizers": []}
    template["spec"] |= {"securityContext": {"runAsUser": 1}, "initContainers": [{"name": "a", "image": "b"}]}
    template["spec"]["containers"][0] |= {
        "env": [{"name": "A", "value": "b"}],
        "ports": [{"name": "a", "containerPort": 1}],
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    return job


@pytest.mark.parametrize("kind", [*jobs.V1_KINDS, "TrainJob"])
async def test_any_json_in_a_spec_gets_an_answer_and_delays_no_other_job(cluster, kind):
    chance = random.Random(kind)
    names = [f"job-{number}" for number in range(40)]
    for name in names:
        if kind == "TrainJob":
            pair = [jobs.training_runtime(name, max_restarts=1), jobs.train_job(name, runtime=name, suspend=False)]
            for position, body in enumerate(chance.sample(pair, 2)):
                cluster.create(body if position else damaged(body, chance))
        else:
            cluster.create(damaged(rich_job(kind, name), chance))
    cluster.create(jobs.pytorch_job())
    async with running_controller(cluster) as controller:
        await controller.advance(1)
        assert MASTER in cluster.pod_names()
        await controller.advance(10)
    assert [cluster.job(name)["spec"] for name in names if not cluster.ledger(name).get("phase")] == []


def hostname(name):
    return roles(Worker={"template": {"spec": {"hostname": name}}})


async def test_a_spec_that_is_mended_while_its_pod_is_being_refused_does_not_fail_the_job(cluster, controller):
    cluster.inject(Fault(delay=1), "create", "pods")
    cluster.create(merge_patch(jobs.pytorch_job(), hostname("Not_A_Label")))
    await controller.advance(0.5)
    cluster.patch("jobs", "mnist", hostname(None))
    await controller.advance(20)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == (None, PODS)


async def test_an_invalid_pod_fails_the_job_though_the_operator_dies_before_storing_that(cluster, controller):
    with cluster.hold_watch_events("pods"):
        cluster.create(merge_patch(jobs.pytorch_job(), hostname("Not_A_Label")))
        await controller.advance(1)
        await controller.stop()
    async with running_controller(cluster) as successor:
        await successor.advance(10)
    assert (cluster.outcome("mnist"), cluster.live_pods()) == ("Failed", [])
