"""Shunter, installed from its chart."""

import json
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from shunter.informers.resources import LEASES, PODS
from tests.support.helm import CHART
from tests.support.jobs import condition
from tests.support.node.cluster import RESTRICTED
from tests.support.node.host import ClusterError
from tests.support.waiting import wait_for


class Release:
    def __init__(self, cluster, name="shunter", namespace=None):
        self.cluster = cluster
        self.name = name
        self.namespace = cluster.ensure_namespace(namespace or cluster.release_namespace, labels=RESTRICTED)
        self.user = f"system:serviceaccount:{self.namespace}:{name}"

    def install(self, values=None, *, wait=True, flags=()):
        """Install or upgrade. Values that are not given return to the chart's defaults."""
        reference, _, digest = self.cluster.operator_image.partition("@")
        repository, tag = reference.rsplit(":", 1) if ":" in reference.rsplit("/")[-1] else (reference, "latest")
        values = {"image": {"repository": repository, "tag": tag, "digest": digest}, **(values or {})}
        self._helm("upgrade", "--install", "--reset-values", *flags, self.name, CHART, values=values)
        if wait:
            self.wait_until_ready()

    def uninstall(self):
        self.cluster.save_logs(self.namespace)
        self._helm("uninstall", self.name)
        wait_for(lambda: not self.pods(), "the operator's pods to go")

    @contextmanager
    def configured(self, values):
        """Run with other values for a while. Each of the two roll-outs takes some ten seconds."""
        try:
            self.install(values)
            yield self
        finally:
            self.install()

    def wait_until_ready(self):
        """Wait until only the newest pods are left, all are ready, and one leads."""

        def ready():
            deployment = self.cluster.api.request(
                "GET", f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{self.name}"
            )
            status, wanted, pods = deployment["status"], deployment["spec"]["replicas"], self.pods()
            assert status.get("observedGeneration") == deployment["metadata"]["generation"], status
            for name, pod in pods.items():
                seen = f"{name}: {json.dumps(pod['status'].get('containerStatuses', pod['status']))}"
                if _cannot_start(pod) and pod["spec"]["containers"][0]["image"] == self.cluster.operator_image:
                    raise ClusterError(f"The operator cannot start:\n{self.namespace.logs(name, tailLines='30')}")
                assert (condition(pod, "Ready") or {}).get("status") == "True", seen
                assert "deletionTimestamp" not in pod["metadata"], seen
            assert status.get("updatedReplicas", 0) == len(pods) == wanted, status
            return wanted == 0 or self.leader()

        wait_for(ready, "the operator to be ready", timeout=240)

    def pods(self):
        return self.namespace.pods(labelSelector=f"app.kubernetes.io/instance={self.name}")

    def holder(self):
        """The identity in the Lease, which differs for each process."""
        return (self.namespace.get(LEASES, self.name) or {}).get("spec", {}).get("holderIdentity", "")

    def leader(self):
        """The pod that holds the Lease, or None."""
        holder = self.holder()
        return next((pod for name, pod in self.pods().items() if holder.startswith(name)), None)

    def exposition(self, pod=None):
        """What a pod, by default the leader, serves at /metrics."""
        name = (pod or wait_for(self.leader, "a leader"))["metadata"]["name"]
        return self.cluster.api.request("GET", f"{PODS.path(self.namespace, name)}:8080/proxy/metrics")

    def metric(self, name, pod=None, **labels):
        """The sum of the matching samples."""
        samples = (
            sample for family in text_string_to_metric_families(self.exposition(pod)) for sample in family.samples
        )
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def _helm(self, *arguments, values=None):
        return self.cluster.helm(*arguments, f"--namespace={self.namespace}", values=values)


def _cannot_start(pod):
    statuses = pod["status"].get("containerStatuses", ())
    return any(status["restartCount"] >= 3 and "running" not in status["state"] for status in statuses)
