"""What `shunter lint` says of settings."""

import pytest

from tests.cli.test_lint import said
from tests.settings.described import annotations, job_of
from tests.support.jobs import training_runtime

RESILIENT = {"profile": "resilient"}


def namespace(given):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "annotations": given}}


def runtime(settings):
    body = training_runtime()
    body["metadata"]["annotations"] = annotations(settings)
    return body


@pytest.mark.parametrize(
    "bodies",
    [
        [job_of(settings=RESILIENT | {"checkpoint-signal": "USR1", "checkpoint-notice": "5m"})],
        [job_of("TrainJob", RESILIENT), runtime({"progress-pattern": "tqdm"})],
        [job_of(settings={"progress-timeout": "5m"}), namespace(annotations({"report-progress": "true"}))],
        [job_of(), namespace(["shunter.dev/profile"])],
    ],
)
def test_sound_settings_pass(bodies):
    assert said(*bodies) == []


@pytest.mark.parametrize(
    ("bodies", "finding"),
    [
        ([job_of(settings={"node-timeout": "5s"})], "error: metadata.annotations[shunter.dev/node-timeout]: must be"),
        ([job_of("MPIJob", {"silence-timeout": "5m"})], "error: metadata.annotations[shunter.dev/silence-timeout]"),
        ([job_of(settings={"checkpoint-notice": "5m"})], "has no effect without shunter.dev/checkpoint-signal"),
        ([job_of("JAXJob", RESILIENT)], "warning: spec.jaxReplicaSpecs[Worker].restartPolicy: under Never"),
        ([job_of("TrainJob", {"restart-scope": "in-place"}), runtime({})], "set shunter.dev/max-restarts"),
        ([runtime({"max-restart": "3"})], "jobs will ignore it: unknown annotation; did you mean max-restarts?"),
        ([job_of(), namespace(annotations({"profile": "x"}))], "shunter.dev/profile of namespace default is ignored"),
    ],
)
def test_a_mistake_in_the_settings_is_found(bodies, finding):
    [found] = said(*bodies)

    assert finding in found
