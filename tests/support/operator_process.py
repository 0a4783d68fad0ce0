"""`shunter run` as a real process."""

import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

from shunter.sandbox.processes import LOOPBACK, Process, free_port

SHUNTER = str(Path(sys.executable).with_name("shunter"))


class OperatorProcess:
    """An operator for `namespaces`, or for all if there are none. `flags` come last, so they override ours."""

    def __init__(self, kubeconfig, log, namespaces=(), flags=(), env=None):
        self.log = log
        self.metrics_address = f"{LOOPBACK}:{free_port()}"
        self.health_address = f"{LOOPBACK}:{free_port()}"
        self.process = None
        self._env = {**os.environ, **(env or {})}
        self._command = [
            SHUNTER,
            "run",
            f"--kubeconfig={kubeconfig}",
            "--pytorch-init-container-image=",
            "--status-server=false",
            "--log-format=json",
            f"--metrics-bind-address={self.metrics_address}",
            f"--health-probe-bind-address={self.health_address}",
            *(f"--namespace={namespace}" for namespace in namespaces),
            *flags,
        ]

    def start(self, *, wait=True):
        self.process = Process("the operator", self._command, self.log, env=self._env)
        if wait:
            self.process.wait_until(lambda: self.probe("/readyz") == 200, "the operator to be ready")
        return self

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        return self.process.stop()

    def kill(self):
        if self.process:
            self.process.kill()

    def restart(self):
        """Crash it and start it again."""
        self.kill()
        self.start()

    def probe(self, path):
        """Return the health server's HTTP status, or None if it does not answer."""
        try:
            with _open(f"http://{self.health_address}{path}") as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None

    def metrics(self):
        with _open(f"http://{self.metrics_address}/metrics") as response:
            return response.read().decode()

    def log_records(self):
        *lines, _unfinished = self.log.read_text().split("\n")
        return [json.loads(line) for line in lines]


def _open(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30)
