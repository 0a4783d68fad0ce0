"""`shunter render`."""

import json

import pytest
from click.testing import CliRunner

from shunter.cli.main import main
from shunter.cli.manifests.reading import parse_manifests
from shunter.cli.manifests.writing import dump_yaml
from shunter.controller.api.options import Options
from shunter.informers.resources import PODS, Resource
from tests.crds.cases import CONTAINER, V1_JOBS, mpi, pytorch, runtime, trainjob
from tests.support.waiting import wait_for


def run(*arguments, bodies=()):
    return CliRunner().invoke(main, ["render", *map(str, arguments)], input=dump_yaml(bodies), catch_exceptions=False)


def render(*bodies, flags=()):
    result = run(*flags, "-", bodies=bodies)
    assert result.exit_code == 0, result.output
    return [manifest.body for manifest in parse_manifests(result.stdout_bytes, "output")]


def names(objects):
    return [f"{each['kind']}/{each['metadata']['name']}" for each in objects]


def resource_of(body):
    return Resource(body["apiVersion"], body["kind"], f"{body['kind'].lower()}s")


def test_job_gives_its_pods_and_one_service_and_other_kinds_give_nothing():
    objects = render({"apiVersion": "v1", "kind": "Secret"}, pytorch())
    assert names(objects) == ["Pod/job-master-0", "Pod/job-worker-0", "Pod/job-worker-1", "Service/job-master-0"]
    variables = {each["name"]: each["value"] for each in objects[2]["spec"]["containers"][0]["env"]}
    assert (variables["MASTER_ADDR"], variables["RANK"], variables["WORLD_SIZE"]) == ("job-master-0", "2", "3")


@pytest.mark.parametrize(
    ("flags", "bodies", "changed"),
    [
        (["--worker-services"], [pytorch(Master=1, Worker=1)], "Service/job-worker-0"),
        (["--gang-scheduler-name", "volcano"], [pytorch()], "PodGroup/job"),
        (["--no-status-server"], [runtime(), trainjob()], "ConfigMap/job-tls-config"),
    ],
)
def test_operators_flags_change_the_objects(flags, bodies, changed):
    assert set(names(render(*bodies, flags=flags))) ^ set(names(render(*bodies))) == {changed}


def test_namespace_flag_yields_to_the_manifests_own():
    for body, expected in ((pytorch(), "flag"), (pytorch({"metadata.namespace": "own"}), "own")):
        assert {each["metadata"]["namespace"] for each in render(body, flags=["-n", "flag"])} == {expected}


def test_json_and_yaml_hold_the_same_objects_and_no_terminal_escape():
    job = pytorch({f"{CONTAINER}.args": ["1e3", "y", "\x1b[2J\x9b"]})
    as_json, as_yaml = run("-o", "json", "-", bodies=[job]).stdout, run("-", bodies=[job]).stdout
    assert json.loads(as_json)["items"] == render(job)
    assert render(job)[2]["spec"]["containers"][0]["args"] == ["1e3", "y", "\x1b[2J\x9b"]
    assert (as_json + as_yaml).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("bodies", "words"),
    [
        ([pytorch(), pytorch(Master=2)], "pytorchReplicaSpecs[Master].replicas"),
        ([pytorch(), trainjob()], "its runtime is not among the files"),
        ([runtime()], "no job"),
    ],
)
def test_nothing_is_printed_unless_everything_can_be(bodies, words):
    result = run("-", bodies=bodies)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_job_that_kubectl_would_not_read_is_accounted_for():
    text = dump_yaml([runtime(), trainjob()]).removeprefix("---\n").replace("\n", "\r")
    result = CliRunner().invoke(main, ["render", "-"], input=text.encode())
    assert (result.exit_code, result.stdout) == (1, "")
    assert "kubectl ignores what follows" in result.stderr


def test_api_server_accepts_what_is_rendered_for_every_kind(manual_namespace):
    # A launcher's pod needs its service account to exist.
    manual_namespace.kubectl("create", "serviceaccount", "job-launcher")
    objects = render(*(build() for build in V1_JOBS), runtime(), trainjob(), flags=["-n", manual_namespace])
    for body in objects:
        if body["kind"] != "ServiceAccount":
            query = {"dryRun": "All", "fieldValidation": "Strict"}
            assert manual_namespace.cluster.api.create(resource_of(body), manual_namespace, body, **query)
    owners = {body["metadata"]["ownerReferences"][0]["kind"] for body in objects}
    assert owners == {build()["kind"] for build in V1_JOBS} | {"TrainJob"}


@pytest.mark.parametrize("build", [pytorch, mpi])
def test_rendered_pods_are_the_ones_that_the_operator_creates(manual_namespace, start_operator, build):
    def essence(pod):
        """Leave out what differs between any two pods: the scheduler's choice, and the token volume's name."""
        text = json.dumps([pod["metadata"]["labels"], pod["spec"] | {"nodeName": ""}], sort_keys=True)
        token = next(volume["name"] for volume in pod["spec"]["volumes"] if volume["name"].startswith("kube-api"))
        return json.loads(text.replace(token, "token"))

    pods = [body for body in render(build(), flags=["-n", manual_namespace]) if body["kind"] == "Pod"]
    start_operator(manual_namespace, f"--pytorch-init-container-image={Options().pytorch_init_image}")
    manual_namespace.create(build())
    wait_for(lambda: len(manual_namespace.pods()) == len(pods), "the pods")
    for pod in pods:
        created = manual_namespace.get(PODS, pod["metadata"]["name"])
        pod["metadata"]["name"] += "-rendered"
        defaulted = manual_namespace.cluster.api.create(PODS, manual_namespace, pod, dryRun="All")
        assert essence(defaulted) == essence(created)


def test_users_jobs_all_render(shared_manifests):
    result = run(shared_manifests)
    owners = {each.body["metadata"]["ownerReferences"][0]["name"] for each in parse_manifests(result.stdout_bytes, "-")}
    assert len(owners) == len([file for file in shared_manifests.glob("*.yaml") if not file.name.startswith("runtime")])
