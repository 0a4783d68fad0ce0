"""The named progress patterns, on what the real frameworks print under the real agent."""

import re
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest

from shunter.controller.api.progress_patterns import PATTERNS
from tests.agent.harness import Operator, Pod, environment

SCRIPT = Path(__file__).with_name("framework_output.py")


@pytest.fixture
def train(built_in, tmp_path, monkeypatch):
    """Return the output, every value that each group matched in it, and the agent's last report."""
    (tmp_path / "excludes.txt").write_text("numpy\ntorch\n")
    monkeypatch.setenv("UV_EXCLUDE", str(tmp_path / "excludes.txt"))

    def train(framework, requirements):
        packages = sysconfig.get_path("purelib", vars={"base": str(built_in.venv(requirements))})
        variables = environment(PYTHONPATH=packages, TQDM_MININTERVAL="0", HOME=str(tmp_path))
        with closing(Operator(tmp_path)) as operator:
            operator.direct(1, "run", progressPattern=PATTERNS[framework])
            pod = Pod(tmp_path, operator.url, [sys.executable, SCRIPT, framework], env=variables)
            try:
                assert pod.wait() == 0, pod.stderr
            finally:
                pod.kill()
        output = (pod.stdout + pod.stderr).decode()
        pattern = re.compile(PATTERNS[framework])
        matches = [match for line in re.split("[\r\n]", output) if (match := pattern.search(line))]
        seen = {name: {match[name] for match in matches} - {None} for name in pattern.groupindex}
        return output, seen, operator.progress()[-1]

    return train


def test_transformers_counts_training_steps_and_not_those_of_an_evaluation_or_a_data_set(train):
    output, seen, last = train("transformers", "transformers")

    losses = re.findall(r"\{'loss': '([^']+)'", output)
    assert ("7/7" in output, "500/500" in output, len(losses)) == (True, True, 3)
    assert seen == {"step": set(map(str, range(13))), "total": {"12"}, "loss": set(losses)}
    assert last == {"step": 12, "total": 12, "secondsLeft": 0, "metrics": {"loss": losses[-1]}}


def test_lightning_counts_the_steps_of_an_epoch_and_not_those_of_a_validation(train):
    output, seen, last = train("lightning", "lightning")

    losses = re.findall(r"train_loss=([^,\]]+)", output)
    assert "14/14" in output
    assert seen == {"epoch": {"0", "1"}, "step": set(map(str, range(8))), "loss": set(losses)}
    assert last == {"step": 7, "metrics": {"epoch": "1", "loss": losses[-1]}}


def test_tqdm_counts_the_outermost_bar(train):
    output, seen, last = train("tqdm", "transformers")

    assert ("9/9" in output, seen["total"]) == (True, {"5"})
    assert last == {"step": 5, "total": 5, "secondsLeft": 0, "metrics": {"loss": "2e-8"}}
