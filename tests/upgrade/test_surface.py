"""Everything that a release offered is still there. Each side is read from its own install, so no list is kept here."""

import re

import pytest

from tests.upgrade.releases import PRESENT
from tests.upgrade.surface.annotations import lost_annotations
from tests.upgrade.surface.chart_values import lost_chart_values
from tests.upgrade.surface.crd_fields import lost_crd_fields
from tests.upgrade.surface.flags import lost_flags
from tests.upgrade.surface.python_names import lost_python_names


def assert_nothing(lost):
    __tracebackhide__ = True
    assert not lost, "\n  ".join(["These worked in the release, and no longer do:", *sorted(lost)])


@pytest.mark.parametrize(
    "find_lost", [lost_flags, lost_annotations, lost_crd_fields, lost_chart_values, lost_python_names]
)
def test_nothing_is_gone(released, find_lost):
    assert_nothing(find_lost(released, PRESENT))


@pytest.mark.parametrize("part", ["output_keys", "metrics", "routes"])
def test_nothing_is_gone_from_a_running_install(released, live_surface, part):
    before, after = (getattr(live_surface(version), part) for version in (released, PRESENT))

    assert before
    assert_nothing(before - after)


def test_exit_codes_mean_what_they_meant(released, live_surface):
    assert live_surface(PRESENT).exit_codes == live_surface(released).exit_codes


def test_every_exit_code_and_metric_in_the_manual_is_compared(released, live_surface):
    seen = live_surface(released)
    cli, monitoring = ((released.source / "docs" / page).read_text() for page in ("cli.md", "monitoring.md"))
    codes = {int(code) for cell in re.findall(r"^\| ([\d, ]+) \|", cli, re.MULTILINE) for code in cell.split(",")}
    metrics = set(re.findall(r"`((?:shunter|workqueue|training_operator|process)_\w+)`", monitoring))

    assert set(seen.exit_codes.values()) == codes
    assert metrics
    assert metrics - {name.split()[0].removesuffix("_count") for name in seen.metrics} == set()


def test_the_framework_in_the_releases_contributing_guide_still_works(released):
    [source] = re.findall(r"```python\n(.*?)```", (released.source / "CONTRIBUTING.md").read_text(), re.DOTALL)

    before, after = (version.probe("framework_example.py", input=source) for version in (released, PRESENT))

    assert all(pod["spec"]["containers"][0]["env"] for pod in before["pods"])
    assert after["pods"] == before["pods"]
    assert_nothing(set(before["resources"]) - set(after["resources"]))
