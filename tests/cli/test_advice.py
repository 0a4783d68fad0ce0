"""Advice fits the job that it is given for. The real operator writes each status, on a fake cluster."""

from typing import NamedTuple

import pytest

from shunter.controller.view.explanation import explain
from tests.cli.test_why import view_in, why
from tests.cli.test_why_settings import LONG_AGO, restarting_after
from tests.settings.described import job_of, with_command
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import pod_specs, pytorch_job, train_job, training_runtime
from tests.support.virtual_time import on_virtual_time


class Case(NamedTuple):
    bodies: list
    happens: object
    advised: str
    not_advised: str


def last_pod(fake):
    return fake.pod_names()[-1]


def exits(code=1, **how):
    def happen(fake):
        fake.start_pods()
        fake.finish_pod(last_pod(fake), code, **how)

    return happen


def evicted(fake):
    fake.start_pods()
    fake.evict_pod(last_pod(fake))


def over_storage_limit(fake):
    fake.start_pods()
    fake.evict_pod_for_storage(last_pod(fake), 1)


def runs(fake):
    fake.start_pods()


def node_is_lost(fake):
    fake.start_pods()
    fake.lose_node(fake.pod(last_pod(fake))["spec"]["nodeName"])


def unschedulable(*clauses):
    message = f"0/9 nodes are available: {', '.join(f'3 {each}' for each in clauses)}. preemption: Insufficient cpu."
    return lambda fake: fake.leave_unschedulable(last_pod(fake), message)


def never(**container):
    job = pytorch_job(restart_policy="Never")
    for spec in pod_specs(job):
        spec["containers"][0] |= container
    return [job]


def role_with_deadline():
    runtime = training_runtime()
    runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["activeDeadlineSeconds"] = 10
    return runtime


def runtime_that_gives_up():
    runtime = training_runtime(backoff_limit=0, max_restarts=3)
    runtime["spec"]["template"]["spec"]["failurePolicy"]["rules"] = [{"action": "FailJobSet"}]
    return runtime


JOB, GANG = [pytorch_job()], {"restart-scope": "job"}
CORDONED, TAINTED = "node(s) were unschedulable", "node(s) had untolerated taint"
NO_SHARED_MEMORY = "RuntimeError: DataLoader worker is killed. It is possible that workers are out of shared memory."
CASES = {
    "a TrainJob out of retries": Case(
        [training_runtime(backoff_limit=0), train_job()], exits(), "set shunter.dev/max-restarts", "backoffLimit"
    ),
    "a TrainJob out of restarts": Case(
        [training_runtime(), train_job(settings=GANG)], exits(), "max-restarts to more than 0", "backoffLimit"
    ),
    "a runtime's rule": Case([runtime_that_gives_up(), train_job()], exits(), "failurePolicy", "max-restarts"),
    "backoffLimit holds": Case(
        [pytorch_job(settings=GANG, backoff_limit=0)], exits(), "backoffLimit above 0", "max-restarts"
    ),
    "max-restarts holds": Case(
        [pytorch_job(settings=GANG | {"max-restarts": 0}, backoff_limit=5)], exits(), "max-restarts above 0", "backoff"
    ),
    "evicted with a scope": Case([pytorch_job(settings=GANG)], evicted, "recovers by itself", "restart-scope"),
    "evicted without one": Case(never(), evicted, "restart-scope to job", "Mend"),
    "evicted too often": Case(
        [pytorch_job(settings=GANG | {"max-disruptions": 0}, backoff_limit=0)],
        evicted,
        "raise shunter.dev/max-disruptions",
        "restart-scope",
    ),
    "evicted under MPI": Case(
        [job_of("MPIJob", GANG, restart_policy="OnFailure")], evicted, "recovers by itself", "checkpoint-signal"
    ),
    "a lost node": Case([with_command(pytorch_job())], node_is_lost, "node-timeout acts sooner", "once their"),
    "a lost node under MPI": Case([job_of("MPIJob")], node_is_lost, "five minutes", "node-timeout"),
    "cordoned": Case(JOB, unschedulable(CORDONED), "uncordons", "Ask for less"),
    "cordoned, by its taint": Case(
        JOB, unschedulable(f"{TAINTED} {{node.kubernetes.io/unschedulable: }}"), "uncordons", "toleration"
    ),
    "cordoned until the timeout": Case(
        [pytorch_job(settings={"startup-timeout": "20s"})], unschedulable(CORDONED), "uncordons", "Ask for less"
    ),
    "nodes that are down": Case(
        JOB, unschedulable(f"{TAINTED} {{node.kubernetes.io/not-ready: }}"), "not ready", "toleration"
    ),
    "full, beside a control plane": Case(
        JOB,
        unschedulable("Insufficient cpu", f"{TAINTED} {{node-role.kubernetes.io/control-plane: }}"),
        "Ask for less",
        "toleration",
    ),
    "a taint that reads like a reason": Case(
        JOB, unschedulable(f"{TAINTED} {{Insufficient: persistentvolumeclaim}}"), "toleration", "Ask for less"
    ),
    "a selector": Case(
        JOB, unschedulable("node(s) didn't match Pod's node affinity/selector"), "nodeSelector", "Ask for less"
    ),
    "a host port": Case(JOB, unschedulable("node(s) didn't have free ports for the pod"), "host port", "Ask for less"),
    "an unknown reason": Case(JOB, unschedulable("node(s) are haunted"), "kubectl describe pods", "Ask for less"),
    "past the deadline and training": Case(
        [pytorch_job(active_deadline_seconds=10)], runs, "may still be writing checkpoints", "new job"
    ),
    "past the deadline and stopped": Case(
        [pytorch_job(active_deadline_seconds=10, clean_pod_policy="Running")], runs, "submit --replace", "still be"
    ),
    "past the deadline and never started": Case(
        [pytorch_job(active_deadline_seconds=10)], unschedulable(CORDONED), "uncordons", "checkpoint"
    ),
    "past a role's deadline": Case([role_with_deadline(), train_job()], runs, "in the runtime's role", "signal"),
    "a runtime of the namespace": Case([train_job()], lambda fake: None, "get trainingruntimes", "cluster"),
    "over its memory limit": Case(
        never(resources={"limits": {"memory": "1Gi"}}), exits(137, reason="OOMKilled"), "Raise the limit", "Request"
    ),
    "over its storage limit": Case(never(), over_storage_limit, "ephemeral-storage limit", "node"),
    "without /dev/shm": Case(never(), exits(log=NO_SHARED_MEMORY), "Mount an emptyDir", "Enlarge"),
    "with /dev/shm": Case(
        never(volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}]), exits(log=NO_SHARED_MEMORY), "Enlarge", "Mount"
    ),
    "a log that only mentions troubles": Case(
        never(),
        exits(log="CUDA out of memory, halving the batch\nEvicted 3 blocks; OOMKilled=0\nKeyError: 'x'"),
        "Read the whole log",
        "memory",
    ),
}


