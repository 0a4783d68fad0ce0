"""`shunter doctor` on a real API server. After each test, `stage` sees in the audit log that it only read."""

import json
import re
from copy import deepcopy

import pytest
import yaml

from shunter.cli.doctor.checks import CHECKS
from shunter.cli.doctor.cluster import CRDS
from shunter.cli.doctor.gang import SCHEDULERS
from shunter.cli.doctor.other_operators import WEBHOOK_CONFIGURATIONS
from shunter.cli.doctor.version import OLDEST, version_finding
from shunter.controller.api.gang import GANG_PROVIDERS
from shunter.controller.crds import all_crds
from shunter.informers.resources import CONFIG_MAPS, LEASES, SERVICES
from tests.cli.commands import invoke
from tests.doctor.objects import DEPLOYMENTS, ROLE_BINDINGS, binding, deployment, shunter, webhooks
from tests.support.helm import CHART, Helm
from tests.support.jobs import pod_specs, training_runtime
from tests.support.operator_process import OperatorProcess
from tests.support.other_crds import ANYTHING, JOBSET, KUEUE, crd
from tests.support.waiting import wait_for

PASSED = [("ok", "Passed")]
VALIDATING, MUTATING = WEBHOOK_CONFIGURATIONS
TRAINING_OPERATOR = "example.com:5000/kubeflow/training-operator:v1"
TRAINJOB_INTEGRATION = "trainer.kubeflow.org/trainjob"


def our_crd(kind):
    return next(each for each in all_crds() if each["spec"]["names"]["kind"] == kind)


def deploy_kueue(stage):
    volume = {"name": "config", "configMap": {"name": "any-name"}}
    stage.deploy(deployment("queues", "example.com/kueue/kueue@sha256:0", volumes=[volume]))
    stage.add(CONFIG_MAPS, {"metadata": {"name": "any-name"}})

    def configure(*frameworks, text=None, **fields):
        header = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
        text = text or yaml.safe_dump(header | {"integrations": {"frameworks": list(frameworks)}} | fields)
        stage.api.patch(CONFIG_MAPS, "other", "any-name", {"data": {"controller_manager_config.yaml": text}})

    return configure


def test_an_empty_cluster_is_fit_for_an_install_and_is_only_read(stage):
    result = stage.run()

    statuses = {line.split()[1]: line.split()[0] for line in result.stdout.splitlines()[:-2]}
    assert statuses == dict.fromkeys(CHECKS, "ok") | {"leader": "note"}
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "0 problems, 0 warnings")
    assert set(stage.verbs()) == {"get", "list"}


def test_a_check_that_lacks_a_right_has_not_passed(stage):
    result = stage.run("-o", "yaml", user="newcomer")

    checks = {each["name"]: each for each in yaml.safe_load(result.stdout)["checks"]}
    unchecked = {name for name, check in checks.items() if check["status"] == "unchecked"}
    assert (result.exit_code, unchecked) == (7, {"crds", "operators", "webhooks", "gang-scheduler", "leader"})
    assert 'cannot list resource "deployments"' in checks["operators"]["findings"][0]["message"]


def test_rights_in_the_installs_namespace_are_enough_to_find_that_it_has_no_leader(stage):
    stage.deploy(shunter("--leader-elect"), "ops")
    stage.add(ROLE_BINDINGS, binding("tenant", "cluster-admin"), "ops")

    wait_for(lambda: stage.verdicts("leader", "-n", "ops", user="tenant") == [("problem", "NoLeader")], "the right")
    assert stage.verdicts("operators", "-n", "ops", user="tenant") == [("unchecked", "Forbidden")]


def test_kueue_without_jobset_is_a_problem_only_while_its_trainjob_integration_is_on(stage):
    stage.install(KUEUE)
    assert stage.verdicts("kueue") == [("unchecked", "Unknown")]

    configure = deploy_kueue(stage)
    configure("batch/job", TRAINJOB_INTEGRATION)
    assert stage.verdicts("kueue") == [("problem", "KueueWithoutJobSet")]
    assert stage.verdicts("kueue", "--kinds", "pytorchjob") == PASSED
    [hidden] = stage.findings("kueue", user="newcomer")
    assert (hidden["status"], "exits every two minutes" in hidden["message"]) == ("unchecked", True)

    configure("batch/job")
    [safe] = stage.findings("kueue")
    assert (safe["status"], "crds.allowKueueWithoutJobSet=true" in safe["remedy"]) == ("note", True)

    for text in ("a: [b", "{apiVersion: config.kueue.x-k8s.io/v1beta2, integrations: [a]}"):
        configure(text=text)
        assert stage.verdicts("kueue") == [("unchecked", "Unknown")]

    configure(TRAINJOB_INTEGRATION)
    stage.install(crd("trainer.kubeflow.org", "v1alpha1", "TrainJob"))
    assert stage.verdicts("kueue", "--kinds", "pytorchjob") == [("problem", "KueueWithoutJobSet")]

    stage.install(crd("jobset.x-k8s.io", "v1alpha2", "JobSet", spec=None))
    assert stage.verdicts("kueue") == [("warning", "JobSetStub")]
    stage.api.patch(CRDS, None, JOBSET["metadata"]["name"], JOBSET)
    assert stage.verdicts("kueue") == PASSED


