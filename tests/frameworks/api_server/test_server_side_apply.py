"""Our writes to a job leave its fields with whoever manages them, as GitOps tools need."""

import pytest

from tests.frameworks.rendering import SMALL
from tests.support.jobs import train_job, training_runtime, v1_job


def managed_by(manager, job):
    return [entry["fieldsV1"] for entry in job["metadata"]["managedFields"] if entry["manager"] == manager]


@pytest.mark.parametrize("kind", [*SMALL, "TrainJob"])
def test_what_a_later_apply_leaves_out_is_removed(operated_manual, kind):
    namespace, name = operated_manual, f"applied-{kind.lower()}"
    runtime = namespace.create(training_runtime(namespace=namespace))["metadata"]
    job = (
        v1_job(kind, name, SMALL[kind], namespace=namespace) if kind in SMALL else train_job(name, namespace=namespace)
    )
    owner = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainingRuntime", "name": "torch"}
    extras = {
        "labels": {"team": "vision"},
        "annotations": {"shunter.dev/startup-timeout": "1h"},
        "finalizers": ["example.com/keep"],
        "ownerReferences": [owner | {"uid": runtime["uid"]}],
    }

    def apply(metadata):
        arguments = ("apply", "--server-side", "--field-manager=gitops", "--filename=-")
        namespace.kubectl(*arguments, input=job | {"metadata": job["metadata"] | metadata})

    apply(extras)
    running = namespace.wait_for_status(kind, name, lambda now: now["shunter"]["settings"], "the timeout to be read")
    apply({})

    assert managed_by("gitops", running)[0]["f:metadata"].keys() == {f"f:{field}" for field in extras}
    others = (entry["fieldsV1"] for entry in running["metadata"]["managedFields"] if entry["manager"] != "gitops")
    assert [list(fields) for fields in others] == [["f:status"]]
    job = namespace.wait_for_status(kind, name, lambda now: "settings" not in now["shunter"], "the timeout to go")
    assert not extras.keys() & job["metadata"].keys()
