"""The status server inside `shunter run`, with the controller and its caches."""

from contextlib import contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from shunter.informers.resources import CONFIG_MAPS, SECRETS
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.progress.harness import create_secret, encoded, new_certificate, post, report, request_token, strict_context
from tests.support.jobs import env, owner_name, pytorch_job, train_job, training_runtime
from tests.support.operator_process import OperatorProcess
from tests.support.waiting import wait_for

SYNCS = "shunter_sync_duration_seconds_count"
REPORTS = "shunter_progress_reports_total"


@contextmanager
def running_operator(cluster, folder, *flags):
    namespace = cluster.new_namespace(manual=True)
    namespace.create(training_runtime(namespace=namespace, max_restarts=1, backoff_limit=0))
    address = f"{LOOPBACK}:{free_port()}"
    serving = [f"--status-server-bind-address={address}", f"--status-server-url=https://{address}"]
    flags = ["--status-server=true", *serving, *flags]
    operator = OperatorProcess(
        cluster.operator_kubeconfig, folder / "log", [namespace], flags, {"MY_POD_NAMESPACE": namespace}
    )
    try:
        yield operator.start(), namespace
    finally:
        operator.kill()
        namespace.clear()


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    with running_operator(cluster, tmp_path_factory.mktemp("operator")) as running:
        yield running


def wait_for_pod(namespace, job, other_than=None):
    def found():
        ours = (pod for pod in namespace.pods().values() if owner_name(pod) == job)
        return next((pod for pod in ours if pod["metadata"]["uid"] != other_than), None)

    return wait_for(found, f"a pod of {job}")


def client_in(namespace, pod):
    """Reports with nothing but what the pod's spec would give it."""
    (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == "kubeflow-trainer-token")
    token_source, ca_source = volume["projected"]["sources"]
    token = request_token(namespace, token_source["serviceAccountToken"]["audience"], pod)
    trust = strict_context(namespace.get(CONFIG_MAPS, ca_source["configMap"]["name"])["data"]["ca.crt"])
    return lambda body: post(env(pod)["KUBEFLOW_TRAINER_SERVER_URL"], trust, token, body)[0]


def start(namespace, manifest):
    name = namespace.create(manifest)["metadata"]["name"]
    pod = namespace.set_pod_status(wait_for_pod(namespace, name)["metadata"]["name"])
    namespace.wait_for_status(manifest["kind"], name, lambda status: status["shunter"]["phase"] == "Running", "Running")
    return pod, client_in(namespace, pod)


def wait_for_progress(namespace, kind, name, percent):
    def reached(status):
        return status["trainerStatus"]["progressPercentage"] == percent

    return namespace.wait_for_status(kind, name, reached, f"{percent}%")


def total(operator, name, **labels):
    samples = [sample for family in text_string_to_metric_families(operator.metrics()) for sample in family.samples]
    matching = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    assert matching, f"no metric {name}"
    return sum(matching)


def test_a_report_starts_no_sync(running):
    operator, namespace = running
    _, send = start(namespace, train_job("quiet", nodes=1, namespace=namespace))
    # The second is stored a whole interval after the first, by when the syncs of the start have died down.
    for percent in (1, 2):
        assert send(report(percent)) == 200
        wait_for_progress(namespace, "TrainJob", "quiet", percent)
    syncs, reports = total(operator, SYNCS), total(operator, REPORTS, code="200")

    # Likewise, a sync for the first of these would have run before the second is stored.
    for percent in (3, 100):
        assert send(report(percent)) == 200
        wait_for_progress(namespace, "TrainJob", "quiet", percent)

    assert (total(operator, SYNCS), total(operator, REPORTS, code="200")) == (syncs, reports + 2)


