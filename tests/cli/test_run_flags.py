"""`shunter run` takes Training Operator's command line."""

import json
import subprocess
from dataclasses import replace

import click
import pytest

from shunter.cli.operator_config import operator_config
from shunter.cli.run import command
from shunter.controller.config import OperatorConfig
from tests.support.operator_process import SHUNTER

UPSTREAM = """
    metrics-bind-address=:8080 health-probe-bind-address=:8081 leader-elect leader-election-id=lock
    enable-scheme=TFJob enable-scheme=pytorchjob gang-scheduler-name=volcano namespace=team controller-threads=3
    kube-api-qps=20 kube-api-burst=30 pytorch-init-container-image=alpine:3.10 pytorch-init-container-max-tries=7
    pytorch-init-container-template-file=/absent mpi-kubectl-delivery-image=delivery:1 webhook-server-port=9443
    webhook-service-name=a webhook-secret-name=b kubeconfig=/absent zap-devel=false zap-encoder=json zap-log-level=2
    zap-stacktrace-level=error zap-time-encoding=iso8601
""".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in ("MY_POD_NAMESPACE", "KUBEFLOW_NAMESPACE", "CUSTOM_CLUSTER_DOMAIN", "POD_IP"):
        monkeypatch.delenv(name, raising=False)


def configured(*arguments, service_account=None):
    return operator_config(command.make_context("run", list(arguments)).params, service_account)


@pytest.mark.parametrize("dashes", ["-", "--"])
def test_every_upstream_flag_is_taken(dashes):
    config = configured(*(dashes + flag for flag in UPSTREAM))
    options = config.options
    assert [kind.resource.kind for kind in config.kinds] == ["TFJob", "PyTorchJob"]
    assert (config.namespaces, config.workers, config.qps, config.burst) == (["team"], 3, 20, 30)
    assert (config.leader_election.name, options.gang_scheduler) == ("lock", "volcano")
    assert (options.pytorch_init_image, options.pytorch_init_max_tries) == ("alpine:3.10", 7)
    assert options.mpi_kubectl_image == "delivery:1"


def test_the_flags_defaults_are_those_that_lint_render_and_the_tests_assume():
    assert replace(configured(), kinds=(), progress=None) == OperatorConfig(kinds=(), namespaces=[])


def test_a_value_may_stand_apart_and_look_like_a_flag():
    config = configured("-leader-elect", "-leader-election-id", "-namespace", "--namespace", "a,b", "-namespace=a")
    assert (config.leader_election.name, config.namespaces) == ("-namespace", ["a", "b"])


@pytest.mark.parametrize(("flag", "on"), [("", False), ("--leader-elect=true", True), ("-leader-elect=0", False)])
def test_a_switch_takes_a_value(flag, on):
    assert (configured(*flag.split()).leader_election is not None) == on


def test_an_empty_image_leaves_the_init_container_out():
    assert configured("--pytorch-init-container-image=").options.pytorch_init_image == ""


def test_our_namespace_comes_from_the_variable_then_the_service_account(monkeypatch):
    assert configured().progress.namespace == "kubeflow-system"
    assert configured(service_account="account").progress.namespace == "account"
    monkeypatch.setenv("MY_POD_NAMESPACE", "variable")
    assert configured(service_account="account").progress.namespace == "variable"


@pytest.mark.parametrize(
    ("pod_ip", "flags", "address"),
    [
        ("10.0.0.7", [], "10.0.0.7:10443"),
        ("10.0.0.7", ["--advertise-address=fd00::7"], "[fd00::7]:10443"),
        ("", ["--status-server-bind-address=127.0.0.1:9"], "127.0.0.1:9"),
        ("", [], ""),
    ],
)
def test_the_leader_advertises_where_standbys_reach_it(monkeypatch, pod_ip, flags, address):
    monkeypatch.setenv("POD_IP", pod_ip)
    assert configured("--leader-elect", *flags).leader_election.address == address


def test_the_watched_namespace_defaults_to_upstreams_variable(monkeypatch):
    monkeypatch.setenv("KUBEFLOW_NAMESPACE", "team")
    assert configured().namespaces == ["team"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--enable-scheme=pytorch", "did you mean pytorchjob"),
        ("--namespace=Team_A", "'Team_A' is not the name of a namespace"),
        ("--force-delete-after=5", "write it like 90s"),
        ("--job-default=resilient", "as NAME=VALUE"),
        ("--job-default=profil=resilient", "did you mean profile"),
        ("--job-default=shunter.dev/node-timeout=5s", "--job-default: node-timeout: must be at least 10s"),
        ("--sidecar-containers=a;b", "not a container name"),
        ("--leader-elect --leader-election-lease-duration=5s", "longer than the renew deadline"),
        ("--status-server-url=http://plain", "https://"),
        ("--leader-elect --advertise-address=leader:10443", "must be an IP address"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(flags, cause):
    with pytest.raises(click.UsageError, match=cause):
        configured(*flags.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_init_container_template_is_filled_in(tmp_path, encoding):
    file = tmp_path / "init.yaml"
    text = "- name: wait\r\n  image: {{.InitContainerImage}}\r\n  args: ['{{ .MasterAddr }}', '{{.MaxTries}}']\r\n"
    file.write_bytes(text.encode(encoding))
    options = configured(f"--pytorch-init-container-template-file={file}", "--pytorch-init-container-image=x:1").options
    assert options.pytorch_init_template("m-0") == [{"name": "wait", "image": "x:1", "args": ["m-0", "100"]}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("- name: {{if .X}}", "can be filled in"), ("name: wait", "list of containers"), ("- [", "is not YAML")],
)
def test_a_bad_init_container_template_stops_the_start(tmp_path, text, cause):
    (tmp_path / "init.yaml").write_text(text)
    with pytest.raises(click.UsageError, match=cause):
        configured(f"--pytorch-init-container-template-file={tmp_path / 'init.yaml'}")


def test_an_init_container_template_that_cannot_be_decoded_is_refused_with_its_line(tmp_path):
    (tmp_path / "init.yaml").write_bytes("- name: wait\n  args: [é]\n".encode("latin-1"))
    with pytest.raises(click.UsageError, match=r"init\.yaml:2: byte 0xe9 is not valid UTF-8"):
        configured(f"--pytorch-init-container-template-file={tmp_path / 'init.yaml'}")


def test_webhook_flags_get_one_warning_and_a_missing_kubeconfig_one_error():
    ended = subprocess.run([SHUNTER, "run", *(f"-{flag}" for flag in UPSTREAM)], capture_output=True, text=True)
    warning, error = map(json.loads, ended.stderr.splitlines())
    assert warning["flags"] == ["--webhook-server-port", "--webhook-service-name", "--webhook-secret-name"]
    assert (ended.returncode, error["level"], "/absent" in error["why"]) == (1, "error", True)
