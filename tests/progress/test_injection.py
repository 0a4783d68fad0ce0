"""What the pods of a reporting job are given."""

import pytest

from shunter.controller.api.description import JobRef
from shunter.controller.api.kind import Context, StatusEndpoint
from shunter.controller.api.ledger import Waiting
from shunter.controller.api.options import Options
from shunter.controller.api.values import deep_copy
from shunter.controller.kinds.progress_injection import inject_status_server
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning.rendering import objects_of
from shunter.controller.progress.protocol import parse_target
from tests.support.jobs import IMAGE, pytorch_job, train_job, training_runtime

ENDPOINT = StatusEndpoint(base_url="https://shunter.kubeflow-system.svc:10443", ca="the CA")
TRAIN_JOB_AUDIENCE = "trainer.kubeflow.org/v1alpha1/namespaces/default/trainjobs/mnist/status"
FOLDER = "/var/run/secrets/kubeflow/trainer"
MOUNT = {"name": "kubeflow-trainer-token", "mountPath": FOLDER, "readOnly": True}


def variables(job_audience):
    return [
        {"name": "KUBEFLOW_TRAINER_SERVER_URL", "value": f"{ENDPOINT.base_url}/apis/{job_audience}"},
        {"name": "KUBEFLOW_TRAINER_SERVER_CA_CERT", "value": f"{FOLDER}/ca.crt"},
        {"name": "KUBEFLOW_TRAINER_SERVER_TOKEN", "value": f"{FOLDER}/token"},
    ]


def volume(job_audience):
    sources = [
        {"serviceAccountToken": {"audience": job_audience, "expirationSeconds": 3600, "path": "token"}},
        {"configMap": {"name": "mnist-tls-config", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    return {"name": "kubeflow-trainer-token", "projected": {"sources": sources}}


def equipped(pod, job_audience):
    pod = deep_copy(pod)
    for container in pod["spec"]["containers"]:
        container.setdefault("env", []).extend(variables(job_audience))
        container.setdefault("volumeMounts", []).append(MOUNT)
    pod["spec"].setdefault("volumes", []).append(volume(job_audience))
    return pod


def in_any_order(pods):
    """Other variables may come before or after ours."""
    for pod in pods:
        for container in pod["spec"]["containers"]:
            container.get("env", []).sort(key=lambda variable: variable["name"])
    return pods


def describe(body, runtime=None, endpoint=ENDPOINT):
    def lookup(resource, namespace, name):
        return runtime if runtime and resource.kind == runtime["kind"] else None

    options = Options(status_server=endpoint is not None)
    return KINDS[body["kind"]].describe(body, Context(options=options, lookup=lookup, status_endpoint=endpoint))


def rendered(job, kind):
    return [child for child in objects_of(job) if child["kind"] == kind]


def runtime_with_a_sidecar_and_a_second_role():
    runtime = training_runtime()
    roles = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    spec = roles[0]["template"]["spec"]["template"]["spec"]
    spec["containers"].append({"name": "uploader", "image": IMAGE})
    spec["initContainers"] = [{"name": "prepare", "image": IMAGE}]
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "evaluate", "image": IMAGE}]}}
    roles.append({"name": "evaluator", "template": {"spec": {"template": pod}}})
    return runtime


def test_every_container_of_the_trainer_role_is_equipped_and_nothing_else():
    body, runtime = train_job(nodes=1), runtime_with_a_sidecar_and_a_second_role()
    trainer, evaluator = rendered(describe(body, runtime, endpoint=None), "Pod")
    expected = [equipped(trainer, TRAIN_JOB_AUDIENCE), evaluator]

    assert in_any_order(rendered(describe(body, runtime), "Pod")) == in_any_order(expected)


def test_pods_are_untouched_when_no_role_is_the_trainer():
    body, runtime = train_job(), training_runtime()
    del body["spec"]["trainer"], runtime["spec"]["mlPolicy"]
    del runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["metadata"]
    (plain,) = rendered(describe(body, runtime, endpoint=None), "Pod")
    job = describe(body, runtime)

    assert rendered(job, "Pod") == [plain]
    assert "mnist-tls-config" in [dependent.name for dependent in job.dependent_objects]


def test_a_v1_job_is_equipped_only_if_it_asks():
    plain = rendered(describe(pytorch_job()), "Pod")
    asking = rendered(describe(pytorch_job(settings={"report-progress": "true"})), "Pod")

    assert asking == [equipped(pod, "kubeflow.org/v1/namespaces/default/pytorchjobs/mnist/status") for pod in plain]
    assert len(asking) == 3


@pytest.mark.parametrize("body", [train_job(), pytorch_job(settings={"report-progress": "true"})], ids=["v2", "v1"])
class TestTheCa:
    def test_is_in_a_config_map_that_follows_it(self, body):
        (dependent,) = (
            each for each in describe(body, training_runtime()).dependent_objects if each.name == "mnist-tls-config"
        )

        assert (dependent.resource.kind, dependent.owned, dependent.updated) == ("ConfigMap", True, True)
        assert dependent.render() == {"data": {"ca.crt": "the CA"}}

    def test_holds_the_job_while_it_is_missing(self, body):
        error = "failed to look up status server tls secret kubeflow-system/tls: not found"
        job = describe(body, training_runtime(), StatusEndpoint(base_url=ENDPOINT.base_url, error=error))

        assert job.blocked_reason == Waiting(reason="StatusServerUnavailable", message=error)
        assert "mnist-tls-config" not in [dependent.name for dependent in job.dependent_objects]


def test_a_template_copied_from_another_jobs_pod_is_pointed_at_this_job():
    ref = JobRef("trainer.kubeflow.org/v1alpha1", "TrainJob", "default", "mnist", "uid")
    template = {"spec": {"containers": [{"name": "node", "env": [{"name": "A", "value": "1"}]}]}}
    copied = equipped(template, "another/job")

    inject_status_server(copied["spec"], ref, ENDPOINT)

    assert copied == equipped(template, TRAIN_JOB_AUDIENCE)


@pytest.mark.parametrize("kind", KINDS)
def test_the_server_expects_the_audience_that_each_kinds_pods_are_given(kind):
    resource = KINDS[kind].resource
    pod_spec = {}
    inject_status_server(pod_spec, JobRef(resource.api_version, kind, "team", "mnist", "uid"), ENDPOINT)
    given = pod_spec["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]["audience"]
    target = parse_target("POST", f"/apis/{given}", [known.resource for known in KINDS.values()])

    assert (target, target.audience) == ((resource, "team", "mnist"), given)
