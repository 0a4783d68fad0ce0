"""`launch` against the real API server, as a user who has only the `edit` role."""

import json
import random
import signal

import pytest
import yaml

from shunter.cli.jobs import following, uploading
from shunter.cli.launch.archive import MAX_ARCHIVE_BYTES
from shunter.controller.api.well_known import QUEUE_LABEL
from shunter.informers.resources import SECRETS, Resource
from shunter.sandbox.admin import NAMESPACES
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.cli.commands import Commands, invoke, the_error
from tests.cli.users import BINDINGS, kubeconfig_with
from tests.launch.folders import write
from tests.support.helm import CHART, Helm
from tests.support.jobs import pod_specs, training_runtime
from tests.support.runtimes import chart_runtimes, namespaced
from tests.support.waiting import wait_for

QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
TWO_PARTS = {"a.py": "", "weights": random.Random(0).randbytes(1_100_000)}


class User:
    def __init__(self, namespace, name, rules):
        self.namespace = namespace
        self.kubeconfig = kubeconfig_with(namespace, name, *rules)
        binding = {"roleRef": {"kind": "ClusterRole", "name": "edit"}}
        subjects = [{"kind": "ServiceAccount", "name": name}]
        namespace.create({"metadata": {"name": f"{name}-edit"}, "subjects": subjects} | binding, BINDINGS)
        self.shunter = Commands(namespace, self.kubeconfig)

    def launch(self, folder, *words, **options):
        return invoke("launch", "--kubeconfig", self.kubeconfig, "--folder", folder, *words, **options)

    def output(self, folder, *words):
        result = self.launch(folder, *words)
        assert result.exit_code == 0, result.output
        return result.stdout


@pytest.fixture(scope="module")
def edit_rules():
    """What the chart adds to Kubernetes' `edit` role."""
    rendered = Helm().template(
        "shunter",
        CHART,
        "--kube-version=1.34.0",
        "--show-only=templates/user-roles.yaml",
        values={"image": {"repository": "example.com/shunter"}},
    )
    roles = (each for each in rendered if "rbac.authorization.k8s.io/aggregate-to-edit" in each["metadata"]["labels"])
    return [(rule["apiGroups"][0], rule["resources"], rule["verbs"]) for role in roles for rule in role["rules"]]


@pytest.fixture(scope="module")
def runtimes():
    return {name: namespaced(runtime) for name, runtime in chart_runtimes().items()}


@pytest.fixture
def user(manual_namespace, edit_rules, runtimes):
    """No operator acts in this user's namespace."""
    manual_namespace.create(runtimes["torch-distributed"])
    return User(manual_namespace, "ada", edit_rules)


def folder_secrets(namespace):
    return namespace.objects(SECRETS, labelSelector="shunter.dev/folder-of")


def rendered_pods(runtime, printed):
    result = invoke("render", "-", input=f"{json.dumps(runtime)}\n{printed}")
    assert result.exit_code == 0, result.output
    return [each for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each["kind"] == "Pod"]


