"""A cluster's folder, through which the supervisor, the nodes and the tests that use them meet."""

import fcntl
import os
import re
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from shunter.sandbox.programs import cache_folder
from tests.support.node.host import ClusterError

NODE_COUNT = 3

# A tmpfs takes memory only for what it holds. An MPIJob's launcher asks for 5 GiB.
KUBELET_DISK_SIZE = "32G"


class ClusterState:
    def __init__(self, name):
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,31}", name):
            raise ClusterError(f"A cluster's name is up to 32 lower-case letters, digits and dashes, not {name!r}.")
        self.name = name
        self.folder = cache_folder() / "clusters" / name
        self.nodes = [NodeState(self, number) for number in range(1, NODE_COUNT + 1)]
        self.kubeconfig = self.folder / "kubeconfig"
        self.audit_log = self.folder / "audit.log"
        self.log = self.folder / "cluster.log"
        self.report = self.folder / "report"
        self.ready = self.folder / "ready"
        # Every node sees this folder at the same path, as it would a network file system.
        self.volumes = self.folder / "volumes"
        # The supervisor locks this file for as long as it lives, so a reused process ID misleads nobody.
        self.supervisor_file = self.folder / "supervisor.pid"
        # Names a process in the control plane's network and mount namespaces.
        self.member_file = self.folder / "member.pid"
        self._deadline = self.folder / "deadline"

    @classmethod
    def all(cls):
        """Every cluster that has a folder, oldest first."""
        folders = sorted((cache_folder() / "clusters").glob("*/"), key=lambda folder: folder.stat().st_mtime)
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

    def check_running(self):
        if not self.running:
            raise ClusterError(f"The cluster has ended. Its logs are in {self.folder}.\n{self.log.read_text()[-4000:]}")

    @property
    def network_namespace(self):
        return f"/proc/{self.member_file.read_text()}/ns/net"

    @property
    def mount_namespace(self):
        return f"/proc/{self.member_file.read_text()}/ns/mnt"

    def from_host(self, path):
        """Return the path by which the host reaches a file system that only the cluster has mounted."""
        return Path(f"/proc/{self.member_file.read_text()}/root{path}")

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


class NodeState:
    """A node's part of the folder. It outlasts a loss of power, as a disk does."""

    def __init__(self, cluster, number):
        self.cluster = cluster
        self.number = number
        self.name = f"node-{number}"
        self.folder = cluster.folder / self.name
        self.containerd_socket = self.folder / "containerd.sock"
        self.kubelet_config = self.folder / "kubelet.json"
        # The node's /var/lib/kubelet: a file system of its own, which a test can fill.
        self.kubelet_disk = self.folder / "kubelet"

        # A test creates or removes these files to ask for something.
        self.power_switch = self.folder / "power-switch"
        self.shutdown_request = self.folder / "shutdown-request"
        self.gpu_fault = self.folder / "gpu-fault"

        # These files answer. The first is there for as long as the node has a process.
        self.powered = self.folder / "powered"
        self.boot_id = self.folder / "boot-id"
        self.inhibitor_lock = self.folder / "inhibitor-lock"
