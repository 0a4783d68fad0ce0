"""The agent's decisions, on a clock that the test moves."""

import json

import pytest

from shunter.agent import protocol
from shunter.agent.supervisor import Supervisor
from shunter.controller.api import agents
from tests.agent.fake_command import FakeCommand

USR1 = {"checkpointSignal": "SIGUSR1"}


class Agent:
    def __init__(self, *, in_place=True, wait=False, grace_period=30):
        self.now = 100.0
        self.command = FakeCommand(lambda: self.now)
        self.calls = self.command.calls
        options = {"attempt": 1, "grace_period": grace_period, "in_place": in_place, "wait": wait}
        self.supervisor = Supervisor(self.command, lambda: self.now, **options)
        self.state = self.supervisor.state
        self.supervisor.tick()

    def direct(self, attempt, action, **fields):
        self.supervisor.receive(
            {"directive": {"attempt": attempt, "action": action, "restartGraceSeconds": 5} | fields}
        )

    def end(self, code):
        self.command.end(code)
        return self.after(0)

    def after(self, seconds):
        """Return the agent's exit code, if it has one by then."""
        self.now += seconds
        self.supervisor.tick()
        return self.supervisor.exit_code

    def seconds_until(self, condition):
        began = self.now
        while not condition() and self.now < began + 1000:
            self.after(1)
        return self.now - began


def test_both_sides_agree_on_the_protocols_words_and_times():
    assert (protocol.HEARTBEAT_SECONDS, protocol.UNHEARD_SECONDS) == (agents.HEARTBEAT_SECONDS, agents.UNHEARD_SECONDS)
    for action in agents.Action:
        assert protocol.read_directive({"directive": {"attempt": 1, "action": action, "restartGraceSeconds": 1}})


def test_the_largest_state_is_cut_to_fit_a_message():
    frames = [{"file": "f" * 500, "line": 1, "function": "g" * 200, "code": "é" * 200}] * protocol.MAX_FRAMES
    stacks = [{"state": "answered", "frames": frames}] * protocol.MAX_STACKS

    line = protocol.encode_state({"log": "\0" * protocol.MAX_LOG_BYTES + "end", "stacks": stacks})

    state = json.loads(line)["state"]
    assert len(line) <= protocol.MAX_MESSAGE_BYTES
    assert state["log"].endswith("end")
    assert [len(stack["frames"]) for stack in state["stacks"]] == [2] * protocol.MAX_STACKS


def test_a_state_gives_ages():
    agent = Agent()
    agent.after(7)
    agent.end(3)
    agent.after(2)

    ended = {"code": 3, "secondsAgo": 2, "outOfMemory": False}
    assert agent.state() == {"attempt": 1, "phase": "exited", "startedSecondsAgo": 9, "exit": ended, "log": "the log"}
    assert agent.supervisor.heartbeat() == {"quietSeconds": 9}


@pytest.mark.parametrize(
    ("code", "connected", "seconds"), [(0, True, 300), (3, True, 300), (3, False, 30), (0, False, 30)]
)
def test_it_waits_a_bounded_time_for_the_verdict(code, connected, seconds):
    agent = Agent()
    agent.supervisor.receive({} if connected else {"refused": {"reason": "Forbidden"}})
    agent.end(code)

    assert agent.seconds_until(lambda: agent.supervisor.exit_code is not None) == seconds
    assert agent.supervisor.exit_code == code


def test_a_success_is_held_for_less_time_while_the_operator_could_object():
    agent = Agent()
    agent.supervisor.receive({})
    agent.end(0)

    def has_exited():
        agent.supervisor.receive({})
        return agent.supervisor.exit_code == 0

    assert agent.seconds_until(has_exited) == 60


def test_it_waits_at_the_barrier_for_ever():
    agent = Agent()
    agent.end(3)
    agent.direct(2, "wait")

    assert (agent.after(10**6), agent.state(), agent.calls) == (None, {"attempt": 2, "phase": "waiting"}, ["start 1"])


def test_survivors_are_killed_after_the_restart_grace_and_only_then_is_the_next_attempt_started():
    agent = Agent()
    agent.direct(2, "run")
    agent.after(3)
    agent.direct(3, "run")

    assert (agent.state(), agent.calls) == ({"attempt": 3, "phase": "stopping"}, ["start 1", "terminate all"])
    assert agent.seconds_until(lambda: agent.supervisor.phase == "running") == 2
    assert agent.calls == ["start 1", "terminate all", "kill all", "start 3"]


@pytest.mark.parametrize("action", ["wait", "run", "checkpoint", "dump-stacks"])
def test_a_directive_of_an_earlier_attempt_changes_nothing(action):
    agent = Agent(wait=True)
    agent.direct(2, "run")
    state = agent.state()

    agent.direct(1, action, **USR1)

    assert (agent.state(), agent.calls) == (state, ["start 2"])