def test_a_script_runs_on_every_node_with_its_words_as_typed(namespace, start_operator, edit_rules, runtimes, tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    flags = (
        "--status-server=true",
        f"--status-server-bind-address={address}",
        f"--status-server-url=https://{address}",
    )
    start_operator(namespace, *flags, env={"MY_POD_NAMESPACE": namespace})
    namespace.create(runtimes["jax-distributed"])
    user = User(namespace, "launcher", edit_rules)
    script = "import os, sys, util\nprint(ascii([os.environ['JAX_PROCESS_ID'], os.environ['NOTE'], *sys.argv[1:]]))"
    write(tmp_path, {"train.py": script, "util.py": "", ".env": "TOKEN=1"})
    words = ["$(HOME)", "$$", "-n=1", "--help", "", "a b;'é", "--"]

    result = user.launch(
        tmp_path, "--runtime=jax-distributed", "--name=words", "--nodes=2", "-e=NOTE=$(PATH)", "train.py", *words
    )

    assert result.exit_code == 0, result.output
    printed = sorted(line for line in result.stdout.splitlines() if "shunter-agent:" not in line)
    assert printed == [f"[node-0-{rank}] {[rank, '$(PATH)', *words]!a}" for rank in "01"]
    assert "left out as credentials: .env" in result.stderr
    assert {pod["metadata"]["annotations"]["shunter.dev/agent"] for pod in namespace.pods().values()} == {"in-place"}
    assert user.shunter.output("delete", "words") == "trainjob/words deleted\n"
    assert (namespace.get("TrainJob", "words"), namespace.pods(), folder_secrets(namespace)) == (None, {}, {})


def test_the_job_owns_its_secrets_and_is_suspended_until_they_exist(user, tmp_path, monkeypatch):
    namespace, store_part, suspended = user.namespace, uploading.store_part, []

    async def noting(session, secret, job):
        suspended.append(namespace.get("TrainJob", "a")["spec"]["suspend"])
        await store_part(session, secret, job)

    monkeypatch.setattr(uploading, "store_part", noting)
    user.output(write(tmp_path, TWO_PARTS), "--name=a", "-d", "a.py")

    job, secrets = namespace.get("TrainJob", "a"), folder_secrets(namespace).values()
    assert (suspended, job["spec"]["suspend"]) == ([True, True], False)
    owners = [(each["immutable"], each["metadata"]["ownerReferences"][0]["uid"]) for each in secrets]
    assert owners == [(True, job["metadata"]["uid"])] * 2
    assert "trainjob/a exists; give --replace" in user.launch(tmp_path, "--name=a", "-d", "a.py").stderr

    user.output(tmp_path, "--name=a", "--replace", "--queue=gpus", "-d", "a.py", "--lr=2")
    new = namespace.get("TrainJob", "a")
    assert (new["spec"]["suspend"], new["metadata"]["labels"]) == (True, {QUEUE_LABEL: "gpus"}), "Kueue resumes it"
    owners = [each["metadata"]["ownerReferences"][0]["uid"] for each in folder_secrets(namespace).values()]
    assert owners == [new["metadata"]["uid"]] * 2 != [job["metadata"]["uid"]] * 2

    namespace.kubectl("delete", "trainjob", "a")
    wait_for(lambda: not folder_secrets(namespace), "the folder to go with its job")


def test_a_launch_that_fails_half_way_leaves_nothing(user, tmp_path):
    namespace = user.namespace
    namespace.create({"metadata": {"name": "few"}, "spec": {"hard": {"secrets": "1"}}}, QUOTAS)
    namespace.wait_for_status(QUOTAS, "few", lambda status: status["used"], "the quota to be counted")
    result = user.launch(write(tmp_path, TWO_PARTS), "a.py")
    assert (result.exit_code, "exceeded quota" in result.stderr, folder_secrets(namespace)) == (1, True, {})
    assert "deleted, since it lacked its folder" in result.stderr
    wait_for(lambda: not namespace.objects("TrainJob"), "the job to go")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_launch_that_is_interrupted_leaves_nothing(user, tmp_path, monkeypatch, number):
    store_part = uploading.store_part

    async def interrupted(*arguments):
        await store_part(*arguments)
        assert signal.getsignal(number) != signal.SIG_DFL
        signal.raise_signal(number)

    monkeypatch.setattr(uploading, "store_part", interrupted)
    assert user.launch(write(tmp_path, TWO_PARTS), "a.py").exit_code == 130
    wait_for(lambda: not (user.namespace.objects("TrainJob") or folder_secrets(user.namespace)), "all to go")


def test_ctrl_c_while_following_leaves_the_job_running(user, tmp_path, monkeypatch):
    monkeypatch.setattr(following._Narrator, "__call__", lambda *_: signal.raise_signal(signal.SIGINT))
    result = user.launch(write(tmp_path, {"a.py": ""}), "--name=a", "a.py")
    assert (result.exit_code, "Stop it: shunter delete trainjob/a" in result.stderr) == (130, True), result.stderr
    assert "deletionTimestamp" not in user.namespace.get("TrainJob", "a")["metadata"]
    assert len(folder_secrets(user.namespace)) == 1


def test_the_printed_manifest_of_the_largest_folder_works_later(user, tmp_path):
    namespace = user.namespace
    write(tmp_path, {"a.py": "", "weights": random.Random(0).randbytes(MAX_ARCHIVE_BYTES - 10_000)})
    printed = user.output(tmp_path, "--name=kept", "--dry-run", "-o=yaml", "--", "a.py")
    assert (namespace.objects("TrainJob"), folder_secrets(namespace)) == ({}, {})

    namespace.kubectl("create", "-f", "-", input=printed)
    assert len(folder_secrets(namespace)) == 8
    user.shunter.output("submit", "--replace", "-", input=printed)

    uid = namespace.get("TrainJob", "kept")["metadata"]["uid"]
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in folder_secrets(namespace).values()] == [uid] * 8


