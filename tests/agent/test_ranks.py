"""The checkpoint signal and the stacks, which are for the ranks and for no other process."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.agent.harness import environment, shell
from tests.support.waiting import wait_for

SAVES = """
import os, signal, sys, time

def save(*_):
    os.write(1, f"saved by {name}\\n".encode())
    if name == "rank":
        time.sleep(0.2)
        sys.exit(0)

for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, save)
name = "rank" if os.fork() else "loader"
os.write(1, b"ready\\n")
time.sleep(600)
"""

HANGS = """
import threading, time

def load():
    print("ready")
    time.sleep(600)

threading.Thread(target=threading.Event().wait, daemon=True).start()
load()
"""
HANGS_AT = [("load", 6, "time.sleep(600)"), ("<module>", 9, "load()")]

COLLECTIVE = """
import os, signal, time
import torch, torch.distributed as dist

signal.signal(signal.SIGUSR1, lambda *_: os.write(1, f"saved by {os.getpid()}\\n".encode()))
dist.init_process_group("gloo")
batches = iter(torch.utils.data.DataLoader(range(1000), num_workers=1))
next(batches)
os.write(1, f"ready {os.getpid()}\\n".encode())
while not os.path.exists("hang"):
    time.sleep(0.05)
os.write(1, b"hanging\\n")
if dist.get_rank() == 1:
    time.sleep(600)
