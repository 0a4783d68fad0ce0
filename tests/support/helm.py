"""The real Helm."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from shunter.sandbox.programs import cache_folder, ensure_programs

CHART = Path(__file__).resolve().parents[2] / "charts" / "shunter"


class Helm:
    """A call returns Helm's output, and fails the test if Helm fails. `values` is a dict."""

    def __init__(self, kubeconfig=os.devnull):
        self._command = [str(ensure_programs("helm")["helm"])]
        # The user's own context, plugins and settings stay out of it.
        self._env = {"KUBECONFIG": str(kubeconfig), "HOME": str(cache_folder() / "helm")}

    def __call__(self, *arguments, values=None):
        result = self.run(*arguments, values=values)
        assert result.returncode == 0, f"helm {' '.join(map(str, arguments))}: {result.stdout}{result.stderr}"
        return result.stdout

    def run(self, *arguments, values=None):
        command = [*self._command, *map(str, arguments), *([] if values is None else ["--values=-"])]
        text = json.dumps(values)
        return subprocess.run(command, input=text, env=self._env, capture_output=True, text=True, timeout=600)

    def template(self, *arguments, values=None):
        """Return the objects that a chart renders."""
        rendered = yaml.load_all(self("template", *arguments, values=values), yaml.CSafeLoader)
        return [document for document in rendered if document]
