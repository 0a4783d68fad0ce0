"""Every pod that stays Pending has a reason, whichever container holds it."""

import pytest

from shunter.informers.resources import PODS
from tests.support.jobs import IMAGE

INIT_CONTAINERS = [{"name": "proxy", "image": IMAGE, "restartPolicy": "Always"}, {"name": "fetch", "image": IMAGE}]
NOT_YET = {"state": {"waiting": {"reason": "PodInitializing"}}}
UP = {"state": {"running": {}}, "started": True, "ready": True}
DONE = {"state": {"terminated": {"exitCode": 0}}, "ready": True}
NO_COMMAND = {"terminated": {"exitCode": 128, "reason": "StartError", "message": "envoy: not found"}}

# The states of the sidecar and of the init container after it, and then the reason and the end of the message.
CASES = {
    "a sidecar's command is missing": (
        {"state": NO_COMMAND},
        NOT_YET,
        "InitContainerFailed",
        "held by init container proxy: exit code 128 (StartError): envoy: not found",
    ),
    "a sidecar crash-loops": (
        {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": NO_COMMAND},
        NOT_YET,
        "CrashLoopBackOff",
        "crash-looping in container proxy: exit code 128 (StartError): envoy: not found",
    ),
    "a sidecar lacks its Secret": (
        {"state": {"waiting": {"reason": "CreateContainerConfigError", "message": "no secret"}}},
        NOT_YET,
        "CreateContainerConfigError",
        "cannot start container proxy: no secret",
    ),
    "a sidecar has not passed its startup probe": (
        {"state": {"running": {}}, "started": False},
        NOT_YET,
        "PodInitializing",
        "waiting for init container proxy",
    ),
    "an init container runs long": (
        UP | {"ready": False},
        {"state": {"running": {}}, "started": True},
        "PodInitializing",
        "waiting for init container fetch",
    ),
    "an init container's image is large": (
        UP,
        NOT_YET,
        "ContainerCreating",
        "creating container fetch, or pulling its image",
    ),
    "the trainer's image is large": (UP, DONE, "ContainerCreating", ", or pulling its image"),
}


async def hold_pods(cluster, controller, job, sidecar, fetch):
    job.submit(pod_spec={"initContainers": INIT_CONTAINERS})
    await controller.settle()
    for pod in cluster.pods():
        status = {
            "phase": "Pending",
            "initContainerStatuses": [sidecar | {"name": "proxy"}, fetch | {"name": "fetch"}],
            "containerStatuses": [NOT_YET | {"name": pod["spec"]["containers"][0]["name"]}],
        }
        cluster.store.put(PODS, pod | {"spec": pod["spec"] | {"nodeName": "node-0"}, "status": status})
    await controller.advance(15)


@pytest.mark.parametrize("any_job", [("PyTorchJob", "pod"), ("TrainJob", "job")], indirect=True, ids="-".join)
@pytest.mark.parametrize(("sidecar", "fetch", "reason", "message"), CASES.values(), ids=CASES)
async def test_the_container_that_holds_the_pods_is_named(
    cluster, controller, any_job, sidecar, fetch, reason, message
):
    await hold_pods(cluster, controller, any_job, sidecar, fetch)
    assert any_job.ledger["waiting"]["reason"] == reason
    assert (any_job.waiting.startswith("3 of 3 pods "), any_job.waiting.endswith(message)) == (True, True)

    cluster.start_pods()
    await controller.settle()
    assert any_job.waiting is None


async def test_a_sidecars_failing_startup_probe_is_quoted(cluster, controller, any_job):
    await hold_pods(cluster, controller, any_job, {"state": {"running": {}}, "started": False}, NOT_YET)
    for pod in cluster.pods():
        cluster.kubelet.record_warning(pod, "Unhealthy", "Startup probe failed: connection refused")
    await controller.advance(40)
    assert any_job.waiting == "3 of 3 pods cannot start container proxy: Startup probe failed: connection refused"


async def test_pods_that_no_scheduler_or_no_kubelet_picks_up_are_explained(cluster, controller, training):
    training.submit()
    await controller.advance(5)
    assert training.waiting is None
    cluster.kubelet.bind(training.pod(0), "node-0")
    await controller.advance(10)
    assert training.waiting == (
        "2 of 3 pods not considered by any scheduler yet; 1 of 3 pods not started by the kubelet yet"
    )
