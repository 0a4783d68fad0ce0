"""`make demo`."""

import os
import re
import subprocess
import sys

import pytest

from shunter.sandbox.processes import LOOPBACK, free_port
from tests.support.leftovers import processes_mentioning


def weights_without_a_kill(script, folder):
    """`-S` leaves the script nothing but the standard library."""
    env = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(free_port()), "WORLD_SIZE": "3", "STEP_SECONDS": "0"}
    env["CHECKPOINT"] = str(folder / "checkpoint.json")
    command = [sys.executable, "-S", script]
    ranks = [subprocess.Popen(command, env=env | {"RANK": rank}, stdout=subprocess.PIPE, text=True) for rank in "012"]
    return {rank.communicate()[0].split()[-1] for rank in ranks}


@pytest.mark.timeout(900)
def test_the_demo_recovers_in_place_from_a_killed_rank_and_reports_the_cost(pytestconfig, tmp_path):
    examples = pytestconfig.rootpath / "examples"
    env = os.environ | {"TMPDIR": str(tmp_path)}
    demo = [sys.executable, examples / "demo.py"]
    result = subprocess.run(demo, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr

    starts = [int(step) for step in re.findall(r"starts after step (\d+)", result.stdout)]
    assert starts[:3] == [0, 0, 0]
    assert starts[3:] in ([25] * 3, [50] * 3)  # On a busy machine the kill may come after the next checkpoint.
    endings = dict(re.findall(r"^\[(\S+)\] rank \d ends with weights (\w+)$", result.stdout, re.MULTILINE))
    [undisturbed] = weights_without_a_kill(examples / "recovery" / "train.py", tmp_path)
    assert endings == dict.fromkeys(("master-0", "worker-0", "worker-1"), undisturbed)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[0] > 1
    assert losses[-1] < 0.05

    assert re.search(r"demo-worker-0 \(rank 1.* 137 .* Restarted the job in place", result.stderr)
    assert re.search(r"Goodput [\d.]+%.*Timeline.*Crash.*Cost \S+ and \d+ GPU-seconds", result.stderr, re.DOTALL)
    assert processes_mentioning(tmp_path) == []
