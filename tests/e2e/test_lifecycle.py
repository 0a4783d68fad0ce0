"""Removing the chart, installing it over another operator's CRDs, and installing it twice."""

from shunter.controller.kinds.registry import KINDS
from shunter.informers.resources import SECRETS
from shunter.sandbox.admin import CRDS
from tests.support.helm import CHART
from tests.support.jobs import v1_job
from tests.support.node.release import Release
from tests.support.node.workloads import finish, in_shell, running_pods, shell_job

JAX_CRD = "jaxjobs.kubeflow.org"


def as_another_operators(crd):
    """The same kind as kubectl would have installed it: another schema, and no trace of Helm."""
    version = crd["spec"]["versions"][0] | {"schema": {"openAPIV3Schema": {"type": "object"}}}
    version["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] = True
    metadata = {"name": crd["metadata"]["name"], "managedFields": [{}]}
    return crd | {"metadata": metadata, "spec": crd["spec"] | {"versions": [version]}}


def test_jobs_outlive_an_uninstall_and_an_install_that_takes_over_foreign_crds(cluster, shunter, namespace):
    namespace.create(shell_job(namespace, "torch", workers=None))
    pods = running_pods(namespace, 1)
    ours = cluster.api.get(CRDS, None, JAX_CRD)

    shunter.uninstall()
    try:
        assert running_pods(namespace, 1) == pods
        cluster.kubectl("replace", "--filename=-", input=as_another_operators(ours))
        namespace.create(in_shell(v1_job("JAXJob", "jax", {"Worker": 1}, namespace=namespace)))
        arguments = ("install", shunter.name, CHART, f"--namespace={shunter.namespace}")
        refused = cluster.helm.run(*arguments, values={"image": {"repository": "unused"}})
        assert f'"{JAX_CRD}" in namespace "" exists and cannot be imported' in refused.stderr
    finally:
        shunter.install(flags=["--take-ownership", "--force-conflicts"])

    adopted = cluster.api.get(CRDS, None, JAX_CRD)
    assert (adopted["metadata"]["uid"], adopted["spec"]) == (ours["metadata"]["uid"], ours["spec"])
    assert running_pods(namespace, 2).items() > pods.items()
    finish(namespace, "torch-master-0")
    namespace.wait_for_condition("PyTorchJob", "torch", "Succeeded")


def test_a_second_install_serves_one_kind_in_one_namespace_with_no_cluster_wide_right(cluster, shunter, namespace):
    second = Release(cluster, "team-shunter", cluster.new_namespace("second-install"))
    values = {
        "kinds": {kind.lower(): kind == "TFJob" for kind in KINDS},
        "watchNamespaces": [namespace],
        "crds": {"install": False},
        "rbac": {"clusterScoped": False},
        "statusServer": {"enabled": False},
        "replicas": 1,
    }
    try:
        second.install(values, wait=False)
        with shunter.configured({"kinds": {"tfjob": False}}):
            second.wait_until_ready()

            namespace.create(in_shell(v1_job("TFJob", "theirs", {"Worker": 2}, namespace=namespace), "true"))
            namespace.create(shell_job(namespace, "ours", "true", workers=None))

            namespace.wait_for_condition("TFJob", "theirs", "Succeeded")
            namespace.wait_for_condition("PyTorchJob", "ours", "Succeeded")
            syncs = "shunter_sync_duration_seconds_count"
            assert second.metric(syncs, kind="TFJob") > 0
            assert second.metric(syncs, kind="PyTorchJob") == 0
            assert shunter.metric(syncs, kind="TFJob") == 0
            assert second.metric("shunter_api_requests_total", code="403") == 0
    finally:
        second.uninstall()


def test_the_release_leaves_room_in_helms_secret(shunter):
    releases = shunter.namespace.objects(SECRETS, labelSelector=f"owner=helm,name={shunter.name},status=deployed")

    (release,) = releases.values()
    stored_bytes = len(release["data"]["release"]) * 3 // 4
    assert stored_bytes < 2**20 // 2