@pytest.mark.parametrize("kind", ["TrainJob", "PyTorchJob"])
def test_kubectl_shows_progress_and_time_left_which_outlast_the_job(running, kind):
    _, namespace = running
    name = kind.lower()
    v1 = pytorch_job(name, workers=None, namespace=namespace, settings={"report-progress": "true"})
    pod, send = start(namespace, v1 if kind == "PyTorchJob" else train_job(name, nodes=1, namespace=namespace))

    assert send(report(42, estimatedRemainingSeconds=600)) == 200
    namespace.set_pod_status(pod["metadata"]["name"], exit_code=0)
    wait_for_progress(namespace, kind, name, 42)
    namespace.wait_for_status(kind, name, lambda status: status["shunter"]["phase"] == "Succeeded", "success")

    header, row = namespace.kubectl("get", kind, name).splitlines()
    assert [row[header.index(column) :].split()[0] for column in ("PROGRESS", "SECONDS-LEFT")] == ["42", "600"]


def test_a_restart_clears_progress_and_only_the_new_pod_may_report(running):
    _, namespace = running
    old_pod, send_old = start(namespace, train_job("restarts", nodes=1, namespace=namespace))
    assert send_old(report(70)) == 200
    wait_for_progress(namespace, "TrainJob", "restarts", 70)

    namespace.set_pod_status(old_pod["metadata"]["name"], exit_code=1)
    new_pod = wait_for_pod(namespace, "restarts", other_than=old_pod["metadata"]["uid"])

    assert "trainerStatus" not in namespace.get("TrainJob", "restarts")["status"]
    assert (send_old(report(71)), client_in(namespace, new_pod)(report(100))) == (403, 200)
    wait_for_progress(namespace, "TrainJob", "restarts", 100)


def test_a_job_waits_for_someone_elses_secret_says_why_and_then_starts(cluster, tmp_path):
    flags = "--status-server-secret=theirs", "--status-server-secret-external"
    with running_operator(cluster, tmp_path, *flags) as (_, namespace):
        job = namespace.create(train_job(nodes=1, namespace=namespace))

        def wait_for_error(beginning):
            def says_so(status):
                return status["shunter"]["waiting"]["message"].startswith(beginning)

            assert "conditions" not in namespace.wait_for_status("TrainJob", "mnist", says_so, beginning)["status"]
            assert (namespace.pods(), namespace.get(CONFIG_MAPS, "mnist-tls-config")) == ({}, None)

        wait_for_error("failed to look up status server tls secret")
        data = new_certificate(namespace)
        create_secret(namespace, data | {"ca.crt": b""}, {"name": "theirs"})
        wait_for_error("failed to find status server ca.crt in tls secret")
        namespace.patch(SECRETS, "theirs", encoded(data))

        assert client_in(namespace, wait_for_pod(namespace, "mnist"))(report(1)) == 200
        config_map = namespace.get(CONFIG_MAPS, "mnist-tls-config")
        owner = {"apiVersion": job["apiVersion"], "kind": "TrainJob", "name": "mnist", "uid": job["metadata"]["uid"]}
        assert config_map["data"] == {"ca.crt": data["ca.crt"].decode()}
        assert config_map["metadata"]["ownerReferences"] == [owner | {"controller": True, "blockOwnerDeletion": True}]


@pytest.mark.parametrize("kind", ["TrainJob", "PyTorchJob"])
def test_a_job_that_has_started_restarts_even_though_the_secret_cannot_be_loaded(cluster, tmp_path, kind):
    flags = "--status-server-secret=theirs", "--status-server-secret-external"
    with running_operator(cluster, tmp_path, *flags) as (operator, namespace):
        data = new_certificate(namespace)
        create_secret(namespace, data, {"name": "theirs"})
        settings = {"restart-scope": "job", "report-progress": "true"}
        v1 = pytorch_job(workers=None, namespace=namespace, settings=settings)
        old_pod, _ = start(namespace, v1 if kind == "PyTorchJob" else train_job(nodes=1, namespace=namespace))

        namespace.patch(SECRETS, "theirs", encoded(data | {"ca.crt": b""}))
        operator.restart()
        namespace.set_pod_status(old_pod["metadata"]["name"], exit_code=1)

        wait_for_pod(namespace, "mnist", other_than=old_pod["metadata"]["uid"])
        assert namespace.get(CONFIG_MAPS, "mnist-tls-config")["data"] == {"ca.crt": data["ca.crt"].decode()}
