import pytest

from tests.support.helm import CHART, Helm


@pytest.fixture(scope="session")
def helm():
    return Helm()


@pytest.fixture(scope="session")
def render(helm):
    """`render(**values)` returns the chart's objects by (kind, namespace, name). CRDs are slow, so off by default."""

    def render(release="shunter", namespace="ops", **values):
        values = {"image": {"repository": "example.com/shunter"}, "crds": {"install": False}, **values}
        objects = helm.template(release, CHART, f"--namespace={namespace}", values=values)
        by_key = {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in objects}
        assert len(by_key) == len(objects), "two objects share a name"
        return by_key

    return render
