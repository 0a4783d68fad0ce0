"""`report` on a real API server, for an administrator and for a user with few rights."""

import json

import pytest
import yaml

from shunter.sandbox.node.capabilities import NODE_NAME
from tests.cli.commands import Commands, the_error
from tests.cli.test_jobs import READ, rows, user_with
from tests.engine.usage import with_gpus
from tests.support.jobs import pytorch_job, role
from tests.support.waiting import wait_for

ENDED = {"type": "Succeeded", "status": "True", "lastTransitionTime": "2024-01-01T01:00:00Z"}
STATUSES = {
    "earlier": {"conditions": [ENDED], "shunter": {"version": 1, "phase": "Succeeded"}},
    "garbled": {"shunter": {"version": 1, "usage": {"attempts": "\x1b[2J"}}},
    "counted": {
        "shunter": {
            "version": 1,
            "phase": "Waiting",
            "nodeFaults": {"gpu-7\x1b[2J": 2},
            "usage": {
                "countedFrom": "2024-01-01T00:00:00Z",
                "countedUntil": "2024-01-01T00:00:00Z",
                "bucket": "starting",
                "gpus": 4,
                "attempts": [{"startedAt": "2024-01-01T00:00:00Z"}],
            },
        }
    },
}


@pytest.fixture(scope="module")
def stored(cluster):
    """A namespace that no operator serves, with a job for each of STATUSES."""
    namespace = cluster.new_namespace(manual=True)
    for name, status in STATUSES.items():
        job = pytorch_job(name, namespace=namespace)
        job["metadata"]["labels"] = {"team": str(namespace)}
        namespace.create(job)
        namespace.patch("PyTorchJob", name, {"status": status}, "status")
    yield namespace
    namespace.clear()


def test_report_list_and_why_follow_a_job_through_a_crash(operated_manual):
    shunter, pod = Commands(operated_manual), "reported-master-0"
    job = pytorch_job("reported", workers=None, namespace=operated_manual, settings={"restart-scope": "job"})
    with_gpus(job)
    # The sandbox's scheduler places no pod that asks for a GPU.
    role(job, "Master")["template"]["spec"]["nodeName"] = NODE_NAME
    operated_manual.create(job)

    def record_once(condition, what):
        operated_manual.wait_for_status("PyTorchJob", "reported", lambda status: condition(status["shunter"]), what)
        return json.loads(shunter.output("report", "reported", "-o", "json"))

    operated_manual.set_pod_status(pod)
    record_once(lambda ledger: ledger["usage"]["bucket"] == "training", "training")
    assert [row["GPUS"] for row in rows(shunter.output("list"))] == ["8/8"]
    operated_manual.set_pod_status(pod, exit_code=1)
    record_once(lambda ledger: ledger["attempt"] == 1, "a restart")
    wait_for(lambda: (operated_manual.get("Pod", pod) or {}).get("status", {}).get("phase") == "Pending", "a new pod")
    (ranked,) = json.loads(shunter.output("report", "-o", "json"))["jobs"]
    assert (ranked["bucket"], ranked["idleGpus"]) == ("restarting", 8)
    operated_manual.set_pod_status(pod)
    data = record_once(lambda ledger: ledger["usage"]["bucket"] == "training", "training again")

    first, second = data["attempts"]
    assert (data["measure"], first["end"]["reason"], second["end"]) == ("uptime", "Crash", None)
    assert first["cost"]["recoverySeconds"] == second["seconds"]["restarting"]
    assert json.loads(shunter.output("why", "reported", "-o", "json"))["cost"] == first["cost"]
    assert f"{first['end']['message']}." in shunter.output("report", "pytorchjob/reported")


def test_a_garbled_job_and_one_from_an_earlier_release_are_ranked_and_owned_up_to(stored):
    shunter = Commands(stored)
    text = shunter.output("report", "-A", "-l", f"team={stored}")

    assert text.startswith("3 jobs in 1 namespace\n")
    assert "leave out 1 job without a record" in text
    assert "leave out 1 job with an unreadable status" in text
    assert "  gpu-7  2 in 1 job" in text
    assert "It has no record: it ended before Shunter counted usage" in shunter.output("report", "earlier")
    assert "Its record is unreadable" in shunter.output("report", "garbled")
    data = yaml.safe_load(shunter.output("report", "--top", "1", "-o", "yaml"))
    assert [(each["name"], each["goodput"]) for each in data["jobs"]] == [
        *(("counted", 0), ("earlier", None), ("garbled", None))
    ]


def test_a_user_with_few_rights_gets_what_they_may_see_and_is_told_what_is_missing(stored):
    viewer = user_with(stored, "viewer", ("kubeflow.org", ["pytorchjobs"], READ))
    result = viewer("report")

    assert result.stdout.startswith(f"3 jobs in namespace {stored}\n  GPUs held now: 4, of which 4 idle.\n")
    assert "You may not list pods" in result.stdout
    assert result.stderr.startswith("Not shown, for lack of permission: tfjobs, ")
    assert "It holds 4 GPUs now, which count as starting." in viewer.output("report", "counted")
    assert the_error(viewer("report", "-A")) == "no permission to read training jobs across all namespaces"


def test_no_jobs_is_no_error(stored):
    empty = Commands(stored)("report", "-l", "team=nobody")

    assert (empty.exit_code, empty.stdout) == (0, "")
    assert empty.stderr == f"No jobs in namespace {stored} match team=nobody.\n"
    data = json.loads(Commands(stored).output("report", "-l", "team=nobody", "-o", "json"))
    assert (data["totals"]["jobs"], data["namespaces"], data["jobs"], data["nodes"]) == (0, [], [], [])


def test_a_wrong_name_or_flag_is_named(stored):
    shunter = Commands(stored)

    assert the_error(shunter("report", "countd")) == f"no job countd in namespace {stored}; did you mean counted?"
    assert the_error(shunter("report", "")) == "'' is not a job; give NAME or KIND/NAME"
    for words, says in ((["counted", "-A"], "they take no JOB"), (["--top", "0"], "--top")):
        result = shunter("report", *words)
        assert (result.exit_code, says in result.stderr) == (2, True)
