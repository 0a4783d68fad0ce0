"""The chart's CRDs."""

import pytest

from shunter.controller.crds import all_crds
from tests.support.helm import CHART


def crds_in(objects):
    return {name: each for (kind, _, name), each in objects.items() if kind == "CustomResourceDefinition"}


def test_the_charts_crds_are_current_and_survive_an_uninstall(render):
    rendered = crds_in(render(crds={"install": True}))

    current = {crd["metadata"]["name"]: crd["spec"] for crd in all_crds()}
    stale = [name for name in current | rendered if rendered.get(name, {}).get("spec") != current.get(name)]
    assert not stale, "run `make generate`"
    keep = {
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }
    assert all(crd["metadata"]["annotations"] == keep for crd in rendered.values())


def test_a_kind_that_is_off_or_skipped_gets_no_crd(render):
    off = dict.fromkeys(("pytorchjob", "tfjob", "xgboostjob", "mpijob"), False)

    rendered = crds_in(render(kinds=off, crds={"skip": ["clustertrainingruntimes", "paddlejobs"]}))

    assert {name.split(".")[0] for name in rendered} == {"jaxjobs", "trainjobs", "trainingruntimes"}


@pytest.mark.parametrize(
    ("served", "value", "versions"),
    [
        ([], None, ["v1", "v2beta1"]),
        (["v1"], None, ["v1"]),
        (None, None, ["v1"]),
        (["v2beta1"], None, ["v1", "v2beta1"]),
        (["v1", "v2beta1"], None, ["v1", "v2beta1"]),
        (["v1"], True, ["v1", "v2beta1"]),
        ([], False, ["v1"]),
    ],
)
def test_mpijob_v2beta1_is_opt_in_where_only_v1_is_served(helm, served, value, versions):
    # None stands for an upgrade that is rendered with no word of what the cluster serves.
    flags = ["--is-upgrade"] if served is None else [f"--api-versions=kubeflow.org/{each}/MPIJob" for each in served]
    off = dict.fromkeys(("pytorchjob", "tfjob", "xgboostjob", "paddlejob", "jaxjob", "trainjob"), False)
    values = {"image": {"repository": "example.com/shunter"}, "kinds": off, "crds": {"mpijobV2beta1": value}}

    objects = helm.template("shunter", CHART, *flags, values=values)

    [crd] = [each for each in objects if each["kind"] == "CustomResourceDefinition"]
    assert [version["name"] for version in crd["spec"]["versions"]] == versions
    assert crd["spec"] in [each["spec"] for each in all_crds(mpijob_v2beta1="v2beta1" in versions)]
    assert any("batch" in rule["apiGroups"] for each in objects for rule in each.get("rules", ())) == (
        len(versions) > 1
    )
