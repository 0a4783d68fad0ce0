"""What the values of the runtimes chart give to a job."""

import pytest

from shunter.controller.api.description import JOB_BUDGET
from shunter.controller.api.settings import RestartScope
from tests.settings.described import describe
from tests.support.jobs import pod_specs, train_job
from tests.support.runtimes import RUNTIMES_CHART


def runtimes(helm, **values):
    rendered = helm.template("runtimes", RUNTIMES_CHART, "--kube-version=1.34.0", values=values)
    return {each["metadata"]["name"]: each for each in rendered}


def job_on(runtime):
    job = describe(train_job(runtime=runtime["metadata"]["name"], trainer={"command": ["train"]}), runtime=runtime)
    assert not job.problems
    return job


def shared_memory(pod_spec):
    [container] = pod_spec["containers"]
    volumes = {volume["name"]: volume["emptyDir"] for volume in pod_spec.get("volumes", ())}
    return [volumes[each["name"]] for each in container.get("volumeMounts", ()) if each["mountPath"] == "/dev/shm"]


def test_shared_memory_reaches_every_container_that_trains(helm):
    own = {"jax-distributed": {"sharedMemory": "512Mi"}, "xgboost-distributed": {"sharedMemory": ""}}

    for name, runtime in runtimes(helm, sharedMemory="8Gi", runtimes=own).items():
        size = own.get(name, {"sharedMemory": "8Gi"})["sharedMemory"]
        for spec in pod_specs(runtime):
            gets_it = size and spec["containers"][0]["name"] == "node"
            assert shared_memory(spec) == ([{"medium": "Memory", "sizeLimit": size}] if gets_it else []), name
        assert job_on(runtime).groups


def test_the_budget_and_the_defaults_reach_jobs_and_change_no_runtimes_spec(helm):
    own = {"torch-distributed": {"jobDefaults": {"profile": "resilient"}}, "jax-distributed": {"maxRestarts": 0}}

    plain, changed = runtimes(helm), runtimes(helm, maxRestarts=2_000_000, runtimes=own)

    assert [each["spec"] for each in changed.values()] == [each["spec"] for each in plain.values()]
    jobs = {name: job_on(runtime) for name, runtime in changed.items()}
    budgets = {name: job.budgets[JOB_BUDGET] for name, job in jobs.items()}
    assert budgets == dict.fromkeys(plain, 2_000_000) | {"jax-distributed": 0}
    in_place = [name for name, job in jobs.items() if job.settings.restart_scope is RestartScope.IN_PLACE]
    assert in_place == ["torch-distributed"]


@pytest.mark.parametrize(("name", "value"), [("sharedMemory", 8), ("maxRestarts", -1), ("maxRestarts", 1.5)])
def test_a_bad_value_is_refused_by_name(helm, name, value):
    result = helm.run("template", RUNTIMES_CHART, "--kube-version=1.34.0", values={name: value})

    assert f"{name}: {value} is not a" in result.stderr
