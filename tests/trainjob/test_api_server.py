"""The operator's own process against a real API server, which checks every object that we render."""

from pathlib import Path

import pytest
import yaml

from shunter.controller.kinds.trainjob.dependents import CLAIMS
from shunter.informers.resources import CONFIG_MAPS, SECRETS
from tests.support.helm import Helm
from tests.support.jobs import env, train_job
from tests.support.runtimes import RUNTIMES_CHART, chart_runtimes, namespaced
from tests.support.waiting import wait_for
from tests.trainjob.manifests import patch, runtime

EXAMPLES = Path(__file__).parents[2] / "examples" / "trainjob"
INITIALIZERS = ["dataset-initializer-0-0", "model-initializer-0-0"]


def submit(namespace, name, reference, **spec):
    return namespace.create(train_job(name, namespace=namespace, runtime_ref=reference, **spec))


def wait_for_pods(namespace, job, places):
    """Return the job's pods by place, once they are these."""

    def found():
        pods = namespace.pods(labelSelector=f"jobset.sigs.k8s.io/jobset-name={job}").values()
        by_place = {pod["spec"]["hostname"].removeprefix(f"{job}-"): pod for pod in pods}
        assert sorted(by_place) == sorted(places), namespace.get("TrainJob", job).get("status")
        return by_place

    return wait_for(found, f"the pods of {job}")


def test_every_runtime_of_the_chart_installs_and_gives_its_first_pods(cluster, operated_manual):
    helm, namespace = Helm(cluster.kubeconfig), operated_manual
    helm("install", "runtimes", RUNTIMES_CHART, f"--namespace={namespace}")
    try:
        names = list(chart_runtimes())
        assert len(names) == 8
        for position, name in enumerate(names):
            tuned = name.startswith("torchtune")
            trainer = {"command": ["tune", "run"]} if tuned else {"numNodes": 2}
            submit(namespace, f"chart-{position}", {"name": name}, trainer=trainer)
        for position, name in enumerate(names):
            workers = ["node-0-0"] if name.startswith(("deepspeed", "mlx")) else ["node-0-0", "node-0-1"]
            wait_for_pods(namespace, f"chart-{position}", INITIALIZERS if name.startswith("torchtune") else workers)
    finally:
        helm("uninstall", "runtimes", f"--namespace={namespace}")


def test_a_chart_value_that_names_no_policy_is_refused():
    values = {"runtimes": {"mine": {"policy": "flux", "image": "mine"}}}
    result = Helm().run("template", RUNTIMES_CHART, "--kube-version=1.34.0", values=values)
    assert "runtimes.mine.policy: use one of jax, mpi, torch, torchtune, xgboost" in result.stderr


@pytest.fixture
def users_runtime(shared_manifests, operated_manual):
    """Apply one of the collected runtimes as it is, and return a reference to it."""
    applied = []

    def apply(name):
        applied.append(shared_manifests / f"runtime-{name}.yaml")
        operated_manual.kubectl("apply", "-f", applied[-1])
        return {"name": yaml.safe_load(applied[-1].read_text())["metadata"]["name"]}

    yield apply
    for path in applied:
        operated_manual.kubectl("delete", "-f", path)


def test_a_users_torch_runtime_runs_to_completion(operated_manual, users_runtime):
    namespace = operated_manual
    submit(namespace, "torch", users_runtime("torch"), nodes=2)
    for pod in wait_for_pods(namespace, "torch", ["node-0-0", "node-0-1"]).values():
        assert env(pod)["PET_MASTER_ADDR"] == "torch-node-0-0.torch"
        namespace.set_pod_status(pod["metadata"]["name"], exit_code=0)
    status = namespace.wait_for_condition("TrainJob", "torch", "Complete")["status"]
    assert status["jobsStatus"] == [
        {"name": "node", "ready": 0, "succeeded": 1, "failed": 0, "active": 0, "suspended": 0}
    ]
    assert namespace.kubectl("get", "trainjob", "torch", "--no-headers").split()[:2] == ["torch", "Complete"]


def test_a_users_deepspeed_runtime_gets_its_launcher_once_the_worker_is_ready(operated_manual, users_runtime):
    namespace = operated_manual
    submit(namespace, "ds", users_runtime("deepspeed"), nodes=2)
    namespace.set_pod_status(wait_for_pods(namespace, "ds", ["node-0-0"])["node-0-0"]["metadata"]["name"])
    wait_for_pods(namespace, "ds", ["node-0-0", "launcher-0-0"])
    hostfile = namespace.get(CONFIG_MAPS, "ds-mpi-hostfile")["data"]
    assert hostfile == {"hostfile": "ds-node-0-0.ds slots=1\nds-launcher-0-0.ds slots=1\n"}
    assert namespace.get(SECRETS, "ds-mpi-ssh-auth")["type"] == "kubernetes.io/ssh-auth"


