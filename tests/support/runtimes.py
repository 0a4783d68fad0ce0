"""The runtimes chart, as tests use it."""

from tests.support.helm import CHART, Helm

RUNTIMES_CHART = CHART.with_name("shunter-runtimes")


def chart_runtimes(values=None):
    rendered = Helm().template("runtimes", RUNTIMES_CHART, "--kube-version=1.34.0", values=values)
    return {runtime["metadata"]["name"]: runtime for runtime in rendered}


def namespaced(runtime):
    """A TrainingRuntime with the same name, labels and spec."""
    return runtime | {"kind": "TrainingRuntime"}


def pod_templates(runtime):
    """By role, to edit in place."""
    roles = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    return {role["name"]: role["template"]["spec"]["template"] for role in roles}
