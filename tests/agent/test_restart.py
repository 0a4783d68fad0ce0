"""Restarts in place, and the connection over which they are ordered."""

import os
import select
import socket
import subprocess

import psutil

from shunter.sandbox.processes import LOOPBACK
from shunter.sandbox.programs import Package, ensure_package
from tests.agent.harness import PATH, mark, shell
from tests.support.waiting import wait_for

OLDEST_PYTHON = Package("python", "3.8.20", ("python",))
TRAINS = shell("echo attempt $SHUNTER_ATTEMPT; exec sleep 600")


def test_a_failed_command_runs_again_in_the_same_pod(start, operator):
    pod = start(shell("echo attempt $SHUNTER_ATTEMPT; [ $SHUNTER_ATTEMPT = 2 ]"), "--in-place")
    failed = operator.wait_for_state(attempt=1, phase="exited")
    assert (failed["exit"]["code"], failed["log"]) == (1, "attempt 1\n")
    assert operator.messages[0] == {"hello": {"path": PATH, "token": "first-token"}}

    operator.direct(2, "wait")
    assert operator.wait_for_state(attempt=2) == {"attempt": 2, "phase": "waiting"}
    operator.direct(2, "run")
    assert "log" not in operator.wait_for_state(attempt=2, phase="exited")
    operator.direct(0, "finish")

    assert (pod.wait(), pod.stdout) == (0, b"attempt 1\nattempt 2\n")


