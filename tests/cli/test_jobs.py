"""`list`, `why`, `suspend` and `resume` on a real API server, for an administrator and for users with few rights."""

import json
import signal

import pytest
import yaml

from shunter.controller.kinds.registry import KINDS
from tests.cli.commands import Commands, invoke, the_error
from tests.cli.users import READ, kubeconfig_with
from tests.support.jobs import pytorch_job, role, train_job, training_runtime, v1_job

REPLICAS = {
    "PyTorchJob": {"Master": 1, "Worker": 2},
    "TFJob": {"Worker": 2},
    "XGBoostJob": {"Master": 1},
    "PaddleJob": {"Worker": 2},
    "JAXJob": {"Worker": 2},
    "MPIJob": {"Launcher": 1, "Worker": 1},
}


@pytest.fixture(scope="module")
def zoo(cluster):
    """A job of each kind, named after it, that no operator serves. The name `tfjob` is taken twice."""
    namespace = cluster.new_namespace(manual=True)
    for kind, replicas in REPLICAS.items():
        job = v1_job(kind, kind.lower(), replicas, namespace=namespace)
        if kind == "PyTorchJob":
            job["metadata"]["labels"] = {"team": str(namespace)}
            role(job, "Worker")["template"]["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 4}}
        namespace.create(job)
    namespace.create(training_runtime(namespace=namespace))
    for name in ("trainjob", "tfjob"):
        namespace.create(train_job(name, namespace=namespace))
    yield namespace
    namespace.clear()


def user_with(namespace, name, *rules):
    return Commands(namespace, kubeconfig_with(namespace, name, *rules))


def rows(text):
    header, *lines = (line.split() for line in text.splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def test_list_shows_every_kind_with_its_pods_and_gpus(zoo):
    text = Commands(zoo).output("list")
    assert [(row["NAME"], row["KIND"], row["STATE"], row["READY"], row["GPUS"]) for row in rows(text)] == [
        ("jaxjob", "JAXJob", "New", "0/2", "0"),
        ("mpijob", "MPIJob", "New", "0/2", "0"),
        ("paddlejob", "PaddleJob", "New", "0/2", "0"),
        ("pytorchjob", "PyTorchJob", "New", "0/3", "0/8"),
        ("tfjob", "TFJob", "New", "0/2", "0"),
        ("tfjob", "TrainJob", "New", "0/3", "0"),
        ("trainjob", "TrainJob", "New", "0/3", "0"),
        ("xgboostjob", "XGBoostJob", "New", "0/1", "0"),
    ]
    assert "\x1b" not in text


def test_list_takes_kubectls_flags(zoo):
    shunter = Commands(zoo)
    (row,) = rows(shunter.output("list", "-A", f"-l=team={zoo}"))
    assert (row["NAMESPACE"], row["NAME"]) == (zoo, "pytorchjob")
    assert shunter.output("list", "mpi,jaxjobs.kubeflow.org", "-o", "name") == "jaxjob/jaxjob\nmpijob/mpijob\n"
    (as_json,), (as_yaml,) = (
        yaml.safe_load(shunter.output("list", "pytorch", "-o", form)) for form in ("json", "yaml")
    )
    assert as_json == as_yaml
    assert (as_json["gpus"], as_json["pods"]) == (8, 3)
    empty = shunter("list", "-l", "team=nobody")
    assert (empty.exit_code, empty.stdout, empty.stderr) == (0, "", f"No jobs in namespace {zoo} match team=nobody.\n")


def test_colour_is_for_terminals_that_want_it(zoo):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    zoo.patch("JAXJob", "jaxjob", {"status": {"shunter": {"version": 1, "phase": "Running"}}}, "status")
    try:
        assert "\x1b[36mRunning" in Commands(zoo).output("list", "jax", env=terminal)
        assert "\x1b[36m" not in Commands(zoo).output("list", "jax", env=terminal | {"NO_COLOR": "1"})
    finally:
        zoo.patch("JAXJob", "jaxjob", {"status": None}, "status")


@pytest.mark.parametrize(
    ("reference", "error"),
    [
        ("tfjob", "tfjob is ambiguous; say tfjob/tfjob or trainjob/tfjob"),
        ("mpijobb", "no job mpijobb in namespace {}; did you mean mpijob?"),
        ("mpijob/zzz", "no job mpijob/zzz in namespace {}"),
        ("pytorchjbo/x", "'pytorchjbo' is not a kind of job; did you mean pytorchjob?"),
        ("tfjob/", "'tfjob/' is not a job; give NAME or KIND/NAME"),
        ("..", "'..' is not a job; give NAME or KIND/NAME"),
    ],
)
def test_a_name_that_is_not_one_job_gets_one_line(zoo, reference, error):
    assert the_error(Commands(zoo)("why", reference)) == error.format(zoo)


def test_every_kind_is_suspended_and_resumed_in_its_own_field(zoo):
    shunter, references = Commands(zoo), [f"{kind}/{kind.lower()}" for kind in KINDS]

    def switches():
        specs = (zoo.get(kind, kind.lower())["spec"] for kind in KINDS)
        return [spec.get("runPolicy", spec)["suspend"] for spec in specs]

    assert the_error(shunter("suspend", *references, "absent")).startswith("no job absent")
    assert switches() == [False] * 7
    assert shunter.output("suspend", *references).count(" suspended\n") == 7
    assert switches() == [True] * 7
    assert shunter.output("suspend", "trainjob") == "trainjob/trainjob is already suspended\n"
    shunter.output("resume", *references)
    assert switches() == [False] * 7


def test_a_viewer_of_some_kinds_sees_those_and_changes_nothing(zoo):
    viewer = user_with(
        zoo, "viewer", ("kubeflow.org", ["pytorchjobs"], READ), ("trainer.kubeflow.org", ["trainjobs"], READ)
    )
    result = viewer("list")
    assert [(row["NAME"], row["READY"], row["GPUS"]) for row in rows(result.stdout)] == [
        ("pytorchjob", "?/3", "?/8"),
        ("tfjob", "?/?", "?/?"),
        ("trainjob", "?/?", "?/?"),
    ]
    assert result.stderr.startswith("Not shown, for lack of permission: tfjobs, ")
    assert json.loads(viewer.output("why", "tfjob", "-o", "json"))["kind"] == "TrainJob"
    assert viewer("wait", "pytorchjob", "--timeout", "0").exit_code == 4
    assert "(you may not read tfjobs, " in the_error(viewer("why", "mpijob"))
    assert the_error(viewer("list", "-A")) == "no permission to read training jobs across all namespaces"
    assert the_error(viewer("logs", "pytorchjob")) == f"no permission to list pods in namespace {zoo}"
    assert the_error(viewer("logs", "pytorchjob", "-f")).startswith("no permission: pods is forbidden")
    assert "cannot patch" in the_error(viewer("suspend", "pytorchjob"))


def test_a_stranger_gets_one_line(zoo):
    assert the_error(user_with(zoo, "nobody")("why", "x")) == f"no permission to read training jobs in namespace {zoo}"
    expired = Commands(zoo, zoo.cluster.kubeconfig_for("expired"))
    assert the_error(expired("list")) == "the cluster does not accept your credentials; log in again"


def test_an_editor_runs_a_trainjob_and_needs_no_right_on_runtimes(operated):
    operated.create(training_runtime("hidden", namespace=operated))
    editor = user_with(
        operated,
        "editor",
        ("trainer.kubeflow.org", ["trainjobs"], [*READ, "create", "patch"]),
        ("", ["pods", "pods/log", "configmaps"], READ),
    )
    job = train_job("edited", nodes=2, runtime="hidden", namespace=str(operated))
    job["spec"]["trainer"]["command"] = ["printenv", "PET_NODE_RANK"]
    followed = editor.output("submit", "-", "--follow", input=json.dumps(job))
    assert sorted(followed.splitlines()) == ["[node-0-0] 0", "[node-0-1] 1"]
    assert editor.output("logs", "edited", "--rank", "1", "--no-prefix") == "1\n"
    assert [(row["STATE"], row["READY"]) for row in rows(editor.output("list"))] == [("Succeeded", "0/2")]
    assert the_error(editor("suspend", "edited")) == "trainjob/edited has ended, so it cannot be suspended"


def test_job_names_are_completed(zoo):
    def complete(word):
        line = f"shunter why -n {zoo} --kubeconfig {zoo.cluster.kubeconfig} {word}"
        env = {"_MAIN_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": "6"}
        return invoke(env=env).stdout.split()

    assert complete("p") == ["plain,paddlejob", "plain,pytorchjob"]
    assert complete("trainjob/tf") == ["plain,trainjob/tfjob"]
    assert complete("nokind/") == []


def test_watch_prints_each_change_until_ctrl_c(operated_manual, tmp_path):
    operated_manual.create(pytorch_job("watched", workers=None, namespace=operated_manual))
    with Commands(operated_manual).plugin(tmp_path, "list", "--watch") as watch:
        watch.shows("Waiting")
        operated_manual.set_pod_status("watched-master-0")
        watch.shows("Running")
        operated_manual.set_pod_status("watched-master-0", exit_code=0)
        watch.shows("Succeeded")
        watch.send_signal(signal.SIGINT)
        assert (watch.wait(60), watch.err()) == (130, "")
    assert ("Running", "1/1") in [(row["STATE"], row["READY"]) for row in rows(watch.out())]
