"""Lines of output as progress reports."""

import subprocess

from tests.agent.harness import python, shell
from tests.support.waiting import wait_for

PATTERN = r"step (?P<step>[\d,]+)(?:/(?P<total>\d+))?|loss (?P<loss>\S+)"


def test_the_last_values_are_reported_even_by_a_command_that_ends_before_the_pattern_is_known(start, operator):
    operator.direct(1, "run", progressPattern=PATTERN)

    start(shell(r"printf 'step 1\nloss 0.9\n\377\nloss 0.5\n'; printf 'step 1,200'")).wait()

    assert operator.progress()[-1] == {"step": 1200, "metrics": {"loss": "0.5"}}


def test_a_loss_that_is_not_finite_is_not_hidden_by_the_next_line(start, operator):
    operator.direct(1, "run", progressPattern=PATTERN)

    start(shell(r"printf 'step 1\nloss nan\nloss 0.5\n'; sleep 600"))

    wait_for(lambda: len(operator.progress()) == 2, "two reports")
    assert [report["metrics"]["loss"] for report in operator.progress()] == ["nan", "0.5"]


def test_a_bar_counts_before_its_line_ends_and_gives_the_time_left(start, operator):
    operator.direct(1, "run", progressPattern=PATTERN)
    pod = start(["cat"], stdin=subprocess.PIPE, bufsize=0)

    pod.process.stdin.write(b"\rstep 10/1010")
    wait_for(operator.progress, "the first report")
    pod.process.stdin.write(b"\rstep 20/1010")
    wait_for(lambda: len(operator.progress()) == 2, "the second report")
    pod.process.stdin.close()
    pod.wait()

    first, second = operator.progress()
    assert (first, second["step"]) == ({"step": 10, "total": 1010}, 20)
    assert second["secondsLeft"] >= 10, "ten steps took at least a tenth of a second"


def test_a_new_attempt_reports_nothing_of_the_last(start, operator):
    operator.direct(1, "run", progressPattern=PATTERN)
    pod = start(shell("[ $SHUNTER_ATTEMPT = 1 ] && echo loss 0.5; echo step $SHUNTER_ATTEMPT; exit 1"), "--in-place")
    wait_for(operator.progress, "a report")

    operator.direct(2, "run", progressPattern=PATTERN)

    wait_for(lambda: operator.progress()[-1]["step"] == 2, "the next attempt's report")
    assert (operator.progress()[-1], pod.process.poll()) == ({"step": 2}, None)


def test_a_pattern_that_backtracks_without_end_costs_only_the_line_that_it_chokes_on(start, operator):
    operator.direct(1, "run", progressPattern=r"^(a+)+$|step (?P<step>\d+)")

    pod = start(python("print('a' * 100 + '!\\n' + 'step 7\\n' + 'a' * 100 + '!')"))

    assert (pod.wait(), operator.progress()) == (0, [{"step": 7}])


def test_a_pattern_that_this_python_cannot_read_is_named_and_harms_nothing(start, operator):
    operator.direct(1, "run", progressPattern="(?P<step>")
    pod = start(["cat"], stdin=subprocess.PIPE)

    wait_for(lambda: b"cannot read the progress pattern" in pod.stderr, "the complaint")
    pod.process.stdin.close()
    assert pod.wait() == 0


def test_a_report_names_the_first_step_too_however_soon_others_follow(start, operator):
    operator.direct(1, "run", progressPattern=PATTERN)

    pod = start(shell("echo step 41; echo step 42; echo step 43"))

    assert pod.wait() == 0
    report = operator.timed_progress()[-1]
    assert (report["firstStep"], report["step"]) == (41, 43)
    assert min(report["firstStepSecondsAgo"], report["stepSecondsAgo"]) >= 0
