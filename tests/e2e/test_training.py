"""Training in real containers, over cluster DNS."""

from tests.support.jobs import condition
from tests.support.node.cluster import RESTRICTED
from tests.support.node.images import BUSYBOX_IMAGE
from tests.support.node.workloads import finish, running_pods, shell_job, spread_over_nodes, templates, training_job
from tests.support.waiting import wait_for


def test_three_pods_train_one_model(namespace):
    namespace.kubectl.apply(spread_over_nodes(training_job(namespace, "ddp", workers=2)))
    pods = running_pods(namespace, 3)

    finish(namespace, "ddp-master-0")

    namespace.wait_for_condition("PyTorchJob", "ddp", "Succeeded")
    for pod in pods:
        namespace.wait_for_phase(pod, "Succeeded")
        assert "weights [1.0, 2.0, 3.0]" in namespace.logs(pod)
    (init,) = namespace.get("Pod", "ddp-worker-0")["status"]["initContainerStatuses"]
    assert (init["image"], init["state"]["terminated"]["exitCode"], init["restartCount"]) == (BUSYBOX_IMAGE, 0, 0)


def test_the_init_container_is_admitted_and_runs_in_a_restricted_namespace(cluster, shunter):
    namespace = cluster.new_namespace("restricted", labels=RESTRICTED)
    careless, careful = shell_job(namespace, "careless"), shell_job(namespace, "careful")
    for template in templates(careful):
        # On the container, not the pod, so that the init container inherits nothing.
        template["spec"]["containers"][0]["securityContext"] = {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }

    namespace.create(careless)
    namespace.create(careful)

    assert running_pods(namespace, 2).keys() == {"careful-master-0", "careful-worker-0"}
    assert condition(namespace.get("Pod", "careful-worker-0"), "Initialized")["status"] == "True"
    assert len(namespace.get("Pod", "careful-worker-0")["spec"]["initContainers"]) == 1
    wait_for(lambda: any("PodSecurity" in event["message"] for event in namespace.events("careless")), "the refusal")
    cluster.settle(namespace)
