"""What the pages say about jobs that really run."""

import json
import re
import shlex

import pytest

from shunter.cli.ui.log_tails import MAX_LINE_CHARACTERS, MAX_LINES
from shunter.controller.view.costs import percent
from tests.cli.commands import Commands, shell_job
from tests.support.jobs import pytorch_job, train_job, training_runtime, v1_job
from tests.ui.serving import MARKUP, job_path, serving


@pytest.fixture(scope="module")
def ui(cluster, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("ui"), cluster.kubeconfig) as ui:
        yield ui


def log_of(reply):
    return re.search(r'class="log".*?<pre>(.*?)</pre>', reply.body, re.DOTALL)[1].split("\n")


def test_a_failed_job_shows_its_cause_and_each_attempts_log_as_text(ui, operated):
    script = f'printf "\\033[31mValueError: %s in %s\\n" {shlex.quote(MARKUP)} $SHUNTER_ATTEMPT; exit 1'
    fields = {"restart_policy": "OnFailure", "backoff_limit": 1, "settings": {"restart-scope": "job"}}
    operated.create(shell_job("ui-failing", script, operated, workers=None, **fields))
    path = job_path(operated, "ui-failing")

    page = ui.shows(path, "Why it failed")

    assert f"ValueError: {MARKUP} in 1" in page.text
    assert not re.search("<img src=x|<script>|\x1b", page.body)
    report = json.loads(Commands(operated).output("report", "ui-failing", "-o", "json"))
    assert re.findall(r'height="36" fill="url\(#fill-(\w+)', page.body) == [
        each["bucket"] for each in report["segments"]
    ]
    assert f"Uptime {percent(report['goodput'])[:-3]}" in page.text
    assert re.findall(r'aria-label="Incident (\w): Crash"', page.body) == ["A", "B"]
    earlier = ui.get(f"{path}?attempt=0")
    assert log_of(earlier)[-1].endswith(" in 0")
    assert "as the job's status keeps it" in earlier.text
    assert "No pod has a log of attempt 7" in ui.get(f"{path}?attempt=7&replica=nobody").text


def test_a_long_log_is_cut_to_its_end(ui, operated):
    script = "seq 2000; printf '10%%\\r100%%\\n'; head -c 5000 /dev/zero | tr '\\0' x; echo; echo finished"
    operated.create(shell_job("ui-talkative", script, operated, workers=None))
    operated.wait_for_condition("PyTorchJob", "ui-talkative", "Succeeded")

    page = ui.shows(job_path(operated, "ui-talkative"), f"These are the last {MAX_LINES} lines.")

    *numbers, bar, long, last = log_of(page)
    assert numbers == [str(number) for number in range(2004 - MAX_LINES, 2001)]
    assert (bar, len(long), last) == ("100%", MAX_LINE_CHARACTERS, "finished")


def test_the_list_follows_the_cluster_and_a_deleted_job_says_so(ui, manual_namespace):
    ours = f"?q={manual_namespace}/"
    manual_namespace.create(pytorch_job("first", namespace=manual_namespace))
    manual_namespace.create(pytorch_job("second", namespace=manual_namespace))
    ui.shows(ours, "All 2 New 2")
    assert "second" not in ui.get(f"{ours}+FIRST").text
    assert "No job matches" in ui.get(f"{ours}&state=Failed").text

    manual_namespace.delete("PyTorchJob", "first")

    ui.shows(ours, "All 1 New 1")
    gone = ui.get(job_path(manual_namespace, "first"))
    assert (gone.status, "This job has been deleted." in gone.text) == (410, True)


def test_other_kinds_and_jobs_that_cannot_start_have_their_pages(ui, operated_manual):
    namespace = operated_manual
    namespace.create(training_runtime(namespace=namespace))
    namespace.create(train_job("ui-train", namespace=namespace))
    namespace.create(train_job("ui-lost", runtime="missing", namespace=namespace))
    namespace.create(v1_job("MPIJob", "ui-mpi", {"Launcher": 1, "Worker": 1}, namespace=namespace))
    namespace.create(pytorch_job("ui-held", namespace=namespace, suspend=True))

    ui.shows(f"jobs/{namespace}/trainjob/ui-train", "2 ui-train-node-0-2")
    assert "missing" in ui.shows(f"jobs/{namespace}/trainjob/ui-lost", "Why it waits").text
    ui.shows(f"jobs/{namespace}/mpijob/ui-mpi", "ui-mpi-worker-0")
    assert "<code>shunter resume pytorchjob/ui-held " in ui.shows(job_path(namespace, "ui-held"), "Why it waits").body


def test_a_container_that_the_kubelet_restarted_has_its_previous_log(ui, operated, tmp_path):
    script = f"cd {tmp_path}; [ -e ran ] && echo second && exec sleep 600; touch ran; echo first; exit 1"
    operated.create(shell_job("ui-twice", script, operated, workers=None, restart_policy="OnFailure"))
    path = job_path(operated, "ui-twice")

    assert log_of(ui.shows(path, "Before its last restart Show second")) == ["second"]
    assert log_of(ui.shows(f"{path}?previous=on", "Show first")) == ["first"]


def test_a_job_with_a_damaged_status_breaks_no_page(ui, manual_namespace):
    manual_namespace.create(pytorch_job("damaged", namespace=manual_namespace))
    manual_namespace.patch("PyTorchJob", "damaged", {"status": {"shunter": {"version": 1, "usage": MARKUP}}}, "status")

    ui.shows(job_path(manual_namespace, "damaged"), "Its record is unreadable")

    assert "with an unreadable status" in ui.get("cluster").text
    for order in ("state", "name", "gpus", "goodput", "age"):
        assert "damaged" in ui.get(f"?q={manual_namespace}/&sort={order}").text


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("?sort=size", 400, "'size' is no sort. Use one of state, name, "),
        ("?state=%3Cb%3E", 400, "'<b>' is no state."),
        ("?page=0", 400, "The page must be a whole number"),
        ("jobs/a/b/%3Cb%3E", 404, "There is no job a/b/<b> across all namespaces."),
        ("nowhere", 404, "There is no such page."),
    ],
)
def test_a_wrong_address_is_explained(ui, path, status, said):
    reply = ui.get(path)
    assert (reply.status, said in reply.text) == (status, True)
