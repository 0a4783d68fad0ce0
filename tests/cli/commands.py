"""Running our commands against the sandbox, as a user would."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import structlog
from click.testing import CliRunner

from shunter.cli.jobs.terminal import console
from shunter.cli.main import main
from tests.support.jobs import pytorch_job
from tests.support.waiting import wait_for

PROGRAMS = Path(sys.executable).parent


def invoke(*words, input=None, env=None):  # noqa: A002
    """Run a command in this process, which saves a second of imports."""
    logging = structlog.get_config()
    console.cache_clear()
    try:
        plain = {"FORCE_COLOR": None, "NO_COLOR": None, "TTY_COMPATIBLE": None}
        return CliRunner().invoke(
            main, [*map(str, words)], input=input, env=plain | (env or {}), catch_exceptions=False
        )
    finally:
        structlog.configure(**logging)
        console.cache_clear()


class Commands:
    def __init__(self, namespace, kubeconfig=None):
        self._cluster = namespace.cluster
        self._flags = ["-n", str(namespace), "--kubeconfig", str(kubeconfig or namespace.cluster.kubeconfig)]

    def __call__(self, *words, **options):
        return invoke(*words, *self._flags, **options)

    def output(self, *words, **options):
        result = self(*words, **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    @contextmanager
    def plugin(self, folder, *words, **streams):
        """Start `kubectl shunter`, with its output in files."""
        out, err = folder / "stdout", folder / "stderr"
        env = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        with out.open("wb") as stdout, err.open("wb") as stderr:
            command = [self._cluster.kubectl_path, "shunter", *words, *self._flags]
            process = subprocess.Popen(command, env=env, **({"stdout": stdout, "stderr": stderr} | streams))
        process.out, process.err = out.read_text, err.read_text
        process.shows = lambda text: wait_for(lambda: text in out.read_text() + err.read_text(), repr(text))
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def shell_job(name, script, namespace, **fields):
    job = pytorch_job(name, namespace=str(namespace), **fields)
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0]["command"] = ["sh", "-c", script]
        role["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    return job


def the_error(result):
    """The one line of a command that failed."""
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line.removeprefix("Error: ")
