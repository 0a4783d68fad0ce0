"""`make demo`."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.leftovers import processes_mentioning


@pytest.mark.timeout(900)
def test_the_demos_ranks_end_with_identical_weights_and_a_low_loss(pytestconfig, tmp_path):
    demo = [sys.executable, pytestconfig.rootpath / "examples" / "demo.py"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(demo, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr

    endings = re.findall(r"^(\S+) +rank (\d) of 3 ended with weights (\w{16})$", result.stdout, re.MULTILINE)
    assert {pod: rank for pod, rank, _ in endings} == {
        "spirals-master-0": "0",
        "spirals-worker-0": "1",
        "spirals-worker-1": "2",
    }
    assert len({weights for *_, weights in endings}) == 1
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[0] > 0.6
    assert losses[-1] < 0.05
    assert re.findall(r"^job spirals +(\w+):", result.stdout, re.MULTILINE) == ["Created", "Running", "Succeeded"]
    assert processes_mentioning(tmp_path) == []