def test_the_flags_reach_a_pod_that_a_restricted_namespace_admits(user, runtimes, tmp_path):
    namespace = user.namespace
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace.cluster.api.patch(NAMESPACES, None, namespace, {"metadata": {"labels": labels}})
    flags = "--nodes 3 --gpus 8 --cpus 4 --memory 1Gi --image own:1 -v data:/data:ro --secret TOKEN=hf/key"
    flags += " --set max-restarts=2 --time-limit 1h --dry-run -o json"
    printed = user.output(write(tmp_path, {"a.py": ""}), *flags.split(), "a.py")

    pods = rendered_pods(runtimes["torch-distributed"], printed)
    (container,), job = pods[0]["spec"]["containers"], json.loads(printed)["items"][-1]
    assert (len(pods), container["image"], job["spec"]["activeDeadlineSeconds"]) == (3, "own:1", 3600)
    assert job["metadata"]["annotations"] == {"shunter.dev/profile": "resilient", "shunter.dev/max-restarts": "2"}
    limits = {"memory": "1Gi", "nvidia.com/gpu": "8"}
    assert container["resources"] == {"limits": limits, "requests": limits | {"cpu": "4"}}
    assert {"name": "shunter-claim-0", "mountPath": "/data", "readOnly": True} in container["volumeMounts"]
    assert {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "key"}}} in container["env"]
    pod = pods[0] | {"metadata": {"name": "probe", "labels": pods[0]["metadata"]["labels"]}}
    namespace.kubectl("create", "--dry-run=server", "-f", "-", input=pod)


def test_under_mpi_every_host_gets_the_folder(user, runtimes, tmp_path):
    user.namespace.create(runtime := runtimes["deepspeed-distributed"])
    flags = ("--runtime=deepspeed-distributed", "--nodes=2", "--dry-run", "-o=json")
    pods = rendered_pods(runtime, user.output(write(tmp_path, {"a.py": ""}), *flags, "a.py"))
    containers = [pod["spec"]["containers"][0] for pod in pods]
    assert [each["command"][0] for each in containers] == ["/usr/sbin/sshd", "mpirun"]
    for each in containers:
        assert {"/shunter/folder", "/shunter/work"} <= {mount["mountPath"] for mount in each["volumeMounts"]}


def test_the_runtimes_own_resources_are_repeated_for_kueue(user, tmp_path):
    runtime = training_runtime(namespace=user.namespace)
    pod_specs(runtime)[0]["containers"][0]["resources"] = {"limits": {"cpu": "2", "rdma/ib": "1"}}
    user.namespace.create(runtime)
    flags = ("--runtime=torch", "--queue=q", "--cpus=4", "--dry-run", "-o=json")
    job = json.loads(user.output(write(tmp_path, {"a.py": ""}), *flags, "a.py"))["items"][-1]
    assert job["spec"]["trainer"]["resourcesPerNode"]["limits"] == {"cpu": "4", "rdma/ib": "1"}


def test_only_a_python_that_would_get_no_rank_is_warned_of(user, tmp_path):
    write(tmp_path, {"a.py": ""})
    commands = (["a.py"], ["python", "a.py"])
    said = [user.launch(tmp_path, "--nodes=2", "--dry-run", *command).stderr.lower() for command in commands]
    assert ("warning" in said[0], "gets no rank" in said[1]) == (False, True), said


def test_bad_input_is_refused_and_creates_nothing(user, tmp_path):
    write(tmp_path, {"a.py": ""})
    for words, error in {
        "--name=A_b a.py": "'A_b' is not a job's name",
        "--set max-restart=1 a.py": "did you mean max-restarts",
        "-e RANK_OF_NOBODY a.py": "is not set in this shell",
        "-e PET_NNODES=2 a.py": "remove PET_NNODES",
        "-v ./data:/data a.py": "is not a volume claim and an absolute path",
        "--memory 8GB a.py": "is not a quantity",
        "--replace a.py": "--replace needs the --name",
        "a.py \udcff": "is not UTF-8",
    }.items():
        result = user.launch(tmp_path, *words.split())
        assert (result.exit_code in (1, 2), error in result.stderr) == (True, True), result.stderr
    admin = ("--kubeconfig", user.namespace.cluster.kubeconfig, "-n", user.namespace)
    assert "did you mean torch-distributed" in the_error(
        user.launch(tmp_path, *admin, "--runtime=torch-distrib", "a.py")
    )
    assert (user.namespace.objects("TrainJob"), folder_secrets(user.namespace)) == ({}, {})