async def after(case):
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        for body in case.bodies:
            fake.create(body)
        await controller.settle()
        case.happens(fake)
        await controller.advance(40)
    return fake


@on_virtual_time
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_advice_fits_the_job_and_stays_the_same_when_the_operators_messages_are_reworded(case):
    fake = await after(case)
    advice = (await why(fake)).partition("\nTry\n")[2]
    assert case.advised in advice
    assert case.not_advised not in advice

    before, status = explain(await view_in(fake)).suggestions, fake.status("mnist")
    ledger = status["shunter"]
    for said in (*status.get("conditions", ()), ledger.get("waiting", {}), ledger.get("lastWait", {})):
        said["message"] = "Insufficient exceeded quota: deadline"
    fake.patch("jobs", "mnist", {"status": status})
    assert explain(await view_in(fake)).suggestions == before


REPORTS = {"report-progress": "true", "progress-timeout": "5m"}


@on_virtual_time
@pytest.mark.parametrize(
    ("job", "reasons", "advised", "not_advised"),
    [
        (job_of(settings=REPORTS), [], "With shunter.dev/silence-timeout", "raise shunter.dev/silence"),
        (job_of("MPIJob", REPORTS), [], "raise shunter.dev/progress-timeout", "silence"),
        (job_of(settings=REPORTS | {"silence-timeout": "5m"}), ["SilenceTimeout"], "raise shunter.dev/sil", "progress"),
        (job_of(settings=REPORTS, restart_policy="Never"), ["ProgressTimeout"], "OnFailure", "max-restarts"),
    ],
)
async def test_advice_on_a_hang_names_only_settings_that_would_help(job, reasons, advised, not_advised):
    ledger = {"version": 1, **restarting_after("Hang", ""), "failureReasons": reasons, "failedByIncident": True}
    failed = [{"type": "Failed", "status": "True", "lastTransitionTime": LONG_AGO}] if reasons else []
    fake = FakeCluster()
    fake.create(job | {"status": {"shunter": ledger, "conditions": failed}})
    advice = " ".join(explain(await view_in(fake)).suggestions)
    assert advised in advice
    assert not_advised not in advice
