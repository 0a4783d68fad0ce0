"""What a release does, after a rollback, with jobs that use something newer. docs/install.md promises each of these.

No newer feature need exist: the first test invents one of each sort.
"""

import json
from copy import deepcopy

from shunter.controller.crds import all_crds
from shunter.informers.resources import CONFIG_MAPS
from tests.support.jobs import MPI_JOBS_V2BETA1, mpi_job, outcome
from tests.support.waiting import wait_for
from tests.upgrade.deployment import Deployment, apply_crds
from tests.upgrade.releases import RELEASES
from tests.upgrade.training import Training, gang_job, runtime, runtime_job


def with_newer_field(crds):
    [crd] = deepcopy([crd for crd in crds if crd["spec"]["names"]["kind"] == "PyTorchJob"])
    for version in crd["spec"]["versions"]:
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["newer"] = {"type": "string"}
    return [crd]


def wait_for_warning(job, text):
    def warnings():
        return [event["message"] for event in job.namespace.events(job.name) if event["type"] == "Warning"]

    wait_for(lambda: any(text in message for message in warnings()), f"a warning about {text} on {job.name}")


def test_a_release_treats_newer_features_as_the_manual_says(released, namespace, tmp_path):
    def patch(job, body, subresource=None):
        return namespace.patch(job.kind, job.name, body, subresource)

    with Deployment(namespace, tmp_path) as deployment:
        deployment.roll_out(released)
        apply_crds(namespace.cluster, with_newer_field(released.crds))
        namespace.create(runtime(retries=1, namespace=namespace))
        annotation, spec_field, status_field, status_version = (
            Training(namespace, gang_job(name, retries=1, namespace=namespace))
            for name in ("annotation", "spec-field", "status-field", "status-version")
        )
        runtime_field = Training(namespace, runtime_job("runtime-field", namespace=namespace))
        managed = [annotation, spec_field, status_field, runtime_field]
        for job in (*managed, status_version):
            job.wait_until_running()

        # With no operator running, leave the jobs as a later release might have.
        deployment.operator.stop()
        patch(annotation, {"metadata": {"annotations": {"shunter.dev/newer": "on"}}})
        wait_for(lambda: "newer" in patch(spec_field, {"spec": {"newer": "on"}})["spec"], "the newer CRD to be served")
        patch(status_field, {"status": {"shunter": {"newer": "on"}}}, "status")
        later_version = {"version": status_version.ledger()["version"] + 1}
        untouched = patch(status_version, {"status": {"shunter": later_version}}, "status")["status"]
        snapshot = json.loads(namespace.get(CONFIG_MAPS, "runtime-field-runtime-snapshot")["data"]["runtime"])
        snapshot["spec"]["newer"] = "on"
        namespace.patch(CONFIG_MAPS, "runtime-field-runtime-snapshot", {"data": {"runtime": json.dumps(snapshot)}})
        queued = gang_job("unstarted", retries=1, namespace=namespace, settings={"newer": "on"})
        queued["spec"]["runPolicy"]["suspend"] = True
        unstarted = Training(namespace, queued)
        crashed = {job: job.crash() for job in (status_version, *managed)}
        namespace.wait_for_phase(crashed[status_version]["metadata"]["name"], "Failed")

        deployment.roll_out(released)

        for job in managed:
            job.wait_until_running(without=crashed[job])
            assert job.ledger()["restarts"] == {"Crash": 1}
        wait_for_warning(annotation, "shunter.dev/newer")
        wait_for_warning(runtime_field, "spec.newer")
        wait_for(lambda: "newer" not in spec_field.get()["spec"], "the API server to drop the newer field")
        assert "newer" not in status_field.ledger()

        assert (outcome(unstarted.get()), unstarted.pods()) == ("Failed", [])

        wait_for_warning(status_version, "status.shunter")
        assert status_version.get()["status"] == untouched
        assert [pod["status"]["phase"] for pod in status_version.pods()] == ["Running", "Failed"]


def test_a_release_that_knows_only_v1_leaves_a_v2beta1_mpijob_alone(
    install_release, manual_namespace, start_operator, tmp_path
):
    namespace = manual_namespace
    apply_crds(namespace.cluster, all_crds())
    wait_for(lambda: namespace.cluster.api.answers(MPI_JOBS_V2BETA1.path(namespace)), "v2beta1 to be served")
    operator = start_operator(namespace)
    namespace.create(mpi_job(namespace=namespace), MPI_JOBS_V2BETA1)
    namespace.wait_for_status("MPIJob", "pi", lambda now: now["shunter"]["groups"]["Launcher"]["launched"], "pods")
    operator.stop()
    pods, status = namespace.pods().keys(), namespace.get("MPIJob", "pi")["status"]
    writes = namespace.operator_writes("pi-")

    with Deployment(namespace, tmp_path) as deployment:
        deployment.roll_out(install_release(RELEASES[0]))
        wait_for(lambda: any(each["reason"] == "UnreadableStatus" for each in namespace.events("pi")), "a warning")

    assert (namespace.pods().keys(), namespace.get("MPIJob", "pi")["status"]) == (pods, status)
    assert namespace.operator_writes("pi-") == writes