def test_the_mpijobs_that_serving_v2beta1_would_stop_are_named(stage):
    v1_only = crd("kubeflow.org", "v1", "MPIJob")
    v1_only["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = ANYTHING
    [mpijobs] = stage.install(v1_only)
    queued = {"kueue.x-k8s.io/queue-name": "a"}
    for name, labels, state in (("queued", queued, "Running"), ("ended", queued, "Failed"), ("free", {}, "Running")):
        status = {"conditions": [{"type": state, "status": "True"}]}
        stage.add(mpijobs, {"metadata": {"name": name, "labels": labels}, "status": status})
    note = [("note", "V2beta1NotServed")]
    assert stage.verdicts("mpijob-v2beta1") == note

    stage.install(KUEUE)
    warning = [*note, ("warning", "KueueWouldStopMPIJobs")]
    assert stage.verdicts("mpijob-v2beta1") == [*warning, ("unchecked", "Unknown")]
    configure = deploy_kueue(stage)
    configure("kubeflow.org/mpijob")
    assert stage.findings("mpijob-v2beta1")[-1]["message"].endswith(": other/queued")
    configure("kubeflow.org/mpijob", manageJobsWithoutQueueName=True)
    assert stage.findings("mpijob-v2beta1")[-1]["message"].endswith(": other/free, other/queued")
    configure("batch/job")
    assert stage.verdicts("mpijob-v2beta1") == note


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        (deployment("a", TRAINING_OPERATOR), "MPIJob, PyTorchJob"),
        (deployment("a", TRAINING_OPERATOR, "-enable-scheme", "pytorchjob", "--namespace=team"), "PyTorchJob"),
        (deployment("a", "mirror", labels={"control-plane": "kubeflow-training-operator"}), "MPIJob, PyTorchJob"),
        (deployment("a", "example.com/trainer/trainer-controller-manager:v2"), "TrainJob"),
        (deployment("a", "mpioperator/mpi-operator"), "MPIJob"),
        (shunter("--enable-scheme=tfjob,trainjob", name="a"), "TrainJob"),
        (deployment("a", TRAINING_OPERATOR, replicas=0), None),
        (deployment("a", TRAINING_OPERATOR, "--enable-scheme=tfjob"), None),
        (deployment("a", TRAINING_OPERATOR, "--namespace=elsewhere"), None),
        (shunter("--namespace=elsewhere", name="a"), None),
        (deployment("a", "example.com/training-operator/dashboard"), None),
    ],
)
def test_another_operator_is_a_problem_where_it_runs_the_same_jobs(stage, other, shared):
    stage.deploy(shunter("--enable-scheme=pytorchjob,mpijob,trainjob", "--namespace=team"), "ops")
    stage.deploy(other)

    [finding] = stage.findings("operators")

    assert finding["status"] == ("problem" if shared else "ok")
    assert not shared or re.search(rf"Deployment other/a\) (both )?runs? {shared}(\.| in)", finding["message"])


def test_before_the_install_all_kinds_count_unless_some_are_named(stage):
    stage.deploy(deployment("a", "mpioperator/mpi-operator"))

    assert "kinds.mpijob=false" in stage.findings("operators")[0]["remedy"]
    assert stage.verdicts("operators", "--kinds", "pytorch,tfjob") == PASSED


