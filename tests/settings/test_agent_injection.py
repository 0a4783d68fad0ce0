"""The pod that runs under the agent, and the jobs that cannot have one."""

import subprocess
import sys
from base64 import b64decode
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest

from shunter.controller.api.description import Lifetime, PodRevision
from shunter.controller.api.kind import Context
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import decode_pod
from shunter.controller.api.settings import RestartScope
from shunter.controller.kinds.agent_archive import agent_archive
from shunter.controller.kinds.registry import KINDS
from tests.settings.described import COMMAND, describe, job_of, last_pod, warnings, with_command
from tests.support.jobs import env, mpi_job, pod_specs, role, training_runtime
from tests.trainjob import manifests

CHECKOUT = Path(__file__).parents[2]
IN_PLACE = {"restart-scope": "in-place"}
ELASTIC = {"spec": {"elasticPolicy": {}}}
NEED_THE_AGENT = {
    "restart-scope": "in-place",
    "silence-timeout": "5m",
    "progress-pattern": "tqdm",
    "checkpoint-signal": "USR1",
    "node-timeout": "30s",
}


def main(pod):
    return pod["spec"]["containers"][0]


def test_a_pod_follows_the_agents_contract():
    body = job_of(settings=IN_PLACE)
    words = ["/opt/venv/bin/python3.10", "-c", "print('$(RANK) $$(KEPT)') # -- `x`", "--wait"]
    pod_specs(with_command(body, words))[1]["terminationGracePeriodSeconds"] = 0
    pod_specs(body)[1]["containers"][0]["args"] = ["--lr", "$(LR)"]
    audience = "kubeflow.org/v1/namespaces/default/pytorchjobs/mnist/status"

    pod = last_pod(describe(body), attempt=2, waits_at_barrier=True)

    assert main(pod)["command"] == [
        *("/opt/venv/bin/python3.10", "-I", "-S", "/var/run/shunter/agent.pyz"),
        *("--server", f"https://status.ops.svc:10443/apis/{audience}", "--attempt", "2", "--grace-period", "0"),
        *("--in-place", "--wait", "--", *words),
    ]
    assert main(pod)["args"] == ["--lr", "$(LR)"]
    assert main(pod)["volumeMounts"] == [{"name": "shunter-agent", "mountPath": "/var/run/shunter", "readOnly": True}]
    [volume] = pod["spec"]["volumes"]
    assert volume["projected"]["sources"] == [
        {"configMap": {"name": "mnist-agent"}},
        {"serviceAccountToken": {"audience": audience, "expirationSeconds": 3600, "path": "token"}},
        {"configMap": {"name": "mnist-tls-config", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    assert (pod["metadata"]["annotations"], pod["spec"]["restartPolicy"]) == (
        {"shunter.dev/agent": "in-place"},
        "Never",
    )
    assert not [name for name in env(pod) if name.startswith("KUBEFLOW_TRAINER")]


@pytest.mark.parametrize("name", NEED_THE_AGENT)
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"MPIJob"}))
def test_each_setting_that_needs_the_agent_switches_it_on(kind, name):
    job = describe(job_of(kind, {name: NEED_THE_AGENT[name]}))

    assert not job.problems
    assert {"mnist-agent", "mnist-tls-config"} <= {each.name for each in job.dependent_objects}
    for group in job.groups:
        pod = group.render_pod(0, PodRevision())
        command, in_place = main(pod)["command"], name == "restart-scope"
        flags = ["--attempt", "0", "--grace-period", "30", *(["--in-place"] if in_place else []), "--", "torchrun"]
        assert command[6 : 6 + len(flags)] == flags
        assert pod["metadata"]["annotations"]["shunter.dev/agent"] == ("in-place" if in_place else "single-run")


@pytest.mark.parametrize("kind", KINDS)
def test_the_other_settings_leave_the_command_alone(kind):
    job = describe(job_of(kind, {"restart-scope": "job", "max-restarts": "3", "restart-grace": "1s"}))

    assert "mnist-agent" not in {each.name for each in job.dependent_objects}
    assert main(last_pod(job))["command"][0] == "torchrun"


