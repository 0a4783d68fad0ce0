"""What the end of a log says. tails/ holds the spot example's output under torchrun 2.13 and gloo, with other paths."""

from pathlib import Path
from signal import SIGABRT, SIGKILL

import pytest

from shunter.controller.planning.log_tail import MAX_LOG_CHARACTERS, read_tail, was_cut_short

TAILS = {path.stem: path.read_text(encoding="utf-8") for path in (Path(__file__).parent / "tails").glob("*.txt")}
RAISED = "[rank2]: ValueError: shard 2 holds a corrupt sample"
REPORT = "E0101 00:00:09.000000 7 api.py:1002] failed (exitcode: {}) local_rank: 0 (pid: 9) of binary: python3\n"
KUBELET_BYTES = 2048


def traceback_in(name, *, rank):
    """A captured traceback, as if this rank had printed it."""
    lines = TAILS[name].splitlines(keepends=True)
    return "".join(f"[rank{rank}]:{line.partition(':')[2]}" for line in lines if line.startswith("[rank"))


def termination_message(log):
    return log.encode()[-KUBELET_BYTES:].decode(errors="replace")


def test_an_exception_is_found_above_the_launchers_report():
    tail = read_tail(TAILS["raised"])

    assert (tail.error, tail.lost_connection, tail.signal) == (RAISED, False, 0)
    assert "in check_batch" in tail.text
    assert "ChildFailedError" not in tail.text


@pytest.mark.parametrize(("name", "words"), [("peer_closed", "closed by peer"), ("peer_reset", "reset by peer")])
def test_a_rank_that_lost_its_peer_is_a_victim(name, words):
    tail = read_tail(TAILS[name])

    assert tail.lost_connection
    assert words in tail.error


def test_a_pod_whose_worker_was_killed_is_no_victim_though_a_sibling_says_so():
    tail = read_tail(TAILS["killed_beside_a_victim"])

    assert (tail.error, tail.lost_connection, tail.signal) == ("", False, SIGKILL)


def test_the_signal_is_the_failed_workers_and_not_that_of_a_sibling_which_the_launcher_stopped():
    summary = TAILS["killed_beside_a_victim"].partition("ChildFailedError:")[2]

    assert read_tail(summary).signal == SIGKILL
    assert read_tail(summary.replace(": -9 (pid", ": 1 (pid")).signal == 0


def test_a_victim_that_a_watchdog_aborted_is_still_a_victim():
    tail = read_tail(traceback_in("peer_closed", rank=0) + REPORT.format(-SIGABRT))

    assert (tail.lost_connection, tail.signal) == (True, SIGABRT)


def test_a_launcher_that_was_told_to_stop_says_so():
    tail = read_tail(TAILS["terminated"])

    assert tail.error.endswith("got signal: 15")
    assert not tail.lost_connection


@pytest.mark.parametrize("victims_before", [0, 3])
def test_an_exception_is_found_among_those_of_seven_siblings(victims_before):
    tracebacks = [traceback_in("peer_reset", rank=rank) for rank in range(3, 10)]
    tracebacks.insert(victims_before, traceback_in("raised", rank=2))

    tail = read_tail("".join(tracebacks) + REPORT.format(1))

    assert (tail.error, tail.lost_connection) == (RAISED, False)
    assert RAISED in tail.text


def test_an_exception_that_was_only_logged_does_not_make_a_victim_the_cause():
    assert read_tail("OSError: the metrics server is away, trying later\n" + TAILS["peer_closed"]).lost_connection


def test_an_exception_before_the_launcher_restarted_its_workers_is_not_the_cause():
    assert read_tail(traceback_in("raised", rank=2) + REPORT.format(1) + TAILS["peer_closed"]).lost_connection


def test_of_chained_exceptions_the_first_tells_cause_from_victim():
    own, lost = traceback_in("raised", rank=2), traceback_in("peer_closed", rank=2)

    assert read_tail(lost + own).lost_connection
    assert read_tail(own + lost)[1:3] == (RAISED, False)


@pytest.mark.parametrize("name", TAILS)
def test_torchrun_fills_the_termination_message_so_the_log_is_fetched(name):
    assert was_cut_short(termination_message(TAILS[name]))


@pytest.mark.parametrize("name", TAILS)
def test_the_termination_message_alone_is_enough_for_a_short_error(name):
    assert read_tail(termination_message(TAILS[name]))[1:] == read_tail(TAILS[name])[1:]


def test_only_the_log_holds_an_error_with_a_long_message():
    log = TAILS["raised"].replace(RAISED, f"{RAISED}: {list(range(150))}")

    assert read_tail(log).error.startswith(RAISED)
    assert read_tail(termination_message(log)).error == ""


def test_the_text_is_bounded_and_plain():
    log = "x" * 10_000 + "\n10%\r\x1b[31m100%\x1b[0m\n\x1b]0;title\x07ValueError: bad\x08\n"

    tail = read_tail(log)

    assert len(tail.text) == MAX_LOG_CHARACTERS
    assert tail.text.endswith("x\n100%\nValueError: bad")


def test_the_error_of_an_earlier_attempt_in_the_same_pod_is_left_out():
    tail = read_tail("KeyError: 'lr'\nshunter-agent: starting the command in attempt 1\nloading\n")
    assert (tail.text, tail.error) == ("loading", "")
