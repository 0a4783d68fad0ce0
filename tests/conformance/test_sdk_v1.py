"""The `kubeflow-training` 1.9 SDK, unchanged."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.conformance.examples import import_kubectl_image
from tests.support.waiting import wait_for


@pytest.fixture
def sdk(built_in, namespace):
    def run(scenario):
        template = built_in.with_python({"spec": {"containers": [{"name": "any"}]}})
        program = [built_in.venv("sdk-v1") / "bin" / "python", Path(__file__).with_name("sdk_v1_user.py")]
        arguments = [scenario, built_in.kubeconfig, namespace, json.dumps(template)]
        return json.loads(subprocess.check_output([*program, *arguments], timeout=600).splitlines()[-1])

    return run


def test_a_function_trains_under_torchrun_and_can_be_followed_and_deleted(sdk, namespace):
    seen = sdk("from_a_function")

    logs, events = seen.pop("logs"), seen.pop("events")
    assert seen == {
        "states": ["created", "succeeded"],
        "listed": ["sum"],
        "pods": ["sum-master-0", "sum-worker-0"],
        "second pod": ["sum-worker-0"],
        "left": [],
    }
    assert list(logs) == ["sum-master-0"]
    assert "total 21\n" in logs["sum-master-0"]
    assert set(events) == {"pytorchjob/sum", "pod/sum-master-0"}
    wait_for(lambda: not namespace.pods() and not namespace.services(), "the job's objects to go with it")


def test_objects_of_the_other_kinds_are_created_updated_and_awaited(sdk, built_in):
    import_kubectl_image(built_in)
    masters = {
        "TFJob": "tfjob-worker-0",
        "XGBoostJob": "xgboostjob-master-0",
        "PaddleJob": "paddlejob-worker-0",
        "JAXJob": "jaxjob-worker-0",
        "MPIJob": "mpijob-launcher",
    }

    assert sdk("from_objects") == {
        kind: {
            "before": ["created"],
            "pods before": [],
            "after": ["created", "succeeded"],
            "logs": {pod: "updated\n"},
            "listed": [kind.lower()],
        }
        for kind, pod in masters.items()
    }


def test_waiting_for_a_job_that_fails_raises(sdk):
    seen = sdk("of_a_failure")

    assert seen["states"] == ["created", "failed"]
    assert "jaxjob-worker-0" in seen["error"]
