"""The agent as a container's first process: what goes in and out, and what becomes of signals and orphans."""

import os
import signal
import subprocess

import psutil
import pytest

from shunter.agent.options import parse_options
from tests.agent.harness import environment, mark, python, shell
from tests.support.waiting import wait_for


def test_input_and_output_pass_byte_for_byte_and_the_exit_code_is_kept(start, operator, tmp_path):
    data = os.urandom(1_000_000) + b"x" * 1_000_000 + b"\rno newline"
    (tmp_path / "data").write_bytes(data)
    operator.direct(1, "run", progressPattern=r"(?P<step>\d+)")
    with (tmp_path / "data").open("rb") as stdin:
        pod = start(shell("cat; cat data >&2; exit 7"), "--flag-of-a-later-version", "value", stdin=stdin)

    assert pod.wait() == 7
    assert (pod.stdout, pod.stderr) == (data, mark(1) + data)
    state = operator.wait_for_state(phase="exited")
    assert (state["exit"]["code"], state["exit"]["outOfMemory"], len(state["log"])) == (7, False, 32 * 1024)


def test_part_of_a_line_is_passed_on_at_once(start):
    start(python("import time; print('50%', end=''); time.sleep(600)"), env=environment()).wait_for_output("50%")


def test_two_streams_to_one_place_keep_their_order(start):
    pod = start(shell("for i in $(seq 300); do echo $i; echo $i >&2; done"), stderr=subprocess.STDOUT)

    assert pod.wait() == 0
    assert [int(line) for line in pod.stdout.removeprefix(mark(1)).split()] == sorted([*range(1, 301)] * 2)


def test_a_log_that_nobody_reads_any_more_does_not_stop_the_command(start):
    pod = start(shell("read go; head -c 1000000 /dev/zero"), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    pod.process.stdout.close()
    pod.process.stdin.close()

    assert pod.wait() == 0


def test_the_command_gets_the_containers_environment_and_three_variables(start):
    given = environment(LANG="C", PYTHONUNBUFFERED="", SHUNTER_ATTEMPT="0", ODD="a=b\n\udcff")
    pod = start(["env", "-0"], env=given)

    assert pod.wait() == 0
    seen = dict(entry.split("=", 1) for entry in os.fsdecode(pod.stdout).split("\0")[:-1])
    assert seen == given | {"PYTHONFAULTHANDLER": "1", "SHUNTER_ATTEMPT": "1"}


def test_the_command_starts_with_no_signal_ignored_and_no_descriptor_of_the_agents(start):
    pod = start(shell("ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"), prefix=["nohup"])

    assert pod.wait() == 0
    *descriptors, _, blocked, _, ignored = pod.stdout.split()
    # The C library keeps signals 32 and 33 for itself.
    assert (descriptors, int(blocked, 16), int(ignored, 16) & ~(3 << 31)) == ([b"0", b"1", b"2"], 0, 0)


def test_arguments_after_the_first_dashes_belong_to_the_command(start):
    pod = start(["echo", "--wait", "--", "$HOME"])

    assert (pod.wait(), pod.stdout) == (0, b"--wait -- $HOME\n")


@pytest.mark.parametrize(
    ("program", "code", "reason"),
    [("missing", 127, "No such file or directory"), ("./token", 126, "Permission denied")],
)
def test_a_command_that_cannot_run_is_named(start, operator, program, code, reason):
    pod = start([program], env=environment(PATH="/bin"))

    assert (pod.wait(), pod.stderr) == (code, mark(1) + f"shunter-agent: cannot run {program!r}: {reason}\n".encode())
    assert reason in operator.wait_for_state(phase="exited")["log"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--server x --attempt 1 --grace-period 30 --", "a command must follow --"),
        ("--server x --grace-period 30 -- true", "--attempt is required"),
        ("--server x --attempt 1 --grace-period long -- true", "'long'"),
    ],
)
def test_a_wrong_command_line_is_explained(arguments, complaint):
    with pytest.raises(SystemExit, match=complaint):
        parse_options(["agent.pyz", *arguments.split()])


def test_credentials_are_beside_the_agent_unless_a_flag_says_otherwise():
    required = ["--server", "x", "--attempt", "1", "--grace-period", "30", "--", "true"]
    options = [parse_options(["/mount/agent.pyz", *flags, *required]) for flags in ([], ["--credentials", "/other"])]

    assert [str(each.credentials) for each in options] == ["/mount", "/other"]


def test_signals_are_forwarded_and_a_fatal_one_shows_in_the_exit_code(start):
    pod = start(shell("trap 'echo caught' HUP; echo ready; while :; do sleep 0.05; done"))
    pod.wait_for_output("ready")

    pod.process.send_signal(signal.SIGHUP)
    pod.wait_for_output("caught")
    pod.process.send_signal(signal.SIGUSR2)

    assert pod.wait() == 128 + signal.SIGUSR2


def test_what_a_shell_started_gets_sigterm_when_the_shell_dies_of_it(start, tmp_path):
    (tmp_path / "train.sh").write_text(
        "trap 'sleep 0.2; echo saved; exit' TERM; echo ready; while :; do sleep 0.05; done"
    )
    pod = start(shell("sh train.sh; echo unreachable"))
    pod.wait_for_output("ready")

    pod.process.terminate()

    assert (pod.wait(), pod.stdout) == (143, b"ready\nsaved\n")


def test_orphans_are_reaped_and_none_outlives_the_agent(start):
    pod = start(shell("(setsid sleep 600 &); (true &); echo ready; read go"), stdin=subprocess.PIPE)
    pod.wait_for_output("ready")
    agent = psutil.Process(pod.process.pid)
    wait_for(lambda: sorted(child.name() for child in agent.children()) == ["sh", "sleep"], "the orphans")
    children = agent.children()

    pod.process.communicate(b"\n")

    assert (pod.wait(), [child for child in children if child.is_running()]) == (0, [])


def test_as_pid_1_it_adopts_orphans_and_obeys_sigterm(start, operator):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("this machine allows no user namespaces")
    pod = start(shell("(setsid sleep 600 &); echo parent $PPID; sleep 600"), "--in-place", prefix=unshare)
    pod.wait_for_output("parent 1\n")

    operator.direct(2, "wait")
    operator.wait_for_state(attempt=2, phase="waiting")
    (agent,) = pod.descendants()
    agent.terminate()

    assert pod.wait() == 143