def test_a_users_torchtune_runtime_trains_after_its_initializers(operated_manual, users_runtime):
    namespace = operated_manual
    sections = {"trainer": {"command": ["tune", "run"]}, "initializer": {"dataset": {"storageUri": "hf://my/data"}}}
    submit(namespace, "tune", users_runtime("torchtune-llama-1b"), **sections)
    pods = wait_for_pods(namespace, "tune", INITIALIZERS)
    assert env(pods["dataset-initializer-0-0"])["STORAGE_URI"] == "hf://my/data"
    assert namespace.get(CLAIMS, "initializer-tune")["spec"]["resources"] == {"requests": {"storage": "20Gi"}}

    # No volume binds here, so the pods are never scheduled.
    for pod in pods.values():
        namespace.patch("Pod", pod["metadata"]["name"], {"status": {"phase": "Succeeded"}}, "status")
    trainer = wait_for_pods(namespace, "tune", [*INITIALIZERS, "node-0-0"])["node-0-0"]
    assert trainer["spec"]["containers"][0]["command"][2:6] == [
        "--rdzv_endpoint=tune-node-0-0.tune:29500",
        "full_finetune_distributed",
        "--config",
        "llama3_2/1B_full",
    ]


def test_the_schema_lets_kueue_change_its_patch_as_soon_as_we_report_no_active_group(operated_manual):
    def admit(zone):
        entry = patch(manager="kueue.x-k8s.io/manager", nodeSelector={"zone": zone})
        namespace.patch("TrainJob", "queued", {"spec": {"runtimePatches": [entry]}})
        namespace.patch("TrainJob", "queued", {"spec": {"suspend": False}})
        namespace.wait_for_status("TrainJob", "queued", lambda status: status["jobsStatus"][0]["active"], "active")
        return wait_for_pods(namespace, "queued", ["node-0-0"])["node-0-0"]["spec"]["nodeSelector"]

    namespace = operated_manual
    namespace.create(runtime() | {"metadata": {"name": "torch"}})
    namespace.create(train_job("queued", namespace=namespace, nodes=1, suspend=True))
    namespace.wait_for_condition("TrainJob", "queued", "Suspended")
    assert admit("a") == {"zone": "a"}

    namespace.patch("TrainJob", "queued", {"spec": {"suspend": True}})
    namespace.wait_for_status("TrainJob", "queued", lambda status: not status["jobsStatus"][0]["active"], "at rest")
    assert admit("b") == {"zone": "b"}
    assert "conditions" not in namespace.get("TrainJob", "queued")["status"]


def test_the_staged_example_runs(operated):
    operated.kubectl("apply", "-f", EXAMPLES / "prepare-then-train.yaml")
    operated.wait_for_condition("TrainJob", "staged", "Complete")
    assert sorted(map(operated.logs, operated.pods())) == ["data is ready\n", "node 0 of 2\n", "node 1 of 2\n"]


def test_the_example_with_a_volume_mounts_its_claim_in_every_pod(operated_manual):
    namespace = operated_manual
    claim, job = yaml.safe_load_all((EXAMPLES / "with-volume.yaml").read_text())
    job["spec"]["runtimeRef"]["kind"] = namespace.create(namespaced(chart_runtimes()["torch-distributed"]))["kind"]
    namespace.create(claim, CLAIMS)
    namespace.create(job)

    for pod in wait_for_pods(namespace, "with-volume", ["node-0-0", "node-0-1"]).values():
        [volume] = [each for each in pod["spec"]["volumes"] if "persistentVolumeClaim" in each]
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert {"name": volume["name"], "mountPath": "/checkpoints"} in pod["spec"]["containers"][0]["volumeMounts"]


def test_a_job_with_empty_values_starts_after_kueue_has_written_it_back(operated_manual):
    namespace = operated_manual
    namespace.create(runtime() | {"metadata": {"name": "torch"}})
    written = {
        "args": [],
        "env": [{"name": "A", "value": ""}],
        "resourcesPerNode": {"limits": {}, "requests": {"cpu": "0.5"}},
    }
    own = patch(terminationGracePeriodSeconds=90, volumes=[])
    namespace.create(train_job("respelt", namespace=namespace, trainer=written, runtime_patches=[own], suspend=True))
    namespace.wait_for_condition("TrainJob", "respelt", "Suspended")
    wait_for(lambda: namespace.get(CONFIG_MAPS, "respelt-runtime-snapshot"), "the snapshot")

    rewritten = {
        "args": None,
        "env": [{"name": "A"}],
        "resourcesPerNode": {"limits": None, "requests": {"cpu": "500m"}},
    }
    patches = [patch(), patch(manager="kueue.x-k8s.io/manager", nodeSelector={"zone": "a"})]
    namespace.patch("TrainJob", "respelt", {"spec": {"trainer": rewritten, "runtimePatches": patches}})
    namespace.patch("TrainJob", "respelt", {"spec": {"suspend": False}})

    spec = wait_for_pods(namespace, "respelt", ["node-0-0"])["node-0-0"]["spec"]
    assert (spec["nodeSelector"], spec["terminationGracePeriodSeconds"]) == ({"zone": "a"}, 90)
    assert spec["containers"][0]["resources"] == {"requests": {"cpu": "500m"}}
