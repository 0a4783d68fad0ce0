"""One CRD serves both versions of MPIJob, and each job keeps to the one that it was created through."""

import json

import pytest

from shunter.cli.jobs.options import ExitCode
from shunter.controller.kinds.mpijob.version import V2BETA1_DEFAULTS
from shunter.sandbox.admin import RefusedError
from tests.cli.commands import Commands, invoke
from tests.frameworks.rendering import LABEL
from tests.support.jobs import MPI_JOBS_V2BETA1, mpi_job, role, v1_job
from tests.support.waiting import wait_for

V1, V2BETA1 = "kubeflow.org/v1", "kubeflow.org/v2beta1"
OPERATOR_NAMES = {V1: "mpijob-controller", V2BETA1: "mpi-operator"}
WAYS_TO_CREATE = {"create": ["create"], "apply": ["apply"], "server-side": ["apply", "--server-side"]}


def operator_name(namespace, job):
    launcher = wait_for(lambda: namespace.get("Pod", f"{job}-launcher"), "the launcher")
    return launcher["metadata"]["labels"][f"{LABEL}operator-name"]


def write_as_kueue(namespace, name, *, suspend):
    """Kueue sends the whole job back through v2beta1, with the empty `resources` that Go adds to a container."""
    job = namespace.get(MPI_JOBS_V2BETA1, name)
    job["spec"]["runPolicy"]["suspend"] = suspend
    role(job, "Launcher")["template"]["spec"]["containers"][0]["resources"] = {}
    return namespace.cluster.api.request("PUT", MPI_JOBS_V2BETA1.path(namespace, name), job, fieldManager="kueue")


@pytest.mark.parametrize("way", WAYS_TO_CREATE)
@pytest.mark.parametrize("version", [V1, V2BETA1])
def test_a_job_runs_as_the_version_that_its_manifest_names(operated_manual, version, way):
    namespace, name = operated_manual, f"{way}-{version.split('/')[1]}"
    namespace.kubectl(*WAYS_TO_CREATE[way], "-f-", input=mpi_job(name, namespace=namespace) | {"apiVersion": version})

    assert operator_name(namespace, name) == OPERATOR_NAMES[version]


def test_a_v1_job_stays_v1_when_kueue_writes_to_it_before_or_after_our_first_sync(manual_namespace, start_operator):
    namespace = manual_namespace
    for name in ("early", "late"):
        namespace.create(v1_job("MPIJob", name, {"Launcher": 1}, namespace=namespace, suspend=True))
    assert V2BETA1_DEFAULTS.items() <= write_as_kueue(namespace, "early", suspend=False)["spec"].items()

    start_operator(namespace)
    namespace.wait_for_condition("MPIJob", "late", "Suspended")
    # With this, nothing but our own status says what the job is.
    namespace.patch(MPI_JOBS_V2BETA1, "late", {"metadata": {"managedFields": [{}]}})
    write_as_kueue(namespace, "late", suspend=False)

    assert operator_name(namespace, "early") == operator_name(namespace, "late") == OPERATOR_NAMES[V1]


def test_a_v2beta1_job_loses_no_field_to_a_write_through_v1(operated_manual):
    namespace = operated_manual
    spec = {"mpiImplementation": "MPICH", "runLauncherAsWorker": True, "sshAuthMountPath": "/home/me/.ssh"}
    job = mpi_job("whole", namespace=namespace, spec=spec, managed_by="kubeflow.org/mpi-operator", suspend=True)
    created = namespace.create(job, MPI_JOBS_V2BETA1)["spec"]
    namespace.wait_for_condition("MPIJob", "whole", "Suspended")

    namespace.kubectl("label", "mpijob", "whole", "team=vision")

    assert namespace.get(MPI_JOBS_V2BETA1, "whole")["spec"] == created
    assert created.items() >= (spec | {"slotsPerWorker": 1, "launcherCreationPolicy": "AtStartup"}).items()


def test_a_copy_of_a_v2beta1_job_is_one_too_although_kubectl_prints_it_as_v1(operated_manual):
    namespace = operated_manual
    namespace.create(mpi_job("original", namespace=namespace), MPI_JOBS_V2BETA1)
    printed = json.loads(namespace.kubectl("get", "mpijob", "original", "--output=json"))
    assert printed["apiVersion"] == V1

    namespace.kubectl("create", "-f-", input=printed | {"metadata": {"name": "copy"}})

    assert operator_name(namespace, "copy") == OPERATOR_NAMES[V2BETA1]


def test_v2beta1_refuses_v1s_restart_policies_on_creation_only(manual_namespace):
    namespace = manual_namespace
    job = mpi_job("policy", namespace=namespace, restart_policy="ExitCode")

    with pytest.raises(RefusedError, match="in v2beta1, a restartPolicy is Never or OnFailure"):
        namespace.create(job, MPI_JOBS_V2BETA1)
    namespace.create(job | {"apiVersion": V1})
    assert write_as_kueue(namespace, "policy", suspend=True)["spec"]["runPolicy"]["suspend"]


def test_the_launcher_joins_or_leaves_the_workers_only_while_the_job_is_suspended(manual_namespace):
    namespace, change = manual_namespace, {"spec": {"runLauncherAsWorker": True}}
    namespace.create(mpi_job(namespace=namespace), MPI_JOBS_V2BETA1)

    with pytest.raises(RefusedError, match="suspend the job before you change runLauncherAsWorker"):
        namespace.patch("MPIJob", "pi", change)
    namespace.patch("MPIJob", "pi", {"spec": {"runPolicy": {"suspend": True}}})
    assert namespace.patch("MPIJob", "pi", change)["spec"]["runLauncherAsWorker"]


def test_every_command_knows_v2beta1(operated):
    shunter, job = (
        Commands(operated),
        mpi_job("known", workers=1, namespace=str(operated), suspend=True, backoff_limit=0),
    )
    commands = {"Launcher": "echo no hosts; exit 3", "Worker": "echo idle; exec sleep 600"}
    for name, command in commands.items():
        role(job, name)["template"]["spec"]["containers"][0]["command"] = ["sh", "-c", command]
    role(job, "Launcher")["restartPolicy"] = "Never"
    job["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"
    text = json.dumps(job)

    assert invoke("lint", "--strict", "-", input=text).stdout == "Checked 1 object: 0 errors, 0 warnings.\n"
    assert "name: known-ssh" in invoke("render", "-", input=text).stdout
    assert shunter.output("submit", "-", input=text) == "mpijob.kubeflow.org/known created\n"
    assert shunter.output("suspend", "known") == "mpijob/known is already suspended\n"
    assert shunter.output("resume", "known") == "mpijob/known resumed\n"
    assert shunter("wait", "known", "--timeout=1m").exit_code == ExitCode.JOB_FAILED

    [listed] = [each for each in json.loads(shunter.output("list", "-o", "json")) if each["name"] == "known"]
    assert (listed["state"], listed["pods"], listed["readyPods"]) == ("Failed", 2, 1)
    assert {"no hosts", "idle"} <= {line.split("] ")[-1] for line in shunter.output("logs", "known").splitlines()}
    assert "raise spec.runPolicy.backoffLimit above 0" in " ".join(shunter.output("why", "known").split())
