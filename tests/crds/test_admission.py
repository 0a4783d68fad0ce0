"""What a real API server accepts and refuses with our CRDs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from scripts import generate_core_schemas
from shunter.controller.crds import all_crds
from shunter.sandbox.admin import RefusedError
from tests.crds.cases import BAD, GOOD, MALFORMED, V1_JOBS, pytorch, runtime, trainjob


def dry_run(cluster, body):
    return cluster.api.create(cluster.resources[body["kind"]], "default", body, dryRun="All", fieldValidation="Strict")


@pytest.mark.parametrize("case", GOOD)
def test_good_object_is_accepted(cluster, case):
    assert dry_run(cluster, GOOD[case])["metadata"]["uid"]


@pytest.mark.parametrize("case", BAD | MALFORMED)
def test_bad_object_is_refused_in_words_that_say_what_to_change(cluster, case):
    body, field, words = (BAD | MALFORMED)[case]
    with pytest.raises(RefusedError) as refusal:
        dry_run(cluster, body)
    assert field in str(refusal.value)
    assert words in str(refusal.value)
    assert "evaluating rule" not in str(refusal.value)


@pytest.mark.parametrize("build", V1_JOBS)
def test_only_the_run_policy_that_the_sdk_needs_is_written_into_a_job(cluster, build):
    assert dry_run(cluster, build())["spec"] == build({"spec.runPolicy": {"suspend": False}})["spec"]


def test_pod_template_has_no_defaults_but_the_keys_of_its_lists():
    def defaults(schema, name):
        if "default" in schema:
            yield name, schema["default"]
        for field, inner in schema.get("properties", {}).items():
            yield from defaults(inner, field)
        for key in schema.keys() & {"items", "additionalProperties"}:
            yield from defaults(schema[key], name)

    spec = all_crds()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert set(defaults(spec["properties"]["pytorchReplicaSpecs"], "")) == {("protocol", "TCP"), ("name", "")}


def test_trainjob_and_runtime_get_kubeflows_defaults(cluster):
    assert dry_run(cluster, trainjob({"spec.runtimeRef": {"name": "torch"}}))["spec"] == {
        "runtimeRef": {"name": "torch", "apiGroup": "trainer.kubeflow.org", "kind": "ClusterTrainingRuntime"},
        "suspend": False,
        "managedBy": "trainer.kubeflow.org/trainjob-controller",
    }
    assert dry_run(cluster, runtime({"spec.mlPolicy": {"mpi": {}}}))["spec"]["mlPolicy"]["mpi"] == {
        "numProcPerNode": 1,
        "mpiImplementation": "OpenMPI",
        "sshAuthMountPath": "/root/.ssh",
        "runLauncherAsNode": False,
    }


def test_generated_name_is_checked_at_its_full_length(cluster):
    with pytest.raises(RefusedError, match=r"shorten metadata\.name"):
        dry_run(cluster, pytorch({"metadata": {"generateName": "a" * 50}}))


def test_printed_crds_fit_client_side_apply(cluster):
    printed = subprocess.check_output([Path(sys.executable).with_name("shunter"), "crds"], text=True)
    assert list(yaml.load_all(printed, yaml.CSafeLoader)) == all_crds()
    # Client-side apply stores each CRD in an annotation of itself, which the server limits to 256 KiB.
    largest = max(all_crds(), key=lambda crd: len(json.dumps(crd)))
    applied = cluster.kubectl("apply", "--dry-run=server", "--openapi-patch=false", "-f", "-", input=largest)
    assert "configured (server dry run)" in applied


def test_users_manifests_are_accepted_as_they_are(cluster, shared_manifests):
    files = sorted(shared_manifests.glob("*.yaml"))
    assert files
    for file in files:
        body = yaml.safe_load(file.read_text())
        body["metadata"].pop("namespace", None)
        assert dry_run(cluster, body)["metadata"]["uid"], file


def test_core_schemas_are_those_of_the_pinned_api_server(cluster):
    extracted = generate_core_schemas.extract(lambda path: cluster.kubectl("get", "--raw", path))
    assert extracted == generate_core_schemas.OUTPUT.read_text(), "run scripts/generate_core_schemas.py"
