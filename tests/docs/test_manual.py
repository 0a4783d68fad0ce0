"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from scripts import generate_flag_table
from shunter.controller.api.kind import Context
from shunter.controller.api.settings import PARSERS, PREFIX
from shunter.controller.kinds.v1.kind import V1Kind
from shunter.controller.operator import Operator, OperatorConfig
from shunter.controller.planning.rendering import objects_of
from tests.support.jobs import env

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    def is_broken(target):
        path, _, anchor = target.partition("#")
        found = page.parent / path if path else page
        return not found.exists() or (anchor and anchor not in anchors(found))

    targets = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())
    assert list(filter(is_broken, targets)) == []


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", (CHECKOUT / "README.md").read_text()))
    assert linked == {page.name for page in DOCS.glob("*.md")}


def test_the_architecture_page_names_only_code_that_exists():
    source = "".join(path.read_text() for path in (CHECKOUT / "controller").rglob("*.py"))
    defined = set(re.findall(r"(?:def|class) (\w+)", source))
    walk_through = (DOCS / "architecture.md").read_text().partition("## One pod failure")[2].partition("\n## ")[0]
    named = {part for name in re.findall(r"`([\w.]+)`", walk_through) for part in name.split(".")}
    assert named - defined == {"resourceVersion", "Running"}


def test_the_table_of_flags_is_current():
    assert generate_flag_table.PAGE.read_text() == generate_flag_table.updated_page(), "run `make generate`"


def test_the_table_of_annotations_is_whole():
    listed = re.findall(rf"^\| `{PREFIX}([\w-]+)` \|", (DOCS / "reference.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(PARSERS)


async def test_the_table_of_metrics_is_whole():
    families = Operator(OperatorConfig(), transport=None).metrics.registry.collect()
    served = {family.name + ("_total" if family.type == "counter" else "") for family in families}
    listed = set()
    for head, choices, tail in re.findall(
        r"`((?:shunter|workqueue|training_operator)_\w*)(?:\{([\w,]+)\}(\w*))?`", (DOCS / "monitoring.md").read_text()
    ):
        listed |= {head + choice + tail for choice in choices.split(",")}
    assert listed == {name for name in served if not name.startswith("process_")}


def test_the_framework_in_the_contributing_guide_works():
    [source] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    module = {}
    exec(source, module)
    worker = {"replicas": 2, "template": {"spec": {"containers": [{"name": "flax", "image": "flax:1"}]}}}
    body = {"metadata": {"name": "train"}, "spec": {"flaxReplicaSpecs": {"Worker": worker}}}

    job = V1Kind(module["Flax"]).describe(body, Context())

    pods = [each for each in objects_of(job) if each["kind"] == "Pod"]
    assert job.problems == []
    assert list(map(env, pods)) == [{"FLAX_COORDINATOR": "train-worker-0:7777", "FLAX_RANK": rank} for rank in "01"]
