"""Values reach the operator as they were meant, and bad ones are refused by name."""

import re
import tomllib

import pytest
import yaml

from shunter.cli.operator_config import operator_config
from shunter.cli.run import command as run_command
from shunter.controller.api.settings import PARSERS
from shunter.controller.kinds.registry import KINDS
from tests.support.helm import CHART

CHECKOUT = CHART.parents[1]
DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
MONITORING = {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")}


def container(objects):
    return objects["Deployment", "ops", "shunter"]["spec"]["template"]["spec"]["containers"][0]


def test_helm_finds_nothing_to_complain_about(helm):
    values = {"image": {"repository": "example.com/shunter"}, "metrics": MONITORING}

    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)


def test_the_chart_has_the_projects_version_and_kinds():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())

    assert chart["appVersion"] == tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert set(DEFAULTS["kinds"]) == {kind.lower() for kind in KINDS}


def test_every_value_is_documented():
    section = (CHECKOUT / "docs" / "reference.md").read_text().partition("\n## Chart values")[2].partition("\n## ")[0]
    documented = set(re.findall(r"`([\w.]+)`", section))

    def undocumented(path, value):
        if path in documented:
            return []
        if isinstance(value, dict) and value:
            return [missing for key, inner in value.items() for missing in undocumented(f"{path}.{key}", inner)]
        return [path]

    assert [missing for key, value in DEFAULTS.items() for missing in undocumented(key, value)] == []


def test_the_operator_accepts_every_flag_that_the_chart_can_pass(render):
    operator = {
        "gangScheduler": "volcano",
        "workerServices": True,
        "sidecarContainers": ["a", "b"],
        "maxReplicas": 500,
        "stopFailedPods": True,
        "forceDeleteAfter": "1h30m",
        "failureLog": "off",
        "pytorchInitContainer": True,
        "pytorchInitContainerImage": "example.com/init:1",
        "mpiKubectlDeliveryImage": "example.com/kubectl:1",
        "workers": 7,
        "apiQps": 11,
        "apiBurst": 2_000_000,
        "logLevel": "warning",
        "logFormat": "console",
    }
    assert operator.keys() == DEFAULTS["operator"].keys()
    status_server = {"externalSecret": True, "secretName": "theirs"}

    subcommand, *flags = container(render(operator=operator, statusServer=status_server, watchNamespaces=["a"]))["args"]

    assert subcommand == "run"
    parsed = run_command.make_context("run", flags).params
    # Helm reads numbers as floats, and would print this one as 2e+06.
    assert parsed["kube_api_burst"] == 2_000_000
    assert parsed["pytorch_init_container_image"] == "example.com/init:1"
    assert parsed["status_server_secret_external"] is True


def test_every_setting_can_be_a_job_default_and_keeps_its_text(render):
    defaults = dict.fromkeys(PARSERS, "none")
    defaults |= {"max-restarts": 0, "max-disruptions": 2_000_000, "report-progress": False, "node-timeout": "1m30s"}
    defaults["progress-pattern"] = r'"a=b", $(HOME) (?P<step>\d+)$$'

    # The kubelet turns each $$ of an argument into $, and expands nothing that follows it.
    _, *flags = container(render(jobDefaults=defaults))["args"]
    assert not any("$" in flag.replace("$$", "") for flag in flags)
    parsed = run_command.make_context("run", [flag.replace("$$", "$") for flag in flags]).params

    texts = {"max-restarts": "0", "max-disruptions": "2000000", "report-progress": "false"}
    assert operator_config(parsed, None).options.job_defaults == defaults | texts


def test_switches_that_are_off_reach_the_operator(render):
    _, *flags = container(render(operator={"pytorchInitContainer": False}, statusServer={"enabled": False}))["args"]

    parsed = run_command.make_context("run", flags).params
    assert (parsed["pytorch_init_container_image"], parsed["status_server"]) == ("", False)


def test_text_stays_text(render):
    text = 'a: "b" #c\n- {{ .Values }}'

    objects = render(extraArgs=[text], podAnnotations={"note": text}, podLabels={"app.kubernetes.io/name": "other"})

    pod = objects["Deployment", "ops", "shunter"]["spec"]["template"]["metadata"]
    assert container(objects)["args"][-1] == pod["annotations"]["note"] == text
    assert pod["labels"]["app.kubernetes.io/name"] == "shunter"


def test_the_longest_release_name_gives_legal_names(render):
    names = [name for kind, _, name in render(release="r" * 53, metrics=MONITORING) if kind == "Service"]

    assert [len(name) <= 63 for name in names] == [True, True]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"kinds": {"mxjob": True}}, "mxjob"),
        ({"kinds": dict.fromkeys(DEFAULTS["kinds"], False)}, "every kind is off"),
        ({"operator": {"forceDeleteAfter": "soon"}}, "forceDeleteAfter"),
        ({"operator": {"maxReplicas": 10_001}}, "maxReplicas"),
        ({"jobDefaults": {"restart-scop": "job"}}, "restart-scop"),
        ({"jobDefaults": {"silence-timeout": 600}}, "silence-timeout"),
        ({"watchNamespaces": ["a,b"]}, "watchNamespaces"),
        ({"rbac": {"clusterScoped": False}}, "needs watchNamespaces"),
        ({"rbac": {"clusterScoped": False}, "watchNamespaces": ["a"]}, "needs statusServer.enabled=false"),
        ({"statusServer": {"externalSecret": True}}, "needs statusServer.secretName"),
        ({"serviceAccount": {"create": False}}, "needs serviceAccount.name"),
    ],
)
def test_a_bad_value_is_refused_by_name(helm, values, complaint):
    result = helm.run("template", CHART, values={"image": {"repository": "x"}, "crds": {"install": False}, **values})

    assert result.returncode != 0
    assert complaint in result.stderr
