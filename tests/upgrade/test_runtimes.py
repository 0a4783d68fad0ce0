"""Kueue stops a running job when its runtime changes, so an upgrade with unchanged values must change none."""

import pytest
import yaml

from tests.support.helm import Helm
from tests.support.runtimes import RUNTIMES_CHART
from tests.upgrade.releases import RELEASES, export_commit

BEFORE_THE_RUNTIMES_SETTINGS = "e4f8ef725e9ea604593831a5b3e75c83f1cddc2e"
CUSTOMIZED = {
    "runtimes": {"torch-distributed": {"image": "example.com/torch:1"}, "ours": {"policy": "mpi", "image": "mpi:1"}},
    "mpi": {"user": 0, "home": "/root"},
    "torchtune": {"storageClassName": "fast"},
}


def rendered(chart, values):
    return Helm().template("runtimes", chart, "--kube-version=1.34.0", values=values)


@pytest.mark.parametrize("commit", [*RELEASES, BEFORE_THE_RUNTIMES_SETTINGS], ids=lambda commit: commit[:7])
def test_unchanged_values_give_identical_runtimes(commit, tmp_path):
    old_chart = export_commit(commit, tmp_path / "source") / "charts" / RUNTIMES_CHART.name
    # With --reuse-values, the values that the old chart lacked are absent rather than at their defaults.
    old, new = (yaml.safe_load((chart / "values.yaml").read_text()) for chart in (old_chart, RUNTIMES_CHART))
    reused = dict.fromkeys(new) | old

    assert len(rendered(old_chart, {})) == 8
    assert rendered(RUNTIMES_CHART, {}) == rendered(old_chart, {}) == rendered(RUNTIMES_CHART, reused)
    assert rendered(RUNTIMES_CHART, CUSTOMIZED) == rendered(old_chart, CUSTOMIZED)
