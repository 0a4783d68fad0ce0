"""What kubectl, an autoscaler, Kueue, Katib and Pod Security do to a job, done on a real API server."""

import pytest

from shunter.controller.frameworks.elastic import AUTOSCALERS
from tests.frameworks.api_server.webhook import mutating_webhook
from tests.frameworks.rendering import LABEL, SMALL, pod_spec
from tests.support.jobs import IMAGE, V1_KINDS, condition, pytorch_job, v1_job
from tests.support.waiting import wait_for


def wait_for_pods(namespace, count):
    return wait_for(lambda: len(pods := namespace.pods()) == count and pods, f"{count} pods")


@pytest.mark.parametrize("kind", ["PyTorchJob", "PaddleJob", "JAXJob"])
def test_kubectl_scales_the_workers(operated_manual, kind):
    namespace, name = operated_manual, f"scaled-{kind.lower()}"
    namespace.create(v1_job(kind, name, {"Worker": 1}, namespace=namespace))
    namespace.set_pod_status(f"{name}-worker-0")
    namespace.wait_for_condition(kind, name, "Running")

    namespace.kubectl("scale", kind, name, "--replicas=3")
    pods = wait_for_pods(namespace, 3)
    scale = namespace.cluster.api.request("GET", namespace.cluster.resources[kind].path(namespace, name, "scale"))
    assert scale["status"]["replicas"] == 1
    assert namespace.pods(labelSelector=scale["status"]["selector"]).keys() == pods.keys()

    namespace.kubectl("scale", kind, name, "--replicas=2")
    wait_for(lambda: list(namespace.services()) == list(wait_for_pods(namespace, 2)), "the surplus to go")


def test_kubernetes_autoscaler_scales_an_elastic_job(operated_manual):
    namespace = operated_manual
    metric = {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "0.5"}},
    }
    policy = {"minReplicas": 3, "maxReplicas": 4, "metrics": [metric]}
    before = namespace.operator_writes()

    # Below minReplicas it acts without any metric.
    namespace.create(pytorch_job("hpa", master=False, workers=1, namespace=namespace, spec={"elasticPolicy": policy}))
    wait_for_pods(namespace, 3)

    namespace.patch("PyTorchJob", "hpa", {"spec": {"elasticPolicy": {"maxReplicas": 5}}})
    wait_for(lambda: namespace.get(AUTOSCALERS, "hpa")["spec"]["maxReplicas"] == 5, "the new bound")
    namespace.patch("PyTorchJob", "hpa", {"spec": {"runPolicy": {"suspend": True}}})
    wait_for(lambda: not namespace.get(AUTOSCALERS, "hpa"), "the autoscaler to go")
    # The server stores 0.5 as 500m, which is no reason for a second patch.
    assert (namespace.operator_writes() - before)["patch", "horizontalpodautoscalers"] == 1


