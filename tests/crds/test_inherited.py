"""Bad objects that were stored under laxer CRDs must keep working after an upgrade to ours."""

import pytest

from shunter.controller.crds import all_crds
from shunter.informers.resources import Resource
from shunter.sandbox.admin import CRDS, RefusedError
from tests.crds import cases
from tests.crds.cases import edited
from tests.support.waiting import wait_for

# The CRDs are installed again under another group, so that other tests never meet the lax ones.
GROUP = "inherited.example.com"
CHECKS = {"x-kubernetes-validations", "enum", "minimum", "maximum", "pattern"}
# A CRD is slow to install, and the kinds left out have no sort of rule that these lack.
KINDS = ("PyTorchJob", "TFJob", "MPIJob", "TrainJob", "TrainingRuntime")
BAD = {case: bad for case, bad in cases.BAD.items() if bad.body["kind"] in KINDS}
JOBS = [case for case, bad in BAD.items() if bad.body["kind"] != "TrainingRuntime" and "spec" in bad.body]


def lax(value):
    if isinstance(value, dict):
        dropped = CHECKS | ({"required"} if value.get("required") == ["template"] else set())
        return {key: lax(inner) for key, inner in value.items() if key not in dropped}
    return [lax(item) for item in value] if isinstance(value, list) else value


@pytest.fixture(scope="module")
def inherit(cluster):
    """`inherit(case)` returns that stored object, and a function that tries a patch on it."""
    api, resources, crds = cluster.api, {}, {}
    for crd in all_crds():
        names, version = crd["spec"]["names"], crd["spec"]["versions"][0]["name"]
        if names["kind"] in KINDS:
            resources[names["kind"]] = Resource(f"{GROUP}/{version}", names["kind"], names["plural"])
            crds[names["kind"]] = edited(crd, {"metadata.name": f"{names['plural']}.{GROUP}", "spec.group": GROUP})

    def create(body, **query):
        resource = resources[body["kind"]]
        return api.create(resource, "default", body | {"apiVersion": resource.api_version}, **query)

    def is_refused(body):
        try:
            create(body, dryRun="All")
        except RefusedError as error:
            return error.status == 422
        return False

    for crd in crds.values():
        api.create(CRDS, None, lax(crd))
    for resource in resources.values():
        wait_for(lambda resource=resource: api.answers(resource.path("default")), "the lax CRD")
    # The last characters of a name that is already odd or long make it unique.
    names = {case: f"{bad.body['metadata']['name'][:-2]}{index:02}" for index, (case, bad) in enumerate(BAD.items())}
    stored = {case: create(edited(bad.body, {"metadata.name": names[case]})) for case, bad in BAD.items()}
    for kind, crd in crds.items():
        api.patch(CRDS, None, crd["metadata"]["name"], {"spec": crd["spec"]})
        wait_for(lambda kind=kind: is_refused({"kind": kind, "metadata": {"name": "no-spec"}}), "the upgrade")

    def find(case):
        def edit(edits, subresource=None):
            path = resources[stored[case]["kind"]].path("default", names[case], subresource)
            return api.request("PATCH", path, edited({}, edits), content_type=merge, dryRun="All")

        merge = "application/merge-patch+json"
        return stored[case], edit

    yield find
    for crd in crds.values():
        api.delete(CRDS, None, crd["metadata"]["name"])


@pytest.mark.parametrize("case", BAD)
def test_bad_object_keeps_its_spec_and_takes_a_label(inherit, case):
    stored, edit = inherit(case)
    labelled = edit({"metadata.labels.team": "a"})
    assert (labelled["metadata"]["labels"], labelled.get("spec")) == ({"team": "a"}, stored.get("spec"))


@pytest.mark.parametrize("case", JOBS)
def test_bad_job_takes_status_writes_and_suspension(inherit, case):
    stored, edit = inherit(case)
    assert edit({"status.shunter.seen": 1}, "status")["status"] == {"shunter": {"seen": 1}}
    if stored["kind"] == "TrainJob":
        assert edit({"spec.suspend": True})["spec"]["suspend"]
        return
    edits = {"spec.runPolicy.suspend": True}
    for replica_map in (key for key in stored["spec"] if key.endswith("ReplicaSpecs")):
        for role, given in stored["spec"][replica_map].items():
            if "template" in given:
                edits[f"spec.{replica_map}.{role}.template.spec.nodeSelector"] = {"pool": "spot"}
    assert edit(edits)["spec"] == edited(stored, edits)["spec"]
