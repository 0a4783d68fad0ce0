"""`lint` and `render` with what the files lack read from a cluster."""

import json

import pytest

from shunter.cli.manifests.writing import dump_yaml
from shunter.sandbox.admin import NAMESPACES
from tests.cli.commands import invoke, the_error
from tests.crds.cases import JOB, runtime, trainjob

IMAGE = f"{JOB}.template.spec.containers.0.image"


@pytest.fixture(scope="module")
def team(cluster):
    team = cluster.new_namespace(manual=True)
    team.create(runtime({IMAGE: "example.com/live:1"}))
    cluster.api.patch(NAMESPACES, None, team, {"metadata": {"annotations": {"shunter.dev/restart-scope": "job"}}})
    return team


def run(team, *words, bodies=None, token=None):
    """The kubeconfig's context names the namespace."""
    kubeconfig = team.cluster.kubeconfig_for(token or team.cluster.control_plane.tokens["operator"], str(team))
    return invoke(*words, "-", input=dump_yaml(bodies or [trainjob()]), env={"KUBECONFIG": str(kubeconfig)})


def test_render_takes_the_runtime_from_the_cluster_unless_the_files_have_it(team):
    for bodies, image in (([trainjob()], "live"), ([trainjob(), runtime()], "train")):
        objects = json.loads(run(team, "render", "--from-cluster", "-o", "json", bodies=bodies).stdout)["items"]
        pods = [each for each in objects if each["kind"] == "Pod"]
        assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [f"example.com/{image}:1"] * 2
        assert {pod["metadata"]["namespace"] for pod in pods} == {team}


def test_lint_checks_a_job_with_its_runtime_and_its_namespaces_defaults_only_when_asked(team):
    assert "checked without it" in run(team, "lint").stdout
    result = run(team, "lint", "--from-cluster")
    assert "may not restart" in result.stdout
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "Checked 1 object: 0 errors, 1 warning.")


@pytest.mark.parametrize("name", ["absent", "../runtime"])
def test_a_runtime_that_the_cluster_lacks_too_is_an_error(team, name):
    job = trainjob({"spec.runtimeRef.name": name})
    result = invoke("lint", "--kubeconfig", team.cluster.kubeconfig, "-n", team, "-", input=dump_yaml([job]))
    assert result.exit_code == 1
    assert "spec.runtimeRef: neither the cluster nor the files" in result.stdout


def test_a_user_needs_the_right_to_read_the_runtime_but_not_the_namespace(team):
    team.kubectl("create", "serviceaccount", "reader")
    token = team.kubectl("create", "token", "reader").strip()
    assert "no permission" in run(team, "lint", "--from-cluster", token=token).stderr
    result = run(team, "lint", "--from-cluster", token=token, bodies=[trainjob(), runtime()])
    assert (result.exit_code, "may not read namespace" in result.stderr) == (0, True)


def test_having_no_cluster_is_one_line(tmp_path):
    result = invoke("lint", "--kubeconfig", tmp_path / "absent", "-", input=dump_yaml([trainjob()]))
    assert the_error(result).startswith("no cluster")