dist.all_reduce(torch.ones(1))
"""


def places(stack):
    return [(frame["function"], frame["line"], frame["code"]) for frame in stack["frames"]]


def dump(operator):
    operator.direct(1, "dump-stacks")
    return operator.wait_for_state("stacks", phase="exited")


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
def test_an_evicted_pod_saves_without_its_shell_or_data_loader_being_signalled(start, operator, tmp_path, name):
    (tmp_path / "train.py").write_text(SAVES)
    operator.direct(1, "run", checkpointSignal=name)
    pod = start(shell(f"{sys.executable} -S train.py && echo the shell lives"))
    pod.wait_for_output("ready", count=2)
    wait_for(lambda: len(operator.received("heartbeat")) > 1, "the directive to have arrived")

    pod.process.terminate()
    operator.wait_for_state(terminating=True, phase="running")
    operator.direct(1, "checkpoint", checkpointSignal=name)

    assert (pod.wait(), pod.stdout) == (143, b"ready\nready\nsaved by rank\nthe shell lives\n")
    assert operator.wait_for_state(phase="exited", checkpoint="signalled")["exit"]["code"] == 0


def test_a_signal_that_would_only_kill_is_not_sent(start, operator, tmp_path):
    (tmp_path / "train.py").write_text(HANGS)
    pod = start([sys.executable, "-S", "train.py"])
    pod.wait_for_output("ready")

    operator.direct(1, "checkpoint", checkpointSignal="SIGUSR1")

    operator.wait_for_state(checkpoint="uncaught")
    pod.process.send_signal(signal.SIGHUP)
    assert pod.wait() == 128 + signal.SIGHUP


def test_a_handler_that_is_installed_late_still_gets_the_signal(start, operator, tmp_path):
    (tmp_path / "train.py").write_text("print('loading'); input()" + SAVES)
    pod = start([sys.executable, "-S", "train.py"], stdin=subprocess.PIPE, bufsize=0)
    pod.wait_for_output("loading")
    operator.direct(1, "checkpoint", checkpointSignal="SIGUSR1")
    operator.wait_for_state(checkpoint="uncaught")
    heartbeats = len(operator.received("heartbeat"))
    wait_for(lambda: len(operator.received("heartbeat")) > heartbeats + 1, "the agent to have looked again")

    pod.process.stdin.write(b"\n")

    operator.wait_for_state(checkpoint="signalled")
    assert pod.stderr.count(b"no rank has a handler") == 1


def test_a_script_with_a_trap_gets_the_signal_when_there_is_no_python(start, operator):
    pod = start(shell("trap 'echo saved; exit' USR1; sleep 600 & echo ready; wait"))
    pod.wait_for_output("ready")

    operator.direct(1, "checkpoint", checkpointSignal="SIGUSR1")

    pod.wait_for_output("saved")


def test_torchruns_ranks_get_the_signal_and_give_their_stacks(start, operator, tmp_path):
    (tmp_path / "train.py").write_text(COLLECTIVE)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--redirects=1:2",
        "--log-dir=logs",
    ]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    pod = start([*torchrun, *rendezvous, "train.py"], "--in-place", env=environment(RANK="0", GLOO_SOCKET_IFNAME="lo"))
    pod.wait_for_output("ready", count=2)

    operator.direct(1, "checkpoint", checkpointSignal="SIGUSR1")
    pod.wait_for_output("saved by", count=2)
    (tmp_path / "hang").touch()
    pod.wait_for_output("hanging", count=2)
    workers = [process for process in pod.descendants() if "RANK" in process.environ()]
    wait_for(lambda: {process.status() for process in workers} == {"sleeping"}, "both ranks to block")
    state = dump(operator)

    lines = [line.split() for line in pod.stdout.decode().splitlines()]
    ready, saved = (sorted(line[-1] for line in lines if line[0] == word) for word in ("ready", "saved"))
    assert saved == ready
    assert [(stack["rank"], stack["state"], places(stack)[-1]) for stack in state["stacks"]] == [
        (0, "answered", ("<module>", 15, "dist.all_reduce(torch.ones(1))")),
        (1, "answered", ("<module>", 14, "time.sleep(600)")),
    ]
    assert state["log"].endswith("hanging\n")
    wait_for(lambda: not pod.descendants(), "the rest to be killed")


@pytest.mark.parametrize("redirection", ["", "2>>log", "2>&1 | tee log"])
def test_the_main_threads_stack_is_read_wherever_stderr_goes(start, operator, tmp_path, redirection):
    (tmp_path / "tráin.py").write_text(HANGS)
    pod = start(shell(f"ulimit -Sc $(ulimit -Hc); {sys.executable} -S tráin.py {redirection}"))
    pod.wait_for_output("ready")

    (stack,) = dump(operator)["stacks"]

    assert (stack["state"], "rank" in stack, places(stack)) == ("answered", False, HANGS_AT)
    assert not list(tmp_path.glob("core*"))
    wait_for(lambda: b"line 6 in load" in pod.stderr, "the stack in the container's log")


def test_each_rank_says_why_it_gave_no_stack(start, operator, tmp_path):
    (tmp_path / "train.py").write_text(HANGS)
    (tmp_path / "deaf.py").write_text("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [6])" + HANGS)
    run = f"{sys.executable} -S"
    ranks = f"RANK=0 {run} train.py & RANK=1 {run} deaf.py & RANK=2 {run} train.py 2>/dev/null & RANK=3 sleep 600 &"
    pod = start(shell(f"{ranks} wait"))
    pod.wait_for_output("ready", count=3)
    (first,) = [process for process in pod.descendants() if process.environ().get("RANK") == "0"]
    os.kill(first.pid, signal.SIGSTOP)
    wait_for(lambda: first.status() == "stopped", "it to stop")

    stacks = dump(operator)["stacks"]

    assert [(stack["rank"], stack["state"], places(stack)) for stack in stacks] == [
        (0, "stopped", HANGS_AT),
        (1, "unresponsive", []),
        (2, "answered", []),
        (3, "not-python", []),
    ]


def test_a_first_rank_that_starts_the_others_is_a_rank_too(start, operator, tmp_path):
    starts_others = """
        import os, subprocess, sys
        if "LOCAL_RANK" not in os.environ:
            subprocess.Popen([sys.executable, "-S", os.path.abspath("train.py")], env={**os.environ, "LOCAL_RANK": "1"})
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(starts_others) + HANGS)
    pod = start([sys.executable, "-S", "train.py"], env=environment(RANK="4"))
    pod.wait_for_output("ready", count=2)

    assert [(stack.get("rank"), len(stack["frames"])) for stack in dump(operator)["stacks"]] == [(None, 2)] * 2


def test_the_users_line_is_kept_below_a_deep_stack_of_libraries(start, operator, tmp_path):
    (tmp_path / "site-packages").mkdir()
    deep = "import time\ndef call(n):\n    call(n - 1) if n else (print('ready'), time.sleep(600))\n"
    (tmp_path / "site-packages" / "deep.py").write_text(deep)
    (tmp_path / "train.py").write_text("import deep\ndeep.call(50)\n")
    pod = start([sys.executable, "-S", "train.py"], env=environment(PYTHONPATH="site-packages"))
    pod.wait_for_output("ready")

    (stack,) = dump(operator)["stacks"]

    assert (len(stack["frames"]), places(stack)[-1]) == (32, ("<module>", 2, "deep.call(50)"))
