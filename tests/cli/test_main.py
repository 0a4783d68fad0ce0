"""The command line itself: help, completion, and having no cluster."""

import subprocess
import sys
from pathlib import Path

import pytest

from shunter.cli.main import COMMANDS, complete_for_kubectl
from shunter.sandbox.processes import free_port
from tests.cli.commands import PROGRAMS, invoke, the_error

EXAMPLE = Path(__file__).parents[2] / "examples" / "pytorch" / "job.yaml"
HEAVY = (
    "aiohttp",
    "anyio",
    "asyncio",
    "kubernetes_asyncio",
    "msgspec",
    "rich",
    "structlog",
    "yaml",
    "shunter.controller.kinds",
)


def test_no_help_page_loads_a_heavy_library():
    pages = [[], ["sandbox", "run"], *([name] for name in COMMANDS)]
    script = (
        "import sys; from shunter.cli.main import main\n"
        f"for words in {pages}: main([*words, '--help'], standalone_mode=False)\n"
        f"sys.exit(str([name for name in {HEAVY} if name in sys.modules]))"
    )
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout.count("Usage:") == len(pages)
    assert result.stderr == "[]\n"


@pytest.mark.parametrize("words", [["lint", EXAMPLE], ["render", EXAMPLE], ["crds"], ["completion", "bash"]])
def test_a_command_that_needs_no_cluster_does_not_import_the_kubernetes_client(words):
    command = [sys.executable, "-X", "importtime", PROGRAMS / "shunter", *words]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "shunter.cli.main" in imports
    assert "kubernetes_asyncio" not in imports


@pytest.mark.parametrize(
    "words", [["list"], ["why", "a"], ["logs", "a", "-f"], ["wait", "a"], ["resume", "a"], ["doctor"]]
)
def test_having_no_cluster_is_one_line(words, tmp_path):
    config = tmp_path / "config"
    assert the_error(invoke(*words, "--kubeconfig", config)).startswith(f"no cluster: cannot use kubeconfig {config}")

    server = f"http://127.0.0.1:{free_port()}"
    config.write_text(
        f"current-context: c\nclusters: [{{name: c, cluster: {{server: '{server}'}}}}]\n"
        "users: [{name: c, user: {token: t}}]\ncontexts: [{name: c, context: {cluster: c, user: c}}]"
    )
    error = the_error(invoke(f"--kubeconfig={config}", *words))
    assert error.startswith(f"cannot reach the cluster: no answer from {server}")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["wait", "a", "--timeout", "5"], "write it like 90s"),
        (["logs", "a", "-r", "3-1"], "write ranks like 0 or 0-3,7"),
        (["logs", "a", "-f", "-p"], "--previous cannot be followed"),
        (["submit"], "Missing argument"),
        (["submit", "a.yaml", "--timeout", "1m"], "--timeout needs --follow or --wait"),
    ],
)
def test_wrong_usage_is_refused_before_any_request(words, complaint, tmp_path):
    result = invoke(*words, "--kubeconfig", tmp_path / "none")
    assert result.exit_code == 2
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("words", "offered"),
    [(["su"], ["submit", "suspend", ":4"]), (["list", "-o", "y"], ["yaml", ":4"]), (["submit", ""], [":0"])],
)
def test_kubectl_gets_completions_in_its_own_format(words, offered, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-shunter", *words])
    complete_for_kubectl()
    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == offered


def test_bash_takes_the_completion_script():
    script = invoke("completion", "bash").stdout + "\ncomplete -p shunter"
    assert "_shunter_completion" in subprocess.check_output(["bash", "-c", script], text=True)