@pytest.mark.parametrize(
    ("program", "python"),
    [
        ("python", "python"),
        ("$(VENV)/bin/python3", "$(VENV)/bin/python3"),
        ("python3.13t", "python3.13t"),
        ("python3.6", "python3"),
        ("python2", "python3"),
        ("/python/bin/ipython", "python3"),
        ("bash", "python3"),
    ],
)
def test_the_agent_runs_on_the_commands_own_python_if_that_can_run_it(program, python):
    body = with_command(job_of(settings=IN_PLACE), [program])

    assert main(last_pod(describe(body)))["command"][0] == python


def test_only_a_train_jobs_trainer_runs_under_the_agent_with_the_jobs_own_command():
    runtime = manifests.runtime(manifests.initializer("dataset-initializer"), manifests.trainer())
    job = describe(job_of("TrainJob", IN_PLACE, trainer={"command": COMMAND}), runtime=runtime)

    initializer, trainer = (group.render_pod(0, PodRevision()) for group in job.groups)

    assert "command" not in main(initializer)
    assert main(trainer)["command"][-3:] == ["--", *COMMAND]


def test_the_config_map_holds_the_agents_source_as_a_program(tmp_path):
    [config_map] = [
        each for each in describe(job_of(settings=IN_PLACE)).dependent_objects if each.name == "mnist-agent"
    ]
    content = b64decode(config_map.render()["binaryData"]["agent.pyz"])
    (tmp_path / "agent.pyz").write_bytes(content)

    archive = ZipFile(BytesIO(content))
    usage = subprocess.run(
        [sys.executable, "-I", "-S", tmp_path / "agent.pyz", "--help"], capture_output=True, text=True
    )

    sources = {f"shunter_agent/{path.name}": path.read_bytes() for path in (CHECKOUT / "agent").rglob("*.py")}
    assert {name: archive.read(name) for name in archive.namelist() if name != "__main__.py"} == sources
    assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
    assert "--grace-period" in usage.stdout, usage.stderr
    assert (config_map.lifetime, config_map.updated) == (Lifetime.WHILE_RUNNING, False)


def test_an_old_python_is_told_why_it_cannot_run_the_agent(tmp_path):
    (tmp_path / "agent.pyz").write_bytes(agent_archive())
    as_if_old = "import runpy, sys, zipimport; sys.version_info = (3, 6, 9); runpy.run_path('agent.pyz')"

    result = subprocess.run([sys.executable, "-c", as_if_old], cwd=tmp_path, capture_output=True, text=True)

    assert result.stderr == f"Shunter's agent needs Python 3.8 or later, and {sys.executable} is 3.6\n"


def test_a_template_cannot_claim_an_agent():
    claim, v1 = {"annotations": {"shunter.dev/agent": "in-place"}}, job_of()
    role(v1, "Worker")["template"]["metadata"] = claim

    for body in (v1, job_of("TrainJob", runtime_patches=[manifests.patch(metadata=claim)])):
        assert "shunter.dev/agent" not in last_pod(describe(body))["metadata"]["annotations"]


def test_pods_keep_their_volumes_sources_after_the_setting_is_removed():
    pod = decode_pod(b'{"metadata": {"name": "p", "uid": "1", "annotations": {"shunter.dev/agent": "single-run"}}}')

    job = describe(job_of(), pods=[pod])

    assert {each.name for each in job.dependent_objects} == {"mnist-agent", "mnist-tls-config"}


def cannot_have_the_agent(case, settings):
    """Return the job, and what else `describe` needs."""
    return {
        "MPIJob v1": (job_of("MPIJob", settings), {}),
        "MPIJob v2beta1": (with_command(mpi_job(settings=settings)), {}),
        "MPI runtime": (job_of("TrainJob", settings), {"runtime": manifests.mpi_runtime()}),
        "no trainer": (job_of("TrainJob", settings, trainer={}), {"runtime": manifests.runtime(manifests.role())}),
        "no status server": (job_of(settings=settings), {"status_server": False}),
        "no status server, TrainJob": (job_of("TrainJob", settings), {"status_server": False}),
    }[case]