def test_kubeflows_webhooks_are_left_over_and_others_only_without_their_service(stage):
    stage.add(MUTATING, webhooks("mtrainjob.kb.io", "trainer.kubeflow.org", "trainjobs"))
    stage.add(VALIDATING, webhooks("policy.example.com", "*", "*", policy="Ignore"))
    stage.add(VALIDATING, webhooks("notebooks.kubeflow.org", "kubeflow.org", "notebooks"))
    assert stage.verdicts("webhooks") == [("warning", "LeftOverWebhook"), ("problem", "LeftOverWebhook")]

    stage.add(SERVICES, {"metadata": {"name": "webhook"}, "spec": {"clusterIP": "None"}})
    assert stage.verdicts("webhooks") == PASSED

    name = "validator.training-operator.kubeflow.org"
    stage.add(VALIDATING, webhooks(name, "kubeflow.org", "pytorchjobs"))
    [finding] = stage.findings("webhooks")
    assert (finding["status"], finding["message"].endswith("refuses writes to PyTorchJob")) == ("problem", True)
    assert f"kubectl delete validatingwebhookconfiguration {name}" in finding["remedy"]
    assert stage.verdicts("webhooks", "--kinds", "trainjob") == PASSED

    stage.deploy(shunter("--namespace=team"), "ops")
    stage.deploy(deployment("a", TRAINING_OPERATOR, "--namespace=elsewhere"))
    assert stage.verdicts("webhooks") == PASSED


def test_all_our_crds_pass_as_the_api_server_gives_them_back(cluster):
    report = json.loads(invoke("doctor", "--kubeconfig", cluster.kubeconfig, "-o", "json").stdout)

    [crds] = [each["findings"] for each in report["checks"] if each["name"] == "crds"]
    assert [(each["status"], each["reason"]) for each in crds] == PASSED


def test_a_crd_is_stale_if_it_lacks_a_field_and_not_if_it_lacks_v2beta1(stage):
    stage.deploy(shunter("--enable-scheme=mpijob"), "ops")
    assert stage.verdicts("crds") == [("problem", "CRDMissing")]

    mpijob = our_crd("MPIJob")
    mpijob["spec"]["versions"] = [version for version in mpijob["spec"]["versions"] if version["name"] == "v1"]
    stage.install(mpijob)
    assert stage.verdicts("crds") == PASSED

    older = deepcopy(mpijob)
    del older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["startTime"]
    stage.api.patch(CRDS, None, "mpijobs.kubeflow.org", older)
    assert stage.verdicts("crds") == [("warning", "CRDStale")]


def test_a_crd_that_is_being_deleted_is_a_problem(stage):
    name = "jaxjobs.kubeflow.org"
    stage.install(crd("kubeflow.org", "v1", "JAXJob"))
    stage.api.patch(CRDS, None, name, {"metadata": {"finalizers": ["example.com/hold"]}})
    stage.api.delete(CRDS, None, name)

    verdicts = stage.verdicts("crds")

    stage.api.patch(CRDS, None, name, {"metadata": {"finalizers": None}})
    wait_for(lambda: not stage.api.find(CRDS, None, name), "the CRD to go")
    assert verdicts == [("problem", "CRDTerminating")]


def test_another_projects_crd_is_told_from_ours(stage):
    stage.install(
        crd("kubeflow.org", "v1", "TFJob"),
        crd("kubeflow.org", "v2beta1", "MPIJob"),
        crd("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime"),
    )

    def foreign():
        found = [each for each in stage.findings("crds") if each["reason"] == "CRDForeign"]
        return {each["message"].split()[2].split(".")[0]: each["status"] for each in found}

    assert foreign() == {"tfjobs": "warning", "mpijobs": "problem", "trainingruntimes": "warning"}
    stage.deploy(shunter("--enable-scheme=tfjob"), "ops")
    assert foreign() == {"tfjobs": "problem"}


def test_a_gang_scheduler_needs_its_crd_and_a_ready_pod(stage):
    stage.deploy(shunter("--gang-scheduler-name=volcano"), "ops")
    assert stage.verdicts("gang-scheduler") == [("problem", "PodGroupCRDMissing")]

    stage.install(crd("scheduling.volcano.sh", "v1beta1", "PodGroup"))
    assert stage.verdicts("gang-scheduler") == [("warning", "SchedulerNotFound")]

    stage.deploy(deployment("scheduler", "volcanosh/vc-scheduler:v1"))
    assert stage.verdicts("gang-scheduler") == [("problem", "SchedulerNotReady")]

    stage.api.patch(DEPLOYMENTS, "other", "scheduler", {"status": {"replicas": 1, "readyReplicas": 1}}, "status")
    assert stage.verdicts("gang-scheduler") == PASSED
    assert stage.verdicts("gang-scheduler", "--gang-scheduler-name=mine")[0] == ("problem", "PodGroupCRDMissing")

    [runtimes] = stage.install(crd("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime"))
    stage.add(runtimes, {"metadata": {"name": "gang"}, "spec": {"podGroupPolicy": {"coscheduling": {}}}})
    missing, _volcano = stage.findings("gang-scheduler")
    assert (missing["status"], "TrainingRuntime other/gang" in missing["message"]) == ("problem", True)

    under_kai = training_runtime("gang", namespace="other")
    pod_specs(under_kai)[0]["schedulerName"] = "kai-scheduler"
    stage.api.patch(runtimes, "other", "gang", {"spec": under_kai["spec"] | {"podGroupPolicy": None}})
    assert "Install KAI Scheduler" in stage.findings("gang-scheduler")[0]["remedy"]


