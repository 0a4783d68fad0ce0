"""`shunter run` as a real process."""

import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from shunter.sandbox.processes import LOOPBACK, Process, free_port, http_status

SHUNTER = str(Path(sys.executable).with_name("shunter"))


class OperatorProcess:
    """An operator for `namespaces`, or for all if there are none. `flags` come last, so they override ours."""

    def __init__(self, kubeconfig, log, namespaces=(), flags=(), env=None, program=SHUNTER):
        self.log = log
        self.metrics_address = f"{LOOPBACK}:{free_port()}"
        self.health_address = f"{LOOPBACK}:{free_port()}"
        self.process = None
        self._env = {**os.environ, **(env or {})}
        self._command = [
            program,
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
        self.process = Process("the operator", self._command, self.log, env=self._env, cwd=self.log.parent)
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
        return http_status(self.health_address, path)

    def metrics(self):
        with closing(HTTPConnection(self.metrics_address, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def log_records(self):
        *lines, _unfinished = self.log.read_text().split("\n")
        return [json.loads(line) for line in lines]
