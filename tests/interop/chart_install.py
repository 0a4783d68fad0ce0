"""Shunter's chart, with the operator as a process on this machine in place of its pods, so no image is needed."""

from tests.interop.service_accounts import kubeconfig_of
from tests.support.helm import CHART
from tests.support.operator_process import SHUNTER, OperatorProcess

RELEASE = "shunter"
NAMESPACE = "shunter-interop"


class ChartInstall:
    name = RELEASE

    def __init__(self, cluster, folder):
        self.namespace = cluster.ensure_namespace(NAMESPACE)
        self.operator = None
        self._cluster = cluster
        self._folder = folder

    def run_helm(self, values=None, chart=CHART):
        """Install or upgrade, and return the CompletedProcess. Values that are not given return to their defaults."""
        values = {"image": {"repository": "example.com/shunter"}, "replicas": 0, **(values or {})}
        command = ("upgrade", "--install", "--reset-values", RELEASE, chart, f"--namespace={NAMESPACE}")
        return self._cluster.helm.run(*command, values=values)

    def install(self, values=None, chart=CHART):
        result = self.run_helm(values, chart)
        assert result.returncode == 0, result.stderr

    def start_operator(self, *flags, program=SHUNTER, env=None):
        """Start it, or start it again, with only the rights that the chart gives it."""
        self.stop_operator()
        kubeconfig = kubeconfig_of(self.namespace, RELEASE, self._folder)
        self.operator = OperatorProcess(
            kubeconfig, self._folder / "operator.log", flags=flags, env=env, program=program
        )
        self.operator.start()

    def stop_operator(self):
        if self.operator:
            self.operator.kill()
