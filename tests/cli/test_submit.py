"""`submit` beside the real `kubectl apply`, and `sandbox run`."""

import json
import re
import subprocess

import pytest

from shunter.cli.manifests.writing import dump_yaml
from shunter.cli.sandbox_runtimes import default_runtimes
from shunter.controller.api.well_known import LAST_APPLIED
from shunter.informers.resources import CONFIG_MAPS
from shunter.sandbox.admin import NAMESPACES
from tests.cli.commands import PROGRAMS, Commands, invoke, shell_job, the_error
from tests.support.jobs import pytorch_job, role, train_job
from tests.support.runtimes import chart_runtimes


@pytest.fixture(scope="module")
def place(cluster):
    namespace = cluster.new_namespace(manual=True)
    yield namespace
    namespace.clear()


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def test_submit_and_kubectl_apply_can_take_turns(place):
    def files(name, workers, **policy):
        job = pytorch_job(name, workers=workers, namespace=str(place), **policy)
        service = core("Service", name, spec={"type": "NodePort", "ports": [{"port": 80}]})
        return dump_yaml([core("ConfigMap", name, data=dict.fromkeys(policy, "é")), service, job])

    def stored(name):
        job = place.get("PyTorchJob", name)
        applied = job["metadata"]["annotations"][LAST_APPLIED].replace(f'"{name}"', '""')
        return job["spec"], json.loads(applied), place.get(CONFIG_MAPS, name).get("data")

    for step, policy in enumerate([{"backoff_limit": 1}, {"backoff_limit": 1}, {"active_deadline_seconds": 9}]):
        ours = Commands(place).output("submit", "-f", "-", input=files("ours", 1 + step // 2, **policy))
        theirs = place.kubectl.apply(files("theirs", 1 + step // 2, **policy))
        assert ours == theirs.replace("theirs", "ours")
        assert stored("ours") == stored("theirs")
        for name in ("ours", "theirs"):
            place.patch("PyTorchJob", name, {"spec": {"runPolicy": {"suspend": True}}})
    assert stored("ours")[0]["runPolicy"] == {"activeDeadlineSeconds": 9, "suspend": True}

    assert Commands(place).output("submit", "-", input=files("theirs", 2, **policy)).count("unchanged") == 3
    assert place.kubectl.apply(files("ours", 2, **policy)).count("unchanged") == 3


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (core("ConfigMap", "b", dta={}), '<stdin>:11: ConfigMap/b: ConfigMap in version "v1" cannot be handled'),
        (core("ConfigMap", "B!"), '<stdin>:10: ConfigMap/B!: ConfigMap "B!" is invalid: metadata.name'),
        (core("Configmap", "b"), "the cluster has no such kind in v1; did you mean ConfigMap?"),
        (core("Thing", "b") | {"apiVersion": "../v1"}, "the cluster has no such kind in ../v1"),
        (core("ConfigMap", ""), "metadata.name is missing"),
        (pytorch_job(namespace="other"), "it names namespace other, but -n says"),
    ],
)
def test_one_bad_object_stops_them_all(place, bad, error):
    assert error in the_error(Commands(place)("submit", "-", input=dump_yaml([core("ConfigMap", "good"), bad])))
    assert place.get(CONFIG_MAPS, "good") is None


def test_a_typo_in_a_job_is_caught_with_or_without_lint(place):
    text = dump_yaml([pytorch_job("typo", namespace=str(place), backof_limit=1)])
    linted = Commands(place)("submit", "-", input=text)
    assert linted.exit_code == 1
    assert "did you mean backoffLimit?" in linted.stderr
    unlinted = Commands(place)("submit", "-", "--no-lint", input=text)
    assert 'unknown field "spec.runPolicy.backofLimit"' in the_error(unlinted)
    assert place.get("PyTorchJob", "typo") is None


def test_files_may_create_the_namespace_that_they_use(cluster, place):
    name = f"{place}-new"
    job = pytorch_job(namespace=name) | {"metadata": {"generateName": "run-", "namespace": name}}
    words, text = ["submit", "-", "--kubeconfig", cluster.kubeconfig], dump_yaml([core("Namespace", name), job])
    assert invoke(*words, "--dry-run", input=text).stdout.count("created (server dry run)") == 2
    assert cluster.api.find(NAMESPACES, None, name) is None
    assert invoke(*words, input=text).stdout.startswith(f"namespace/{name} created\npytorchjob.kubeflow.org/run-")
    cluster.api.delete(cluster.resources["PyTorchJob"], name, None)


def with_gpu():
    job = shell_job("a", "true", "default")
    role(job, "Worker")["template"]["spec"]["containers"][0]["resources"] = {"limits": {"amd.com/gpu": 1}}
    return job


@pytest.mark.parametrize(
    ("manifest", "error"),
    [
        (pytorch_job(), "container pytorch of Master needs a command: the sandbox ignores images"),
        (with_gpu(), "Worker asks for amd.com/gpu, which the sandbox lacks; --ignore-devices runs it without"),
        (train_job(), "its runtime is not among the files"),
        (shell_job("a", "true", "default", suspend=True), "it is suspended"),
        (core("ConfigMap", "a"), "the files hold no job"),
    ],
)
def test_sandbox_run_refuses_what_would_wait_for_ever_before_it_starts(manifest, error):
    result = invoke("sandbox", "run", "-", input=json.dumps(manifest))
    assert result.exit_code == 1
    assert error in result.stderr
    assert "Starting Kubernetes" not in result.stderr


def test_sandbox_run_gives_the_jobs_logs_and_outcome_and_removes_its_folder(tmp_path):
    (tmp_path / "data").write_text("from this directory\n")
    (tmp_path / "tmp").mkdir()
    job = shell_job("trial", "cat data; exit 1", "research", workers=None, restart_policy="Never")
    result = subprocess.run(
        ["env", f"TMPDIR={tmp_path / 'tmp'}", PROGRAMS / "shunter", "sandbox", "run", "-"],
        input=json.dumps(job),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (3, "[master-0] from this directory\n"), result.stderr
    assert "pytorchjob/trial: Failed" in result.stderr
    assert list((tmp_path / "tmp").glob("shunter-*")) == []


def test_sandbox_run_takes_a_trainjob_for_a_gpu_cluster_and_recovers_it_from_a_hang(tmp_path):
    script = "echo $SHUNTER_ATTEMPT $PPID $PET_NPROC_PER_NODE; echo step 1; ! mkdir /saved/once || sleep 600"
    settings = {"profile": "resilient", "progress-pattern": r"step (?P<step>\d+)", "progress-timeout": "2s"}
    pod = {
        "serviceAccountName": "trainer",
        "nodeSelector": {"example.com/accelerator": "large"},
        "containers": [{"name": "node", "volumeMounts": [{"name": "saved", "mountPath": "/saved"}]}],
        "volumes": [{"name": "saved", "persistentVolumeClaim": {"claimName": "saved"}}],
    }
    roles = [{"name": "node", "template": {"spec": {"template": {"spec": pod}}}}]
    patch = {"manager": "example.com/us", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": roles}}}}
    trainer = {"command": ["sh", "-c", script], "resourcesPerNode": {"limits": {"nvidia.com/gpu": 8}}}
    job = train_job("trial", namespace="research", settings=settings, trainer=trainer, runtime_patches=[patch])
    job["spec"]["runtimeRef"] = {"name": "torch-distributed"}
    (tmp_path / "job.yaml").write_text(dump_yaml([job]))
    (tmp_path / "kustomization.yaml").write_text("resources: [job.yaml]")
    command = [PROGRAMS / "shunter", "sandbox", "run", "--ignore-devices", tmp_path]

    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stderr
    attempts, agents, processes = zip(*re.findall(r"\] (\d) (\d+) (\w+)", result.stdout), strict=True)
    assert (attempts, len(set(agents)), processes) == (("0", "1"), 1, ("1", "1"))
    assert "persistentvolumeclaim/saved is not among the files" in result.stderr
    assert re.search(r"Timeline.*Hang", result.stderr, re.DOTALL)
    assert "the sandbox lacks" not in result.stderr


def test_sandbox_run_says_why_a_kustomization_cannot_be_built(tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: [absent.yaml]")

    assert re.match(rf"{tmp_path}: .*absent.yaml", the_error(invoke("sandbox", "run", str(tmp_path))))


def test_the_sandboxs_runtimes_are_the_charts():
    of_the_chart = chart_runtimes()

    for name, runtime in default_runtimes().items():
        assert runtime["spec"] == of_the_chart[name]["spec"]
        assert runtime["metadata"]["labels"].items() <= of_the_chart[name]["metadata"]["labels"].items()
