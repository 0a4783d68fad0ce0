"""The comparisons can fail. They are given the first release and an edited copy, since its code never moves."""

import pytest

from tests.upgrade.releases import RELEASES, export_commit, install
from tests.upgrade.surface.annotations import lost_annotations
from tests.upgrade.surface.chart_values import lost_in_chart
from tests.upgrade.surface.crd_fields import lost_crd_fields
from tests.upgrade.surface.flags import lost_flags
from tests.upgrade.surface.python_names import lost_python_names

BREAKING_EDITS = [
    ("cli/list.py", '"-w", "--watch"', '"--watch"'),
    ("cli/run.py", '"zap-time-encoding"', '"zap-time"'),
    ("controller/api/settings.py", '"startup-timeout":', '# "startup-timeout":'),
    ("controller/crds/runtime.py", "mpiImplementation=", "mpiFlavour="),
    ("charts/shunter-runtimes/templates/_shapes.tpl", "$ssh.port", "22"),
    ("queue/work_queue.py", "def shut_down(", "def close("),
    ("queue/work_queue.py", "key: K, seconds: float", "key: K, delay: float"),
    ("informers/errors.py", "self.retry_after =", "self._retry_after ="),
    ("controller/api/values.py", "noun: str)", "noun: str, plural: str)"),
]
HARMLESS_EDITS = [
    ("cli/list.py", '"--no-headers"', '"--bare", "--no-headers"'),
    ("metrics/health.py", "class Health:", "class Probes:"),
    ("metrics/health.py", "def _problems(", "Health = Probes\n\n\ndef _problems("),
    ("controller/api/values.py", "text: str, limit: int)", "text: object, limit: float, mark: str = '')"),
]


@pytest.fixture(scope="module")
def original(install_release):
    return install_release(RELEASES[0])


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")
    source = export_commit(RELEASES[0], folder / "source")
    for name, old, new in BREAKING_EDITS + HARMLESS_EDITS:
        text = (source / name).read_text()
        assert old in text, f"{name} lacks {old}"
        (source / name).write_text(text.replace(old, new))
    # A module that has moved, and is re-exported from its old place, is harmless too.
    (source / "queue" / "clock.py").rename(source / "queue" / "timers.py")
    (source / "queue" / "clock.py").write_text("from shunter.queue.timers import Clock, LoopClock, Timer\n")
    return install(source, folder / "venv")


def test_a_lost_flag_is_found_even_if_it_was_hidden(original, edited):
    lost = {tuple(entry.split()[1:3]) for entry in lost_flags(original, edited)}

    assert lost == {("list", "-w"), ("run", "--zap-time-encoding")}


def test_a_lost_annotation_is_found(original, edited):
    assert {entry.split(":")[0] for entry in lost_annotations(original, edited)} == {"shunter.dev/startup-timeout"}


def test_a_lost_crd_field_is_found(original, edited):
    assert {entry.split()[1] for entry in lost_crd_fields(original, edited)} == {".spec.mlPolicy.mpi.mpiImplementation"}


def test_a_chart_value_that_no_template_reads_is_found(original, edited):
    charts = (version.source / "charts" / "shunter-runtimes" for version in (original, edited))

    assert lost_in_chart(*charts) == {"mpi.port"}


def test_lost_python_names_and_arguments_are_found_and_aliases_pass(original, edited):
    lost = lost_python_names(original, edited)

    # Each subclass of ApiError loses the attribute too.
    assert {entry for entry in lost if "ApiError" in entry or not entry.endswith("Error.retry_after")} == {
        "shunter.queue.work_queue:WorkQueue.shut_down",
        "shunter.queue.work_queue:WorkQueue.add_after with seconds",
        "shunter.queue.work_queue:WorkQueue.add_after without delay",
        "shunter.informers.errors:ApiError.retry_after",
        "shunter.controller.api.values:counted without plural",
    }
