"""The progress examples, with unchanged clients, through the chart's Service and the kubelet's projected tokens."""

import sysconfig

import pytest
import yaml

from tests.support.jobs import outcome, role, train_job, training_runtime
from tests.support.node.host import CHECKOUT
from tests.support.waiting import wait_for

JOB_SECONDS = 600


def example(name):
    return yaml.safe_load((CHECKOUT / "examples" / "progress" / name).read_text())


def runtime_with_template(namespace):
    runtime = training_runtime(namespace=namespace, backoff_limit=0)
    return runtime, runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]


def final_report(namespace, job):
    """Wait for the job to succeed at 100%. Return the last report's seconds left, and its metrics."""
    kind, name = job["kind"], job["metadata"]["name"]
    assert wait_for(lambda: outcome(namespace.get(kind, name)), f"{name} to end", JOB_SECONDS) == "Succeeded"
    ended = namespace.wait_for_status(kind, name, lambda s: s["trainerStatus"]["progressPercentage"] == 100, "100%")
    report = ended["status"]["trainerStatus"]
    return report["estimatedRemainingSeconds"], {metric["name"]: metric["value"] for metric in report["metrics"]}


@pytest.fixture
def transformers_packages(built_in, tmp_path, monkeypatch):
    """A folder of packages to put on top of this environment's torch."""
    (tmp_path / "excludes.txt").write_text("numpy\ntorch\n")
    monkeypatch.setenv("UV_EXCLUDE", str(tmp_path / "excludes.txt"))
    return sysconfig.get_path("purelib", vars={"base": str(built_in.venv("transformers"))})


def test_the_sdk_reports_from_a_trainjob_and_from_a_pytorchjob(built_in, namespace):
    sdk = built_in.venv("sdk-v2")
    v1 = example("pytorchjob.yaml")
    (container,) = built_in.with_python(role(v1, "Master")["template"], sdk)["spec"]["containers"]
    container["command"].append("--steps=40")
    runtime, template = runtime_with_template(namespace)
    built_in.with_python(template, sdk)
    v2 = train_job("fit-line-v2", nodes=1, namespace=namespace)
    v2["spec"]["trainer"]["command"] = container["command"]

    for manifest in (runtime, v1, v2):
        namespace.create(manifest)

    assert [final_report(namespace, job) for job in (v1, v2)] == [(0, {"slope": "3.0"})] * 2


def test_the_transformers_callback_moves_a_trainjob_to_100(built_in, namespace, transformers_packages):
    runtime, template = runtime_with_template(namespace)
    template["spec"]["containers"][0]["env"] = [{"name": "PYTHONPATH", "value": transformers_packages}]
    built_in.with_python(template, paths=[transformers_packages])
    job = example("trainjob.yaml")
    job["spec"]["runtimeRef"] = {"kind": "TrainingRuntime", "name": runtime["metadata"]["name"]}
    del job["spec"]["trainer"]["image"]

    namespace.create(runtime)
    namespace.create(job)
    seconds_left, metrics = final_report(namespace, job)

    assert seconds_left == 0
    assert float(metrics["loss"]) < float(metrics["train_loss"]), "the last loss is below the average: it learned"
