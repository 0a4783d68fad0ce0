"""Jobs in mid-run live through an upgrade to the present code, and through the rollback after it."""

from base64 import b64decode

from shunter.informers.resources import CONFIG_MAPS, SECRETS, SERVICES
from tests.support.jobs import env
from tests.upgrade.deployment import Deployment
from tests.upgrade.json_paths import leaves
from tests.upgrade.releases import PRESENT
from tests.upgrade.training import ERROR, Training, gang_job, runtime, runtime_job


def stored_state(namespace, jobs):
    """Return all that a change of version must leave as it is, as values by their paths."""
    state = {job.name: {part: job.get()[part] for part in ("spec", "status")} for job in jobs}
    for name, pod in namespace.pods().items():
        state[f"Pod/{name}"] = {"uid": pod["metadata"]["uid"], "containers": pod["status"]["containerStatuses"]}
    for resource in (SERVICES, CONFIG_MAPS, SECRETS):
        for name, found in namespace.objects(resource).items():
            state[f"{resource.kind}/{name}"] = {"uid": found["metadata"]["uid"], "data": found.get("data")}
    return dict(leaves(state))


def without_names(path):
    """Return a path without the object's name and the list indexes, so that it names a field."""
    return tuple(step for step in path[1:] if isinstance(step, str))


def pod_turnover(namespace):
    writes = namespace.operator_writes()
    return {verb: writes[verb, "pods"] for verb in ("create", "delete")}


def roll_out_and_check_that_nothing_is_lost(deployment, version, jobs, *, readable=lambda path: True):
    namespace = deployment.namespace
    deployment.wait_until_idle()
    before, turnover = stored_state(namespace, jobs), pod_turnover(namespace)
    kept = {path: value for path, value in before.items() if readable(path)}

    deployment.roll_out(version)

    after = stored_state(namespace, jobs)
    assert {path: after.get(path) for path in kept} == kept
    assert pod_turnover(namespace) == turnover


def crash_and_recover(jobs, code):
    crashed = [job.crash(code) for job in jobs]
    for job, pod in zip(jobs, crashed, strict=True):
        job.wait_until_running(without=pod)


def spent(job):
    """Return the retries that a job has used, the crashes that it has counted, and its incidents' exit codes."""
    ledger = job.ledger()
    crashes = [each["first"] for each in ledger["incidents"] if each["first"]["cause"] == "Crash"]
    assert {crash["message"] for crash in crashes} == {ERROR}
    return sum(ledger["retries"].values()), ledger["restarts"]["Crash"], [crash["exitCode"] for crash in crashes]


def test_running_jobs_outlast_an_upgrade_and_a_rollback(released, namespace, tmp_path):
    with Deployment(namespace, tmp_path) as deployment:
        # The release brings both jobs to mid-run. Each spends a retry, and the gang also loses a pod from outside.
        deployment.roll_out(released)
        namespace.create(runtime(retries=2, namespace=namespace))
        gang = Training(namespace, gang_job("gang", retries=3, namespace=namespace))
        train = Training(namespace, runtime_job("train", namespace=namespace))
        jobs = [gang, train]
        for job in jobs:
            job.wait_until_running()
        evicted = gang.pods()[-1]
        namespace.delete("Pod", evicted["metadata"]["name"])
        gang.wait_until_running(without=evicted)
        crash_and_recover(jobs, code=11)
        for job in jobs:
            job.report(10)
            assert spent(job) == (1, 1, [11])
        [secret] = namespace.objects(SECRETS).values()
        first_ca = b64decode(secret["data"]["ca.crt"]).decode()
        survivor = train.pods()[0]["metadata"]["uid"]
        # From here on, only the job's snapshot knows what its runtime used to say.
        edited = runtime(retries=2, namespace=namespace, edition="second")
        namespace.patch("TrainingRuntime", "torch", {"spec": edited["spec"]})
        written_by_the_release = stored_state(namespace, jobs).keys()

        # The present code takes over, and counts on from where the release stopped.
        roll_out_and_check_that_nothing_is_lost(deployment, PRESENT, jobs)
        for job in jobs:
            job.report(20, first_ca)
        incidents = [job.ledger()["incidents"] for job in jobs]
        crash_and_recover(jobs, code=12)
        for job, earlier in zip(jobs, incidents, strict=True):
            assert spent(job) == (2, 2, [11, 12])
            assert dict(leaves(earlier)).items() <= dict(leaves(job.ledger()["incidents"])).items()
        assert (gang.ledger()["attempt"], gang.ledger()["disruptions"]) == (3, 1)
        assert [env(pod)["EDITION"] for pod in train.pods()] == ["first", "first"]
        newcomers = [
            Training(namespace, gang_job("new-gang", retries=1, namespace=namespace)),
            Training(namespace, runtime_job("new-train", namespace=namespace)),
        ]
        for job in newcomers:
            job.wait_until_running()
        for job in newcomers:
            job.report(20)
        assert [job.ledger()["usage"].get("partial", False) for job in jobs + newcomers] == [True, True, False, False]

        # The release takes over again. It may drop the fields that it has never heard of, but no others.
        known = {without_names(path) for path in written_by_the_release}
        roll_out_and_check_that_nothing_is_lost(
            deployment, released, jobs + newcomers, readable=lambda path: without_names(path) in known
        )
        for job in jobs + newcomers:
            job.report(30, first_ca)
        crash_and_recover([gang, *newcomers], code=13)
        assert [spent(job) for job in (gang, *newcomers)] == [(3, 3, [11, 12, 13]), (1, 1, [13]), (1, 1, [13])]
        assert train.pods()[0]["metadata"]["uid"] == survivor

        # The TrainJob has spent one retry under each version, so its next crash is final.
        train.crash()
        for job in (gang, *newcomers):
            job.finish()
        assert [job.wait_for_outcome() for job in jobs + newcomers] == ["Succeeded", "Failed", "Succeeded", "Succeeded"]