CAUSES = {
    "MPIJob v1": "mpirun",
    "MPIJob v2beta1": "mpirun",
    "MPI runtime": "mpirun",
    "no trainer": "ancestor-step: trainer",
    "no status server": "status server",
    "no status server, TrainJob": "status server",
}


@pytest.mark.parametrize("case", CAUSES)
def test_a_job_that_asks_for_an_agent_that_it_cannot_have_is_refused_by_name(case):
    body, context = cannot_have_the_agent(case, NEED_THE_AGENT)

    problems = describe(body, **context).problems

    assert [each.path for each in problems] == [f"metadata.annotations[shunter.dev/{name}]" for name in NEED_THE_AGENT]
    assert all(CAUSES[case] in each.message for each in problems)


@pytest.mark.parametrize("case", CAUSES)
def test_a_job_that_only_inherits_such_settings_falls_back(case):
    body, context = cannot_have_the_agent(case, {})

    job = describe(body, namespace=NEED_THE_AGENT, **context)

    assert (job.problems, job.settings.restart_scope, job.settings.needs_agent) == ([], RestartScope.JOB, False)
    assert list(job.settings.fallbacks) == list(NEED_THE_AGENT)
    assert sum("from namespace default" in each and CAUSES[case] in each for each in warnings(job)) == 5


def test_an_elastic_job_takes_all_but_the_restart_in_place():
    [problem] = describe(job_of(settings={"profile": "resilient"}, **ELASTIC)).problems
    advised = describe(job_of(settings={"profile": "resilient", "restart-scope": "job"}, **ELASTIC))

    assert problem.path == "metadata.annotations[shunter.dev/profile]"
    assert "elasticPolicy" in problem.message
    assert problem.message.endswith("add shunter.dev/restart-scope: job")
    assert (advised.problems, advised.settings.needs_agent) == ([], True)


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
def test_a_container_without_a_command_falls_back_even_if_the_job_asks(kind):
    body, runtime = job_of(kind, {**IN_PLACE, "progress-pattern": "tqdm", "progress-timeout": "5m"}), training_runtime()
    del pod_specs(runtime if kind == "TrainJob" else body)[0]["containers"][0]["command"]

    job = describe(body, runtime=runtime)

    assert (job.problems, job.settings.restart_scope, job.settings.needs_agent) == ([], RestartScope.JOB, False)
    assert warnings(job)[0].startswith("SettingNotApplied: restart-scope: in-place, from the job, is not applied")
    assert warnings(job)[0].endswith("; scope job applies")


@pytest.mark.parametrize(
    ("scope", "revision", "waits"),
    [
        ("job", {}, True),
        ("in-place", {"generation": 1}, True),
        ("pod", {"attempt": 1}, True),
        ("job", {"attempt": 1}, False),
        ("in-place", {"waits_at_barrier": True}, False),
    ],
)
def test_a_worker_waits_for_the_masters_name_unless_the_whole_job_restarts(scope, revision, waits):
    body = job_of(settings={"restart-scope": scope})
    pod_specs(body)[1]["initContainers"] = [{"name": "download", "image": "curl"}]

    names = [each["name"] for each in last_pod(describe(body), **revision)["spec"]["initContainers"]]

    assert names == (["download", "init-pytorch"] if waits else ["download"])


def test_an_administrators_own_init_container_runs_in_every_attempt():
    options = Options(pytorch_init_template=lambda address: [{"name": "init-pytorch", "image": "checks"}])

    job = KINDS["PyTorchJob"].describe(job_of(settings={"restart-scope": "job"}), Context(options=options))

    assert last_pod(job, attempt=1)["spec"]["initContainers"] == [{"name": "init-pytorch", "image": "checks"}]
