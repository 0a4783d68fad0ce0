"""`logs`, `wait` and `submit --follow`, with the operator and pods that really run."""

import asyncio
import json
import subprocess

from shunter.cli.jobs.finding import find_job
from shunter.cli.jobs.following import await_outcome
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.session import Session
from shunter.cli.jobs.target import Target
from shunter.informers.client import ApiClient
from tests.cli.commands import Commands, shell_job, the_error
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.jobs import pytorch_job
from tests.support.virtual_time import on_virtual_time
from tests.support.waiting import wait_for


def test_following_loses_and_repeats_nothing_across_restarts(operated, tmp_path):
    # Each run prints its number and 300 lines, and exits with the code that the test then leaves for it.
    script = f"""cd {tmp_path}; echo >> runs-$RANK; run=`wc -l < runs-$RANK`; seq -f "run $run line %g" 300
        until [ -s exit-$RANK-$run ]; do sleep 0.05; done; exit `cat exit-$RANK-$run`"""
    job = shell_job("phoenix", script, operated, workers=1, restart_policy="OnFailure", clean_pod_policy="Running")
    (tmp_path / "job.json").write_text(json.dumps(job))
    shunter = Commands(operated)

    with shunter.plugin(tmp_path, "submit", tmp_path / "job.json", "--follow") as follow:
        follow.shows("[worker-0] run 1 line 300")
        (tmp_path / "exit-1-1").write_text("1")
        follow.shows("[worker-0] run 2 line 300")
        wait_for(lambda: "run 1 line 300" in shunter("logs", "phoenix", "-p").stdout, "the previous run's log")
        operated.delete("Pod", "phoenix-worker-0")
        follow.shows("[worker-0] run 3 line 300")
        follow.shows("[master-0] run 1 line 300")
        shunter.output("suspend", "phoenix")
        follow.shows("Suspended")
        shunter.output("resume", "phoenix")
        follow.shows("[worker-0] run 4 line 300")
        (tmp_path / "exit-0-2").write_text("0")
        assert follow.wait(60) == 0

    for replica, runs in (("master-0", 2), ("worker-0", 4)):
        expected = [f"[{replica}] run {run + 1} line {line + 1}" for run in range(runs) for line in range(300)]
        assert [line for line in follow.out().splitlines() if replica in line] == expected
    assert "worker-0: restart 1 of container pytorch" in follow.err()
    assert "worker-0: new pod phoenix-worker-0" in follow.err()


def test_a_failed_job_is_followed_through_its_restart_and_explained(operated, tmp_path):
    script = f"""cd {tmp_path}; echo "attempt $SHUNTER_ATTEMPT"; [ $RANK = 0 ] && exec sleep 600
        until [ -e go-$SHUNTER_ATTEMPT ]; do sleep 0.05; done; echo "KeyError: 'lr'"; exit 7"""
    fields = {"restart_policy": "OnFailure", "backoff_limit": 1, "settings": {"restart-scope": "job"}}
    operated.create(shell_job("doomed", script, operated, workers=1, clean_pod_policy="Running", **fields))
    shunter = Commands(operated)

    with shunter.plugin(tmp_path, "logs", "doomed", "-f") as follow:
        for attempt in (0, 1):
            follow.shows(f"[master-0] attempt {attempt}")
            follow.shows(f"[worker-0] attempt {attempt}")
            (tmp_path / f"go-{attempt}").touch()
        assert follow.wait(60) == 0
    assert [line for line in follow.out().splitlines() if "worker" in line] == [
        f"[worker-0] {text}" for text in ("attempt 0", "KeyError: 'lr'", "attempt 1", "KeyError: 'lr'")
    ]
    waited = shunter("wait", "doomed")
    assert (waited.exit_code, waited.stdout) == (3, "")
    assert "  | KeyError: 'lr'\n" in waited.stderr
    explanation = json.loads(shunter.output("why", "doomed", "-o", "json"))
    assert (explanation["restarts"], explanation["failure"]["rank"], explanation["failure"]["exitCode"]) == (1, 1, 7)