def test_an_attempt_is_marked_between_the_output_of_both_streams_however_far_behind_the_log_is(start, operator):
    # More than the log's pipe takes, so that the agent still holds some of it at the restart.
    script = (
        "[ $SHUNTER_ATTEMPT = 2 ] && { echo new; echo new >&2; exit; }; seq 40000; printf bar; printf bar >&2; exit 1"
    )
    pod = start(shell(script), "--in-place", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with pod.process.stdout as stdout, pod.process.stderr as stderr:
        assert os.read(stderr.fileno(), len(mark(1))) == mark(1)
        operator.wait_for_state(attempt=1, phase="exited")
        operator.direct(2, "run")
        operator.wait_for_state(attempt=2, phase="exited")

        # Like a runtime, this logs whole lines as they come. It prefers the stream that has the marks.
        log, unfinished = [], {stderr: b"", stdout: b""}
        while log.count(b"new") < 2:
            stream = select.select([stderr, stdout], [], [], 60)[0][0]
            *lines, unfinished[stream] = (unfinished[stream] + os.read(stream.fileno(), 4096)).split(b"\n")
            log += lines

    assert log[-3:] == [mark(2).strip(), b"new", b"new"]
    assert sorted(log[:-3]) == sorted([b"bar", b"bar", *(b"%d" % (n + 1) for n in range(40000))])


def test_restarts_leave_no_pipes_or_threads_behind(start, operator):
    agent = psutil.Process(start(["true"], "--in-place").process.pid)
    operator.wait_for_state(attempt=1, phase="exited")
    files, threads = agent.num_fds(), agent.num_threads()
    for attempt in range(2, 8):
        operator.direct(attempt, "run")
        operator.wait_for_state(attempt=attempt, phase="exited")

    wait_for(lambda: agent.num_fds() <= files and agent.num_threads() <= threads, "the old pipes to be closed")


def test_the_barrier_is_reached_only_when_every_process_is_gone(start, operator, tmp_path):
    (tmp_path / "stubborn.sh").write_text("trap '' TERM; echo ready; sleep 600")
    (tmp_path / "stopped.sh").write_text("trap 'echo obeyed; exit' TERM; echo ready; kill -STOP $$; sleep 600")
    pod = start(shell("setsid sh stubborn.sh & setsid sh stopped.sh & exit 1"), "--in-place")
    pod.wait_for_output("ready", count=2)
    operator.wait_for_state(phase="exited")
    wait_for(lambda: "stopped" in [process.status() for process in pod.descendants()], "one to stop itself")

    operator.direct(2, "wait", grace=0.5)

    operator.wait_for_state(attempt=2, phase="waiting")
    assert pod.descendants() == []
    assert b"obeyed" in pod.stdout
    assert [state["phase"] for state in operator.received("state") if state["attempt"] == 2] == ["stopping", "waiting"]


def test_a_replacement_starts_only_when_told_to(start, operator):
    pod = start(TRAINS, "--in-place", "--wait")
    operator.wait_for_state(attempt=1, phase="waiting")
    assert (pod.descendants(), wait_for(lambda: operator.received("heartbeat"), "a heartbeat")[0]) == ([], {})

    operator.direct(3, "run")

    pod.wait_for_output("attempt 3")


def test_an_agent_whose_pod_is_gone_kills_its_command(start, operator):
    pod = start(shell("trap '' TERM; echo ready; sleep 600"), "--in-place")
    pod.wait_for_output("ready")
    processes = pod.descendants()

    operator.send({"refused": {"reason": "PodGone", "message": "it was forced out"}})

    assert (pod.wait(), [each for each in processes if each.is_running()]) == (137, [])


def test_it_trains_on_through_refusals_nonsense_and_new_credentials(start, operator):
    pod = start(TRAINS, "--in-place")
    operator.wait_for_state(phase="running")
    (command,) = pod.descendants()

    def hellos():
        return [hello["token"] for hello in operator.received("hello")]

    operator.send({"refused": {"reason": "NoLeader", "message": "later"}})
    wait_for(lambda: len(hellos()) > 1, "another try")
    operator.send(b'\xff\n[]\n{"directive": 1}\n{"directive": {"attempt": 9, "action": "new"}}\n{"later": {}}')
    operator.rotate_credentials("second-token")
    operator.hang_up()
    wait_for(lambda: "second-token" in hellos() and "heartbeat" in operator.messages[-1], "the new token")

    assert (operator.received("state")[-1]["attempt"], pod.descendants()) == (1, [command])


def test_the_token_is_not_given_to_a_server_of_another_ca(start, operator):
    operator.rotate_credentials("secret", trusted=False)
    start(TRAINS)

    wait_for(lambda: operator.received("handshakeFailed"), "the agent to refuse the certificate")
    assert operator.received("hello") == []


def test_a_silent_operator_is_called_again(start, operator):
    operator.silent = True
    start(TRAINS)

    wait_for(lambda: len(operator.received("hello")) == 2, "a second connection")
    assert operator.received("heartbeat")[2]["quietSeconds"] > 2


def test_the_command_needs_no_answer_from_the_operator(start):
    with socket.create_server((LOOPBACK, 0)) as deaf:
        pod = start(["echo", "trained"], url=f"https://{LOOPBACK}:{deaf.getsockname()[1]}{PATH}")

        assert (pod.wait(), pod.stdout, pod.stderr) == (0, b"trained\n", mark(1))


def test_an_agent_whose_log_is_stuck_still_obeys(start, operator):
    pod = start(["yes"], "--in-place", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    operator.wait_for_state(phase="running")

    operator.direct(2, "run")

    operator.wait_for_state(attempt=2, phase="running")
    pod.process.stdout.close()


def test_everything_works_on_python_3_8(start, operator, tmp_path):
    oldest = ensure_package(OLDEST_PYTHON) / "bin" / "python"
    script = "import signal, time\nsignal.signal(signal.SIGUSR1, lambda *_: print('saved'))\n"
    (tmp_path / "train.py").write_text(script + "print('step 5')\ntime.sleep(600)\n")
    settings = {"checkpointSignal": "SIGUSR1", "progressPattern": r"step (?P<step>\d+)"}
    pod = start([oldest, "train.py"], "--in-place", python=oldest)
    pod.wait_for_output("step 5")

    operator.direct(1, "checkpoint", **settings)
    pod.wait_for_output("saved")
    operator.direct(1, "dump-stacks", **settings)
    (stack,) = operator.wait_for_state("stacks")["stacks"]
    assert stack["frames"] == [{"file": "train.py", "line": 4, "function": "<module>", "code": "time.sleep(600)"}]
    assert operator.progress() == [{"step": 5}]
    operator.direct(2, "run", **settings)
    pod.wait_for_output("step 5", count=2)
    operator.direct(2, "finish")
    pod.process.terminate()

    assert pod.wait() == 143
