"""The containers that we add to a pod do not change how the cluster treats that pod."""

import pytest

from shunter.informers.resources import PODS
from tests.frameworks.rendering import SMALL, render
from tests.support.jobs import pod_specs, v1_job


@pytest.mark.parametrize("kind", SMALL)
def test_every_pod_stays_guaranteed(manual_namespace, kind):
    job = v1_job(kind, f"guaranteed-{kind.lower()}", SMALL[kind], namespace=str(manual_namespace))
    for spec in pod_specs(job):
        spec["containers"][0]["resources"] = {"limits": {"cpu": "1", "memory": "1Gi"}}

    for pod in render(job).values():
        del pod["metadata"]["ownerReferences"]
        pod["spec"]["serviceAccountName"] = "default"
        created = manual_namespace.cluster.api.create(PODS, manual_namespace, pod, dryRun="All")
        assert created["status"]["qosClass"] == "Guaranteed", pod["metadata"]["name"]