def test_logs_are_merged_by_time_chosen_by_rank_and_printed_as_text(operated, tmp_path):
    # The two take turns, so the order of their lines is known.
    script = rf"""cd {tmp_path}; for turn in $RANK `expr $RANK + 2`; do
        until [ $turn = 0 -o -e $turn ]; do sleep 0.05; done; echo turn $turn; sleep 0.1; touch `expr $turn + 1`; done
        [ $RANK = 1 ] && exit; until [ -e 4 ]; do sleep 0.05; done
        seq 20000; printf '[bold]a\033[2J\033]0;title\007b \377 é'"""
    operated.create(shell_job("duet", script, operated, workers=1))
    shunter = Commands(operated)
    assert shunter("wait", "duet").exit_code == 0

    lines = shunter.output("logs", "duet").splitlines()
    assert lines[:4] == ["[master-0] turn 0", "[worker-0] turn 1", "[master-0] turn 2", "[worker-0] turn 3"]
    assert lines[4:] == [*(f"[master-0] {n + 1}" for n in range(20000)), "[master-0] [bold]ab \ufffd é"]
    assert shunter.output("logs", "duet", "-r", "1", "--tail", "1") == "[worker-0] turn 3\n"
    assert shunter.output("logs", "duet", "-f", "--replica", "Worker", "--tail", "1") == "[worker-0] turn 3\n"
    bounded = shunter("logs", "duet", "-f", "--max-streams", "1", "--tail", "1")
    assert bounded.stdout == f"{lines[-1]}\n"
    assert "following only the first 1" in bounded.stderr
    assert the_error(shunter("logs", "duet", "-r", "2")) == "duet has no rank 2; --replica takes master-0, worker-0"
    assert the_error(shunter("logs", "duet", "-c", "x")) == "the pods have no container x; they have pytorch"

    with shunter.plugin(tmp_path, "logs", "duet", stdout=subprocess.PIPE) as head:
        head.stdout.readline()
        head.stdout.close()
        assert (head.wait(60), head.err()) == (141, "")


def test_wait_tells_a_timeout_and_a_deletion_from_an_outcome(operated_manual, tmp_path):
    operated_manual.create(pytorch_job("parked", namespace=operated_manual, suspend=True))
    operated_manual.wait_for_condition("PyTorchJob", "parked", "Suspended")
    shunter = Commands(operated_manual)
    timed_out = shunter("wait", "parked", "--timeout", "0.2s")
    assert timed_out.exit_code == 4
    assert f"shunter resume pytorchjob/parked -n {operated_manual}" in timed_out.stderr
    assert the_error(shunter("logs", "parked")).startswith("pytorchjob/parked is Suspended and has no pods")

    operated_manual.create(pytorch_job("brief", workers=None, namespace=operated_manual, ttl_seconds_after_finished=0))
    with shunter.plugin(tmp_path, "wait", "brief", "parked") as wait:
        wait.shows("pytorchjob/brief: Waiting")
        wait.shows("pytorchjob/parked: Suspended")
        operated_manual.set_pod_status("brief-master-0", exit_code=0)
        wait.shows("pytorchjob/brief: Succeeded")
        operated_manual.delete("PyTorchJob", "parked")
        assert wait.wait(60) == 5


@on_virtual_time
async def test_wait_outlasts_an_outage_during_which_the_job_ends():
    fake = FakeCluster()
    fake.create(pytorch_job())
    session = Session(ApiClient(fake.transport("user")), "default", Target())
    waiting = asyncio.create_task(await_outcome(session, [await find_job(session, "mnist")], timeout=3600))
    await asyncio.sleep(5)
    with fake.outage(faults.LOST_REQUEST):
        fake.patch("jobs", "mnist", {"status": {"conditions": [{"type": "Failed", "status": "True"}]}})
        fake.compact()
        await asyncio.sleep(120)
        assert not waiting.done()
    assert await waiting == ExitCode.JOB_FAILED