@pytest.mark.parametrize("kind", SMALL)
def test_kueue_admits_and_evicts_a_job_in_one_write_each(operated_manual, kind):
    namespace, name = operated_manual, f"queued-{kind.lower()}"
    stored = namespace.create(v1_job(kind, name, SMALL[kind], namespace=namespace, suspend=True))
    assert "startTime" not in namespace.wait_for_condition(kind, name, "Suspended")["status"]

    def write(suspend, metadata, spec):
        roles = {role: {"template": {"metadata": metadata, "spec": spec}} for role in SMALL[kind]}
        namespace.patch(kind, name, {"spec": {"runPolicy": {"suspend": suspend}, V1_KINDS[kind][0]: roles}})

    placement = {"nodeSelector": {"flavor": "spot"}, "schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]}
    toleration = {"key": "spot", "operator": "Exists"}
    marks = {"labels": {"kueue.x-k8s.io/podset": "a"}, "annotations": {"kueue.x-k8s.io/workload": "b"}}
    write(False, marks, placement | {"tolerations": [toleration]})
    for pod in wait_for_pods(namespace, sum(SMALL[kind].values())).values():
        assert placement.items() <= pod["spec"].items()
        assert toleration in pod["spec"]["tolerations"]
        assert all(entries.items() <= pod["metadata"][field].items() for field, entries in marks.items())

    write(True, None, dict.fromkeys([*placement, "tolerations"]))
    wait_for(lambda: not namespace.pods() and not namespace.services(), "the job's objects to go")
    job = namespace.wait_for_condition(kind, name, "Suspended")
    # Kueue stops a job whose spec differs from its Workload's.
    assert job["spec"] == stored["spec"]


def test_a_job_that_multikueue_manages_is_not_written_to(operated_manual):
    namespace = operated_manual
    policy = {"managed_by": "kueue.x-k8s.io/multikueue", "ttl_seconds_after_finished": 0}
    remote = {}
    for kind in SMALL:
        name = f"remote-{kind.lower()}"
        namespace.create(v1_job(kind, name, SMALL[kind], namespace=namespace, **policy))
        copied = {"conditions": [{"type": "Succeeded", "status": "True"}], "completionTime": "2020-01-01T00:00:00Z"}
        remote[kind, name] = namespace.patch(kind, name, {"status": copied}, "status")
        # Once a later job of the kind has been served, the operator has seen this one.
        namespace.create(v1_job(kind, "local", SMALL[kind], namespace=namespace, suspend=True))
    for kind in SMALL:
        namespace.wait_for_condition(kind, "local", "Suspended")

    assert {key: namespace.get(*key) for key in remote} == remote
    assert [event for _, name in remote for event in namespace.events(name)] == []
    assert namespace.pods() == namespace.services() == {}


def test_an_mpijob_runs_in_a_restricted_namespace(operated_manual):
    namespace = operated_manual
    job = v1_job("MPIJob", "restricted", SMALL["MPIJob"], namespace=namespace)
    for role in SMALL["MPIJob"]:
        pod_spec(job, role)["containers"][0]["securityContext"] = {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
    label = "pod-security.kubernetes.io/enforce"

    def plain_pods_are_refused():
        plain = {"metadata": {"name": "plain"}, "spec": {"containers": [{"name": "a", "image": IMAGE}]}}
        arguments = ("create", "--dry-run=server", "--filename=-")
        return (
            "PodSecurity" in namespace.kubectl.run(*arguments, input=plain | {"apiVersion": "v1", "kind": "Pod"}).stderr
        )

    namespace.kubectl("label", "namespace", namespace, f"{label}=restricted")
    try:
        wait_for(plain_pods_are_refused, "the level to be enforced")
        namespace.create(job)
        assert "restricted-launcher" in wait_for_pods(namespace, 3)
    finally:
        namespace.kubectl("label", "namespace", namespace, f"{label}-")


def test_a_launcher_may_enter_its_workers_and_no_other_pod(operated_manual):
    namespace = operated_manual
    namespace.create(v1_job("MPIJob", "rights", SMALL["MPIJob"], namespace=namespace))
    wait_for_pods(namespace, 3)

    def may_enter(pod):
        action = {"namespace": namespace, "verb": "create", "resource": "pods", "subresource": "exec", "name": pod}
        review = {"spec": {"user": f"system:serviceaccount:{namespace}:rights-launcher", "resourceAttributes": action}}
        answer = namespace.cluster.api.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer["status"]["allowed"]

    wait_for(lambda: may_enter("rights-worker-1"), "the right to enter a worker")
    assert not may_enter("rights-worker-2")

    namespace.patch("MPIJob", "rights", {"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 0}}}})
    wait_for(lambda: not may_enter("rights-worker-1"), "the right to end")
    assert not may_enter("any-other-pod")


@pytest.fixture
def katib(cluster, operated_manual):
    """A webhook that adds a metrics collector to the pods with the master label, as Katib's does."""
    collector = {"name": "metrics-logger-and-collector", "image": IMAGE}
    patch = [{"op": "add", "path": "/spec/containers/0", "value": collector}]
    with mutating_webhook(cluster, operated_manual, {f"{LABEL}job-role": "master"}, patch):
        yield


def test_a_container_that_katib_adds_is_awaited_and_is_not_taken_for_the_trainer(operated_manual, katib):
    namespace, master = operated_manual, "trial-chief-0"
    namespace.create(v1_job("TFJob", "trial", SMALL["TFJob"], namespace=namespace, restart_policy="ExitCode"))
    assert [len(pod["spec"]["containers"]) for pod in wait_for_pods(namespace, 3).values()] == [2, 1, 1]

    def report(phase, collector, trainer):
        statuses = namespace.set_pod_status(master)["status"]["containerStatuses"]
        for status, exit_code in zip(statuses, (collector, trainer), strict=True):
            if exit_code is not None:
                status["state"] = {"terminated": {"exitCode": exit_code}}
        pod = namespace.patch("Pod", master, {"status": {"phase": phase, "containerStatuses": statuses}}, "status")
        return pod["metadata"]["uid"]

    # The collector's exit code would be final. The trainer's asks for a retry.
    first = report("Failed", collector=1, trainer=137)
    wait_for(lambda: (pod := namespace.get("Pod", master)) and pod["metadata"]["uid"] != first, "a replacement")

    report("Running", collector=None, trainer=0)
    namespace.set_pod_status("trial-worker-0")
    job = namespace.wait_for_status("TFJob", "trial", lambda now: now["replicaStatuses"]["Worker"]["active"], "a count")
    assert condition(job, "Succeeded") is None

    namespace.set_pod_status(master, 0)
    assert condition(namespace.wait_for_condition("TFJob", "trial", "Succeeded"), "Failed") is None
