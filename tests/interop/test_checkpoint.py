"""Kueue preempts real training, whose agents have it save first."""

import shutil

import pytest

from shunter.sandbox.processes import LOOPBACK, free_port
from tests.interop.manifests import Manifests
from tests.interop.submitted_job import submit
from tests.interop.test_eviction import assert_no_failure_was_counted
from tests.support.node.host import CHECKOUT
from tests.support.node.shared_folder import FAULTY_TRAIN, SharedFolder
from tests.support.waiting import wait_for

SCRIPTS = (
    FAULTY_TRAIN,
    *(CHECKOUT / "examples/pytorch" / name for name in ("resilient/train.py", "resumable/resumable.py")),
)
SETTINGS = {"profile": "resilient", "checkpoint-signal": "SIGUSR1"}
STEPS = 500


@pytest.fixture(scope="module", autouse=True)
def status_server(own_kueue, platform):
    address = f"{LOOPBACK}:{free_port()}"
    flags = (
        "--status-server=true",
        "--status-server-secret=shunter-status-tls",
        f"--status-server-bind-address={address}",
        f"--status-server-url=https://{address}",
    )
    platform.shunter.start_operator(*flags, env={"MY_POD_NAMESPACE": platform.shunter.namespace})
    yield
    platform.shunter.start_operator()


def training(kind, name, namespace, tmp_path, *, pace, settings=None):
    """Return the manifests and the folder of a job that saves only when it is told to."""
    folder = tmp_path / name
    folder.mkdir()
    for script in SCRIPTS:
        shutil.copy(script, folder)
    manifests = Manifests(kind, name, namespace, settings=settings)
    variables = {"STEPS": STEPS, "STEP_SECONDS": 0, "CHECKPOINT_EVERY": 2 * STEPS, "CHECKPOINT": folder / "latest.pt"}
    # Pods share this machine's ports.
    torchrun = ["torchrun", "--nproc-per-node=1", f"--master-port={free_port()}"]
    for template, container in zip(manifests.templates, manifests.containers, strict=True):
        template["spec"]["terminationGracePeriodSeconds"] = 30
        container["command"] = [*torchrun, str(folder / FAULTY_TRAIN.name)]
        container["env"] = [{"name": name, "value": str(value)} for name, value in variables.items()]
    return manifests, SharedFolder(folder, pace)


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
def test_a_preemption_loses_no_step(namespace, queue, tmp_path, kind):
    """The job that preempts is the same training, so it also shows what an undisturbed run comes to."""
    queue.create(pods=2, preemption={"withinClusterQueue": "LowerPriority"})
    manifests, preempted = training(kind, "low", namespace, tmp_path, pace=0.3, settings=SETTINGS)
    low = submit(namespace, manifests)
    wait_for(lambda: preempted.furthest_step() > 3, "some steps that no checkpoint holds", timeout=300)
    manifests, undisturbed = training(kind, "high", namespace, tmp_path, pace=0)
    manifests.labels["kueue.x-k8s.io/priority-class"] = queue.priority_class(100)

    submit(namespace, manifests)

    low.wait_for_workload("Evicted", reason="Preempted")
    low.wait_until_queued()
    assert_no_failure_was_counted(low)
    assert preempted.furthest_step() < STEPS
    preempted.set_pace(0)
    wait_for(lambda: preempted.furthest_step() == STEPS, "the job to be admitted again and finish", timeout=300)
    low.wait_for_outcome("Succeeded")
    assert preempted.steps_redone() == 0
    assert preempted.weights() == undisturbed.weights()
