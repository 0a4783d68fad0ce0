"""A node's folder, through which the supervisor, the node and the tests that use it meet."""

import fcntl
import os
import re
import shutil
import signal
import time
from contextlib import suppress

from shunter.sandbox.programs import cache_folder
from tests.support.node.host import NodeError

ADDRESS = "10.244.0.1"
POD_RANGE = "10.244.0.0/24"
NODE_NAME = "node-1"


class NodeState:
    def __init__(self, name):
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,31}", name):
            raise NodeError(f"A node's name is up to 32 lower-case letters, digits and dashes, not {name!r}.")
        self.name = name
        self.folder = cache_folder() / "nodes" / name
        self.kubeconfig = self.folder / "kubeconfig"
        self.audit_log = self.folder / "audit.log"
        self.containerd_socket = self.folder / "containerd.sock"
        self.log = self.folder / "node.log"
        self.report = self.folder / "report"
        self.ready = self.folder / "ready"
        # The supervisor locks this file for as long as it lives, so a reused process ID misleads nobody.
        self.supervisor_file = self.folder / "supervisor.pid"
        # Names a process in the node's network namespace.
        self.member_file = self.folder / "member.pid"
        self._deadline = self.folder / "deadline"

    @classmethod
    def all(cls):
        """Every node that has a folder, oldest first."""
        folders = sorted((cache_folder() / "nodes").glob("*/"), key=lambda folder: folder.stat().st_mtime)
        return [cls(folder.name) for folder in folders]

    @property
    def running(self):
        try:
            with self.supervisor_file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @property
    def network_namespace(self):
        return f"/proc/{self.member_file.read_text()}/ns/net"

    @property
    def seconds_left(self):
        return self._deadline.stat().st_mtime - time.time()

    def run_for(self, seconds):
        """Set the time limit. It is a file's time, which changes in one step."""
        deadline = time.time() + seconds
        os.close(os.open(self._deadline, os.O_CREAT))
        os.utime(self._deadline, (deadline, deadline))

    def stop(self):
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(int(self.supervisor_file.read_text()), signal.SIGTERM)
            with self.supervisor_file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)

    def remove(self):
        self.stop()
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder)
