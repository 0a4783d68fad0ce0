"""The chart's scrape annotations, alert rules and dashboards, against a real Prometheus."""

import json
import math
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.helm import CHART
from tests.support.node.host import CHECKOUT
from tests.support.node.prometheus import ensure_promtool, running_prometheus
from tests.support.node.workloads import running_pods, shell_job
from tests.support.waiting import wait_for

ALERT_CASES = yaml.safe_load(Path(__file__).with_name("alert_cases.yaml").read_text())
PANEL_CASES = yaml.safe_load(Path(__file__).with_name("panel_cases.yaml").read_text())
# A cluster may have no GPUs, and none of its nodes fails here. These are given data through promtool instead.
MAY_BE_EMPTY = {"Goodput over the last hour", "Faults by node"}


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


@pytest.fixture
def check_with_promtool(rule_file, promtool, tmp_path):
    def check(tests):
        (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [str(rule_file)], "tests": tests}))
        promtool("test", "rules", tmp_path / "tests.json")

    return check


def panel_queries(rendered, title="Shunter"):
    """The queries of the dashboards whose titles begin so, as Grafana would send them."""
    dashboards = (json.loads(text) for text in rendered["ConfigMap"]["data"].values())
    panels = [panel for each in dashboards if each["title"].startswith(title) for panel in each["panels"]]
    return {panel["title"]: panel["targets"][0]["expr"].replace("$__range", "1d") for panel in panels}


def scraped(series, values, namespace, pod="x"):
    """Add the labels that Prometheus gives the series of one of the release's pods."""
    own = f'{{namespace="{namespace}", ' + ("" if 'pod="' in series else f'pod="shunter-abc-{pod}", ')
    return {"series": series.replace("{", own, 1), "values": values}


def test_prometheus_scrapes_both_replicas_and_every_panel_has_data(
    cluster, shunter, namespace, rendered, rule_file, promtool, tmp_path
):
    shunter.wait_until_ready()
    queries = panel_queries(rendered)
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
            empty = {title for title, query in queries.items() if all(map(math.isnan, prometheus.values(query)))}
            assert empty <= MAY_BE_EMPTY
            assert sum(prometheus.values(queries["Restarts in the last hour"])) >= 1
            assert sum(prometheus.values(queries["Incidents in the last hour"])) >= 1
            return True

        wait_for(all_have_data, "data in every panel")

        def health_of_rules():
            return {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]}

        wait_for(lambda: health_of_rules() == {"ok"}, "every rule to be evaluated without error")
        wait_for(lambda: not prometheus.get("alerts")["alerts"], "no alert to be pending")

    exposition = shunter.exposition()
    promtool("check", "metrics", text=exposition)
    fed = {series.split("{")[0] for case in (*ALERT_CASES, PANEL_CASES) for series in case["series"]}
    assert fed <= set(re.findall(r"^(?:# TYPE )?(\w+)", exposition, re.MULTILINE)), "a test feeds an unknown metric"
    assert "steady" not in exposition


def test_each_alert_fires_on_its_fault_and_not_otherwise(cluster, rendered, rule_file, promtool, check_with_promtool):
    rules = {rule["alert"] for group in rendered["PrometheusRule"]["spec"]["groups"] for rule in group["rules"]}
    assert {(case["alert"], "fires" in case) for case in ALERT_CASES} == {
        (alert, fires) for alert in rules for fires in (True, False)
    }

    def promtool_test(case):
        series = [scraped(*each, cluster.release_namespace, case.get("pod", "x")) for each in case["series"].items()]
        alerts = f'ALERTS{{alertname="{case["alert"]}", alertstate="firing"}}'
        firing = f"sum without (alertstate, alertname, namespace, severity) ({alerts})"
        expected = [{"labels": case["fires"], "value": 1}] if "fires" in case else []
        check = {"expr": firing, "eval_time": "30m", "exp_samples": expected}
        return {"name": case["name"], "interval": "1m", "input_series": series, "promql_expr_test": [check]}

    promtool("check", "rules", rule_file)
    check_with_promtool([promtool_test(case) for case in ALERT_CASES])


def test_the_jobs_dashboard_and_the_manuals_query_add_up_two_leaders(cluster, rendered, check_with_promtool):
    queries = panel_queries(rendered, "Shunter jobs")
    assert queries.keys() == PANEL_CASES["panels"].keys()
    expected = {queries[title]: samples for title, samples in PANEL_CASES["panels"].items()}
    (last_week,) = re.findall(r"```promql\n(.*?)```", (CHECKOUT / "docs/monitoring.md").read_text(), re.DOTALL)
    expected[last_week] = PANEL_CASES["panels"]["GPU-hours by namespace"]

    def checks(query, samples):
        yield f"count({query})", [{"labels": "{}", "value": len(samples)}]
        for labels, value in samples.items():
            # promtool compares exactly, so the tolerance is part of the query.
            yield f"0 * (({query}) >= {value * 0.999} <= {value * 1.06})", [{"labels": labels, "value": 0}]

    series = [
        scraped(name, timing.format(values), cluster.release_namespace, pod)
        for pod, timing in {"x": "{} stale", "y": "_x11 {}"}.items()
        for name, values in PANEL_CASES["series"].items()
    ]
    tests = [
        {"expr": expression, "eval_time": "20m", "exp_samples": samples}
        for each in expected.items()
        for expression, samples in checks(*each)
    ]
    check_with_promtool([{"interval": "1m", "input_series": series, "promql_expr_test": tests}])