def test_an_attempt_runs_once():
    agent = Agent()
    agent.end(3)
    agent.direct(1, "run")

    assert agent.calls == ["start 1"]


def test_finish_lets_the_command_end_whatever_its_attempt():
    agent = Agent()
    agent.direct(9, "finish")

    assert (agent.after(1000), agent.end(0), agent.calls) == (None, 0, ["start 1"])


def test_a_command_that_was_stopped_or_never_started_is_no_success():
    stopped, unstarted = Agent(), Agent(wait=True)
    stopped.direct(2, "wait")
    stopped.end(0)

    for agent in (stopped, unstarted):
        agent.direct(2, "finish")
        assert agent.after(0) == 143


def test_a_single_run_agent_exits_with_its_command():
    assert [Agent(in_place=False).end(code) for code in (0, 3)] == [0, 3]


def test_a_single_run_agent_never_starts_its_command_again():
    agent = Agent(in_place=False)
    agent.direct(2, "run")

    assert (agent.end(0), agent.calls) == (143, ["start 1", "terminate all"])


@pytest.mark.parametrize("in_place", [True, False])
def test_an_exit_after_the_checkpoint_signal_awaits_the_verdict_and_is_no_success(in_place):
    agent = Agent(in_place=in_place)
    agent.direct(1, "checkpoint", **USR1)
    agent.direct(1, "checkpoint", **USR1)

    assert (agent.end(0), agent.after(299), agent.after(1), agent.calls) == (None, None, 143, ["start 1", "SIGUSR1"])
    assert (agent.state()["checkpoint"], agent.state()["exit"]["code"]) == ("signalled", 0)


@pytest.mark.parametrize(
    ("grace_period", "before", "after", "caught", "seconds"),
    [
        pytest.param(30, None, None, True, 0, id="no signal is configured"),
        pytest.param(30, "run", None, True, 10, id="the operator is away"),
        pytest.param(8, "run", None, True, 4, id="the operator is away, and the grace is short"),
        pytest.param(30, "run", "checkpoint", True, 28, id="the save does not fit"),
        pytest.param(30, "checkpoint", None, True, 28, id="the save began earlier"),
        pytest.param(30, "run", "checkpoint", False, 28, id="only its peers may catch the signal"),
        pytest.param(30, "run", "finish", True, 0, id="the job is over"),
    ],
)
def test_how_long_the_kubelets_sigterm_is_held(grace_period, before, after, caught, seconds):
    agent = Agent(grace_period=grace_period)
    agent.command.catches_checkpoint_signal = caught
    if before:
        agent.direct(1, before, **USR1)
    agent.supervisor.terminate()
    assert agent.state()["terminating"]
    if after:
        agent.direct(1, after, **USR1)

    assert agent.seconds_until(lambda: "terminate" in agent.calls) == seconds
    assert ("SIGUSR1" in agent.calls) == ("checkpoint" in (before, after))
    assert (agent.end(0), agent.calls.count("terminate")) == (143, 1)


def test_a_terminating_agent_starts_nothing_and_holds_for_nothing():
    stopping, exited = Agent(), Agent()
    stopping.direct(2, "run")
    exited.end(3)

    for agent in (stopping, exited):
        agent.supervisor.terminate()

    assert (stopping.after(4), stopping.after(1), "start 2" in stopping.calls) == (None, 143, False)
    assert exited.after(0) == 3


@pytest.mark.parametrize("in_place", [True, False])
def test_the_exit_that_a_dump_causes_is_reported_with_its_stacks(in_place):
    agent = Agent(in_place=in_place)
    agent.direct(1, "dump-stacks")
    agent.direct(1, "dump-stacks")
    agent.end(134)
    assert (agent.state()["phase"], agent.state()["log"]) == ("running", "the log")

    agent.command.dumped = [{"state": "answered"}]

    assert (agent.after(1), agent.calls) == (None, ["start 1", "dump", "kill all"])
    assert (agent.state()["phase"], agent.state()["stacks"]) == ("exited", [{"state": "answered"}])


def test_frozen_processes_get_no_grace():
    agent = Agent()
    agent.direct(1, "dump-stacks")
    agent.direct(2, "wait")

    assert (agent.state(), agent.calls) == ({"attempt": 2, "phase": "waiting"}, ["start 1", "dump", "kill all"])


def test_a_command_that_has_ended_has_no_stacks_and_keeps_its_code():
    agent = Agent()
    agent.end(0)
    agent.direct(1, "dump-stacks")
    assert agent.state()["stacks"] == []

    agent.direct(1, "finish")
    assert agent.after(0) == 0
