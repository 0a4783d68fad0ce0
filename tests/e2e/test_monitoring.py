"""The chart's scrape annotations, alert rules and dashboard, against a real Prometheus."""

import json
import math
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.helm import CHART
from tests.support.node.prometheus import ensure_promtool, running_prometheus
from tests.support.node.workloads import running_pods, shell_job
from tests.support.waiting import wait_for

ALERT_CASES = yaml.safe_load(Path(__file__).with_name("alert_cases.yaml").read_text())


@pytest.fixture(scope="module")
def promtool(cluster):
    with cluster.outside():
        program = ensure_promtool()

    def run(*arguments, text=""):
        result = subprocess.run([program, *arguments], input=text, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.fixture(scope="module")
def rendered(cluster):
    values = {
        "image": {"repository": "unused"},
        "metrics": {"alerts": {"enabled": True}, "dashboard": {"enabled": True}},
    }
    options = (f"--namespace={cluster.release_namespace}", "--show-only=templates/monitoring.yaml")
    return {each["kind"]: each for each in cluster.helm.template("shunter", CHART, *options, values=values)}


@pytest.fixture
def rule_file(rendered, tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(rendered["PrometheusRule"]["spec"]))
    return tmp_path / "rules.json"


def test_prometheus_scrapes_both_replicas_and_every_panel_has_data(
    cluster, shunter, namespace, rendered, rule_file, promtool, tmp_path
):
    shunter.wait_until_ready()
    (dashboard,) = map(json.loads, rendered["ConfigMap"]["data"].values())
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
    with running_prometheus(cluster, shunter.namespace, rule_file, tmp_path) as prometheus:
        wait_for(lambda: sorted(prometheus.values("shunter_leader")) == [0, 1], "a leader and a standby")
        assert prometheus.values("up") == [1, 1]

        namespace.create(shell_job(namespace, "steady"))
        running_pods(namespace, 2)
        namespace.create(
            shell_job(namespace, "flaky", "exit 130", workers=None, restart_policy="ExitCode", backoff_limit=1)
        )
        namespace.wait_for_condition("PyTorchJob", "flaky", "Failed")

        def all_have_data():
            assert not [title for title, query in queries.items() if all(map(math.isnan, prometheus.values(query)))]
            assert sum(prometheus.values(queries["Restarts in the last hour"])) >= 1
            return True

        wait_for(all_have_data, "data in every panel")

        def health_of_rules():
            (group,) = prometheus.get("rules")["groups"]
            return {rule["health"] for rule in group["rules"]}

        wait_for(lambda: health_of_rules() == {"ok"}, "every rule to be evaluated without error")
        wait_for(lambda: not prometheus.get("alerts")["alerts"], "no alert to be pending")

    exposition = shunter.exposition()
    promtool("check", "metrics", text=exposition)
    for case in ALERT_CASES:
        for series in case["series"]:
            assert f"\n{series.split('{')[0]}" in exposition, "an alert's test feeds a metric that does not exist"
    assert "steady" not in exposition


def test_each_alert_fires_on_its_fault_and_not_otherwise(cluster, rendered, rule_file, promtool, tmp_path):
    rules = {rule["alert"]: rule for rule in rendered["PrometheusRule"]["spec"]["groups"][0]["rules"]}
    assert {(case["alert"], "fires" in case) for case in ALERT_CASES} == {
        (alert, fires) for alert in rules for fires in (True, False)
    }

    def promtool_test(case):
        own = f'{{namespace="{cluster.release_namespace}", pod="shunter-abc-{case.get("pod", "x")}", '
        series = [{"series": name.replace("{", own, 1), "values": values} for name, values in case["series"].items()]
        alerts = f'ALERTS{{alertname="{case["alert"]}", alertstate="firing"}}'
        firing = f"sum without (alertstate, alertname, namespace, severity) ({alerts})"
        expected = [{"labels": case["fires"], "value": 1}] if "fires" in case else []
        check = {"expr": firing, "eval_time": "30m", "exp_samples": expected}
        return {"name": case["name"], "interval": "1m", "input_series": series, "promql_expr_test": [check]}

    tests = {"rule_files": [str(rule_file)], "tests": [promtool_test(case) for case in ALERT_CASES]}
    (tmp_path / "tests.json").write_text(json.dumps(tests))
    promtool("check", "rules", rule_file)
    promtool("test", "rules", tmp_path / "tests.json")
