"""The chart's CRDs."""

from shunter.controller.crds import all_crds


def crds_in(objects):
    return {name: each for (kind, _, name), each in objects.items() if kind == "CustomResourceDefinition"}


def test_the_charts_crds_are_current_and_survive_an_uninstall(render):
    rendered = crds_in(render(crds={"install": True}))

    current = {crd["metadata"]["name"]: crd["spec"] for crd in all_crds()}
    stale = [name for name in current | rendered if rendered.get(name, {}).get("spec") != current.get(name)]
    assert not stale, "run `make generate`"
    assert {crd["metadata"]["annotations"]["helm.sh/resource-policy"] for crd in rendered.values()} == {"keep"}


def test_a_kind_that_is_off_or_skipped_gets_no_crd(render):
    off = dict.fromkeys(("pytorchjob", "tfjob", "xgboostjob", "mpijob"), False)

    rendered = crds_in(render(kinds=off, crds={"skip": ["clustertrainingruntimes", "paddlejobs"]}))

    assert {name.split(".")[0] for name in rendered} == {"jaxjobs", "trainjobs", "trainingruntimes"}
