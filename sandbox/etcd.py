"""A one-member etcd on loopback that admits only holders of its own client certificate."""

import json
import socket
import subprocess
from pathlib import Path

from shunter.sandbox.credentials import Authority
from shunter.sandbox.processes import LOOPBACK, Process, free_port
from shunter.sandbox.programs import ensure_programs


class Etcd:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._port = free_port()
        self.url = f"https://{LOOPBACK}:{self._port}"
        # etcd has a CA of its own, so that a kubelet's certificate cannot open the database.
        self.authority = Authority(folder, "etcd-ca")
        self.identity = self.authority.issue("etcd", LOOPBACK)

    def start(self) -> Process:
        peer_url = f"https://{LOOPBACK}:{free_port()}"
        tls = [
            f"cert-file={self.identity.certificate}",
            f"key-file={self.identity.key}",
            f"trusted-ca-file={self.authority.certificate}",
            "client-cert-auth",
        ]
        command = [
            str(ensure_programs("etcd")["etcd"]),
            f"--data-dir={self._folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            # Even a single member waits for one election timeout before it serves, so that timeout is kept short.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            *(f"--{prefix}{flag}" for prefix in ("", "peer-") for flag in tls),
        ]
        # etcd refuses to start if an ETCD_ variable shadows a flag, so it inherits none.
        return Process("etcd", command, self._folder / "etcd.log", env={})

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self._port)) == 0

    def new_revision(self) -> int:
        """Make a revision and return it. etcd refuses to compact the same one twice."""
        revision: int = json.loads(self._control("put", "/sandbox/compaction", "now"))["header"]["revision"]
        return revision

    def compact(self, revision: int) -> None:
        """Discard all history before this revision."""
        self._control("compact", "--physical", str(revision))

    def _control(self, *arguments: str) -> bytes:
        command = [
            str(ensure_programs("etcdctl")["etcdctl"]),
            f"--endpoints={self.url}",
            f"--cacert={self.authority.certificate}",
            f"--cert={self.identity.certificate}",
            f"--key={self.identity.key}",
            "--command-timeout=60s",
            "--write-out=json",
            *arguments,
        ]
        return subprocess.run(command, env={}, check=True, stdout=subprocess.PIPE).stdout
