"""`logs --attempt`, with the operator and pods that really run, and on logs that a node has rotated."""

from datetime import UTC, datetime

import pytest

from shunter.cli.jobs.logs.attempts import Selection, first_mark
from shunter.cli.jobs.logs.lines import Line
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.agent.harness import mark
from tests.cli.commands import Commands, shell_job, the_error
from tests.support.waiting import wait_for

# The worker fails in attempts 0 and 1, once the master has printed. Its last line is left unfinished.
SCRIPT = """cd {folder}; echo "out $SHUNTER_ATTEMPT"; touch $RANK-$SHUNTER_ATTEMPT
    until [ -e 0-$SHUNTER_ATTEMPT -a -e 1-$SHUNTER_ATTEMPT ]; do sleep 0.05; done
    [ $SHUNTER_ATTEMPT = 2 ] && exit; [ $RANK = 0 ] && exec sleep 600; printf "ValueError: $SHUNTER_ATTEMPT"; exit 1"""


def third_time_lucky(namespace, folder, scope):
    fields = {"restart_policy": "OnFailure", "clean_pod_policy": "None", "settings": {"restart-scope": scope}}
    namespace.create(shell_job("lucky", SCRIPT.format(folder=folder), namespace, workers=1, **fields))
    shunter = Commands(namespace)
    assert shunter("wait", "lucky").exit_code == 0
    return shunter


def test_an_attempt_in_place_is_selected_by_the_agents_marks(namespace, start_operator, tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    serving = (
        "--status-server=true",
        f"--status-server-bind-address={address}",
        f"--status-server-url=https://{address}",
    )
    start_operator(namespace, "--enable-scheme=pytorchjob", *serving, env={"MY_POD_NAMESPACE": namespace})
    shunter = third_time_lucky(namespace, tmp_path, "in-place")

    for attempt in (0, 1):
        result = shunter("logs", "lucky", "--attempt", attempt, "-r", "1", "--no-prefix")
        assert (result.stdout, result.stderr) == (f"{mark(attempt).decode()}out {attempt}\nValueError: {attempt}\n", "")
    assert shunter.output("logs", "lucky", "--attempt=1", "--tail=1") == "[master-0] out 1\n[worker-0] ValueError: 1\n"
    assert "out 0" in shunter.output("logs", "lucky", "--attempt=0", "--since=1h")
    wait_for(lambda: shunter.output("logs", "lucky", "--attempt=0", "--since=1s") == "", "the lines to be too old")
    assert shunter.output("logs", "lucky", "--attempt=2", "-r0", "--no-prefix") == f"{mark(2).decode()}out 2\n"


def test_an_attempt_whose_pods_are_gone_is_read_from_the_status(operated, tmp_path):
    shunter = third_time_lucky(operated, tmp_path, "job")

    for attempt in (0, 1):
        result = shunter("logs", "lucky", "--attempt", attempt)
        assert result.stdout == f"[worker-0] out {attempt}\n[worker-0] ValueError: {attempt}\n"
        assert "the log of pod lucky-worker-0 is gone" in result.stderr
    assert shunter.output("logs", "lucky", "--attempt=0", "--tail=1") == "[worker-0] ValueError: 0\n"
    assert sorted(shunter.output("logs", "lucky", "--attempt=2").splitlines()) == [
        "[master-0] out 2",
        "[worker-0] out 2",
    ]
    assert "has no such log of attempt 0" in the_error(shunter("logs", "lucky", "--attempt=0", "-r0"))
    assert (
        the_error(shunter("logs", "lucky", "--attempt=3"))
        == "pytorchjob/lucky has no attempt 3; it has attempts 0 to 2"
    )
    followed = shunter("logs", "lucky", "--attempt=2", "-f")
    assert (followed.exit_code, "--attempt cannot be followed" in followed.stderr) == (2, True)


OLD_MARK = b"shunter-agent: starting the command again, in attempt 1"


@pytest.mark.parametrize(
    ("log", "attempt", "shown", "gap"),
    [
        ([b"a", mark(2), b"b", mark(3), b"c"], 2, [mark(2), b"b"], ""),
        ([b"a", mark(2), b"b"], 1, [b"a"], "its start may be missing"),
        ([b"a", mark(2), b"b"], 0, [], "none of it is shown"),
        ([b"a"], 3, [b"a"], "its start may be missing"),
        ([b"a"], 2, [], "none of it is shown"),
        ([b"a", OLD_MARK, b"b"], 1, [OLD_MARK, b"b"], ""),
        ([mark(0), b"grep " + mark(1)], 0, [mark(0), b"grep " + mark(1)], ""),
    ],
)
def test_lines_before_the_first_mark_belong_to_the_attempt_before_it(log, attempt, shown, gap):
    lines = [Line(datetime.now(UTC), text) for text in log]
    selection = Selection(attempt, range(4), first_mark(lines))
    assert ([line.text for line in selection.lines(lines)], selection.gap.partition(", so ")[2]) == (shown, gap)
