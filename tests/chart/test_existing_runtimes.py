"""The ways through where Kubeflow Trainer's runtimes exist, as the runtimes chart's README gives them."""

import pytest

from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES
from tests.support.helm import Helm
from tests.support.runtimes import RUNTIMES_CHART, chart_runtimes, pod_templates

TORCH, DEEPSPEED, TORCHTUNE = THEIRS = ("torch-distributed", "deepspeed-distributed", "torchtune-llama3.2-1b")
TAKE_OVER = ("--take-ownership", "--force-conflicts")


@pytest.fixture
def runtimes(cluster, shared_manifests):
    """Apply Trainer's runtimes as its installer does. `runtimes()` returns those in the cluster, by name."""
    cluster.api.delete(CLUSTER_TRAINING_RUNTIMES, None)
    files = [f"--filename={path}" for path in shared_manifests.glob("runtime-*.yaml")]
    cluster.kubectl("apply", "--server-side", *files)
    yield lambda: {each["metadata"]["name"]: each for each in cluster.api.list(CLUSTER_TRAINING_RUNTIMES)}
    cluster.api.delete(CLUSTER_TRAINING_RUNTIMES, None)


@pytest.fixture
def deploy(cluster, manual_namespace):
    def deploy(*flags, **values):
        words = ("upgrade", "--install", "runtimes", RUNTIMES_CHART, f"--namespace={manual_namespace}", *flags)
        return Helm(cluster.kubeconfig).run(*words, values=values)

    return deploy


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def follow_advice(cluster, refusal):
    [command] = [line for line in refusal.stderr.splitlines() if line.startswith("kubectl annotate")]
    cluster.kubectl(*command.split()[1:])


def identities(runtimes):
    """The generation goes up with any change to the spec, and Kueue reads nothing else."""
    return {name: (each["metadata"]["uid"], each["metadata"]["generation"]) for name, each in runtimes.items()}


def test_keeping_theirs_adds_the_others_and_never_touches_theirs(cluster, manual_namespace, runtimes, deploy):
    assert "cannot be imported into the current release" in deploy().stderr
    follow_advice(cluster, deploy(keepExisting=True))
    theirs = runtimes()

    notes = succeeded(deploy(keepExisting=True))
    installed = runtimes()
    assert installed.keys() == chart_runtimes().keys()
    assert {name for name in installed if f"ClusterTrainingRuntime {name}," in notes} == set(THEIRS)

    succeeded(deploy(keepExisting=True))
    assert identities(runtimes()) == identities(installed)

    Helm(cluster.kubeconfig)("uninstall", "runtimes", f"--namespace={manual_namespace}")
    assert runtimes() == theirs


def test_taking_theirs_over_changes_only_what_differs_and_an_upgrade_nothing(runtimes, deploy):
    theirs = runtimes()
    their_image = pod_templates(theirs[DEEPSPEED])["node"]["spec"]["containers"][0]["image"]
    values = {"runtimes": {DEEPSPEED: {"image": their_image}}}

    succeeded(deploy(*TAKE_OVER, **values))

    ours = runtimes()
    assert {each["metadata"]["labels"]["app.kubernetes.io/managed-by"] for each in ours.values()} == {"Helm"}
    assert [name for name in THEIRS if ours[name]["metadata"]["uid"] != theirs[name]["metadata"]["uid"]] == []
    assert [name for name in THEIRS if ours[name]["spec"] != theirs[name]["spec"]] == [TORCHTUNE]
    assert pod_templates(ours[TORCHTUNE]) == pod_templates(chart_runtimes()[TORCHTUNE])

    succeeded(deploy(**values))
    succeeded(deploy(keepExisting=True, **values))
    assert identities(runtimes()) == identities(ours)


def test_a_runtime_whose_immutable_field_differs_needs_the_same_value_or_is_made_anew(cluster, runtimes, deploy):
    def claim():
        policy = runtimes()[TORCHTUNE]["spec"]["template"]["spec"]["volumeClaimPolicies"][0]
        return policy["templates"][0]["spec"]["resources"]["requests"]["storage"]

    refused = deploy(*TAKE_OVER, torchtune={"storage": "50Gi"})
    assert refused.returncode
    assert all(word in refused.stderr for word in (TORCHTUNE, "volumeClaimPolicies", "immutable"))
    assert claim() == "20Gi"

    cluster.kubectl("delete", "clustertrainingruntime", TORCHTUNE)
    succeeded(deploy(*TAKE_OVER, torchtune={"storage": "50Gi"}))
    assert claim() == "50Gi"


def test_a_quoted_false_is_not_taken_for_true(helm):
    result = helm.run("template", "runtimes", RUNTIMES_CHART, values={"keepExisting": "false"})

    assert "keepExisting must be true or false" in result.stderr


def test_keeping_theirs_after_a_refused_take_over_does_not_delete_it(cluster, runtimes, deploy):
    assert deploy(*TAKE_OVER, torchtune={"storage": "50Gi"}).returncode
    follow_advice(cluster, deploy(keepExisting=True, torchtune={"storage": "50Gi"}))
    theirs = runtimes()[TORCHTUNE]

    succeeded(deploy(keepExisting=True, torchtune={"storage": "50Gi"}))

    assert runtimes().get(TORCHTUNE) == theirs