def test_every_gang_provider_has_a_scheduler_to_look_for():
    assert {provider.resource.group_kind.group for provider in GANG_PROVIDERS.values()} <= SCHEDULERS.keys()


def test_the_charts_install_has_a_leader_while_the_real_operator_renews_its_lease(stage, tmp_path):
    values = {"image": {"repository": "mirror"}, "crds": {"install": False}, "leaderElection": {"retryPeriod": "1s"}}
    rendered = Helm().template("shunter", CHART, "--namespace=ops", values=values)
    [installed] = [each for each in rendered if each["kind"] == "Deployment"]
    stage.deploy(installed, "ops")
    assert stage.findings("leader")[0]["message"].endswith("the Lease ops/shunter does not exist")

    stage.add(LEASES, {"metadata": {"name": "shunter"}}, "ops")
    flags = [word for word in installed["spec"]["template"]["spec"]["containers"][0]["args"] if "--leader" in word]
    operator = OperatorProcess(stage.plane.kubeconfig, tmp_path / "log", flags=flags, env={"MY_POD_NAMESPACE": "ops"})
    with operator.start().process:
        wait_for(lambda: stage.verdicts("leader") == PASSED, "a leader")
        operator.kill()
    stage.api.patch(LEASES, "ops", "shunter", {"spec": {"leaseDurationSeconds": 1}})
    wait_for(lambda: "nobody renews the Lease" in stage.findings("leader")[0]["message"], "the Lease to expire")


@pytest.mark.parametrize(
    ("replicas", "ready", "reason"),
    [(1, 1, "Passed"), (1, 0, "NoLeader"), (0, 0, "NoLeader"), (2, 2, "NoLeaderElection")],
)
def test_without_an_election_exactly_one_pod_must_run(stage, replicas, ready, reason):
    stage.deploy(shunter("--leader-elect=false", replicas=replicas), "ops", ready)

    assert [each["reason"] for each in stage.findings("leader")] == [reason]


def test_text_from_the_cluster_does_not_drive_the_terminal(stage):
    lease = "a\x1b]0;title\x07\x1b[2J\x9b1m\r\n[bold]b"
    stage.deploy(shunter("--leader-elect", f"--leader-election-id={lease}"), "ops")

    shown = stage.run(env={"FORCE_COLOR": "1"}).stdout
    data = stage.run("-o", "json").stdout

    plain = re.sub(r"\x1b\[[\d;]+m", "", shown)
    assert plain != shown
    assert "[bold]b" in plain
    assert all(line.isprintable() for line in (plain + data).split("\n"))
    assert lease in json.loads(data)["checks"][-1]["findings"][0]["message"]


@pytest.mark.parametrize(
    ("info", "status"),
    [
        ({"gitVersion": "v1.29.15-eks-1"}, "problem"),
        ({"gitVersion": "v1.9.0"}, "problem"),
        ({"gitVersion": "v1.30.0+k3s1"}, "ok"),
        ({"gitVersion": "v1.32.0", "emulationMajor": "1", "emulationMinor": "29"}, "problem"),
    ],
)
def test_a_release_before_the_charts_oldest_is_a_problem(info, status):
    assert version_finding(info).status == status
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"] == ">={}.{}.0-0".format(*OLDEST)


def test_an_unknown_kind_is_refused_before_any_request(tmp_path):
    result = invoke("doctor", "--kinds", "pytorchjbo", "--kubeconfig", tmp_path / "none")

    assert (result.exit_code in (1, 2), "pytorchjbo" in result.stderr) == (True, True)


def test_the_manual_names_every_check_and_reason():
    page = (CHART.parents[1] / "docs" / "cli.md").read_text()
    source = "".join(path.read_text() for path in (CHART.parents[1] / "cli" / "doctor").glob("*.py"))
    reasons = set(re.findall(r'Status\.\w+,\s+"(\w+)",', source))

    assert len(reasons) > len(CHECKS)
    assert [name for name in (*CHECKS, *reasons) if f"`{name}`" not in page] == []
